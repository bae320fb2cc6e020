"""From the verdict on the pyramid's levels to the diameter and intensity of the nuclei."""

import math
from dataclasses import dataclass

import numpy as np

from nucseg.methods.learned.levels import WEIGHT_COLUMN, Verdict
from nucseg.methods.learned.pyramid import CELL, LEVEL_DIAMETER, View

MIN_RIVAL_PROBABILITY = 0.03
_MODE_WIDTH = 0.8  # in octaves
_NUCLEUS_QUANTILE, _BACKGROUND_QUANTILE, _GAP_QUANTILE = 0.65, 0.4, 0.1


@dataclass(frozen=True)
class Evidence:
    """What the views say about nuclei of one polarity and size.

    Attributes
    ----------
    probability : float
        That the image has such nuclei.
    diameter : float
    error : float
        The expected error of the diameter, in octaves.
    view : View
        The one that shows them best.
    presence : ndarray
        The probability of such a nucleus in each cell of `view`.
    area : float
        The area that they cover, in pixels, with doubtful cells discounted.
    """

    probability: float
    diameter: float
    error: float
    view: View
    presence: np.ndarray
    area: float

    @property
    def count(self) -> float:
        """About how many nuclei there are."""
        return self.area / self.diameter**2

    @property
    def clarity(self) -> float:
        """The typical probability of the cells with nuclei."""
        return float((self.presence**5).sum() / ((self.presence**4).sum() + 1e-30))

    @property
    def centre(self) -> np.ndarray:
        """The (y, x) in the image of the most probable nucleus."""
        cell = np.unravel_index(self.presence.argmax(), self.presence.shape)
        return self.view.origin + np.multiply(cell, CELL << self.view.level)

    def sample_pixels(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, C) colours of the cells with nuclei, and of the cells beside them."""
        inside = self.presence >= min(0.6, 0.8 * self.presence.max())
        padded = np.zeros(np.add(inside.shape, 2), bool)
        padded[1:-1, 1:-1] = inside
        rows = padded[:-2] | padded[1:-1] | padded[2:]
        beside = (rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:]) & ~inside
        pixels = self.view.pixels
        stride = 2 if np.count_nonzero(inside) > 200 else 1
        pixels = pixels[::stride, ::stride]
        kinds = (inside + 2 * beside.view(np.uint8)).repeat(CELL // stride, 0).repeat(CELL // stride, 1)
        kinds, pixels = kinds[: pixels.shape[0], : pixels.shape[1]].ravel(), pixels.reshape(-1, pixels.shape[2])
        return pixels.compress(kinds == 1, axis=0), pixels.compress(kinds == 2, axis=0)


def collect_evidence(verdict: Verdict, polarity: int, diameter: float | None) -> list[Evidence]:
    """Return the evidence for each plausible size of bright (0) or dark (1) nuclei, the most probable first."""
    remaining, positions = verdict.probabilities[polarity], verdict.positions[polarity]
    agreement = np.abs(positions[:, None] - positions) < (np.inf if diameter else _MODE_WIDTH)
    modes: list[Evidence] = []
    while not modes or remaining.sum() > MIN_RIVAL_PROBABILITY:
        mode = remaining * agreement[(agreement @ remaining).argmax()]
        remaining, probability = remaining - mode, float(mode.sum())
        width = diameter or LEVEL_DIAMETER * 2 ** float(mode @ positions / probability)
        # The finer of two levels has the purer pixels.
        best_level = math.log2(width / LEVEL_DIAMETER) - 0.3
        level = min((view.level for view in verdict.views), key=lambda level: abs(level - best_level))
        parts = [view for view in verdict.views if view.level == level]
        counts = [float(view.sums[polarity, WEIGHT_COLUMN]) for view in parts]
        view = parts[counts.index(max(counts))]
        area = sum(counts) * view.weight * (CELL << level) ** 2
        error = float(mode @ verdict.errors[polarity] / probability)
        modes.append(Evidence(probability, width, error, view, view.presence[polarity], area))
    return modes


def measure_levels(nuclei: np.ndarray, surroundings: np.ndarray) -> tuple[float, float]:
    """Return the background and contrast from the stain values of `Evidence.sample_pixels`."""
    nuclei, surroundings = np.sort(nuclei), np.sort(surroundings)
    # In a crowded field, only the gaps within the cells show the background.
    is_crowded = len(surroundings) < 0.2 * len(nuclei)
    background = (
        nuclei[int(_GAP_QUANTILE * len(nuclei))]
        if is_crowded
        else surroundings[int(_BACKGROUND_QUANTILE * len(surroundings))]
    )
    level = max(nuclei[int(_NUCLEUS_QUANTILE * len(nuclei))], nuclei[: 1 + int(0.98 * len(nuclei))].mean())
    return float(background), max(float(level - background), 0.0)
