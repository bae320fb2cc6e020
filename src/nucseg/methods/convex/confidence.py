"""Score each object by its signal-to-noise ratio, and its sharpness, contrast, size and roundness against the rest."""

import numpy as np

from nucseg.methods.convex.features import ObjectFeatures
from nucseg.methods.convex.normalization import NormalizedImage
from nucseg.methods.convex.state import TypicalNucleus
from nucseg.ops.statistics import compute_sigmoid, compute_weighted_median

# Each penalty subtracts its weight from the log odds for every factor of e beyond its onset.
_MAX_LOG_ODDS = 3.0
_BLUR_WEIGHT, _BLUR_ONSET = 5.0, 0.9
_CONTRAST_WEIGHT, _CONTRAST_ONSET = 3.0, 0.7
_AREA_WEIGHT, _AREA_ONSET = 2.0, 0.8
_ROUGHNESS_WEIGHT, _ROUGHNESS_ONSET = 15.0, 1.25
_BORDER_AREA_FACTOR = 3.0
_MAX_PENALTY = 2.6  # low contrast or roughness alone never rejects a nucleus
_MIN_AREA, _MAX_AREA_PENALTY = 0.1, 2.9  # nor does the area, above this fraction of the typical one
_LOW_CONTRAST, _LOW_CONTRAST_ROUGHNESS_ONSET = 0.2, 1.08

# Absolute limits: below either minimum, the log odds are negative.
_MIN_STEEPNESS = 1.0
_MIN_SIGNIFICANCE = 15.0
_LIMIT_WEIGHT = 6.0
_MAX_BORDER_FRACTION = 0.6  # above this, the object spans the image

_OBJECTS_PER_LAYER = 15
_MAX_LAYERS = 12
_MIN_DEPTH_ATTENUATION = 0.05


def compute_confidence(
    image: NormalizedImage, features: ObjectFeatures, background: float, typical: TypicalNucleus | None
) -> tuple[np.ndarray, TypicalNucleus | None]:
    """Return a score from 0 to 1 for each object, and `typical`, which is measured here if it is None."""
    diameter = image.diameter
    contrast = np.maximum(features.mean - background, 1e-6)
    # A contour through noise is steep by selection, but not after smoothing: both must be steep.
    sharpness, steepness = np.maximum(features.edge_step.T / contrast * diameter, 1e-3)
    significance = contrast / image.noise * np.sqrt(np.minimum(features.size, diameter**2))
    relative_area = features.max_area / (np.pi / 4 * diameter**2)
    limit_ratio = np.minimum(significance / _MIN_SIGNIFICANCE, steepness / _MIN_STEEPNESS)

    reliable = (significance > 2 * _MIN_SIGNIFICANCE) & (limit_ratio > 1)
    if typical is None and reliable.any():
        weights = (np.minimum(relative_area, 1) * steepness * np.sqrt(contrast))[reliable]
        typical = TypicalNucleus(
            *(compute_weighted_median(values[reliable], weights) for values in (contrast, sharpness, steepness))
        )
    expected = typical or TypicalNucleus(0.0, 0.0, 0.0)
    blur = np.maximum(
        _compute_log_deficit(sharpness, _BLUR_ONSET * expected.sharpness),
        _compute_log_deficit(steepness, _BLUR_ONSET * expected.steepness),
    )
    expected_contrast: np.ndarray | float = expected.contrast
    if len(image.spacing) == 3:
        expected_contrast = _estimate_contrast_by_depth(features.centroid[:, 0], contrast, reliable, expected.contrast)

    relative_area *= np.where(features.border_fraction > 0, _BORDER_AREA_FACTOR, 1)
    onset = np.where(contrast < _LOW_CONTRAST * expected_contrast, _LOW_CONTRAST_ROUGHNESS_ONSET, _ROUGHNESS_ONSET)
    faintness = _compute_log_deficit(contrast, _CONTRAST_ONSET * expected_contrast)
    max_area_penalty = np.where(relative_area < _MIN_AREA, np.inf, _MAX_AREA_PENALTY)
    log_odds = (
        _MAX_LOG_ODDS
        - _BLUR_WEIGHT * blur
        - np.minimum(_AREA_WEIGHT * _compute_log_deficit(relative_area, _AREA_ONSET), max_area_penalty)
        - np.minimum(_CONTRAST_WEIGHT * faintness, _MAX_PENALTY)
        - np.minimum(_ROUGHNESS_WEIGHT * _compute_log_deficit(onset, features.roughness), _MAX_PENALTY)
    )
    scores = compute_sigmoid(np.minimum(log_odds, _LIMIT_WEIGHT * np.log(limit_ratio)))
    return (scores * (features.border_fraction < _MAX_BORDER_FRACTION)).astype(np.float32), typical


def _estimate_contrast_by_depth(
    z: np.ndarray, contrast: np.ndarray, reliable: np.ndarray, typical: float
) -> np.ndarray | float:
    """Return the typical contrast at each object's depth, since the signal is attenuated with depth."""
    order = np.flatnonzero(reliable)[np.argsort(z[reliable])]
    if len(order) < 2 * _OBJECTS_PER_LAYER:
        return typical
    layers = np.array_split(order, min(len(order) // _OBJECTS_PER_LAYER, _MAX_LAYERS))
    levels = np.interp(z, [np.median(z[layer]) for layer in layers], [np.median(contrast[layer]) for layer in layers])
    return levels.clip(_MIN_DEPTH_ATTENUATION * typical, typical)


def _compute_log_deficit(value: np.ndarray, expected: np.ndarray | float) -> np.ndarray:
    return np.log(np.maximum(expected / value, 1))
