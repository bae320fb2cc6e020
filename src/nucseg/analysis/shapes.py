"""The position, size and shape columns, in 2D and 3D."""

import itertools
from functools import lru_cache

import numpy as np

from nucseg.analysis.tables import Table
from nucseg.core.objects import Objects
from nucseg_core import measurement as kernel

_EXTENT_NAMES = {"x": "width", "y": "height", "z": "depth"}
_UNIT_SUFFIXES = {"area": "2", "surface_area": "2", "volume": "3"}
_PLANE_SHIFTS = ((0, 1), (1, 0), (1, 1), (1, -1))


def measure_shapes(objects: Objects, spacing: tuple[float, ...] | None) -> Table:
    """Measure in pixels and, given `spacing`, in micrometres. Dimensionless columns describe the physical shape."""
    ndim = len(objects.shape)
    axes = list(enumerate("zyx"[-ndim:]))[::-1]
    low, high = objects.boxes
    table = {name: objects.centres[:, axis] for axis, name in axes}
    table |= {f"box_{name}": low[:, axis] for axis, name in axes}
    table |= {f"box_{_EXTENT_NAMES[name]}": high[:, axis] - low[:, axis] for axis, name in axes}
    covariance = _compute_covariance(objects)
    measure_sizes = _measure_sizes_2d if ndim == 2 else _measure_sizes_3d
    sizes, descriptors = measure_sizes(objects, covariance, (1,) * ndim)
    table |= {f"{name}_px": column for name, column in sizes.items()}
    if spacing and len(set(spacing)) == 1:
        sizes = {name: column * spacing[0] ** int(_UNIT_SUFFIXES.get(name, 1)) for name, column in sizes.items()}
    elif spacing:
        sizes, descriptors = measure_sizes(objects, covariance, spacing)
    table |= descriptors
    if ndim == 2:
        table["solidity"] = objects.areas / _compute_hull_areas(objects)
    if spacing:
        table |= {f"{name}_um": objects.centres[:, axis] * spacing[axis] for axis, name in axes}
        table |= {f"{name}_um{_UNIT_SUFFIXES.get(name, '')}": column for name, column in sizes.items()}
    return table


def compute_equivalent_diameter(sizes: np.ndarray, ndim: int) -> np.ndarray:
    """Compute the diameter of the disc with each area, or of the ball with each volume."""
    return np.sqrt(4 * sizes / np.pi) if ndim == 2 else np.cbrt(6 * sizes / np.pi)


def _measure_sizes_2d(objects: Objects, covariance: np.ndarray, spacing: tuple[float, ...]) -> tuple[Table, Table]:
    height, width = spacing
    area = objects.areas * (height * width)
    # Crofton's formula: each family of grid lines is weighted by the range of angles nearest to its own.
    angle = np.arctan2(height, width)
    diagonal_weight = height * width / np.hypot(height, width) * np.pi / 4
    weights = height * angle, width * (np.pi / 2 - angle), diagonal_weight, diagonal_weight
    perimeter = (_count_intercepts(objects.runs, objects.offsets, _PLANE_SHIFTS) * weights).sum(1)
    yy, xx, xy = covariance[:, 0, 0] * height**2, covariance[:, 1, 1] * width**2, covariance[:, 0, 1] * height * width
    deviation = np.hypot((xx - yy) / 2, xy)
    major, minor = (4 * np.sqrt(np.maximum((xx + yy) / 2 + sign * deviation, 0)) for sign in (1, -1))
    sizes = {"area": area, "perimeter": perimeter, "diameter": compute_equivalent_diameter(area, 2)}
    return sizes | {"major_axis": major, "minor_axis": minor}, {
        "eccentricity": np.sqrt(1 - np.divide(minor, major, out=np.ones_like(major), where=major > 0) ** 2),
        "orientation_deg": np.degrees(np.arctan2(0 - 2 * xy, xx - yy) / 2),
        "circularity": np.minimum(4 * np.pi * area / perimeter**2, 1),
    }


