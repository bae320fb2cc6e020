"""Draw the outlines of labels over their image."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.atomic import write_atomically
from nucseg.core.errors import NucsegError
from nucseg.core.settings import validate_spacing
from nucseg.io.classes import DISTINCT_COLORS, get_class_color, get_class_names

_CONTRAST_SAMPLE_COUNT = 2**16
_SCREEN_SIZE = 1400  # An overlay is assumed to be viewed at this size, at which its lines should be a pixel wide.
_MAX_LEGEND_ENTRIES = 16
_MAX_SAMPLE_PLANES = 16
_VIEW_GAP = 4  # pixels between orthogonal views
_GAP_COLOR = 48
# QuPath's hues, saturated, because its own colours are those of the stains that they would be drawn on.
_CLASS_COLORS = {"negative": (0, 170, 255), "positive": (255, 0, 0), "2+": (255, 130, 0), "3+": (255, 0, 0)}


def overlay(
    image: ArrayLike,
    labels: ArrayLike,
    longest: int | None = None,
    *,
    columns: Mapping[str, Any] | None = None,
    min_size: int | None = None,
    spacing: Sequence[float] | None = None,
) -> np.ndarray:
    """Render the image with stretched contrast and each nucleus outlined. The line width grows with the image.

    Parameters
    ----------
    image : array
        Of the labels' shape, with or without a last axis of channels. Three channels are shown as RGB.
    labels : array of int, 2D or 3D
        A volume is shown as three orthogonal sections through a nucleus, chosen to cut many others: xy, with xz below
        it and yz on its right. Ticks in the gaps mark where they cross. Of lazy arrays, only a few planes are read.
    longest : int, optional
        Subsample by an integer factor until no side is longer. Lazy arrays are then read only in part.
    columns : mapping, optional
        The table of nuclei. Its "class" column sets the colours, and adds a legend below the image. Its "x" and "y"
        columns mark the nuclei that subsampling would miss.
    min_size : int, optional
        Enlarge by an integer factor until the longer side has at least this many pixels.
    spacing : (float, float, float), optional
        The voxel size of a volume as (z, y, x), to which its side views are stretched.

    Returns
    -------
    ndarray of uint8, shape (Y, X, 3)
    """
    pixels: Any
    ids: Any
    pixels, ids = (array if hasattr(array, "shape") else np.asarray(array) for array in (image, labels))
    shape = ids.shape
    if len(shape) not in (2, 3) or pixels.shape[: len(shape)] != shape or len(pixels.shape) > len(shape) + 1:
        raise NucsegError(f"labels of shape {shape} do not fit an image of shape {pixels.shape}")
    class_names = get_class_names(columns)
    if len(shape) == 3:
        steps = validate_spacing("spacing", spacing, 3) or (1.0, 1.0, 1.0)
        # The limit keeps a wrong z step from giving a huge overlay.
        depth = max(min(round(shape[0] * steps[0] / steps[2]), 4 * max(shape)), 1)
        extent = max(shape[1:]) + depth
        step = math.ceil(extent / max(longest - _VIEW_GAP - 2, 1)) if longest else 1
        planes = ((np.arange(0, depth, step) + 0.5) * shape[0] / depth).astype(int)
        point = _select_section_point(ids, step)
        canvas, ids = _compose_views(*(_read_sections(array, point, step, planes) for array in (pixels, ids)))
        _draw_ticks(canvas, [int(np.abs(planes - point[0]).argmin()), point[1] // step, point[2] // step], len(planes))
    else:
        step = math.ceil(max(shape) / longest) if longest else 1
        canvas, ids = convert_to_display(np.asarray(pixels[::step, ::step])), np.asarray(ids[::step, ::step])
        if step > 1 and columns and {"x", "y"} <= set(columns):
            ids = ids.copy()
            ids[*(np.asarray(columns[axis]).astype(int) // step for axis in "yx")] = columns["id"]
    if (zoom := math.ceil((min_size or 1) / max(ids.shape))) > 1:
        canvas, ids = (array.repeat(zoom, 0).repeat(zoom, 1) for array in (canvas, ids))
    boundary = np.nonzero(find_inner_boundaries(ids, _choose_line_width(ids, 2 if class_names else 1)))
    if not class_names:
        canvas[boundary] = np.array(DISTINCT_COLORS, np.uint8)[ids[boundary] % len(DISTINCT_COLORS)]
        return canvas
    colors = {
        name: _CLASS_COLORS.get(name) or get_class_color(name, columns) for name in sorted(set(class_names.values()))
    }
    present, inverse = np.unique(ids[boundary], return_inverse=True)
    palette = [colors.get(class_names.get(label, ""), (255, 255, 255)) for label in present.tolist()]
    canvas[boundary] = np.array(palette, np.uint8).reshape(-1, 3)[inverse]
    return np.vstack([canvas, _render_legend(colors, canvas.shape[1])])


def write_overlay(
    path: str | os.PathLike[str], image: ArrayLike, labels: ArrayLike, longest: int | None = None, **options: Any
) -> None:
    """Write `overlay`, which takes the `options`, as a PNG."""
    write_png(path, overlay(image, labels, longest, **options))


def _select_section_point(labels: Any, step: int) -> tuple[int, int, int]:
    """Return a labelled voxel whose plane, row and column have many labelled voxels; the centre if there is none."""
    count = len(labels) if isinstance(labels, np.ndarray) else min(len(labels), _MAX_SAMPLE_PLANES)
    planes = ((np.arange(count) + 0.5) * len(labels) / count).astype(int).tolist()
    stride = max(step, max(labels.shape[1:]) // 512)
    is_labelled = np.stack([np.asarray(labels[z, ::stride, ::stride]) != 0 for z in planes])
    if not is_labelled.any():
        return len(labels) // 2, labels.shape[1] // 2, labels.shape[2] // 2
    plane = int(np.count_nonzero(is_labelled, (1, 2)).argmax())
    scores = np.add.outer(np.count_nonzero(is_labelled, (0, 2)), np.count_nonzero(is_labelled, (0, 1)))
    row, column = divmod(int((scores * is_labelled[plane]).argmax()), scores.shape[1])
    return planes[plane], row * stride, column * stride


def _read_sections(volume: Any, point: tuple[int, int, int], step: int, planes: np.ndarray) -> list[np.ndarray]:
    """Return the xy, xz and yz sections through `point`, with every `step`th pixel, and `planes` along z."""
    z, y, x = point
    xy, xz, zy = (
        np.asarray(volume[key]) for key in (np.s_[z, ::step, ::step], np.s_[:, y, ::step], np.s_[:, ::step, x])
    )
    return [xy, xz[planes], zy[planes].swapaxes(0, 1)]


def _compose_views(images: list[np.ndarray], labels: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the RGB canvas and the labels of the three sections side by side, with one contrast for all."""
    (height, width), depth = labels[0].shape, len(labels[1])
    shape = height + _VIEW_GAP + depth, width + _VIEW_GAP + depth
    canvas, ids = np.full((*shape, 3), _GAP_COLOR, np.uint8), np.zeros(shape, labels[0].dtype)
    values = np.concatenate([image.reshape(-1, 1, *image.shape[2:]) for image in images])
    colors = np.split(convert_to_display(values), np.cumsum([section.size for section in labels[:2]]))
    windows = np.s_[:height, :width], np.s_[-depth:, :width], np.s_[:height, -depth:]
    for window, color, section in zip(windows, colors, labels, strict=True):
        canvas[window], ids[window] = color.reshape(*section.shape, 3), section
    return canvas, ids


