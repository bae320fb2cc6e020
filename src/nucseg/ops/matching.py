"""Template matching by normalised cross-correlation (NCC)."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from nucseg.core.errors import NucsegError
from nucseg.core.threads import get_thread_count, map_ranges, use_threads
from nucseg.ops.correlation import Correlator, correlate_float64, to_correlation_pixels
from nucseg.ops.lowrank import LowRankBank, normalize_templates
from nucseg.ops.validation import get_result_dtype, to_channel_planes, to_real_array

_ACCURACY = 1e-4
# Little of a real window lies along the part of a template that the basis omits.
_RESIDUAL_PER_TOLERANCE = 5


def match_template(
    image: ArrayLike,
    template: ArrayLike,
    pad_input: bool = False,
    mode: str = "constant",
    constant_values: Any = 0,
    *,
    threads: int | None = None,
) -> np.ndarray:
    """The zero-mean NCC of `template` with every window of `image`, as `skimage.feature.match_template` gives it.

    Parameters
    ----------
    image : array_like, 2D or 3D
    template : array_like
        With as many axes as `image`, and no larger.
    pad_input : bool
        If true, the result has the image's shape and a match peaks at the template's centre. Otherwise it holds only
        windows inside the image, and a match peaks at the template's first corner.
    mode, constant_values
        How to pad, as in `numpy.pad`.
    threads : int, optional
        All cores by default.

    Returns
    -------
    ndarray
        From -1 to 1, and 0 where the window or the template is flat; float32 for float32 input, otherwise float64.
    """
    pixels = to_real_array("image", image, (2, 3))
    template_values = to_real_array("template", template, (pixels.ndim,))
    pixels = _pad_image(pixels, template_values.shape, pad_input, mode, constant_values)
    unit = normalize_templates(template_values[None], centre=True, precision=np.float64)
    with use_threads(threads):
        if pixels.ndim == 3:
            return _match_volume(pixels, unit[0]).astype(get_result_dtype(pixels))
        correlator = Correlator(unit, pixels.shape, centre=True, accuracy=_ACCURACY)
        scores = np.empty(correlator.shape, get_result_dtype(pixels))
        pixels, tiles = to_correlation_pixels(pixels), correlator.list_tiles()

        def score_tiles(start: int, stop: int) -> None:
            for tile in tiles[start:stop]:
                correlator.score_tile(pixels, tile, scores[tile][None])

        map_ranges(score_tiles, len(tiles))
    return scores


def match_bank(
    image: ArrayLike,
    templates: ArrayLike,
    pad_input: bool = False,
    mode: str = "constant",
    constant_values: Any = 0,
    *,
    centre: bool = True,
    tolerance: float = 0.01,
    channel_axis: int | None = None,
    threads: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The best NCC of any of `templates` at every window of `image`, and which template gave it.

    Parameters
    ----------
    image : array_like, shape (Y, X), or with channels
    templates : array_like, shape (K, height, width), or with channels
        Each laid out as the image is. The more similar they are, the faster the match.
    pad_input, mode, constant_values
        As in `match_template`.
    centre : bool
        Subtract the means, as `match_template` does. False is eq. 3 of Chen et al.
    tolerance : float
        The error in a score to expect at most, from 0 (exact) to 0.1. No error can exceed six times this.
    channel_axis : int, optional
        The image's axis of channels. A score is the mean of the channels' scores.
    threads : int, optional
        All cores by default.

    Returns
    -------
    best : ndarray of float32
        The paper's M.
    index : ndarray of int32
    """
    planes = to_channel_planes("image", image, channel_axis)
    try:
        bank = np.asarray(templates)
    except ValueError:
        raise NucsegError("the templates must all have one shape") from None
    bank = to_real_array("templates", bank, (3,) if channel_axis is None else (4,))
    bank = bank[:, None] if channel_axis is None else np.moveaxis(bank, channel_axis % 3 + 1, 1)
    if bank.shape[1] != len(planes):
        raise NucsegError(f"the image has {len(planes)} channels, but the templates have {bank.shape[1]}")
    if not (isinstance(tolerance, Real) and 0 <= tolerance <= 0.1):
        raise NucsegError(f"tolerance must be a number from 0 to 0.1, not {tolerance!r}")
    planes = np.stack([_pad_image(plane, bank.shape[2:], pad_input, mode, constant_values) for plane in planes])
    with use_threads(threads):
        return LowRankBank(bank, centre, _RESIDUAL_PER_TOLERANCE * tolerance).match(planes)


def _pad_image(pixels: np.ndarray, window: tuple[int, ...], pad: bool, mode: Any, constant_values: Any) -> np.ndarray:
    if np.any(np.less(pixels.shape, window)):
        raise NucsegError(f"the image, of shape {pixels.shape}, is smaller than the template, of shape {window}")
    if not pad:
        return pixels
    fill = {"constant_values": constant_values} if mode == "constant" else {}
    try:
        return np.pad(
            pixels.astype(get_result_dtype(pixels)), [(side // 2, (side - 1) // 2) for side in window], mode, **fill
        )
    except ValueError as error:
        raise NucsegError(f"cannot pad the image: {error}") from None


def _match_volume(volume: np.ndarray, unit: np.ndarray) -> np.ndarray:
    values = volume.astype(np.float64)
    values -= values.mean() if volume.dtype.kind == "f" else round(values.mean())
    with fft.set_workers(get_thread_count()):
        [products] = correlate_float64(values, unit[None])
    squares = _sum_windows(values**2, unit.shape)
    energies = squares - _sum_windows(values, unit.shape) ** 2 / unit.size
    norms = np.sqrt(np.where(energies > 1e-14 * squares.max(), energies, np.inf))
    return products / norms


def _sum_windows(values: np.ndarray, window: tuple[int, ...]) -> np.ndarray:
    for side in window:
        cumulative = np.cumsum(values, axis=0)
        values = cumulative[side - 1 :].copy()
        values[1:] -= cumulative[:-side]
        values = np.moveaxis(values, 0, -1)
    return values
