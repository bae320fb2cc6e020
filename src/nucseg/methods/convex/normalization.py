"""Subtract the local background from a binned stain plane or stack, and scale it by the typical contrast."""

import math
from dataclasses import dataclass

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.ops.chunking import apply_pointwise
from nucseg.ops.grid import Spacing, restrict_to_planes
from nucseg.ops.morphology import filter_opening, smooth_volume

_TEXTURE_SIGMA = 0.05  # in diameters
_BACKGROUND_RADIUS = 0.5  # in maximum diameters
_TARGET_SNR = 8.0  # noisier images are smoothed until they reach it
_MIN_NOISE = 1e-4  # keeps rounding errors from being detected in a noise-free image
_MAX_SPIKE = 1.0  # of a single pixel above its neighbours, in typical contrasts


@dataclass(frozen=True)
class NormalizedImage:
    """An image at the working scale. Lengths are in working pixels along x.

    Attributes
    ----------
    sharp, smoothed : ndarray of float32
        Intensity above the background, in typical contrasts: as sharp as the noise allows, and without texture.
    noise : float
        The standard deviation of the noise in a working pixel.
    """

    sharp: np.ndarray
    smoothed: np.ndarray
    spacing: Spacing
    diameter: float
    max_diameter: float
    noise: float

    @classmethod
    def from_stain(
        cls, stain: np.ndarray, appearance: Appearance, factors: tuple[int, ...], spacing: Spacing
    ) -> NormalizedImage:
        """`stain` is float32 and is overwritten. It was binned by `factors`, which gave it `spacing`."""
        diameter, max_diameter = appearance.diameter / factors[-1], appearance.diameter_range[1] / factors[-1]
        noise = max(appearance.noise / math.sqrt(math.prod(factors)) / appearance.contrast, _MIN_NOISE)

        def scale_intensity(stain: np.ndarray) -> None:
            stain -= np.float32(appearance.background)
            stain /= np.float32(appearance.contrast)

        def clip_spikes(stain: np.ndarray, opened: np.ndarray) -> None:
            # A hot pixel would otherwise be the local maximum of its neighbourhood.
            np.minimum(stain, opened + np.float32(_MAX_SPIKE + 4 * noise), out=stain)

        apply_pointwise(scale_intensity, stain)
        apply_pointwise(clip_spikes, stain, filter_opening(stain, 1, restrict_to_planes(spacing)))
        smoothed = smooth_volume(stain, _TEXTURE_SIGMA * diameter, spacing)
        sigma = min(_TARGET_SNR * noise / (2 * np.sqrt(np.pi)), 0.1 * diameter)
        sharp = smooth_volume(stain, sigma, spacing) if sigma > 0.3 else stain
        apply_pointwise(
            _subtract_background, sharp, smoothed, filter_opening(smoothed, _BACKGROUND_RADIUS * max_diameter, spacing)
        )
        return cls(sharp, smoothed, spacing, diameter, max_diameter, noise)


def _subtract_background(sharp: np.ndarray, smoothed: np.ndarray, background: np.ndarray) -> None:
    smoothed -= background
    sharp -= background
    # A step in the background is steeper in `sharp` than in `smoothed`, which would leave a ridge along it.
    np.minimum(sharp, 3 * smoothed, out=sharp)
    np.maximum(sharp, 0, out=sharp)
