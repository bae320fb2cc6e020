"""NCC of a set of filters with every window of an image, in tiles that stay in cache."""

import itertools
import math
import threading
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from scipy import fft

from nucseg.core.threads import map_parallel
from nucseg_core import correlation as kernel
from nucseg_core import fourier

Tile = tuple[slice, slice]

_MIN_SIDE, _MAX_CACHED_SIDE = 8, 512
_TILE_OVERHEAD = 200_000  # what the calls for one tile cost, in the units of area ** 1.2
_FLOAT32_ERROR = 8e-7  # of a correlation, over the root mean squares of its input and output


class Correlator:
    """Correlates float64 `filters` (n, height, width) of unit norm with an image of `shape`.

    With `centre`, the filters have zero mean, and each window's mean is left out of its norm.
    Flat windows score 0.
    Scores are within `accuracy`: a tile that float32 cannot do that well is done again in float64.
    """

    def __init__(self, filters: np.ndarray, shape: tuple[int, ...], centre: bool, accuracy: float) -> None:
        self.filters, self.centre, self.accuracy = filters, centre, accuracy
        self.window = filters.shape[1:]
        self.shape = tuple(length - side + 1 for length, side in zip(shape, self.window, strict=True))
        self._sides = _select_fft_sides(self.shape, self.window)
        self._twiddles = compute_twiddles(math.lcm(*self._sides))
        self._local = threading.local()
        self._spectra = map_parallel(self._transform_filter, list(filters))

    def list_tiles(self) -> list[Tile]:
        """Return equal tiles of the score map, the largest first. They do not depend on the number of threads."""
        rows, columns = map(_split_evenly, self.shape, _count_tiles(self.shape, self.window, self._sides), strict=True)
        return list(itertools.product(rows, columns))

    def score_tile(self, image: np.ndarray, tile: Tile, out: np.ndarray) -> None:
        """Fill `out` (n, tile rows, tile columns) with each filter's NCC in an `image` from `to_correlation_pixels`."""
        rows, columns = tile
        pixels = image[rows.start : rows.stop + self.window[0] - 1, columns.start : columns.stop + self.window[1] - 1]
        offset = float(pixels[::13, ::13].mean(dtype=np.float64)) if self.centre else 0.0
        if pixels.dtype.kind != "f":
            offset = round(offset)  # integers stay integers, so that their sums are exact
        if not self._score_single(pixels, offset, out):
            self._score_double(pixels, offset, out)

    def _compute_scales(self, pixels: np.ndarray, energy: float) -> np.ndarray:
        scales = np.empty((len(pixels) - self.window[0] + 1, pixels.shape[1] - self.window[1] + 1), np.float32)
        kernel.compute_inverse_norms(
            pixels, *self.window, self.centre, 1e-15 * energy, scales, np.empty((4, pixels.shape[1]))
        )
        return scales

    def _get_workspace(self) -> list[np.ndarray]:
        """Return this thread's plane and two spectra. Fresh pages for every tile would cost as much as its FFT."""
        if not hasattr(self._local, "planes"):
            shapes = self._sides, self._sides[::-1], self._sides[::-1]
            self._local.planes = [_allocate_complex_plane(*shape) for shape in shapes]
        return self._local.planes

    def _transform_filter(self, taps: np.ndarray) -> np.ndarray:
        plane, spectrum = self._get_workspace()[0], _allocate_complex_plane(*self._sides[::-1])
        scaled = (taps / math.prod(self._sides)).astype(np.float32, order="C")
        fourier.transform(scaled, len(taps), 0, self._twiddles, plane, spectrum)
        return spectrum

    def _score_single(self, tile: np.ndarray, offset: float, out: np.ndarray) -> bool:
        pixels = np.empty(tile.shape, np.float32)
        energy = kernel.subtract_offset(tile, offset, pixels)
        if not 1e-12 < energy < 1e30:
            return False
        scales = self._compute_scales(pixels, energy)
        allowed = self.accuracy / _FLOAT32_ERROR / max(float(scales.max()), 1e-30) - math.sqrt(energy / pixels.size)
        half, (plane, spectrum, scratch) = (len(scales) + 1) // 2, self._get_workspace()
        fourier.transform(pixels, half, self.window[0] - 1, self._twiddles, plane, spectrum)
        return all(
            math.sqrt(fourier.correlate(spectrum, taps, half, self._twiddles, scales, scores, scratch, plane))
            <= allowed
            for taps, scores in zip(self._spectra, out, strict=True)
        )

    def _score_double(self, tile: np.ndarray, offset: float, out: np.ndarray) -> None:
        pixels = np.empty(tile.shape)
        if not (energy := kernel.subtract_offset(tile, offset, pixels)):
            out[:] = 0
            return
        pixels /= math.sqrt(energy)
        scales = self._compute_scales(pixels, 1.0)
        for scores, products in zip(out, correlate_float64(pixels, self.filters), strict=True):
            np.multiply(products, scales, out=scores, casting="same_kind")


