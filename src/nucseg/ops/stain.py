"""Colour statistics, and the conversion of an image's channels to one plane in which nuclei are bright."""

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.ops.filtering import mix_and_bin

_SAMPLE_COUNT = 4096
_MIN_MEDIAN_BRIGHTNESS = 0.3  # relative to the brightest pixel
_MIN_CHANNEL_RATIO = 0.15  # of the darkest channel to the brightest
_RIDGE = 0.03


def compute_stain_plane(image: np.ndarray, appearance: Appearance, binning: int = 1) -> np.ndarray:
    """Return the float32 stain plane of a (Y, X, C) image, averaged over squares of `binning` pixels."""
    return mix_and_bin(image, appearance.stain, binning, appearance.veil)


def sample_colours(image: np.ndarray) -> np.ndarray:
    """Return the pixels of a regular grid over a (Y, X, C) image, as float64 rows."""
    stride = max(1, int(np.sqrt(image.shape[0] * image.shape[1] / _SAMPLE_COUNT)))
    return image[::stride, ::stride].reshape(-1, image.shape[2]).astype(np.float64)


def is_grey(colours: np.ndarray) -> bool:
    return all(np.array_equal(channel, colours[:, 0]) for channel in colours.T[1:])


def is_brightfield(colours: np.ndarray) -> bool:
    """Return whether typical `colours` are bright, with some light in every channel, as in transmitted light."""
    order = np.einsum("nc->n", colours).argsort()  # several times faster than `sum` over a short axis
    middle = colours.take(order[len(order) // 3 : 2 * len(order) // 3 + 1], axis=0)
    typical = np.einsum("nc->c", middle) / len(middle)
    is_bright = typical.max() > _MIN_MEDIAN_BRIGHTNESS * colours[order[-1]].max()
    return bool(is_bright and typical.min() > _MIN_CHANNEL_RATIO * typical.max())


def fit_separating_weights(foreground: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return the linear discriminant, of unit L1 norm, that raises `foreground` colours above `background` ones."""
    scatter = np.atleast_2d(np.cov(background.T, bias=True))
    # Without regularisation, a direction in which the background is constant would dominate and amplify noise.
    ridge = _RIDGE * np.trace(scatter) + 1e-12 * np.mean(background**2) + 1e-30
    difference = foreground.mean(axis=0) - background.mean(axis=0)
    weights = np.linalg.solve(scatter + ridge * np.eye(len(scatter)), difference)
    return weights / (np.abs(weights).sum() or 1)
