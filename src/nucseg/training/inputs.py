"""Validate the arguments of `train`, one image at a time."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.boxes import validate_boxes
from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.objects import Objects, to_label_array
from nucseg.core.pixels import move_channels_last, to_kernel_pixels
from nucseg.core.settings import DIAMETER_LIMITS, validate_pixel_size, validate_spacing
from nucseg.core.shapes import Shape


@dataclass(frozen=True)
class TrainingImage:
    """An image as the user passed it, with its annotations.

    Attributes
    ----------
    pixels : ndarray, shape (Z, Y, X, C)
        A 2D image has one plane.
    shapes : list of Shape
        Named for error messages. Their `plane` is None in a 2D image.
    truth : ndarray, shape (Z, Y, X), optional
    """

    pixels: np.ndarray
    is_stack: bool
    shapes: list[Shape]
    truth: np.ndarray | None
    pixel_size: float | None
    name: str


def validate_inputs(images: Any, names: Sequence[str] | None, **arguments: Any) -> list[TrainingImage]:
    """Return each of `images` with its own entry of the `arguments`, which are those of `_validate_input`."""
    is_list = isinstance(images, list | tuple)
    image_list = list(images) if is_list else [images]
    if not image_list:
        raise NucsegError("there are no images to train on")

    def broadcast_argument(name: str, values: Any) -> list[Any]:
        is_sequence = isinstance(values, list | tuple | np.ndarray)
        if name == "spacing":
            is_shared = not (is_sequence and any(item is None or np.ndim(item) for item in values))
        else:
            is_shared = not is_sequence if name in ("pixel_size", "channel_axis") else not is_list and name != "names"
        if values is None or is_shared:
            return [values] * len(image_list)
        if not hasattr(values, "__len__") or len(values) != len(image_list):
            raise NucsegError(t"{Parameter(name)} must have one entry for each of the {len(image_list)} images")
        return list(values)

    default_names = [f"image {index + 1}" if is_list else "the image" for index in range(len(image_list))]
    columns = {name: broadcast_argument(name, values) for name, values in arguments.items()}
    inputs: list[TrainingImage] = []
    for index, name in enumerate(broadcast_argument("names", names or default_names)):
        inputs.append(_validate_input(image_list[index], name, **{key: row[index] for key, row in columns.items()}))
        count, expected = inputs[-1].pixels.shape[-1], inputs[0].pixels.shape[-1]
        if count != expected:
            raise NucsegError(f"{name} has {count} channels, but {inputs[0].name} has {expected}")
    return inputs


def to_planes(image: ArrayLike, channel_axis: int | None, spacing: object) -> np.ndarray:
    """Return a user's image as (Z, Y, X, C) kernel pixels."""
    is_stack = validate_spacing("spacing", spacing, 3) is not None
    pixels = to_kernel_pixels(move_channels_last(image, channel_axis, 2 + is_stack))
    return pixels if is_stack else pixels[None]


def compute_scales(pixel_sizes: Sequence[float | None]) -> tuple[float | None, list[float]]:
    """Return the model's pixel size, and its pixels for one of each image."""
    known = [size for size in pixel_sizes if size]
    median = float(np.median(known)) if known else None
    return median, [size / median if size and median else 1.0 for size in pixel_sizes]


def compute_image_digest(pixels: np.ndarray) -> str:
    digest = hashlib.sha256(f"{pixels.shape}{pixels.dtype}".encode())
    digest.update(pixels.data)
    return digest.hexdigest()


def _validate_input(
    image: ArrayLike,
    name: str,
    boxes: ArrayLike | None,
    shapes: Sequence[Shape] | None,
    truth: ArrayLike | None,
    channel_axis: int | None,
    spacing: object,
    pixel_size: float | None,
) -> TrainingImage:
    try:
        pixels = to_planes(image, channel_axis, spacing)
    except NucsegError as error:
        raise NucsegError(t"cannot train on {name}: {error}") from None
    if min(pixels.shape[1:3]) < DIAMETER_LIMITS[0]:
        raise NucsegError(f"{name} has {pixels.shape[2]} x {pixels.shape[1]} pixels, too few for a nucleus")
    validate_pixel_size(pixel_size)
    is_stack = spacing is not None
    if not isinstance(shapes, list | tuple | None) or not all(isinstance(shape, Shape) for shape in shapes or ()):
        raise NucsegError(t"the {Parameter('shapes')} of {name} must be a list of nucseg.Shape")
    validated = [
        replace(Shape.from_box(box.left, box.top, *box.shape[::-1]), name=box.name)
        for box in ([] if boxes is None else validate_boxes(boxes, pixels[0], 0, name))
    ]
    if validated and is_stack:
        raise NucsegError(t"{name} is a z-stack, so its boxes need planes: pass them as {Parameter('shapes')}")
    for number, shape in enumerate(shapes or (), len(validated) + 1):
        validated.append(_validate_shape(shape, number, pixels.shape, is_stack, name))
    if (nucleus := next((shape for shape in validated if shape.is_nucleus), None)) and pixels.min() == pixels.max():
        raise NucsegError(f"{nucleus.name} holds no nucleus: the image is constant")
    labels = None if truth is None else to_label_array(truth, f"the truth of {name}")
    if labels is not None:
        expected = pixels.shape[not is_stack : 3]
        if labels.shape != expected:
            raise NucsegError(f"the truth of {name} has shape {labels.shape}, but the image has {expected}")
        ids = Objects.from_labels(labels, f"the truth of {name}").ids
        if ids.max(initial=0) > np.iinfo(np.int32).max:
            labels = np.searchsorted(ids, labels, "right")
        labels = labels.reshape(pixels.shape[:3])
    return TrainingImage(pixels, is_stack, validated, labels, pixel_size and float(pixel_size), name)


def _validate_shape(shape: Shape, number: int, size: tuple[int, ...], is_stack: bool, image_name: str) -> Shape:
    name = f"{shape.kind} {number} of {image_name}"
    min_length = 3 if shape.is_area else 1
    rings = [np.asarray(ring, float) for ring in shape.rings]
    if not rings or not all(ring.shape[1:] == (2,) and len(ring) >= min_length for ring in rings):
        raise NucsegError(f"{name} must have {min_length} or more vertices, each as x and y")
    if not all((np.abs(ring) < 2**31).all() for ring in rings):
        raise NucsegError(f"{name} has coordinates that are not finite, or beyond 2**31")
    if is_stack and shape.plane not in range(size[0]):
        raise NucsegError(f"{name} must be on a plane from 0 to {size[0] - 1}, not {shape.plane}")
    shape = Shape(shape.kind, rings, "", str(shape.class_name).strip(), int(shape.plane or 0) if is_stack else None)
    x, y, width, height = shape.box.tolist()
    if shape.kind == "box" and shape.is_nucleus:
        box = validate_boxes(shape.box, np.empty((*size[1:3], 0)), 0, image_name, number)[0]
        return replace(
            Shape.from_box(box.left, box.top, *box.shape[::-1], shape.class_name, shape.plane), name=box.name
        )
    name += f" (x={x:g}, y={y:g})"
    if x >= size[2] or y >= size[1] or min(x + width, y + height) < 0:
        raise NucsegError(f"{name} lies outside the image, which is {size[2]} x {size[1]} pixels")
    return replace(shape, name=name)
