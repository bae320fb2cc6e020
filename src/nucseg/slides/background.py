"""The background of a whole slide, fitted on the pixels that `measure` would sample. Each tile contributes its own."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nucseg.analysis.background import BackgroundSurface, fit_background, list_patch_indices
from nucseg.core.objects import Objects
from nucseg.tiling.plan import Plan, Shape


class BackgroundSample(NamedTuple):
    """Pixels outside nuclei: their positions in the flattened `list_patch_indices`, and their values by channel."""

    patch_positions: np.ndarray
    patch_values: np.ndarray


def sample_background(plan: Plan, index: int, channels: np.ndarray, nuclei: Sequence[Objects]) -> BackgroundSample:
    """Return the sample in a tile's cell, given the `channels` of its window and all `nuclei` in it."""
    indices, cell = list_patch_indices(plan.shape).ravel(), plan.get_cell(index)
    points = np.column_stack(np.unravel_index(indices, plan.shape))
    positions = np.flatnonzero(((points >= cell.start) & (points < cell.stop)).all(1))
    rows, columns = np.divmod(indices[positions], plan.shape[-1])
    runs = np.column_stack([rows, columns, columns + 1]).astype(np.int32)
    pixels = Objects(runs, np.arange(len(runs) + 1), positions, plan.shape)
    for objects in nuclei if len(runs) else ():
        positions = np.setdiff1d(positions, pixels.ids[objects.compute_overlaps(pixels)[1]])
    return BackgroundSample(positions, channels[*(points[positions] - plan.get_window(index).start).T])


def fit_backgrounds(
    shape: Shape, channel_count: int, samples: Iterable[BackgroundSample], is_bright: bool
) -> tuple[BackgroundSurface, ...]:
    """Return a surface for each channel."""
    is_outside = np.zeros(list_patch_indices(shape).shape, bool)
    values = np.zeros((channel_count, is_outside.size))
    for positions, sample_values in samples:
        is_outside.flat[positions], values[:, positions] = True, sample_values.T
    return tuple(fit_background(shape, plane.reshape(is_outside.shape), is_outside, is_bright) for plane in values)
