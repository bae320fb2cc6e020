"""Split Bregman as the paper writes it, and an unrelated solver of the same problem, in float64."""

import numpy as np


def compute_axis_weights(shape, spacing):
    steps = np.array(spacing or (1.0,) * len(shape))
    return steps.min() / steps * [size > 1 or axis >= len(shape) - 2 for axis, size in enumerate(shape)]


def compute_gradient(phi, weights):
    return np.stack([w * np.diff(phi, axis=a, append=np.take(phi, [-1], a)) for a, w in enumerate(weights)])


def compute_gradient_adjoint(field, weights):
    return -sum(w * np.diff(field[a], axis=a, prepend=0) for a, w in enumerate(weights))


def compute_energy(cost, phi, spacing=None):
    phi = phi.astype(float)
    return (
        np.sum(cost * phi)
        + np.linalg.norm(compute_gradient(phi, compute_axis_weights(phi.shape, spacing)), axis=0).sum()
    )


def solve_split_bregman(cost, phi, sweeps, penalty, spacing=None):
    weights = compute_axis_weights(cost.shape, spacing)
    phi = phi.astype(float)
    b = np.zeros((cost.ndim, *cost.shape))
    colours = np.indices(cost.shape).sum(0) % 2
    for _ in range(sweeps):
        v = b + compute_gradient(phi, weights)
        length = np.linalg.norm(v, axis=0)
        d = v * np.maximum(length - 1 / penalty, 0) / np.maximum(length, 1e-30)
        b = v - d
        for colour in (0, 1):
            residual = compute_gradient_adjoint(d - b - compute_gradient(phi, weights), weights) - cost / penalty
            phi = np.where(colours == colour, np.clip(phi + residual / (2 * np.sum(weights**2)), 0, 1), phi)
    return phi


def solve_primal_dual(cost, spacing=None, iterations=3000):
    """Chambolle and Pock's algorithm."""
    weights = compute_axis_weights(cost.shape, spacing)
    step = 0.99 / np.sqrt(4 * np.sum(weights**2))
    phi = extrapolated = np.full(cost.shape, 0.5)
    dual = np.zeros((cost.ndim, *cost.shape))
    for _ in range(iterations):
        dual += step * compute_gradient(extrapolated, weights)
        dual /= np.maximum(np.linalg.norm(dual, axis=0), 1)
        new = np.clip(phi - step * (cost + compute_gradient_adjoint(dual, weights)), 0, 1)
        phi, extrapolated = new, 2 * new - phi
    return phi
