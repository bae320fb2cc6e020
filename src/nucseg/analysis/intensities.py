"""Intensity statistics and optical densities of objects."""

import numpy as np

from nucseg.analysis.tables import Table
from nucseg.core.objects import Objects
from nucseg_core import measurement as kernel

STAIN_VECTORS = {"haematoxylin": (0.65, 0.70, 0.29), "dab": (0.27, 0.57, 0.78)}
"""Optical densities in red, green and blue, from Ruifrok and Johnston (2001). They are QuPath's H-DAB defaults."""


def measure_intensities(objects: Objects, plane: np.ndarray) -> Table:
    """Compute the mean, std, min, max and sum of each object's finite pixels in one channel."""
    is_integer = plane.dtype.kind != "f" and plane.dtype.itemsize <= 4
    plane = _to_kernel_type(plane)
    statistics = np.empty((5, len(objects)))
    kernel.measure_intensities(objects.runs, objects.offsets, plane.reshape(-1, plane.shape[-1]), statistics)
    minimum, maximum, total = statistics[2:].astype(np.int64) if is_integer else statistics[2:]
    return {"mean": statistics[0], "std": statistics[1], "min": minimum, "max": maximum, "sum": total}


def average_pixels(plane: np.ndarray, indices: np.ndarray, owners: np.ndarray, label_count: int) -> np.ndarray:
    """Compute the mean of the finite pixels at flat `indices` for each of the labels 1..n in `owners`."""
    totals = np.zeros((label_count + 1, 2))
    kernel.sum_pixels(_to_kernel_type(plane).reshape(-1), indices, owners, totals)
    return totals[1:, 0] / np.where(totals[1:, 1], totals[1:, 1], np.nan)


def measure_optical_densities(objects: Objects, rgb: np.ndarray, white_level: float | None) -> Table:
    """Compute each object's mean haematoxylin and DAB optical density by stain deconvolution."""
    white_level = white_level or _infer_white_level(rgb)
    indices, starts = objects.list_pixel_indices(), np.cumsum(objects.areas) - objects.areas
    transmittance = np.divide(rgb.reshape(-1, 3).take(indices, 0).T, white_level, dtype=np.float32, order="C")
    counts = objects.areas
    if rgb.dtype.kind == "f":
        is_finite = np.isfinite(transmittance).all(0)
        transmittance[:, ~is_finite] = 1
        counts = np.add.reduceat(is_finite, starts, dtype=float)
        counts[counts == 0] = np.nan
    logarithms = np.log(np.maximum(transmittance, np.float32(1 / 255), out=transmittance), out=transmittance)
    means = np.add.reduceat(logarithms, starts, 1, float).T / (-np.log(10) * counts[:, None])
    # The pseudoinverse equals the inverse with a residual stain that is orthogonal to both.
    unmixing = np.linalg.pinv([vector / np.linalg.norm(vector) for vector in np.array(list(STAIN_VECTORS.values()))])
    return {f"od_{stain}": (means * weights).sum(1) for stain, weights in zip(STAIN_VECTORS, unmixing.T, strict=True)}


def _to_kernel_type(plane: np.ndarray) -> np.ndarray:
    return plane if plane.dtype in (np.uint8, np.uint16, np.float32, np.float64) else plane.astype(np.float64)


def _infer_white_level(rgb: np.ndarray) -> float:
    """Return the full scale of the smallest common bit depth that holds `rgb`."""
    if rgb.dtype == np.uint8:
        return 255
    maximum = float(np.max(rgb, initial=0, where=np.isfinite(rgb)))
    if maximum < 2:
        return 1
    return next((2**bits - 1 for bits in (8, 10, 12, 14, 16) if maximum <= 2**bits), maximum)