def _draw_ticks(canvas: np.ndarray, position: list[int], depth: int) -> None:
    """Mark the (z, y, x) `position` of the sections in the gaps between the views."""
    z, y, x = position
    gap = slice(-depth - _VIEW_GAP, -depth)
    canvas[gap, [x, z - depth]] = canvas[[y, z - depth], gap] = 255


def _choose_line_width(labels: np.ndarray, min_width: int) -> int:
    """Return a width that is visible when the image is fitted to a screen, but does not fill the nuclei."""
    if (width := max(min_width, round(max(labels.shape) / _SCREEN_SIZE))) <= 1:
        return 1
    rows = labels[:: 1 + len(labels) // 512]
    run_count = int(np.count_nonzero((rows[:, 1:] != rows[:, :-1]) & (rows[:, 1:] != 0)))
    mean_chord = np.count_nonzero(rows) / max(run_count, 1)
    return max(1, min(width, round(mean_chord / 5)))


def _render_legend(colors: dict[str, tuple[int, int, int]], width: int) -> np.ndarray:
    from PIL import Image, ImageDraw, ImageFont

    size = max(12, width // 50)
    font, line_height = ImageFont.load_default(size), 3 * size // 2
    entries, x, y = [], size // 2, 0
    for name in list(colors)[:_MAX_LEGEND_ENTRIES]:
        length = round(font.getlength(text := " ".join(name.split()))) + 5 * size // 2
        if x > size and x + length > width:
            x, y = size // 2, y + line_height
        entries.append((x, y + size // 4, text, colors[name]))
        x += length
    legend = Image.new("RGB", (width, y + line_height))
    draw = ImageDraw.Draw(legend)
    for x, y, text, color in entries:
        draw.rectangle((x, y, x + size, y + size), color)
        draw.text((x + 4 * size // 3, y - size // 8), text, "white", font)
    return np.asarray(legend)


def write_png(path: str | os.PathLike[str], image: np.ndarray) -> None:
    with write_atomically(path) as partial:
        partial.write_bytes(encode_png(image))


def encode_png(image: np.ndarray) -> bytes:
    """Encode an 8-bit RGB array as a PNG, with the fastest compression."""
    import imagecodecs

    return bytes(imagecodecs.png_encode(np.ascontiguousarray(image), level=1, filter=imagecodecs.PNG.FILTER.NONE))


def convert_to_display(image: np.ndarray) -> np.ndarray:
    """Return an 8-bit RGB copy of `image` with stretched contrast."""
    if image.ndim == 3 and image.shape[2] != 3:
        image = image[..., 0] if image.shape[2] == 1 else image.mean(2, dtype=np.float32)
    if image.ndim == 3 and image.dtype == np.uint8 and image.max() > 127:
        return image.copy()
    low, high = _estimate_contrast_limits(image)

    def rescale(values: np.ndarray) -> np.ndarray:
        return np.nan_to_num((values - low) * (255 / (high - low)) + 0.5, copy=False).clip(0, 255).astype(np.uint8)

    if image.dtype in (np.uint8, np.uint16):
        levels = rescale(np.arange(256**image.itemsize, dtype=np.float32)).take(image)
    else:
        levels = rescale(image.astype(np.float64))
    return np.ascontiguousarray(levels) if levels.ndim == 3 else np.stack([levels] * 3, axis=-1)


def _estimate_contrast_limits(image: np.ndarray) -> tuple[float, float]:
    """Return black and white levels that clip the outliers."""
    step = max(1, math.isqrt(image.size // _CONTRAST_SAMPLE_COUNT))
    sample = image[::step, ::step].astype(np.float64).ravel()
    sample = np.sort(sample[np.isfinite(sample)])
    if not sample.size:
        return 0.0, 1.0
    low, high = float(sample[sample.size // 500]), float(sample[-1 - sample.size // 2000])
    return (low, high) if high > low else (low, float(sample[-1]) if sample[-1] > low else low + max(1, abs(low)))


def find_inner_boundaries(labels: np.ndarray, width: int = 1) -> np.ndarray:
    """Return the mask of labelled pixels that have another label within `width` pixels in their row or column."""
    boundaries = np.zeros(labels.shape, bool)
    for shift in range(1, width + 1):
        horizontal, vertical = labels[:, shift:] != labels[:, :-shift], labels[shift:] != labels[:-shift]
        boundaries[:, shift:] |= horizontal
        boundaries[:, :-shift] |= horizontal
        boundaries[shift:] |= vertical
        boundaries[:-shift] |= vertical
    return boundaries & (labels != 0)
