"""Fit the parameters of the default method again.

    python -m pip install --group fit . && python scripts/fit_default.py TRAIN_DIRECTORY

TRAIN_DIRECTORY holds SET/images and SET/labels for each set that docs/model-card.md lists. An interrupted run resumes
from its checkpoints. A GPU is used if there is one.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from fitting import polar_network, proposal_task, scale_task, trial_classifier
from fitting.corpus import build_corpus
from fitting.crops import CropSampler
from fitting.level_classifier import fit_level_classifier
from fitting.loop import fit_network
from fitting.networks import PROPOSAL_LAYERS, SCALE_LAYERS, Network
from fitting.region_classifiers import fit_classifiers

from nucseg.methods.learned.network import load_network, load_parameters

SHIPPED_FILE = Path(__file__).parents[1] / "src/nucseg/methods/learned/parameters.npz"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--out", type=Path, default=SHIPPED_FILE)
    parser.add_argument("--checkpoints", type=Path, default=Path("build/fit"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", type=float, default=1.0, help="multiplies all step and sample counts")
    arguments = parser.parse_args()

    def scale_count(count: int) -> int:
        return max(int(count * arguments.effort), 32)

    entries, weights = build_corpus(arguments.directory, scale_count(4500), arguments.seed)
    torch.manual_seed(arguments.seed)
    torch.set_flush_denormal(True)
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    sampler, parameters = CropSampler(entries, weights), {}
    arguments.checkpoints.mkdir(parents=True, exist_ok=True)
    for name, layers, task, step_count in (
        ("scale", SCALE_LAYERS, scale_task, 64_000),
        ("proposal", PROPOSAL_LAYERS, proposal_task, 61_000),
    ):
        network = Network(layers)
        fit_network(network, task, sampler, scale_count(step_count), arguments.checkpoints / f"{name}.pt")
        parameters |= network.export(name)
    scale_weights = sampler.scale_weights.double().cpu().numpy()
    parameters |= fit_level_classifier(parameters, entries, scale_weights, scale_count(30_000), arguments.seed)
    parameters |= fit_classifiers(parameters, entries, weights, scale_count(5000), arguments.seed)
    examples = polar_network.collect_examples(parameters, entries, weights, scale_count(16_000), arguments.seed + 1)
    parameters |= polar_network.fit_polar_network(examples, scale_count(9000))
    # The trials run the package's own estimate, which must see the new networks.
    load_parameters().update(parameters)
    load_network.cache_clear()
    examples = trial_classifier.collect_examples(entries, scale_weights, scale_count(9000), arguments.seed + 1)
    parameters |= trial_classifier.fit_trial_classifier(examples)
    np.savez(arguments.out, **parameters)


if __name__ == "__main__":
    main()
