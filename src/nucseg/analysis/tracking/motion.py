"""What the linker learns from the series: drift, collective flow, persistence, and the spread of steps and sizes.

Lengths are in median nuclear diameters.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

_HISTORY_LENGTH = 200
_STEP_RANGE = (0.06, 1.0)
_SIZE_RANGE = (0.12, 0.4)
_FLOW_NEIGHBOURS = 8
_DRIFT_TOLERANCE = 0.3


@dataclass(frozen=True)
class Residuals:
    """The latest links' prediction errors: of the position, and of the logarithms of the size and intensity."""

    steps: np.ndarray = field(default_factory=lambda: np.full(3, 0.3))
    sizes: np.ndarray = field(default_factory=lambda: np.full(3, 0.1))
    intensities: np.ndarray = field(default_factory=lambda: np.full(3, 0.1))

    def extend(self, steps: np.ndarray, size_ratios: np.ndarray, intensity_ratios: np.ndarray) -> Residuals:
        length = max(_HISTORY_LENGTH, len(steps))
        errors = steps, np.abs(np.log(size_ratios)), np.abs(np.log(intensity_ratios))
        history = self.steps, self.sizes, self.intensities
        return Residuals(*(np.append(old, new)[-length:] for old, new in zip(history, errors, strict=True)))

    @property
    def intensity_scale(self) -> float:
        return float(np.clip(1.5 * np.median(self.intensities), *_SIZE_RANGE))

    @property
    def step_scale(self) -> float:
        return float(np.clip(0.8 * np.median(self.steps), *_STEP_RANGE))

    @property
    def size_scale(self) -> float:
        return float(np.clip(1.5 * np.median(self.sizes), *_SIZE_RANGE))


def estimate_drift(sources: np.ndarray, targets: KDTree, previous: np.ndarray) -> np.ndarray:
    """Return the translation that best aligns `sources` with `targets`: zero, `previous`, or a jump found by voting."""

    def compute_score(drift: np.ndarray) -> float:
        return float(np.exp(-0.5 * (targets.query(sources + drift)[0] / _DRIFT_TOLERANCE) ** 2).sum())

    drift = max((np.zeros_like(previous), previous), key=compute_score)
    score = compute_score(drift)
    if 1.3 * score + 2 >= min(len(sources), targets.n):
        return drift
    voters = sources[:: -(-len(sources) // 32)]
    neighbours = targets.query(voters, np.arange(min(200, targets.n)) + 1)[1]
    shifts = (targets.data[neighbours] - voters[:, None]).reshape(-1, sources.shape[1])
    tree = KDTree(shifts)
    mode = shifts[tree.query_ball_point(shifts, _DRIFT_TOLERANCE, return_length=True).argmax()]
    jump = shifts[tree.query_ball_point(mode, 1.5 * _DRIFT_TOLERANCE)].mean(0)
    # Chance alignments grow with the square root of the number of nuclei.
    return jump if compute_score(jump) > 1.3 * score + 1.5 + 0.5 * np.sqrt(len(sources)) else drift


def predict_steps(
    positions: np.ndarray, velocities: np.ndarray, linked: np.ndarray, steps: np.ndarray, drift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Predict every track's step from the `steps` of the `linked` ones, and return it with the refined drift.

    The prediction adds to the drift the neighbours' median step and the track's last velocity, each with the weight
    that explains `steps` best. Both weights are near zero for independent random walks.
    """
    if len(linked) < 4:
        return np.broadcast_to(drift, positions.shape), drift
    drift = np.median(steps, axis=0)
    count = min(_FLOW_NEIGHBOURS, len(linked) - 1)
    neighbours = KDTree(positions[linked]).query(positions, count + 1)[1]
    is_linked = np.isin(np.arange(len(positions)), linked)[:, None]
    flow = np.median(steps[np.where(is_linked, neighbours[:, 1:], neighbours[:, :-1])], axis=1) - drift
    features, observed = np.stack([flow, velocities], -1), steps - drift
    lengths = np.linalg.norm(observed, axis=1)
    inliers = lengths <= 3 * np.median(lengths)
    design = features[linked[inliers]].reshape(-1, 2)
    penalty = 5 * np.mean(observed[inliers] ** 2) + 1e-12
    weights = np.linalg.solve(design.T @ design + penalty * np.eye(2), observed[inliers].ravel() @ design).clip(0, 1)
    return drift + features @ (weights / max(weights.sum(), 1)), drift
