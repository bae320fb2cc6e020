"""Store the result of each frame of a series, so that an interrupted run resumes and frames can be linked."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from nucseg.batch.outputs import FrameResult
from nucseg.batch.result import FrameSummary
from nucseg.core.objects import Objects
from nucseg.slides.store import READ_ERRORS, TileStore, load_arrays, pack_objects, save_arrays


class FrameCheckpoints:
    """One file per frame in `directory`. Files that were stored under another `identity` are removed."""

    def __init__(self, directory: Path, identity: object) -> None:
        self.store = TileStore.open_directory(directory, identity)

    def load_or_compute(self, index: int, compute_result: Callable[[], FrameResult]) -> FrameResult:
        try:
            return self.load_result(index)
        except READ_ERRORS:
            result = compute_result()
        metadata = json.dumps([asdict(result.summary), result.warnings, list(result.table)])
        columns = {
            f"column{number}": column.astype(str) if column.dtype == object else column
            for number, column in enumerate(result.table.values())
        }
        objects = pack_objects(Objects.from_labels(result.labels))
        save_arrays(self._get_path(index), **objects, **columns, shape=result.labels.shape, metadata=metadata)
        return result

    def load_result(self, index: int) -> FrameResult:
        arrays = load_arrays(self._get_path(index))
        summary, warnings, names = json.loads(str(arrays["metadata"]))
        objects = Objects(arrays["runs"], arrays["offsets"], arrays["ids"], tuple(arrays["shape"].tolist()))
        table = {name: arrays[f"column{number}"] for number, name in enumerate(names)}
        return FrameResult(objects.to_labels(objects.ids), table, FrameSummary(**summary), warnings)

    def _get_path(self, index: int) -> Path:
        return self.store.directory / f"frame-{index}.npz"
