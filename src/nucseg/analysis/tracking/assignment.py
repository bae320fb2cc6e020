"""The links and divisions between open tracks and one frame's nuclei.

Costs are negative log-likelihoods with Student's t tails, so a sudden move or a wrong outline does not break a track.
Lengths are in median nuclear diameters.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from nucseg.analysis.tracking.motion import Residuals

_CANDIDATE_COUNT = 7
_MAX_REDUCTIONS = 20
_DEGREES_OF_FREEDOM = 3
_MAX_CUT_SIZE_COST = 2.5
_DAUGHTER_SEPARATION = 1.3  # in the parent's diameters; beyond it a division becomes less likely


@dataclass(frozen=True)
class Nodes:
    """The tracks, at their predicted positions, or the nuclei of a frame.

    `unlinked_costs` is the cost of a track's end or of a nucleus's appearance, and `division_costs` that of being a
    parent or a daughter. `elapsed_frames` applies to tracks only.
    """

    positions: np.ndarray
    sizes: np.ndarray
    intensities: np.ndarray
    on_border: np.ndarray
    unlinked_costs: np.ndarray
    division_costs: np.ndarray
    elapsed_frames: np.ndarray | None = None


class AssignmentProblem:
    """Each track's nearest nuclei, with the cost of linking to each."""

    def __init__(self, tracks: Nodes, nuclei: Nodes, tree: KDTree, residuals: Residuals, max_distance: float) -> None:
        assert tracks.elapsed_frames is not None
        self._tracks, self._nuclei = tracks, nuclei
        distances, self._candidates = tree.query(tracks.positions, np.arange(min(_CANDIDATE_COUNT, tree.n)) + 1)
        self._scales = residuals.step_scale * tracks.elapsed_frames**0.7
        is_cut = tracks.on_border[:, None] | nuclei.on_border[self._candidates]
        sizes = nuclei.sizes[self._candidates]
        size_costs = _compute_ratio_cost(sizes / tracks.sizes[:, None], residuals.size_scale)
        # Condensing chromatin gets brighter as it shrinks, so either the mean or the total intensity may persist.
        ratios = nuclei.intensities[self._candidates] / tracks.intensities[:, None]
        size_costs += _compute_ratio_cost(
            np.clip(1, *np.sort([ratios, ratios * sizes / tracks.sizes[:, None]], 0)), residuals.intensity_scale
        )
        # The image's edge changes the size of a nucleus that crosses it, and moves its centroid accordingly.
        size_costs = np.where(is_cut, np.minimum(size_costs, _MAX_CUT_SIZE_COST), size_costs)
        scales = np.hypot(self._scales[:, None], is_cut * 0.3 * np.abs(sizes - tracks.sizes[:, None]).clip(max=1))
        self._costs = _compute_step_cost(distances, scales, tree.m) + size_costs
        self._costs[distances > max_distance * tracks.elapsed_frames[:, None]] = np.inf

    def solve_links(self, excluded: np.ndarray | None = None) -> np.ndarray:
        """Return each track's nucleus, or -1. `excluded` has rows of a track and two nuclei that take no part."""
        weights = self._costs - self._tracks.unlinked_costs[:, None] - self._nuclei.unlinked_costs[self._candidates]
        is_edge = weights < 0
        if excluded is not None:
            is_edge &= ~np.isin(self._candidates, excluded[:, 1:])
            is_edge[excluded[:, 0]] = False
        return solve_assignment(self._candidates, np.where(is_edge, weights, 0), len(self._nuclei.sizes))

    def find_divisions(self, links: np.ndarray) -> np.ndarray:
        """Return rows of (track, daughter, daughter) that lower the cost of `links`, taken greedily by their gain."""
        tracks, nuclei, candidates = self._tracks, self._nuclei, self._candidates
        owners = np.full(len(nuclei.sizes), -1)
        owners[links[links >= 0]] = np.flatnonzero(links >= 0)
        link_costs = np.where(candidates == links[:, None], self._costs, np.inf).min(1)
        current = np.where(links >= 0, link_costs, tracks.unlinked_costs)
        # A track that loses its nucleus to a division ends, or takes an unlinked nucleus.
        fallback = np.where(owners[candidates] < 0, self._costs - nuclei.unlinked_costs[candidates], np.inf)
        alternatives = np.where(
            fallback.min(1) < tracks.unlinked_costs, candidates[np.arange(len(links)), fallback.argmin(1)], -1
        )
        release_costs = np.minimum(fallback.min(1), tracks.unlinked_costs) - current

        slots = np.array(list(itertools.combinations(range(candidates.shape[1]), 2)), int).reshape(-1, 2)
        pairs = candidates[:, slots]
        is_own, pair_owners = pairs == links[:, None, None], owners[pairs]
        # The alternative of a daughter's owner must not be the other daughter.
        is_conflict = (alternatives[pair_owners] == pairs[..., ::-1]) & (pair_owners >= 0)
        release = np.where(is_conflict, (tracks.unlinked_costs - current)[pair_owners], release_costs[pair_owners])
        savings = np.where(is_own, 0, np.where(pair_owners < 0, nuclei.unlinked_costs[pairs], -release)).sum(2)
        abandoned = np.where(is_own.any(2) | (links < 0)[:, None], 0, nuclei.unlinked_costs[links][:, None])
        gains = current[:, None] + savings - abandoned - self._compute_division_costs(pairs)
        gains[np.isinf(self._costs[:, slots]).any(2)] = -np.inf

        divisions, used_tracks, used_nuclei = [], set[int](), set[int]()
        positive = np.argwhere(gains > 0)
        for track, pair in positive[np.argsort(-gains[gains > 0], kind="stable")].tolist():
            daughters = pairs[track, pair].tolist()
            if track not in used_tracks and used_nuclei.isdisjoint(daughters):
                divisions.append([track, *daughters])
                used_tracks.add(track)
                used_nuclei.update(daughters)
        return np.array(divisions, int).reshape(-1, 3)

    def _compute_division_costs(self, pairs: np.ndarray) -> np.ndarray:
        """Daughters lie on either side of their parent, are alike, and together are about as large as it."""
        tracks, ndim = self._tracks, self._nuclei.positions.shape[1]
        positions, sizes = self._nuclei.positions[pairs], self._nuclei.sizes[pairs]
        diameters = np.maximum(tracks.sizes[:, None] ** (1 / ndim), 0.8)
        separations = np.linalg.norm(positions[:, :, 0] - positions[:, :, 1], axis=-1)
        offsets = np.linalg.norm(positions.mean(2) - tracks.positions[:, None], axis=-1)
        scales = np.hypot(self._scales[:, None], 0.1 * diameters + 0.12 * separations)
        is_cut = self._nuclei.on_border[pairs].any(2)
        intensities = self._nuclei.intensities[pairs]
        asymmetry_costs = _compute_ratio_cost(sizes[..., 0] / sizes[..., 1], 0.25)
        asymmetry_costs += _compute_ratio_cost(intensities[..., 0] / intensities[..., 1], 0.2)
        return (
            tracks.division_costs[:, None]
            + self._nuclei.division_costs[pairs].sum(2)
            + _compute_step_cost(offsets, scales, ndim)
            + (ndim + 2) * np.log(np.maximum(separations / (_DAUGHTER_SEPARATION * diameters), 1))
            + _compute_ratio_cost(sizes.sum(2) / tracks.sizes[:, None], 0.35 * (1 + tracks.on_border[:, None]))
            + np.where(is_cut, np.minimum(asymmetry_costs, 1), asymmetry_costs)
        )


