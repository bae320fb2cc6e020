"""Select a method and run it on an array in memory. Whole images, tiles, stacks and training all come through here."""

from dataclasses import replace
from importlib import import_module
from typing import cast

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.method import Method, MethodContext
from nucseg.core.model import ModelData
from nucseg.core.segmentation import Segmentation
from nucseg.core.settings import Settings
from nucseg.methods.appearance import estimate_model_appearance
from nucseg.methods.learned.appearance import estimate_appearance
from nucseg.methods.stack_appearance import estimate_stack_appearance
from nucseg.ops.padding import fill_black_padding


def select_method(settings: Settings, model: ModelData | None, is_stack: bool) -> tuple[Method, Settings]:
    """Return the method for this input, and `settings` with the model's preset. Raise if it is unsupported."""
    name: str = settings.method
    if model is not None and name in ("auto", "template"):
        settings = replace(settings, preset=model.preset if settings.preset == "default" else settings.preset)
        name = "learned" if settings.preset == "default" else "template"
    elif name == "auto":
        name = "learned"
    if name == "learned" and is_stack:
        name = "learned.stacks"
    method = cast(Method, import_module(f"nucseg.methods.{name}"))
    method.validate_input(settings, model, is_stack)
    return method, settings


def prepare_method(
    image: np.ndarray,
    settings: Settings,
    model: ModelData | None = None,
    appearance: Appearance | None = None,
    pixel_size: float | None = None,
    spacing: tuple[float, ...] | None = None,
) -> tuple[Method, np.ndarray, MethodContext]:
    """Return the method and its arguments, with the appearance estimated from `image` if it is not given.

    `image` is from `to_kernel_pixels`: (Y, X, C), or (Z, Y, X, C) with `spacing`.
    """
    method, settings = select_method(settings, model, spacing is not None)
    if appearance and len(appearance.stain) != image.shape[-1]:
        raise NucsegError(
            t"the {Parameter('appearance')} is of {len(appearance.stain)} channels, but the image has {image.shape[-1]}"
        )
    if spacing is not None:
        spacing = tuple(step / spacing[-1] for step in spacing)
        appearance = appearance or estimate_stack_appearance(image, settings, spacing, model, pixel_size)
    elif settings.polarity != "bright":
        image = fill_black_padding(image, appearance.tissue if appearance else None)
    if model is not None:
        appearance = appearance or estimate_model_appearance(image, settings, model, pixel_size)
    appearance = appearance or estimate_appearance(image, settings)
    default_threshold = method.DEFAULT_THRESHOLD if model is None else model.threshold
    threshold = default_threshold if settings.threshold is None else settings.threshold
    return method, image, MethodContext(settings, appearance, threshold, model, spacing)


def segment_field(
    image: np.ndarray,
    settings: Settings,
    model: ModelData | None = None,
    appearance: Appearance | None = None,
    pixel_size: float | None = None,
    spacing: tuple[float, ...] | None = None,
) -> Segmentation:
    """Segment `image`, given as for `prepare_method`."""
    method, image, context = prepare_method(image, settings, model, appearance, pixel_size, spacing)
    return method.segment_region(image, context)
