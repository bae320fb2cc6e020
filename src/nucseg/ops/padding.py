"""Detect the constant regions that scanners and image editors add round the data."""

import numpy as np

from nucseg.ops.stain import is_brightfield, is_grey, sample_colours
from nucseg_core import patches

_BLACK_LEVEL, _BRIGHT_LEVEL = 0.02, 0.25  # relative to the white level
_SAMPLE_ROWS = 64
_MIN_TISSUE_WIDTH = 150  # pixels: wider than nuclei
_MIN_PADDING_AREA = 2500  # pixels: dense chromatin can be black too
_MIN_RECTANGLE_SIDE = 8


def fill_black_padding(image: np.ndarray, tissue: bool | None = None) -> np.ndarray:
    """Return a (Y, X, C) image, or a copy with black padding made white, which would otherwise count as dense stain.

    `tissue` is whether the image shows stained tissue, or None if that is unknown.
    """
    if image.shape[2] != 3 or tissue is False:
        return image
    colours = sample_colours(image)
    black_level = _BLACK_LEVEL * colours.max()
    is_black = _compute_channel_maximum(colours) <= black_level
    if np.count_nonzero(is_black) / len(colours) * image.shape[0] * image.shape[1] < _MIN_PADDING_AREA:
        return image
    visible = colours.compress(~is_black, axis=0)
    if not len(visible) or not (tissue or _is_padded(image, visible)):
        return image
    from scipy import ndimage

    regions, _ = ndimage.label(_compute_channel_maximum(image) <= black_level)
    is_padding = np.bincount(regions.ravel()) >= _MIN_PADDING_AREA
    is_padding[0] = False
    padding = ndimage.maximum_filter(is_padding[regions], 3)  # includes the antialiased edge
    return np.where(padding[..., None], np.quantile(visible, 0.98, axis=0).astype(image.dtype), image)


def is_in_constant_rectangle(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return whether each (y, x) lies in a constant rectangle of a noisy (Y, X, C) image, as in a blanked region."""
    result = np.empty(len(points), np.uint8)
    patches.in_flat_rectangle(image, np.ascontiguousarray(points), _MIN_RECTANGLE_SIDE, result)
    return result.view(bool)


def _is_padded(image: np.ndarray, visible: np.ndarray) -> bool:
    """Return whether black regions end abruptly beside wide bright ones. Fluorescence fades gradually."""
    if is_grey(visible) or not is_brightfield(visible):
        return False
    rows = _compute_channel_maximum(image[:: max(1, len(image) // _SAMPLE_ROWS)]) / visible.max()
    is_visible = rows > _BLACK_LEVEL
    edges = is_visible[:, 2:] != is_visible[:, :-2]
    if is_visible.sum() < _MIN_TISSUE_WIDTH * edges.sum() / 4:  # a run has two ends, and each is counted twice
        return False
    return not edges.any() or bool(np.median(np.maximum(rows[:, 2:], rows[:, :-2])[edges]) > _BRIGHT_LEVEL)


def _compute_channel_maximum(pixels: np.ndarray) -> np.ndarray:
    return np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])
