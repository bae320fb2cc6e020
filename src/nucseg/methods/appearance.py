"""Estimate the appearance of an image for which a model is given."""

from dataclasses import replace

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.model import ModelData
from nucseg.core.settings import DIAMETER_LIMITS, Settings
from nucseg.methods.learned.adapted_appearance import estimate_adapted_appearance
from nucseg.methods.learned.appearance import estimate_appearance
from nucseg.methods.learned.networks import load_networks


def estimate_model_appearance(
    image: np.ndarray, settings: Settings, model: ModelData, pixel_size: float | None
) -> Appearance:
    """Estimate the appearance of a (Y, X, C) image from the model's polarity, stain and diameter."""
    scale = model.pixel_size / pixel_size if model.pixel_size and pixel_size else 1.0
    diameter = settings.diameter or model.diameter * scale
    minimum, maximum = DIAMETER_LIMITS
    if scale != 1 and not minimum <= diameter <= maximum:
        raise NucsegError(
            t"the model was trained at {model.pixel_size:g} µm per pixel, so at {pixel_size:g} its nuclei would be "
            t"{diameter:.3g} pixels wide, outside {minimum:g} to {maximum:g}: check {Parameter('pixel_size')}"
        )
    diameter = min(max(diameter, minimum), maximum)
    if model.adaptation and settings.preset == "default" and settings.method != "convex":
        estimator = model.adaptation.estimator
        prior = replace(model.appearance, diameter=diameter * estimator.diameter_ratio)
        return estimate_adapted_appearance(image, settings, prior, estimator, load_networks(model))
    # The paper's filter bank has fixed sizes; the default preset adapts to each image within a tolerance.
    is_fixed = settings.diameter or settings.preset != "default"
    prior = replace(model.appearance, diameter=diameter)
    return estimate_appearance(image, replace(settings, diameter=diameter if is_fixed else None), prior)
