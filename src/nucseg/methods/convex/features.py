"""The per-object features behind the confidence, measured in one pass."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from nucseg.core.threads import map_ranges
from nucseg.ops.grid import to_stack
from nucseg_core import components

_DISC_PERIMETER = 4.51  # pixel edges per square root of the area
_OBJECTS_PER_THREAD = 1000


@dataclass(frozen=True)
class ObjectFeatures:
    """One entry for each of the labels 1..count. Shapes and edges are measured within planes.

    Attributes
    ----------
    size, max_area : ndarray
        The pixel count in total, and in the largest cross-section.
    centroid : ndarray, shape (count, 3)
        (z, y, x).
    mean : ndarray
    edge_step : ndarray, shape (count, 2)
        The mean intensity step from the boundary to the adjacent background, in the sharp and the smoothed image.
    roughness : ndarray
        The perimeter relative to that of discs of the same areas.
    border_fraction : ndarray
        The fraction of the perimeter on the image border: 0.5 for a quarter disc in a corner.
    """

    size: np.ndarray
    max_area: np.ndarray
    centroid: np.ndarray
    mean: np.ndarray
    edge_step: np.ndarray
    roughness: np.ndarray
    border_fraction: np.ndarray

    @classmethod
    def from_labels(cls, labels: np.ndarray, count: int, sharp: np.ndarray, smoothed: np.ndarray) -> ObjectFeatures:
        """The mean is taken of `sharp`. No label may be empty."""
        sums = np.zeros((count + 1, 9))
        max_area, root_sums, z_sums = np.zeros((3, count))
        for z, plane in enumerate(zip(to_stack(labels), to_stack(sharp), to_stack(smoothed), strict=True)):
            previous_size = sums[1:, 0].copy()
            map_ranges(partial(components.accumulate_features, *plane, sums), count, _OBJECTS_PER_THREAD)
            area = sums[1:, 0] - previous_size
            max_area, root_sums = np.maximum(max_area, area), root_sums + np.sqrt(area)
            z_sums += z * area
        size, total, background_edges, shared_edges, border_edges = sums[1:, :5].T
        perimeter = background_edges + shared_edges + border_edges
        return cls(
            size,
            max_area,
            np.column_stack([z_sums, sums[1:, 7:]]) / size[:, None],
            total / size,
            sums[1:, 5:7] / np.maximum(background_edges, 1)[:, None],
            perimeter / (_DISC_PERIMETER * root_sums),
            border_edges / perimeter,
        )
