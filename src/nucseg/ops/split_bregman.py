"""The one convex problem behind every step: minimise <cost, phi> + TV(phi) over 0 <= phi <= 1."""

from dataclasses import dataclass

import numpy as np

from nucseg.ops.chunking import apply_in_bands
from nucseg.ops.filtering import halve_plane
from nucseg.ops.grid import Spacing, compute_axis_weights, to_stack
from nucseg_core import bregman

_SWEEPS_BETWEEN_CHECKS = 5
_COARSEST_SIDE = 32
_COARSE_SWEEPS = 15


@dataclass
class Solution:
    """The state of the solver, which it can resume from.

    Attributes
    ----------
    phi : ndarray of float32
        From 0 to 1, in the shape of the cost.
    dual : ndarray of float32, shape (axes, Z, Y, X)
        The Bregman vector b times the penalty, x component first.
    """

    phi: np.ndarray
    dual: np.ndarray

    @classmethod
    def from_phi(cls, phi: np.ndarray) -> Solution:
        """A start from a copy of a mask, or of values from 0 to 1."""
        shape = to_stack(phi).shape
        return cls(phi.astype(np.float32, order="C"), np.zeros((3 if shape[0] > 1 else 2, *shape), np.float32))

    @property
    def mask(self) -> np.ndarray:
        return self.phi > 0.5

    def compute_perimeter(self) -> float:
        """TV of the mask, for equal steps along all axes."""
        mask = to_stack(self.mask.astype(np.float32))
        scratch = np.empty(bregman.get_scratch_shape(*mask.shape), np.float32)
        return bregman.compute_gap(mask, mask, self.dual, scratch, (1.0, 1.0, 1.0))[1]


def solve_split_bregman(
    cost: np.ndarray,
    start: Solution | None = None,
    *,
    spacing: Spacing | None = None,
    sweeps: int | None = None,
    tolerance: float = 1e-2,
    max_sweeps: int = 2000,
    penalty: float = 1.0,
) -> Solution:
    """Minimise ``<cost, phi> + TV(phi)`` by Split Bregman, with red-black Gauss-Seidel.

    Parameters
    ----------
    cost : ndarray, 2D or 3D
        lambda * r in the paper: negative where a pixel looks like foreground. A lone disc of radius R survives
        if its cost is below -2 / R, a ball below -3 / R.
    start : Solution, optional
        Updated in place and returned. The default starts from ``cost < 0``.
    spacing : sequence of float, optional
        The step along each axis. Lengths are counted in units of the smallest.
    sweeps : int, optional
        Run exactly this many iterations. A pixel then depends only on costs within ``3 * sweeps`` pixels, so
        crops that start at even coordinates agree with the whole.
    tolerance : float
        Otherwise stop once the duality gap proves the energy to be within ``tolerance * (1 + TV(phi))`` of its
        minimum, or after `max_sweeps`.
    penalty : float
        nu in the paper. It changes the speed of convergence, not the minimum.
    """
    solution = start or Solution.from_phi(cost < 0)
    if solution.phi.shape != cost.shape:
        raise ValueError(f"the start has shape {solution.phi.shape}, but the cost has {cost.shape}")
    stack = to_stack(np.ascontiguousarray(cost, np.float32))
    weights = compute_axis_weights(spacing or (1.0,) * cost.ndim)
    scratch = np.empty(bregman.get_scratch_shape(*stack.shape), np.float32)
    problem = (stack, to_stack(solution.phi), solution.dual, scratch, weights)

    if sweeps is not None:
        bregman.run_sweeps(*problem, penalty, sweeps)
        return solution
    for _ in range(0, max_sweeps, _SWEEPS_BETWEEN_CHECKS):
        bregman.run_sweeps(*problem, penalty, _SWEEPS_BETWEEN_CHECKS)
        gap, variation = bregman.compute_gap(*problem)
        if gap <= tolerance * (1 + variation):
            break
    return solution


def solve_local_mask(cost: np.ndarray, start: np.ndarray, spacing: Spacing, sweeps: int) -> np.ndarray:
    """The mask after a fixed number of `sweeps` from the mask `start`."""

    def solve_band(cost: np.ndarray, start: np.ndarray) -> np.ndarray:
        return solve_split_bregman(cost, Solution.from_phi(start), spacing=spacing, sweeps=sweeps).mask

    return apply_in_bands(solve_band, 3 * sweeps, bool, cost, start)


def initialize_from_coarse(cost: np.ndarray) -> Solution:
    """A start for a contiguous float32 `cost`, from the same problem on successively coarser planes.

    A sweep carries information about one pixel, so weak costs over wide areas converge much sooner this way.
    """
    if cost.ndim == 3 or min(cost.shape) < 2 * _COARSEST_SIDE:
        return Solution.from_phi(cost < 0)
    coarse_cost = 2 * halve_plane(cost)
    coarse = solve_split_bregman(coarse_cost, initialize_from_coarse(coarse_cost), sweeps=_COARSE_SWEEPS)
    phi, dual = (np.empty((*array.shape[:-2], *cost.shape), np.float32) for array in (coarse.phi, coarse.dual))
    for fine, array in (phi, coarse.phi), (dual, coarse.dual):
        widened = array.repeat(2, -1)[..., : cost.shape[1]]
        fine[..., ::2, :], fine[..., 1::2, :] = widened, widened[..., : cost.shape[0] // 2, :]
    return Solution(phi, dual)
