"""Labels as an OME-Zarr 0.4 label image, the version that most viewers read."""

import json
import operator
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import imagecodecs
import numpy as np

from nucseg import io
from nucseg.core.atomic import PARTIAL_PREFIX
from nucseg.io.scene import Multiscale, PyramidLevel
from nucseg.slides.pyramid import CHUNK_SIZE, Chunks, Pyramid, halve_levels

_AXIS_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
_VOLUME_CHUNK_SHAPE = (32, 128, 128)


@dataclass(frozen=True)
class OmeZarr:
    """Workers write the chunks in a scratch directory, which is then moved to its destination.

    Attributes
    ----------
    multiscale : Multiscale
        The axes and levels of the labels, ending in Y and X.
    position : tuple of int
        The index of the segmented frame along the axes before its own.
    """

    pyramid: Pyramid
    multiscale: Multiscale
    position: tuple[int, ...] = ()

    @classmethod
    def for_frame(cls, frame: io.Frame, max_id: int, scratch_directory: Path) -> Self:
        """Labels of an OME-Zarr image get its axes, levels and transformations, so that they overlay it."""
        source, ndim = frame.multiscale, len(frame.shape)
        chunk_shape = tuple(map(min, _VOLUME_CHUNK_SHAPE, frame.shape, strict=True)) if ndim == 3 else (CHUNK_SIZE,) * 2
        if source is None:
            pyramid = Pyramid(halve_levels(frame.shape), chunk_shape, max_id, scratch_directory, _compress_chunk)
            return cls(pyramid, _create_multiscale(pyramid, frame.calibration))
        frame_letters = "ZYX"[-ndim:]
        stored = source.letters if "C" in source.letters else source.letters.replace("S", "C")
        letters = "".join(letter for letter in _AXIS_TYPES if letter in stored)
        indices = {"T": frame.position.get("time"), "Z": frame.position.get("z")}
        order = [stored.index(letter) for letter in letters]
        levels = []
        for level in source.levels:
            lengths, scale, translation = map(operator.itemgetter(*order), level)
            # The labels do not depend on the channel, nor on z if it was projected.
            lengths = tuple(
                n if a in frame_letters or indices.get(a) else 1 for a, n in zip(letters, lengths, strict=True)
            )
            levels.append(PyramidLevel(lengths, scale, translation))
        geometry = tuple(PyramidLevel._make(values[-ndim:] for values in level) for level in levels)
        return cls(
            Pyramid(geometry, chunk_shape, max_id, scratch_directory, _compress_chunk),
            Multiscale(letters, tuple(source.axes[axis] for axis in order), tuple(levels)),
            tuple((indices.get(letter) or 1) - 1 for letter in letters[:-ndim]),
        )

    @property
    def _directory(self) -> Path:
        return self.pyramid.scratch_directory / "labels"

    def write_chunks(self, level: int, block: int, chunks: Chunks) -> None:
        full_shape, shape = self.multiscale.levels[0].shape, self.multiscale.levels[level].shape
        position = [index * shape[axis] // full_shape[axis] for axis, index in enumerate(self.position)]
        for chunk_index, data in chunks.items():
            # A block that is rerun after its worker died overwrites any partial chunks.
            self._write_file("/".join(map(str, (level, *position, *chunk_index))), data)

    def finish(self, path: Path) -> None:
        multiscale, datasets = self.multiscale, []
        for index, level in enumerate(multiscale.levels):
            transformations = [{"type": "scale", "scale": level.scale}]
            if any(level.translation):
                transformations.append({"type": "translation", "translation": level.translation})
            datasets.append({"path": str(index), "coordinateTransformations": transformations})
            array = {
                "zarr_format": 2,
                "shape": level.shape,
                "chunks": [*[1] * len(self.position), *self.pyramid.chunk_shape],
                "dtype": self.pyramid.dtype.str,
                "compressor": {"id": "blosc", "cname": "zstd", "clevel": 1, "shuffle": 0, "blocksize": 0},
                "fill_value": 0,
                "order": "C",
                "filters": None,
                "dimension_separator": "/",
            }
            self._write_json(f"{index}/.zarray", array)
        axes = [
            {"name": axis["name"], "type": _AXIS_TYPES[letter]} | ({"unit": axis["unit"]} if axis.get("unit") else {})
            for letter, axis in zip(multiscale.letters, multiscale.axes, strict=True)
        ]
        pyramid = {"version": "0.4", "name": "nuclei", "axes": axes, "datasets": datasets, "type": "nearest"}
        self._write_json(".zattrs", {"multiscales": [pyramid], "image-label": {"version": "0.4"}})
        self._write_json(".zgroup", {"zarr_format": 2})
        # Two renames beside the target, because one rename cannot replace a directory.
        with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=path.parent) as staging_directory:
            staged = Path(shutil.move(self._directory, staging_directory))
            if path.exists():
                path.rename(Path(staging_directory, "old"))
            staged.rename(path)

    def _write_json(self, name: str, content: dict[str, Any]) -> None:
        self._write_file(name, json.dumps(content, indent=2).encode())

    def _write_file(self, name: str, data: bytes) -> None:
        (self._directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self._directory / name).write_bytes(data)


def _compress_chunk(chunk: np.ndarray) -> bytes:
    """Compress with Blosc, the usual codec of Zarr 2. It is as compact as gzip on labels, and four times as fast."""
    return bytes(imagecodecs.blosc_encode(chunk.tobytes(), level=1, compressor="zstd", shuffle=0, numthreads=1))


def _create_multiscale(pyramid: Pyramid, calibration: io.Calibration) -> Multiscale:
    letters = "ZYX"[-len(pyramid.chunk_shape) :]
    sizes = (calibration.z, calibration.y, calibration.x)[-len(letters) :]
    steps, unit = (sizes, "micrometer") if all(sizes) else ((calibration.z_ratio or 1, 1, 1)[-len(letters) :], None)
    levels = tuple(
        level._replace(scale=tuple(map(operator.mul, level.scale, steps, strict=True))) for level in pyramid.levels
    )
    return Multiscale(letters, tuple({"name": letter.lower(), "unit": unit} for letter in letters), levels)
