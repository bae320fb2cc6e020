"""The data terms of the two energies, for many regions at once."""

from dataclasses import dataclass

import numpy as np

from nucseg.ops.chunking import apply_pointwise
from nucseg_core import bregman


@dataclass(frozen=True)
class Phases:
    """Theta in the paper. Each array has one row a region, from region 0, and columns for background and foreground."""

    size: np.ndarray
    mean: np.ndarray
    sigma: np.ndarray

    @classmethod
    def from_mask(
        cls, values: np.ndarray, inside: np.ndarray, regions: np.ndarray | None = None, count: int = 1
    ) -> Phases:
        """Statistics on and off the mask `inside`, in regions 1..count. By default the whole array is region 1."""
        regions = np.ones(values.shape, np.int32) if regions is None else regions
        sums = np.zeros((count + 1, 2, 3))
        bregman.accumulate_moments(values.ravel(), regions.ravel(), inside.view(np.uint8).ravel(), sums)
        size = sums[..., 0]
        mean = sums[..., 1] / np.maximum(size, 1)
        return cls(size, mean, np.sqrt(np.maximum(sums[..., 2] / np.maximum(size, 1) - mean**2, 0)))

    @classmethod
    def from_values(cls, mean0: float, mean1: float, sigma0: float, sigma1: float) -> Phases:
        """One region with the given statistics."""
        return cls(np.ones((2, 2)), np.array([[mean0, mean1]] * 2), np.array([[sigma0, sigma1]] * 2))

    def to_values(self) -> tuple[float, float, float, float]:
        """Region 1 as `from_values` takes it."""
        return float(self.mean[1, 0]), float(self.mean[1, 1]), float(self.sigma[1, 0]), float(self.sigma[1, 1])

    @property
    def contrast(self) -> np.ndarray:
        return self.mean[:, 1] - self.mean[:, 0]

    def with_min_contrast(self, minimum: float) -> Phases:
        """With the foreground's mean at least `minimum` above the background's."""
        mean = self.mean.copy()
        mean[:, 1] = np.maximum(mean[:, 1], mean[:, 0] + minimum)
        return Phases(self.size, mean, self.sigma)

    def with_min_sigma(self, minimum: float | np.ndarray) -> Phases:
        """With no sigma below `minimum`."""
        return Phases(self.size, self.mean, np.maximum(self.sigma, minimum))


def compute_chan_vese_cost(
    values: np.ndarray,
    phases: Phases,
    weight: float | np.ndarray,
    regions: np.ndarray | None = None,
    cap: float = 1e6,
    kappa: tuple[float, float] = (1.0, 1.0),
) -> np.ndarray:
    """lambda * r1, clipped to +-`cap`. Region 0 costs `cap`."""
    terms = np.zeros((len(phases.mean), 7), np.float32)
    terms[:, :2] = phases.mean
    terms[:, 2:4] = np.multiply.outer(weight, kappa)
    terms[:, 5:] = -np.inf, np.inf
    return _compute_cost(values, regions, terms, cap)


def compute_bayesian_cost(
    values: np.ndarray, phases: Phases, weight: float, regions: np.ndarray | None = None, cap: float = 1e6
) -> np.ndarray:
    """lambda * r2, with the sign that favours the likelier phase, clipped to +-`cap`. Region 0 costs `cap`.

    Values are clipped to the two means: the wider Gaussian would otherwise win on both sides of the narrower.
    """
    terms = np.empty((len(phases.mean), 7), np.float32)
    terms[:, :2] = terms[:, 5:] = phases.mean
    terms[:, 2:4] = weight / (2 * phases.sigma**2)
    terms[:, 4] = weight * np.log(phases.sigma[:, 1] / phases.sigma[:, 0])
    return _compute_cost(values, regions, terms, cap)


def compute_bayesian_threshold(phases: Phases) -> np.ndarray:
    """For each region, the float32 value between the means at which r2 is 0, or the mean that comes nearest."""
    weight0, weight1 = (phases.contrast[:, None] ** 2 / (2 * phases.sigma**2)).T
    at_mean0 = weight1 + np.log(phases.sigma[:, 1] / phases.sigma[:, 0])
    fraction = at_mean0 / (weight1 + np.sqrt(np.maximum(weight1**2 - (weight1 - weight0) * at_mean0, 0)))
    return (phases.mean[:, 0] + fraction.clip(0, 1) * phases.contrast).astype(np.float32)


def _compute_cost(values: np.ndarray, regions: np.ndarray | None, terms: np.ndarray, cap: float) -> np.ndarray:
    terms[0] = 0, 0, 0, 0, cap, 0, 0
    cost = np.empty(values.shape, np.float32)

    def compute_chunk(cost: np.ndarray, values: np.ndarray, regions: np.ndarray | None = None) -> None:
        bregman.compute_region_cost(values, regions, terms, cap, cost)

    apply_pointwise(compute_chunk, cost, values.ravel(), *(() if regions is None else (regions.ravel(),)))
    return cost