def _measure_sizes_3d(objects: Objects, covariance: np.ndarray, spacing: tuple[float, ...]) -> tuple[Table, Table]:
    volume = objects.areas * np.prod(spacing)
    shifts, weights = _build_crofton_directions(spacing)
    # Padding each plane keeps a shift along y from wrapping into the next plane.
    padding = int(np.abs(shifts[:, 1]).max())
    runs = objects.runs.copy()
    runs[:, 0] += runs[:, 0] // objects.shape[1] * padding
    row_shifts = tuple((z * (objects.shape[1] + padding) + y, x) for z, y, x in shifts.tolist())
    surface = (_count_intercepts(runs, objects.offsets, row_shifts) * weights).sum(1)
    variances = np.linalg.eigvalsh(covariance * np.outer(spacing, spacing))
    minor, intermediate, major = np.sqrt(20 * np.maximum(variances, 0)).T
    diameter = compute_equivalent_diameter(volume, 3)
    sizes = {"volume": volume, "surface_area": surface, "diameter": diameter}
    sizes |= {"major_axis": major, "intermediate_axis": intermediate, "minor_axis": minor}
    return sizes, {"sphericity": np.minimum(np.pi * diameter**2 / surface, 1)}


@lru_cache(maxsize=8)
def _build_crofton_directions(spacing: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return 13 voxel shifts and the surface area that one intercept along each represents.

    Under anisotropy the shifts between planes are lengthened in y and x, so that they stay near 45 degrees.
    """
    shifts = np.array([shift for shift in itertools.product((-1, 0, 1), repeat=3) if shift > (0, 0, 0)])
    shifts[shifts[:, 0] == 1, 1:] *= np.maximum(np.rint(0.7 * spacing[0] / np.array(spacing[1:])), 1).astype(int)
    vectors = shifts * np.array(spacing, float)
    lengths = np.linalg.norm(vectors, axis=1)
    # Each direction's fraction of the sphere, counted on a Fibonacci lattice.
    index = np.arange(20000)
    z, azimuth = (index + 0.5) / len(index), index * np.pi * (3 - np.sqrt(5))
    points = np.stack([z, np.sqrt(1 - z * z) * np.cos(azimuth), np.sqrt(1 - z * z) * np.sin(azimuth)], 1)
    fractions = np.bincount(np.abs(points @ vectors.T / lengths).argmax(1), minlength=len(shifts)) / len(index)
    return shifts, 4 * fractions * np.prod(spacing) / lengths


def _count_intercepts(runs: np.ndarray, offsets: np.ndarray, shifts: tuple[tuple[int, int], ...]) -> np.ndarray:
    counts = np.empty((len(shifts), len(offsets) - 1), np.int64)
    for shift, row in zip(shifts, counts, strict=True):
        kernel.count_intercepts(runs, offsets, *shift, row)
    return counts.T


def _compute_hull_areas(objects: Objects) -> np.ndarray:
    areas = np.empty(len(objects), np.int64)
    chain = np.empty((3 * np.diff(objects.offsets).max(initial=0), 2), np.int64)
    kernel.compute_hull_areas(objects.runs, objects.offsets, chain, areas)
    return areas


def _compute_covariance(objects: Objects) -> np.ndarray:
    """Compute the covariance matrix of each object's pixel indices. Sums about the box's corner are exact."""
    ndim, lengths, areas, rows = len(objects.shape), objects.lengths, objects.areas, objects.runs[:, 0]
    indices = *((rows,) if ndim == 2 else np.divmod(rows, objects.shape[1])), objects.runs[:, 1] + (lengths - 1) / 2
    local = [index - corner.take(objects.owners) for index, corner in zip(indices, objects.boxes[0].T, strict=True)]
    weighted = [index * lengths.astype(float) for index in local]
    sums = [objects.sum_runs(values) for values in weighted]
    covariance = np.empty((len(objects), ndim, ndim))
    for i, j in itertools.combinations_with_replacement(range(ndim), 2):
        products = weighted[i] * local[j] + ((lengths**3 - lengths) / 12 if i == ndim - 1 else 0)
        covariance[:, i, j] = covariance[:, j, i] = (objects.sum_runs(products) * areas - sums[i] * sums[j]) / areas**2
    return covariance