def correlate_float64(values: np.ndarray, filters: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the product of each filter with every window inside float64 `values`, which may have any number of axes."""
    shape = [fft.next_fast_len(length, real=True) for length in values.shape]
    spectrum = fft.rfftn(values, shape)
    inside = tuple(map(slice, np.subtract(values.shape, filters.shape[1:]) + 1))
    for taps in filters:
        yield fft.irfftn(spectrum * fft.rfftn(taps.astype(np.float64), shape).conj(), shape)[inside]


def compute_twiddles(side: int) -> np.ndarray:
    """Return the twiddle factors of the `fourier` kernel, for planes whose sides divide `side`."""
    angles = np.linspace(0, 2 * np.pi, side, endpoint=False)
    return np.array([np.cos(angles), np.sin(angles)], np.float32)


def to_correlation_pixels(image: np.ndarray) -> np.ndarray:
    """Return `image` as a contiguous array of a dtype that `Correlator.score_tile` takes."""
    dtype = next((dtype for dtype in ("u1", "u2", "f4") if np.can_cast(image.dtype, dtype)), "f8")
    return np.ascontiguousarray(image, dtype)


@lru_cache(maxsize=64)
def _select_fft_sides(shape: tuple[int, ...], window: tuple[int, ...]) -> tuple[int, ...]:
    def estimate_cost(sides: tuple[int, ...]) -> float:
        # The filter's own transform counts as half a tile. Large transforms cost more a pixel: they leave the cache.
        return float((math.prod(_count_tiles(shape, window, sides)) + 0.5) * (math.prod(sides) ** 1.2 + _TILE_OVERHEAD))

    return min(itertools.product(*map(_list_fft_sides, window)), key=estimate_cost)


def _count_tiles(shape: tuple[int, ...], window: tuple[int, ...], sides: tuple[int, ...]) -> tuple[int, int]:
    """One transform holds both halves of a tile."""
    return -(-shape[0] // (2 * (sides[0] - window[0] + 1))), -(-shape[1] // (sides[1] - window[1] + 1))


def _split_evenly(length: int, count: int) -> list[slice]:
    step = math.ceil(length / count)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def _list_fft_sides(window: int) -> list[int]:
    minimum, maximum = max(window, _MIN_SIDE), max(_MAX_CACHED_SIDE, 6 * window)
    sides = (factor << power for power in range(3, maximum.bit_length()) for factor in (1, 3))
    return sorted(side for side in sides if minimum <= side <= maximum)


def _allocate_complex_plane(rows: int, columns: int) -> np.ndarray:
    """Return a cache-aligned buffer in the layout of the `fourier` kernel."""
    size = 2 * rows * (columns + fourier.margin)
    buffer = np.empty(size + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + size].reshape(2, rows, -1)
