"""The result of a segmentation."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.errors import NucsegError
from nucseg.core.objects import Objects


@dataclass(frozen=True)
class Segmentation:
    """A label image, with confidences and the estimates behind it.

    Attributes
    ----------
    labels : ndarray of int32
        0 is background; nuclei are numbered 1..n.
    confidence : ndarray of float32, shape (n,)
        From 0 to 1; ``confidence[i]`` belongs to label ``i + 1``.
    appearance : Appearance
        What was estimated from the image, or given.
    threshold : float
        The minimum confidence that was applied.
    channel : int, optional
        The index of the channel that was segmented, or None for a mix of colours.
    class_names : tuple of str
        The classes that the model was trained on; empty without any.
    class_probabilities : ndarray of float32, shape (n, len(class_names)), optional
    """

    labels: np.ndarray
    confidence: np.ndarray
    appearance: Appearance
    threshold: float = 0.0
    channel: int | None = None
    class_names: tuple[str, ...] = ()
    class_probabilities: np.ndarray | None = None

    @property
    def count(self) -> int:
        return len(self.confidence)

    @property
    def classes(self) -> np.ndarray | None:
        """The name of each nucleus's most probable class, or None if the model has no classes."""
        if self.class_probabilities is None:
            return None
        return np.array(self.class_names)[self.class_probabilities.argmax(axis=1)]

    @property
    def class_probability(self) -> np.ndarray | None:
        """The probability of each of `classes`."""
        return None if self.class_probabilities is None else self.class_probabilities.max(axis=1)

    @cached_property
    def centroids(self) -> np.ndarray:
        """The (row, column) or (plane, row, column) of each nucleus, with shape (n, 2) or (n, 3)."""
        return Objects.from_labels(self.labels).centres

    @cached_property
    def polygons(self) -> list[np.ndarray]:
        """The outer boundary of each nucleus along pixel edges, as (k, 2) vertices (row, column). 2D only."""
        from nucseg.core.outlines import trace_outlines

        if self.labels.ndim != 2:
            raise NucsegError(f"polygons are 2D, but the labels have shape {self.labels.shape}")
        return [shell[:, ::-1] - 0.5 for shell in trace_outlines(self.labels).select_largest_shells()]

    def select(self, keep: np.ndarray) -> Segmentation:
        """Return the nuclei where `keep` (one boolean each) is true, renumbered in the same order."""
        if keep.all():
            return self
        new_ids = np.concatenate([[0], np.cumsum(keep) * keep]).astype(np.int32)
        probabilities = None if self.class_probabilities is None else self.class_probabilities[keep]
        return replace(
            self, labels=new_ids[self.labels], confidence=self.confidence[keep], class_probabilities=probabilities
        )

    def above(self, threshold: float) -> Segmentation:
        """Return what detecting again with this higher `threshold` would give."""
        return replace(self.select(self.confidence >= threshold), threshold=max(threshold, self.threshold))
