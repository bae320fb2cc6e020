"""The user's options for a segmentation, and their validation."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal, get_args

from nucseg.core.errors import NucsegError, Parameter

# The registry of methods: each name but "auto" is a package under `nucseg.methods`.
MethodName = Literal["auto", "convex", "template"]
Polarity = Literal["bright", "dark"]
Stain = Literal["haematoxylin", "dab"]
Preset = Literal["default", "published", "published-half"]

DIAMETER_LIMITS = (3.0, 1000.0)


@dataclass(frozen=True)
class Settings:
    """Options for one segmentation. None means "estimate it from the image".

    Attributes
    ----------
    method : {"auto", "convex", "template"}
        A model turns "auto" into "template".
    diameter : float, optional
        Typical nucleus diameter in pixels. 0 is the same as None.
    polarity : {"bright", "dark"}, optional
        Whether nuclei are brighter or darker than the background.
    stain : {"haematoxylin", "dab"}, optional
        In an RGB immunohistochemistry image, segment this stain alone.
    threshold : float, optional
        Minimum confidence to keep, from 0 to 1.
    preset : {"default", "published", "published-half"}
        The papers' own formulations and constants, at full or half resolution, instead of the defaults.
    steps : {1, 3}
        How many steps of the convex method to run.
    """

    method: MethodName = "auto"
    diameter: float | None = None
    polarity: Polarity | None = None
    stain: Stain | None = None
    threshold: float | None = None
    preset: Preset = "default"
    steps: int = 3

    def __post_init__(self) -> None:
        if isinstance(self.diameter, Real) and self.diameter == 0:
            object.__setattr__(self, "diameter", None)
        _validate_choice("method", self.method, get_args(MethodName))
        _validate_choice("preset", self.preset, get_args(Preset))
        _validate_choice("steps", self.steps, (1, 3))
        if self.polarity is not None:
            _validate_choice("polarity", self.polarity, get_args(Polarity))
        if self.stain is not None:
            _validate_choice("stain", self.stain, get_args(Stain))
        _validate_range("diameter", self.diameter, *DIAMETER_LIMITS)
        _validate_range("threshold", self.threshold, 0, 1)


def validate_pixel_size(pixel_size: object) -> None:
    if pixel_size is not None and not (isinstance(pixel_size, Real) and 0 < float(pixel_size) < math.inf):
        raise NucsegError(t"{Parameter('pixel_size')} must be a positive number of micrometres, not {pixel_size!r}")


def validate_spacing(name: str, spacing: object, ndim: int) -> tuple[float, ...] | None:
    """Return the pixel size along each of `ndim` axes. In 2D, a scalar applies to both."""
    if spacing is None:
        return None
    import numpy as np

    try:
        steps = np.asarray(spacing, float)
    except TypeError, ValueError:
        steps = np.empty(0)
    if steps.ndim == 0 and ndim == 2:
        steps = steps.repeat(2)
    if steps.shape != (ndim,) or not (np.isfinite(steps) & (steps > 0)).all():
        expected = "a positive number, or two as (y, x)" if ndim == 2 else "three positive numbers, as (z, y, x)"
        raise NucsegError(t"{Parameter(name)} must be {expected}, not {spacing!r}")
    return tuple(steps.tolist())


def _validate_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise NucsegError(t"{Parameter(name)} must be one of {', '.join(map(str, choices))}, not {value!r}")


def _validate_range(name: str, value: object, low: float, high: float) -> None:
    if value is not None and not (isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high):
        raise NucsegError(t"{Parameter(name)} must be a number from {low:g} to {high:g}, not {value!r}")
