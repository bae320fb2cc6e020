"""Estimate an image's appearance as a model's `Estimator` prescribes."""

from dataclasses import replace

import numpy as np

from nucseg.core.adaptation import Estimator
from nucseg.core.appearance import Appearance
from nucseg.core.settings import DIAMETER_LIMITS, Settings
from nucseg.methods.learned.appearance import estimate_appearance
from nucseg.methods.learned.candidates import find_candidates
from nucseg.methods.learned.networks import Networks
from nucseg.methods.learned.noise import estimate_noise
from nucseg.ops.filtering import mix_and_bin

_TRIAL_DIAMETERS = 10  # the side of the window on which two appearances are compared
_LEVEL_SAMPLES = 512**2
_SPREAD_QUANTILE = 0.99


def estimate_adapted_appearance(
    image: np.ndarray, settings: Settings, prior: Appearance, estimator: Estimator, networks: Networks
) -> Appearance:
    """Estimate the appearance of a (Y, X, C) image. `prior` is that of the examples. `settings` take precedence."""
    is_overridden = settings.stain or settings.polarity not in (None, prior.polarity)
    if estimator.kind == "fixed" and not is_overridden and image.shape[2] == len(prior.stain):
        return measure_fixed_appearance(image, set_diameter(prior, settings.diameter or prior.diameter), estimator)
    if estimator.kind != "default":
        return estimate_appearance(image, settings, prior)
    # The examples' diameter is no better than the estimate where that works, because sizes differ between images.
    estimate = estimate_appearance(image, settings)
    if estimate.contrast and is_same_stain(estimate, prior):
        return estimate
    guided = estimate_appearance(image, settings, prior)
    candidates = [appearance for appearance in (guided, estimate) if appearance.contrast] or [estimate]
    return max(candidates, key=lambda one: _try_appearance(image, one, networks)) if candidates[1:] else candidates[0]


def measure_fixed_appearance(image: np.ndarray, prior: Appearance, estimator: Estimator) -> Appearance:
    """Return `prior` with levels that assume nothing of nuclei: the median, and a large deviation from it."""
    stride = 1 + int(np.sqrt(image.shape[0] * image.shape[1] / _LEVEL_SAMPLES))
    plane = mix_and_bin(np.ascontiguousarray(image[::stride, ::stride]), prior.stain, 1, prior.veil)
    background, noise = float(np.median(plane)), estimate_noise(image, prior.stain, prior.veil)
    contrast = max(float(np.quantile(np.abs(plane - background), _SPREAD_QUANTILE)), estimator.min_snr * noise)
    return replace(prior, background=background, contrast=contrast, noise=noise, reference={})


def set_diameter(appearance: Appearance, diameter: float) -> Appearance:
    """Return `appearance` with another diameter, and its range in proportion."""
    diameter = float(np.clip(diameter, *DIAMETER_LIMITS))
    low, high = appearance.diameter_range
    return replace(
        appearance,
        diameter=diameter,
        diameter_range=(diameter * low / appearance.diameter, diameter * high / appearance.diameter),
    )


def is_same_stain(first: Appearance, second: Appearance) -> bool:
    """Return whether both have one polarity, and either tissue or the same strongest channel."""
    if (first.polarity, first.tissue) != (second.polarity, second.tissue):
        return False
    is_mixed = first.tissue or len(first.stain) != len(second.stain) or len(set(first.stain)) == 1
    return is_mixed or np.argmax(first.stain) == np.argmax(second.stain)


def _try_appearance(image: np.ndarray, appearance: Appearance, networks: Networks) -> float:
    """Return the typical confidence of the nuclei in the window with the most stain."""
    side = max(int(_TRIAL_DIAMETERS * appearance.diameter), 2)
    cells = mix_and_bin(image, appearance.stain, side // 2, appearance.veil)
    centre = (np.array(np.unravel_index(cells.argmax(), cells.shape)) + 0.5) * (side // 2)
    top, left = np.minimum(centre.astype(int) - side // 2, np.subtract(image.shape[:2], side)).clip(0)
    window = np.ascontiguousarray(image[top : top + side, left : left + side])
    confidence = find_candidates(window, appearance, networks).confidence
    return float((confidence**3).sum() / ((confidence**2).sum() + 0.5))
