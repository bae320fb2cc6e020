"""Fit one network, with checkpoints."""

import time
from pathlib import Path
from types import ModuleType

import torch

from fitting.crops import CropSampler
from fitting.networks import Network
from fitting.trainer import Trainer

_CHECKPOINT_SECONDS = 60
# Drawing a crop costs as much as a step on it, so crops are replayed from a buffer.
_BUFFER_BATCHES = 192


def fit_network(network: Network, task: ModuleType, sampler: CropSampler, step_count: int, checkpoint: Path) -> None:
    """Take `step_count` steps in all, resuming from `checkpoint` if it exists."""
    first_step = 0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=torch.get_default_device(), weights_only=True)
        first_step = int(state.pop("step"))
        network.load_state_dict(state)
    if first_step >= step_count:
        return
    batch_size = task.BATCH_SIZE
    batch = task.draw_batch(sampler, batch_size)
    trainer = Trainer(network, task.compute_losses, batch)
    buffer = [values.new_empty(_BUFFER_BATCHES * batch_size, *values.shape[1:]) for values in batch]
    drawn_count, saved_at = 0, time.monotonic()
    for step in range(first_step, step_count):
        if (step - first_step) % task.REPLAY_COUNT == 0:
            for stored, values in zip(buffer, task.draw_batch(sampler, batch_size), strict=True):
                stored.narrow(0, drawn_count % len(stored), batch_size).copy_(values)
            drawn_count += batch_size
        indices = torch.randint(min(drawn_count, len(buffer[0])), (batch_size,))
        trainer.set_progress(step / step_count)
        trainer.run_step([stored[indices] for stored in buffer])
        if time.monotonic() - saved_at > _CHECKPOINT_SECONDS or step == step_count - 1:
            saved_at = time.monotonic()
            torch.save(network.state_dict() | {"step": torch.tensor(step + 1)}, checkpoint.with_suffix(".partial"))
            checkpoint.with_suffix(".partial").replace(checkpoint)
            print(f"{checkpoint.stem}: step {step + 1} of {step_count}, losses {trainer.losses.cpu().numpy().round(4)}")