def solve_assignment(candidates: np.ndarray, weights: np.ndarray, column_count: int) -> np.ndarray:
    """Return each row's column, or -1, in the matching of minimum weight. `weights` are negative, or 0 for no edge."""
    all_rows, links = np.arange(len(candidates)), np.full(len(candidates), -1)
    # SciPy's time is quadratic in the rows, so edges that outweigh both of their best competitors are fixed first.
    for _ in range(_MAX_REDUCTIONS):
        best = weights.argmin(1)
        columns, best_weights, others = candidates[all_rows, best], weights[all_rows, best], weights.copy()
        others[all_rows, best] = 0
        competitors = np.zeros(column_count)
        np.minimum.at(competitors, candidates, others)
        is_unique = np.bincount(columns[best_weights < 0], minlength=column_count)[columns] == 1
        is_fixed = is_unique & (best_weights < others.min(1) + competitors[columns])
        if not is_fixed.any():
            break
        links[is_fixed] = columns[is_fixed]
        weights = np.where(is_fixed[:, None] | np.isin(candidates, columns[is_fixed]), 0, weights)
    remaining = np.flatnonzero(weights.any(1))
    if len(remaining):
        # Each row has a dummy column of weight 0. Positive integers keep the solver's comparisons exact.
        rows, slots = np.nonzero(weights[remaining])
        used_columns, columns = np.unique(candidates[remaining[rows], slots], return_inverse=True)
        dummies = np.arange(len(remaining))
        values = np.rint(1000 * np.append(weights[remaining[rows], slots], 0 * dummies))
        indices = np.append(rows, dummies), np.append(columns, len(used_columns) + dummies)
        matches = min_weight_full_bipartite_matching(csr_array((values - values.min() + 1, indices)))[1]
        links[remaining] = np.append(used_columns, np.full(len(remaining), -1))[matches]
    return links


def _compute_step_cost(distances: np.ndarray, scales: np.ndarray, ndim: int) -> np.ndarray:
    tail = (_DEGREES_OF_FREEDOM + ndim) / 2 * np.log1p((distances / scales) ** 2 / _DEGREES_OF_FREEDOM)
    return tail + ndim / 2 * np.log(2 * np.pi * scales**2)


def _compute_ratio_cost(ratios: np.ndarray, scales: np.ndarray | float) -> np.ndarray:
    return 1.5 * np.log1p((np.log(ratios) / scales) ** 2 / 2)
