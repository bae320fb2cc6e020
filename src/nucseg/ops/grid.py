"""Views and spacings that let the same code handle planes and stacks."""

import math
from collections.abc import Sequence

import numpy as np

Spacing = Sequence[float]


def to_stack(array: np.ndarray) -> np.ndarray:
    """A (Z, Y, X) view of a plane or a stack."""
    return array[None] if array.ndim == 2 else array


def compute_axis_weights(spacing: Spacing) -> tuple[float, ...]:
    """The (z, y, x) factors that turn differences into slopes per smallest step."""
    return (0.0, *(min(spacing) / step for step in spacing))[-3:]


def view_around_axis(array: np.ndarray, axis: int) -> np.ndarray:
    """A view of a contiguous array with `axis` in the middle of three."""
    return array.reshape(-1, array.shape[axis], math.prod(array.shape[axis + 1 :]))


def restrict_to_planes(spacing: Spacing) -> Spacing:
    """A spacing under which windows and distances do not extend from one plane to the next."""
    return (math.inf, *spacing[1:]) if len(spacing) == 3 else spacing
