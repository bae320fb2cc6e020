"""The directory in which workers store their results, and from which an interrupted run resumes."""

import hashlib
import json
import shutil
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nucseg.core.atomic import write_atomically
from nucseg.core.objects import Objects

VERSION = 3
_PREFIX = "nucseg-tiles-"
READ_ERRORS = (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile)


@dataclass(frozen=True)
class TileStore:
    """A file of named arrays per result. Tiles persist between runs; what depends on the final ids is `scratch`."""

    directory: Path

    @classmethod
    def open_directory(cls, parent: Path, identity: Any) -> TileStore:
        """Open the store in `parent` for the run that `identity` describes, and remove those of other runs."""
        name = _PREFIX + hashlib.sha256(json.dumps([VERSION, identity], default=str).encode()).hexdigest()[:24]
        store = cls(parent / name)
        for stale in (*parent.glob(_PREFIX + "[0-9a-f]" * 24), store.scratch):
            if stale != store.directory and stale.exists():
                shutil.rmtree(stale)
        store.scratch.mkdir(parents=True)
        return store

    @property
    def scratch(self) -> Path:
        return self.directory / "scratch"

    @property
    def estimate_path(self) -> Path:
        return self.directory / "estimate.json"

    def get_path(self, kind: Literal["tile", "seam", "overhang"], index: int) -> Path:
        return self.directory / f"{kind}-{index}.npz"

    def remove_directory(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)
        with suppress(OSError):
            self.directory.parent.rmdir()


def save_arrays(path: Path, **arrays: Any) -> None:
    with write_atomically(path) as partial:
        np.savez(partial, **arrays)


def load_arrays(path: Path, *names: str) -> dict[str, np.ndarray]:
    """Load the named arrays of a file, or all of them."""
    with path.open("rb") as stream, np.load(stream) as archive:
        return {name: archive[name] for name in names or archive.files}


def pack_objects(objects: Objects) -> dict[str, np.ndarray]:
    return {"runs": objects.runs, "offsets": objects.offsets, "ids": objects.ids}


def load_objects(path: Path, shape: tuple[int, ...]) -> Objects:
    return Objects(**load_arrays(path, "runs", "offsets", "ids"), shape=shape)
