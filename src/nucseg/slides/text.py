"""Concatenate the tiles' text into the table and the GeoJSON file."""

import itertools
import re
from pathlib import Path

import numpy as np

from nucseg import io
from nucseg.core.atomic import write_atomically
from nucseg.slides.job import SlideJob

_ROW = re.compile(rb'(?:[^"\n]++|"[^"]*+")*+\n')  # A quoted cell may contain line breaks.


def join_table(job: SlideJob, path: Path, ids: dict[int, np.ndarray]) -> None:
    """Write the rows in order of id, holding little more than one row of tiles or layer of blocks."""
    pending_rows: dict[int, bytes] = {}
    next_id = 1
    has_unicode = not all(annotation.name.isascii() for annotation in job.annotations)
    with write_atomically(path) as partial, partial.open("wb") as stream:
        stream.write(io.table_header(job.list_column_names(), marked=has_unicode))
        for _, tiles in itertools.groupby(sorted(ids), lambda tile: job.plan.get_cell(tile).start[0]):
            for tile in tiles:
                text = (job.store.scratch / f"rows-{tile}").read_bytes()
                lines = _ROW.findall(text) if b'"' in text else text.splitlines(keepends=True)
                pending_rows.update(zip(np.sort(ids[tile][ids[tile] > 0]).tolist(), lines, strict=True))
            while next_id in pending_rows:
                stream.write(pending_rows.pop(next_id))
                next_id += 1


def join_outlines(job: SlideJob, path: Path, ids: dict[int, np.ndarray]) -> None:
    io.write_geojson_pieces(path, ((job.store.scratch / f"outlines-{tile}").read_bytes() for tile in sorted(ids)))
