"""The whole-image statistics of the convex method."""

from dataclasses import dataclass

from nucseg.core.appearance import MethodState
from nucseg.ops.energies import Phases


@dataclass(frozen=True)
class GlobalPhases(MethodState):
    """Theta of step 1: the Gaussians of the background (0) and the foreground (1)."""

    PREFIX = "convex_"

    mean0: float
    mean1: float
    sigma0: float
    sigma1: float

    def to_phases(self) -> Phases:
        return Phases.from_values(self.mean0, self.mean1, self.sigma0, self.sigma1)


@dataclass(frozen=True)
class TypicalNucleus(MethodState):
    """Weighted medians of the features that the confidence compares."""

    PREFIX = "convex_"

    contrast: float
    sharpness: float
    steepness: float


@dataclass(frozen=True)
class PublishedState(GlobalPhases):
    """Theta of step 1, for intensities scaled so that `low` is 0 and `high` is 1."""

    PREFIX = "convex_published_"

    low: float
    high: float


class PublishedHalfState(PublishedState):
    PREFIX = "convex_published-half_"
