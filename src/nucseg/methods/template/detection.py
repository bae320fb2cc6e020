"""Chen's detection: the best NCC of the bank at every pixel, then greedy non-maximum suppression."""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nucseg.core.model import ModelData
from nucseg.methods.template.bank import build_bank
from nucseg.ops.lowrank import LowRankBank
from nucseg.ops.morphology import filter_maximum, filter_minimum

_RESIDUAL = 0.06  # of a member's norm: what the low-rank basis may omit
_WINDOW = 1.15  # of the typical diameter
_CLEARANCE = 0.33  # of the typical diameter: how far outside a nucleus the next centre must lie
_RING = 0.125  # of the typical diameter: the background that a nucleus is compared with
_MIN_SUPPORT, _CORNER_SUPPORT = 0.2, 0.35  # of a nucleus and its ring: the part in the image and outside better ones
_STANDARD_ERRORS = 4.0  # by which the template must fit better than a constant
_CENTRE_RADIUS = 0.15  # of the typical diameter: how far a boxed nucleus may lie from the box's centre
_PEAK_RADIUS = 0.05  # of the typical diameter


@dataclass(frozen=True)
class Detection:
    """A member of the bank, centred on a pixel, and its NCC there."""

    row: int
    column: int
    member: int
    score: float


def compute_score_maps(planes: np.ndarray, model: ModelData, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Eq. 3's best score, and the member that gave it, centred on each pixel of (C, Y, X) `planes`.

    The planes have `scale` pixels for one of the training images, and are mirrored at their edges.
    """
    return _build_matcher(model, scale).match(_pad_planes(planes, _compute_half_window(model, scale)))


def _pad_planes(planes: np.ndarray, width: int) -> np.ndarray:
    return np.pad(planes, [(0, 0), (width, width), (width, width)], "symmetric")


def _compute_half_window(model: ModelData, scale: float) -> int:
    return max(2, round(_WINDOW * model.diameter * scale / 2))


@lru_cache(maxsize=2)
def _build_matcher(model: ModelData, scale: float) -> LowRankBank:
    return LowRankBank(_render_filters(model, scale), centre=False, residual=_RESIDUAL)


@lru_cache(maxsize=2)
def _render_filters(model: ModelData, scale: float) -> np.ndarray:
    """Every member on its background, (K, C, side, side), with unit norm in each plane."""
    filters = build_bank(model).draw_all(2 * _compute_half_window(model, scale) + 1, scale)
    return _normalize_planes(filters + model.ground[:, None, None])


def _normalize_planes(planes: np.ndarray) -> np.ndarray:
    norms = np.sqrt(np.einsum("...yx,...yx", planes, planes, dtype=np.float64)).clip(1e-30)
    return np.asarray(planes / norms[..., None, None].astype(np.float32))


def find_best_match(planes: np.ndarray, model: ModelData, scale: float, centre: np.ndarray) -> list[Detection]:
    """Return the best match near `centre`, which is a fraction of the planes' shape, as the only detection."""
    filters, radius = _render_filters(model, scale), max(1, round(_CENTRE_RADIUS * model.diameter * scale))
    top, left = np.maximum((centre * planes.shape[1:]).astype(int) - radius, 0).tolist()
    windows = sliding_window_view(_pad_planes(planes, filters.shape[-1] // 2), filters.shape[1:])[0]
    windows = _normalize_planes(windows[top : top + 2 * radius + 1, left : left + 2 * radius + 1])
    scores = np.tensordot(windows, filters, ((2, 3, 4), (1, 2, 3))) / len(planes)
    row, column, member = map(int, np.unravel_index(scores.argmax(), scores.shape))
    return [Detection(top + row, left + column, member, float(scores.max()))]


def detect_nuclei(planes: np.ndarray, model: ModelData, scale: float) -> list[Detection]:
    """Return the peaks of the score in descending order, except those in the dilated shape of a better one."""
    best, members = compute_score_maps(planes, model, scale)
    diameter = model.diameter * scale
    half = compute_half_extent(model, scale, _CLEARANCE * diameter)
    plane = np.pad(planes.mean(0), half)
    available, excluded = np.pad(np.ones(best.shape, bool), half), np.zeros(plane.shape, bool)

    @cache
    def draw_member(member: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Its depth, a mask of the nucleus and its ring, and there the terms of a linear ramp and the template."""
        rendered = build_bank(model).draw(member, 2 * half + 1, scale)
        support = rendered[-1] > -max(_RING * diameter, 1.5)
        template = rendered[:-1, support].sum(0) + model.ground.sum()
        return rendered[-1], support, np.array([np.ones_like(template), *np.nonzero(support), template], np.float64)

    detections: list[Detection] = []
    is_tested, count = np.zeros(best.shape, bool), -1
    # A nucleus beside a better one may have no peak, or fit no template, until that one's pixels are excluded.
    while len(detections) > count:
        count = len(detections)
        is_peak = _find_peaks(best * ~excluded[half:-half, half:-half], diameter) & ~is_tested
        is_tested |= is_peak
        for row, column in np.argwhere(is_peak)[np.argsort(-best[is_peak], kind="stable")].tolist():
            if excluded[row + half, column + half]:
                continue
            window, member = np.s_[row : row + 2 * half + 1, column : column + 2 * half + 1], int(members[row, column])
            depth, support, terms = draw_member(member)
            if _fits_better_than_ramp(plane[window][support], terms, available[window][support]):
                available[window] &= depth <= 0
                excluded[window] |= depth > -_CLEARANCE * diameter
                is_tested[max(row - 2 * half, 0) : row + 2 * half, max(column - 2 * half, 0) : column + 2 * half] = 0
                detections.append(Detection(row, column, member, float(best[row, column])))
    return detections


def refine_peaks(
    planes: np.ndarray, detections: list[Detection], model: ModelData, scale: float, factor: int
) -> list[Detection]:
    """Move peaks that were found in `planes` binned by `factor` to local maxima of eq. 3 in `planes` themselves."""
    half = _compute_half_window(model, scale)
    side, last = 2 * half + 1, np.subtract(planes.shape[1:], 1)
    padded = _pad_planes(planes, half)

    def refine_peak(detection: Detection) -> Detection:
        rendered = build_bank(model).draw(detection.member, side, scale)
        template = _normalize_planes(rendered[:-1] + model.ground[:, None, None])
        start = np.minimum(np.multiply((detection.row, detection.column), factor) + factor // 2, last)
        (top, left), (bottom, right) = np.maximum(start - factor, 0).tolist(), np.minimum(start + factor, last).tolist()
        region = padded[:, top : bottom + side, left : right + side]
        region = region / region.max((1, 2), keepdims=True).clip(1e-30)  # keeps the squares within float32

        @cache
        def compute_score(position: tuple[int, int]) -> float:
            y, x = position
            if not (top <= y <= bottom and left <= x <= right):
                return -1.0
            window = region[:, y - top : y - top + side, x - left : x - left + side]
            norms = np.sqrt(np.vecdot(window, window).sum(1)) + 1e-30
            return min(float((np.vecdot(window, template).sum(1) / norms).sum()) / len(window), 1.0)

        previous, position = None, (int(start[0]), int(start[1]))
        while position != previous:
            y, x = previous = position
            position = max([position, (y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)], key=compute_score)
        return Detection(*position, detection.member, compute_score(position))

    return [refine_peak(detection) for detection in detections]


def compute_half_extent(model: ModelData, scale: float, margin: float) -> int:
    """Half the side of a window that holds any member and a margin round it."""
    return int(build_bank(model).max_radius * scale + margin) + 2


def _find_peaks(scores: np.ndarray, diameter: float) -> np.ndarray:
    """Return a mask of the local maxima. A constant background scores the same everywhere, and has none."""
    maxima = filter_maximum(scores, max(1, _PEAK_RADIUS * diameter), (1, 1))
    return np.asarray((scores == maxima) & (scores - filter_minimum(scores, 1, (1, 1)) > 1e-6))


def _fits_better_than_ramp(pixels: np.ndarray, terms: np.ndarray, available: np.ndarray) -> bool:
    """Whether eq. 3 on the `available` pixels is higher for the template, ``terms[3]``, than for any linear ramp."""
    masked = terms * available
    gram, products = masked @ terms.T, masked @ pixels
    template_energy, fraction = products[3] ** 2 / (gram[3, 3] or np.inf), gram[0, 0] / len(pixels)
    if fraction < _MIN_SUPPORT or (advantage := template_energy - products[0] ** 2 / gram[0, 0]) <= 0:
        return False  # most peaks are background, which a constant fits better
    if advantage * gram[0, 0] < _STANDARD_ERRORS**2 * ((pixels * masked[0]) @ pixels - template_energy):
        return False
    if fraction < _CORNER_SUPPORT:  # a quarter of a nucleus resembles a ramp
        return True
    return bool(template_energy > products[:3] @ np.linalg.solve(gram[:3, :3] + 1e-6 * np.eye(3), products[:3]))
