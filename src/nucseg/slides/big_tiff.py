"""Labels as a tiled, pyramidal OME-TIFF."""

import itertools
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from nucseg import io
from nucseg.core.atomic import write_atomically
from nucseg.io.label_images import compress_labels
from nucseg.slides.pyramid import CHUNK_SIZE, Chunks, Pyramid, halve_levels
from nucseg.slides.store import load_arrays, save_arrays
from nucseg.tiling.plan import Grid


@dataclass(frozen=True)
class BigTiff:
    """Workers compress the chunks; one worker then copies them into the file."""

    pyramid: Pyramid
    calibration: io.Calibration

    @classmethod
    def for_frame(cls, frame: io.Frame, max_id: int, scratch_directory: Path) -> Self:
        chunk_shape = (1, CHUNK_SIZE, CHUNK_SIZE)[-len(frame.shape) :]
        pyramid = Pyramid(halve_levels(frame.shape), chunk_shape, max_id, scratch_directory, compress_labels)
        return cls(pyramid, frame.calibration)

    def write_chunks(self, level: int, block: int, chunks: Chunks) -> None:
        data, ends = np.frombuffer(b"".join(chunks.values()), np.uint8), np.cumsum([*map(len, chunks.values())])
        save_arrays(self._get_block_path(level, block), indices=list(chunks), ends=ends, data=data)

    def finish(self, path: Path) -> None:
        import tifffile

        pyramid, x, y = self.pyramid, self.calibration.x, self.calibration.y
        # A fixed UUID, so that the same labels give the same bytes.
        metadata: dict[str, Any] = {"Name": "nuclei", "UUID": uuid.UUID(int=0).urn, "Creator": "nucseg"}
        metadata["axes"] = "ZYX"[-len(pyramid.chunk_shape) :]
        metadata |= {"PhysicalSizeX": x, "PhysicalSizeY": y} if x and y else {}
        metadata |= {"PhysicalSizeZ": self.calibration.z} if self.calibration.z else {}
        with (
            write_atomically(path) as partial,
            tifffile.TiffWriter(partial, bigtiff=True, byteorder="<", ome=True) as tiff,
        ):
            for level in range(len(pyramid.levels)):
                level_options: Any = (
                    {"subfiletype": 1} if level else {"subifds": len(pyramid.levels) - 1 or None, "metadata": metadata}
                )
                tiff.write(
                    self._iterate_chunks(level),
                    shape=pyramid.get_blocks(level).shape,
                    dtype=pyramid.dtype,
                    tile=(CHUNK_SIZE, CHUNK_SIZE),
                    compression="zlib",
                    photometric="minisblack",
                    software="nucseg",
                    **level_options,
                    **io.get_calibration_tags(io.Calibration(x and x * 2**level, y and y * 2**level)),
                )

    def _get_block_path(self, level: int, block: int) -> Path:
        return self.pyramid.scratch_directory / f"chunks-{level}-{block}.npz"

    def _iterate_chunks(self, level: int) -> Iterator[bytes]:
        """Yield the chunks in raster order, holding those of one row or layer of blocks."""
        blocks, chunk_shape = self.pyramid.get_blocks(level), self.pyramid.chunk_shape
        empty_chunk = self.pyramid.encode_chunk(np.zeros(chunk_shape, np.int32))
        layer_size = len(blocks) // blocks.counts[0]
        indices = np.ndindex(Grid(blocks.shape, chunk_shape).counts)
        for layer, group in itertools.groupby(indices, lambda index: index[0] * chunk_shape[0] // blocks.cell_shape[0]):
            chunks: Chunks = {}
            for block in range(layer * layer_size, (layer + 1) * layer_size):
                if (path := self._get_block_path(level, block)).exists():
                    arrays = load_arrays(path)
                    parts = np.split(arrays["data"], arrays["ends"][:-1])
                    chunks.update(zip(map(tuple, arrays["indices"].tolist()), map(bytes, parts), strict=True))
            yield from (chunks.get(index, empty_chunk) for index in group)
