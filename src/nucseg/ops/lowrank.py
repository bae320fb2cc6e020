"""Match many templates at the cost of a few: correlate with a basis, and combine the responses."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from nucseg.core.threads import map_ranges
from nucseg.ops.correlation import Correlator, to_correlation_pixels
from nucseg_core import correlation as kernel

_MAX_GROUP_TEMPLATES = 1024  # factorised together
_MAX_GROUP_FILTERS = 192  # whose responses are held together
_PIXELS_PER_THREAD = 1 << 20


@dataclass(frozen=True)
class _Group:
    """Consecutive templates as linear combinations of a few filters for each channel."""

    first: int
    filters: list[np.ndarray]
    coefficients: np.ndarray
    transposed: np.ndarray
    distances: np.ndarray
    margin: float


class LowRankBank:
    """Templates (K, C, height, width), ready to be matched. A score is the mean over channels of NCC.

    The basis omits a part of each unit template whose norm is at most `residual`; 0 is exact.
    """

    def __init__(self, templates: np.ndarray, centre: bool, residual: float) -> None:
        self.centre, self.residual = centre, residual
        self._groups: list[_Group] = []
        for first in range(0, len(templates), _MAX_GROUP_TEMPLATES):
            self._add_group(templates[first : first + _MAX_GROUP_TEMPLATES], first)

    def _add_group(self, templates: np.ndarray, first: int) -> None:
        count, channels = templates.shape[:2]
        bases = [
            _compute_basis(normalize_templates(templates[:, c], self.centre), self.residual) for c in range(channels)
        ]
        if max(len(filters) for filters, _ in bases) > _MAX_GROUP_FILTERS:
            self._add_group(templates[: count // 2], first)
            self._add_group(templates[count // 2 :], first + count // 2)
            return
        coefficients = (
            np.concatenate([channel_coefficients for _, channel_coefficients in bases], dtype=np.float64) / channels
        )
        gram = coefficients.T @ coefficients
        distances = np.sqrt(np.maximum(np.diag(gram)[:, None] + np.diag(gram) - 2 * gram, 0))
        to_float32 = partial(np.ascontiguousarray, dtype=np.float32)
        self._groups.append(
            _Group(
                first,
                [filters for filters, _ in bases],
                to_float32(coefficients),
                to_float32(coefficients.T),
                to_float32(distances),
                self.residual / 16,
            )
        )

    def match(self, planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best score, and the template that gave it, for every window that lies inside (C, Y, X) `planes`."""
        window = self._groups[0].filters[0].shape[1:]
        shape = [length - side + 1 for length, side in zip(planes.shape[1:], window, strict=True)]
        best, index = np.full(shape, -2, np.float32), np.zeros(shape, np.int32)
        planes, accuracy = to_correlation_pixels(planes), max(self.residual / 50, 1e-4)
        for group in self._groups:
            correlators = [Correlator(filters, planes.shape[1:], self.centre, accuracy) for filters in group.filters]
            map_ranges(partial(_match_tiles, group, correlators, planes, best, index), len(correlators[0].list_tiles()))
        return np.clip(best, -1, 1, out=best), index


def _match_tiles(
    group: _Group,
    correlators: list[Correlator],
    planes: np.ndarray,
    best: np.ndarray,
    index: np.ndarray,
    start: int,
    stop: int,
) -> None:
    rank, count = group.coefficients.shape
    tiles = correlators[0].list_tiles()
    buffer = np.empty(rank * best[tiles[0]].size, np.float32)
    blocks = -(-best[tiles[0]].shape[1] // 8)
    scratch = [np.empty(shape, np.float32) for shape in ((blocks, rank, 64), (3, rank), (4, count))]
    bank = group.coefficients, group.transposed, group.distances
    for tile in tiles[start:stop]:
        responses = buffer[: rank * best[tile].size].reshape(rank, *best[tile].shape)
        parts = np.split(responses, np.cumsum([len(filters) for filters in group.filters])[:-1])
        for correlator, plane, part in zip(correlators, planes, parts, strict=True):
            correlator.score_tile(plane, tile, part)
        kernel.match_bank(responses, *bank, best[tile], index[tile], group.first, group.margin, *scratch)


def normalize_templates(templates: np.ndarray, centre: bool, precision: type = np.float32) -> np.ndarray:
    """Each template with unit norm and, if `centre`, zero mean. Flat ones become 0."""
    units: np.ndarray = np.zeros(templates.shape, precision)

    def normalize_range(start: int, stop: int) -> None:
        for template, unit in zip(templates[start:stop], units[start:stop], strict=True):
            values = template.astype(np.float64).ravel()
            if centre:
                values -= values[0]
                values -= values.mean()
            if energy := np.einsum("i,i", values, values):
                np.multiply(values, energy**-0.5, out=unit.reshape(-1), casting="same_kind")

    map_ranges(normalize_range, len(units), _PIXELS_PER_THREAD // units[0].size)
    return units


def _compute_basis(units: np.ndarray, residual: float) -> tuple[np.ndarray, np.ndarray]:
    """Filters, and the (filters, templates) matrix that reconstructs the templates from them."""
    rows = units.reshape(len(units), -1)
    if residual > 0:
        energies, vectors = np.linalg.eigh((rows @ rows.T).astype(np.float64))
        residual_energy = np.cumsum(vectors**2 * np.maximum(energies, 0), axis=1).max(0)
        rank = int((residual_energy > residual**2).sum())
        if 0 < rank < 0.8 * len(units):
            kept, lengths = vectors[:, ::-1][:, :rank].T, np.sqrt(energies[::-1][:rank, None])
            return ((kept / lengths).astype(np.float32) @ rows).reshape(rank, *units.shape[1:]), kept * lengths
    return units, np.eye(len(units))
