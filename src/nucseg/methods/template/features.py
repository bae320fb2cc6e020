"""The planes that templates are learned from and matched with."""

from typing import NamedTuple

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.ops.filtering import mix_and_bin


class Features(NamedTuple):
    """One row of channel weights for each plane, and `Appearance.veil`."""

    weights: np.ndarray
    log_offset: float = 0.0

    @classmethod
    def from_appearance(cls, appearance: Appearance, signs: tuple[int, ...] | None) -> Features:
        """The nuclear stain, or every channel times the sign that makes nuclei bright in it."""
        return cls(np.array([appearance.stain]), appearance.veil) if signs is None else cls(np.diag(signs))

    def compute_planes(self, image: np.ndarray, binning: int = 1) -> np.ndarray:
        """The float32 (C, Y, X) planes of a contiguous (Y, X, C) image."""
        return np.stack([mix_and_bin(image, row, binning, self.log_offset) for row in self.weights.tolist()])

    def estimate_black_levels(self, image: np.ndarray) -> np.ndarray:
        """Each plane's 1st percentile: the paper's zero."""
        step = max(1, int(np.sqrt(image.shape[0] * image.shape[1]) / 200))
        sample = self.compute_planes(np.ascontiguousarray(image[::step, ::step]))
        return np.quantile(sample, 0.01, axis=(1, 2)).astype(np.float32)
