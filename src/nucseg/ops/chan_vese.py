"""Two-phase Chan-Vese segmentation by the convex solver."""

import math
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.errors import NucsegError
from nucseg.ops.energies import Phases, compute_chan_vese_cost
from nucseg.ops.split_bregman import Solution, initialize_from_coarse, solve_split_bregman
from nucseg.ops.validation import to_real_array

_NAMED_STARTS = ("checkerboard", "disk", "small disk")
_SWEEPS_PER_ROUND = 5
_MIN_MU = 1e-9


def chan_vese(
    image: ArrayLike,
    mu: float = 0.25,
    lambda1: float = 1.0,
    lambda2: float = 1.0,
    tol: float = 1e-3,
    max_num_iter: int = 500,
    dt: float = 0.5,
    init_level_set: str | ArrayLike = "checkerboard",
    extended_output: bool = False,
) -> np.ndarray | tuple[np.ndarray, np.ndarray, list[float]]:
    """Split an image into two phases of nearly constant intensity, with a short border between them.

    Minimises ``mu * perimeter + lambda1 * sum((I - c1)**2 inside) + lambda2 * sum((I - c2)**2 outside)`` on
    intensities scaled to 0..1, like `skimage.segmentation.chan_vese`, alternating between the means and the mask.

    Parameters
    ----------
    image : array_like, 2D or 3D
    mu : float
        Weight of the perimeter.
    lambda1, lambda2 : float
        Weights of the variation inside and outside (kappa_1 and kappa_0 in Bergeest and Rohr).
    tol : float
        Stop once a round lowers the energy by less than this fraction of it.
    max_num_iter : int
        The maximum number of rounds.
    dt : float
        Has no effect: there is no time step.
    init_level_set : {"checkerboard", "disk", "small disk"} or array_like
        Only sets the first means. An array is positive inside; every name starts with the bright phase inside.
    extended_output : bool
        Also return the level set and the energies.

    Returns
    -------
    segmentation : ndarray of bool
    phi : ndarray of float32
        From -0.5 to 0.5, positive inside. Only with `extended_output`.
    energies : list of float
        The energy after each round. Only with `extended_output`.
    """
    _validate_numbers(mu=mu, lambda1=lambda1, lambda2=lambda2, tol=tol, max_num_iter=max_num_iter)
    values = _scale_to_unit_range(image)
    mu = max(mu, _MIN_MU)
    phases = _initialize_phases(values, init_level_set)
    solution: Solution | None = None
    energies: list[float] = []
    for _ in range(int(max_num_iter)):
        cost = compute_chan_vese_cost(values, phases, 1 / mu, kappa=(lambda2, lambda1))
        solution = solve_split_bregman(cost, solution or initialize_from_coarse(cost), sweeps=_SWEEPS_PER_ROUND)
        measured = Phases.from_mask(values, solution.mask)
        energies.append(
            float((measured.size * measured.sigma**2)[1] @ (lambda2, lambda1)) + mu * solution.compute_perimeter()
        )
        if len(energies) > 1 and energies[-2] - energies[-1] <= tol * energies[-1]:
            break
        if measured.size[1].all():
            phases = measured
    solution = solution or Solution.from_phi(values > phases.mean[1].mean())
    return (solution.mask, solution.phi - np.float32(0.5), energies) if extended_output else solution.mask


def _validate_numbers(**numbers: object) -> None:
    for name, value in numbers.items():
        if not (isinstance(value, Real) and math.isfinite(value) and float(value) >= 0):
            raise NucsegError(f"{name} must be a finite number, 0 or more, not {value!r}")


def _scale_to_unit_range(image: ArrayLike) -> np.ndarray:
    array = to_real_array("image", image, (2, 3))
    low, high = float(array.min()), float(array.max())
    # Subtract before rounding to float32, which would lose a small range on a large offset.
    shifted = np.subtract(array, low, dtype=np.promote_types(array.dtype, np.float32), order="C")
    shifted /= high - low or 1
    return shifted.astype(np.float32, copy=False)


def _initialize_phases(values: np.ndarray, start: str | ArrayLike) -> Phases:
    if isinstance(start, str):
        if start not in _NAMED_STARTS:
            raise NucsegError(f"init_level_set must be an array or one of {', '.join(_NAMED_STARTS)}, not {start!r}")
        return Phases.from_mask(values, values > values.mean())
    inside = np.asarray(start) > 0
    if inside.shape != values.shape:
        raise NucsegError(f"init_level_set has shape {inside.shape}, but the image has {values.shape}")
    return Phases.from_mask(values, inside)
