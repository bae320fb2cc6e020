"""The open tracks of a series, updated one frame at a time."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from nucseg.analysis.tracking.assignment import AssignmentProblem, Nodes
from nucseg.analysis.tracking.lineage import MAX_FRAGMENT_FRAMES
from nucseg.analysis.tracking.motion import Residuals, estimate_drift, predict_steps

# Negative log-probabilities of the events, per track or per square diameter, in one frame.
_APPEARANCE_COST, _ENTRY_COST = 8.5, 2.5
_END_COST, _EXIT_COST, _GAP_END_COST = 4.0, 1.5, 0.5
_DIVISION_COST = 6.0
_MIN_CELL_CYCLE, _EARLY_DIVISION_COST = 4, 4.0  # frames since the last division, and the extra cost before them
_MAX_MERGED_FRAMES = 30


class Detections(NamedTuple):
    """The nuclei of a frame. `sizes` and mean `intensities` are relative to the median."""

    positions: np.ndarray
    sizes: np.ndarray
    intensities: np.ndarray
    on_border: np.ndarray


@dataclass
class _OpenTracks:
    """One row per track. `hosts` has the id of the track whose label also covers this nucleus, or 0."""

    positions: np.ndarray
    sizes: np.ndarray
    intensities: np.ndarray
    on_border: np.ndarray
    velocities: np.ndarray
    ids: np.ndarray
    missed_frames: np.ndarray
    hosts: np.ndarray
    division_frames: np.ndarray

    @classmethod
    def create(cls, nuclei: Detections) -> _OpenTracks:
        ids, missed, hosts, division_frames = np.zeros((4, len(nuclei.sizes)), np.int64)
        return cls(*nuclei, 0 * nuclei.positions, ids, missed, hosts, division_frames - _MIN_CELL_CYCLE)


class Linker:
    """Assign a track id to each nucleus of consecutive frames. Lengths are in median nuclear diameters."""

    def __init__(self, ndim: int, max_distance: float, max_gap: int) -> None:
        self.divisions: list[tuple[int, int, int]] = []
        self._max_distance, self._max_gap = max_distance, max_gap
        self._tracks = _OpenTracks.create(Detections(np.empty((0, ndim)), np.empty(0), np.empty(0), np.empty(0, bool)))
        self._residuals, self._drift = Residuals(), np.zeros(ndim)
        self._frame, self._track_count = -1, 0

    def add_frame(self, nuclei: Detections, is_fragment: np.ndarray) -> np.ndarray:
        """Link the `nuclei` of the next frame and return their track ids. A fragment cannot be a daughter."""
        self._frame += 1
        tracks, positions = self._tracks, nuclei.positions
        links, divisions = np.full(len(tracks.ids), -1), np.empty((0, 3), int)
        predicted = tracks.positions + self._drift
        if len(positions) and len(tracks.ids):
            links, divisions, predicted = self._assign_nuclei(nuclei, is_fragment)
        linked = np.flatnonzero(links >= 0)
        frame = _OpenTracks.create(nuclei)
        frame.ids[links[linked]] = tracks.ids[linked]
        frame.division_frames[links[linked]] = tracks.division_frames[linked]
        frame.division_frames[divisions[:, 1:]] = self._frame
        continuous = linked[tracks.missed_frames[linked] == 0]
        frame.velocities[links[continuous]] = positions[links[continuous]] - tracks.positions[continuous] - self._drift
        new = np.flatnonzero(frame.ids == 0)
        frame.ids[new] = self._track_count + 1 + np.arange(len(new))
        self._track_count += len(new)
        self.divisions += [
            (int(tracks.ids[parent]), int(frame.ids[a]), int(frame.ids[b])) for parent, a, b in divisions
        ]

        is_missed = links < 0
        is_missed[divisions[:, 0]] = False
        if self._max_gap:
            self._update_hosts(is_missed, links, predicted, frame)
        tracks.positions, tracks.velocities = predicted, 0.7 * tracks.velocities
        tracks.missed_frames += 1
        is_open = is_missed & (tracks.missed_frames <= np.where(tracks.hosts, _MAX_MERGED_FRAMES, self._max_gap))
        names = [field.name for field in fields(frame)]
        self._tracks = _OpenTracks(*(np.concatenate([getattr(frame, n), getattr(tracks, n)[is_open]]) for n in names))
        return frame.ids

    def _assign_nuclei(self, nuclei: Detections, is_fragment: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Alternate between linking and fitting the motion. Return the links, divisions and predicted positions."""
        positions, sizes, intensities, on_border = nuclei
        tracks, tree = self._tracks, KDTree(positions)
        is_live = tracks.missed_frames == 0
        drift = estimate_drift(tracks.positions[is_live] if is_live.any() else tracks.positions, tree, self._drift)
        predicted, residuals = tracks.positions + drift, self._residuals
        parent_costs = _DIVISION_COST + _EARLY_DIVISION_COST * (self._frame - tracks.division_frames < _MIN_CELL_CYCLE)
        parent_costs[(tracks.hosts > 0) | np.isin(tracks.ids, tracks.hosts)] = np.inf
        # When merged nuclei separate, the label's centroid moves by about a radius.
        elapsed = np.where(tracks.hosts > 0, 4, tracks.missed_frames + 1)
        for iteration in range(3):
            is_leaving = tracks.on_border | _is_outside(predicted, positions, drift)
            is_entering = on_border | _is_outside(positions, predicted, -drift)
            end_costs = np.where(is_live, np.where(is_leaving, _EXIT_COST, _END_COST), _GAP_END_COST)
            end_costs[tracks.hosts > 0] = _EXIT_COST
            # A nucleus enters by about one step per frame, so a nearly whole one is unlikely to be new.
            entry_size = (0.3 + 2 * residuals.step_scale + 2 * np.linalg.norm(drift)) ** (tree.m / 2)
            entry_costs = np.interp(sizes, (0, entry_size), (_ENTRY_COST, _APPEARANCE_COST - 0.5))
            appearance_costs = np.where(is_entering, entry_costs, _APPEARANCE_COST)
            problem = AssignmentProblem(
                Nodes(predicted, tracks.sizes, tracks.intensities, tracks.on_border, end_costs, parent_costs, elapsed),
                Nodes(*nuclei, appearance_costs, np.where(is_fragment, np.inf, 0)),
                tree, residuals, self._max_distance,
            )  # fmt: skip
            links = problem.solve_links()
            if iteration < 2:
                linked = np.flatnonzero((links >= 0) & is_live)
                steps = positions[links[linked]] - tracks.positions[linked]
                expected, drift = predict_steps(tracks.positions, tracks.velocities, linked, steps, drift)
                predicted, errors = tracks.positions + expected, np.linalg.norm(steps - expected[linked], axis=1)
                residuals = self._residuals.extend(
                    errors,
                    sizes[links[linked]] / tracks.sizes[linked],
                    intensities[links[linked]] / tracks.intensities[linked],
                )
        divisions = problem.find_divisions(links)
        self._drift, self._residuals = drift, residuals
        return problem.solve_links(divisions) if len(divisions) else links, divisions, predicted

    def _update_hosts(
        self, is_missed: np.ndarray, links: np.ndarray, predicted: np.ndarray, frame: _OpenTracks
    ) -> None:
        """Keep open each missed track that a neighbour's label absorbed, so that their separation is no division."""
        tracks, ndim = self._tracks, predicted.shape[1]
        linked = np.flatnonzero(links >= 0)
        previous_hosts, tracks.hosts = tracks.hosts, np.zeros_like(tracks.hosts)
        if not len(linked):
            return
        index_by_id = dict(zip(tracks.ids[linked].tolist(), linked.tolist(), strict=True))
        tree = KDTree(frame.positions[links[linked]])
        for track in np.flatnonzero(is_missed & ((tracks.missed_frames == 0) | (previous_hosts > 0))).tolist():
            if previous_hosts[track]:
                host = index_by_id.get(int(previous_hosts[track]))
                if host is None or frame.sizes[links[host]] < tracks.sizes[host] - 0.6 * tracks.sizes[track]:
                    tracks.missed_frames[track] = min(tracks.missed_frames[track], self._max_gap - 1)
                    continue
                predicted[track] = tracks.positions[track] + frame.positions[links[host]] - tracks.positions[host]
            else:
                distance, nearest = tree.query(predicted[track])
                host = linked[nearest]
                growth = frame.sizes[links[host]] - tracks.sizes[host]
                if growth < 0.5 * tracks.sizes[track] or distance > frame.sizes[links[host]] ** (1 / ndim):
                    continue
                if tracks.division_frames[track] == tracks.division_frames[host] >= self._frame - MAX_FRAGMENT_FRAMES:
                    # Two daughters that merge at once were the halves of an oversegmented nucleus.
                    tracks.missed_frames[track], frame.division_frames[links[host]] = self._max_gap, -_MIN_CELL_CYCLE
                    continue
            tracks.hosts[track] = tracks.ids[host]


def _is_outside(points: np.ndarray, others: np.ndarray, drift: np.ndarray) -> np.ndarray:
    """Mark the points that a fast `drift` has carried beyond the extent of `others`."""
    return (((points > others.max(0)) & (drift > 0.25)) | ((points < others.min(0)) & (drift < -0.25))).any(1)
