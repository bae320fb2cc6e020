"""The annotated images that a model stores, so that its training can continue."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from nucseg.core.settings import validate_pixel_size
from nucseg.core.shapes import Shape, ShapeKind

_KINDS = get_args(ShapeKind.__value__)
_DESCRIPTION = ("is_complete", "source", "origin", "binning", "pixel_size")


@dataclass(frozen=True, eq=False)
class ExampleImage:
    """A window of one plane of a training image, and the shapes that were drawn on it.

    Attributes
    ----------
    pixels : ndarray, shape (Y, X, C)
    shapes : tuple of Shape
        In the coordinates of the training image.
    is_complete : bool
        Whether `shapes` has every nucleus of the window.
    source : str
        The digest of the training image.
    origin : (int, int)
        The (y, x) of the window in the training image.
    binning : int
        Pixels of the training image for one of `pixels`.
    pixel_size : float, optional
        Micrometres per pixel of the training image.
    """

    pixels: np.ndarray
    shapes: tuple[Shape, ...]
    is_complete: bool
    source: str
    origin: tuple[int, int]
    binning: int
    pixel_size: float | None

    def __post_init__(self) -> None:
        validate_pixel_size(self.pixel_size)
        if self.pixels.ndim != 3 or not self.pixels.size or self.pixels.dtype not in (np.uint8, np.uint16, np.float32):
            raise ValueError(f"an example image has shape {self.pixels.shape} and type {self.pixels.dtype}")
        if len(self.origin) != 2 or not all(isinstance(value, int) for value in (*self.origin, self.binning)):
            raise ValueError(f"an example image has origin {self.origin} and binning {self.binning}")
        if self.binning < 1:
            raise ValueError(f"an example image has binning {self.binning}")

    def to_window_shapes(self) -> list[Shape]:
        """Return `shapes` in the coordinates of `pixels`."""
        return [shape.translate(-self.origin[1], -self.origin[0]).scale(1 / self.binning) for shape in self.shapes]


def pack_examples(examples: Sequence[ExampleImage]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return a JSON header and the arrays that hold `examples`."""
    shapes = [shape for example in examples for shape in example.shapes]
    rings = [ring for shape in shapes for ring in shape.rings]
    classes = {name: index for index, name in enumerate(dict.fromkeys(shape.class_name for shape in shapes))}
    rows = [
        (
            _KINDS.index(shape.kind),
            classes[shape.class_name],
            -1 if shape.plane is None else shape.plane,
            len(shape.rings),
        )
        for shape in shapes
    ]
    arrays = {
        "shapes": np.array(rows, np.int32).reshape(-1, 4),
        "ring_lengths": np.array([len(ring) for ring in rings], np.int32),
        "vertices": np.concatenate([np.empty((0, 2)), *rings]),
        **{f"image_{index}": example.pixels for index, example in enumerate(examples)},
    }
    images = [
        {name: getattr(example, name) for name in _DESCRIPTION} | {"shape_count": len(example.shapes)}
        for example in examples
    ]
    return {"classes": list(classes), "images": images}, arrays


def unpack_examples(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> tuple[ExampleImage, ...]:
    """The inverse of `pack_examples`. Raise `ValueError`, `LookupError` or `TypeError` for inconsistent content."""
    table, vertices = arrays["shapes"], arrays["vertices"]
    if vertices.shape[1:] != (2,):
        raise ValueError(f"its vertices have shape {vertices.shape}")
    rings = _split_runs(vertices, arrays["ring_lengths"].tolist(), 1)
    shapes = [
        Shape(_KINDS[kind], own_rings, "", str(header["classes"][class_index]), None if plane < 0 else plane)
        for (kind, class_index, plane, _), own_rings in zip(
            table.tolist(), _split_runs(rings, table[:, 3].tolist(), 1), strict=True
        )
    ]
    groups = _split_runs(shapes, [image["shape_count"] for image in header["images"]], 0)
    examples = []
    for index, (image, group) in enumerate(zip(header["images"], groups, strict=True)):
        description: dict[str, Any] = {name: image[name] for name in _DESCRIPTION}
        description["origin"] = tuple(image["origin"])
        examples.append(ExampleImage(arrays[f"image_{index}"], tuple(group), **description))
    return tuple(examples)


def _split_runs(items: Any, lengths: list[int], min_length: int) -> list[Any]:
    if sum(lengths) != len(items) or min(lengths, default=min_length) < min_length:
        raise ValueError("the lengths of its shapes do not agree")
    return [items[stop - length : stop] for stop, length in zip(np.cumsum(lengths, dtype=int), lengths, strict=True)]
