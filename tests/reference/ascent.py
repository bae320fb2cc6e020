"""Squared NCC and its ascent in float64. The gradient is by finite differences, independently of eq. 5."""

import numpy as np
from reference.warp import resample_planes
from scipy import ndimage


def compute_objective(moving, reference, weight, centre, flow):
    total = 0.0
    for warped, target in zip(resample_planes(moving, np.eye(2, 3), flow), reference.astype(np.float64), strict=True):
        if centre:
            warped, target = (plane - np.average(plane, weights=weight) for plane in (warped, target))
        total += (weight * warped * target).sum() ** 2 / (weight * warped**2).sum() / (weight * target**2).sum()
    return total / len(moving)


def compute_gradient(moving, reference, weight, centre, flow, step=1e-6):
    slopes = np.zeros(flow.shape)
    for at in np.ndindex(flow.shape):
        delta = np.zeros(flow.shape)
        delta[at] = step
        ahead, behind = (compute_objective(moving, reference, weight, centre, flow + sign * delta) for sign in (1, -1))
        slopes[at] = (ahead - behind) / (2 * step)
    return slopes


def ascend(moving, reference, weight, centre, flow, taps, iterations):
    problem = moving, reference, weight, centre
    flow, step, kernel = flow.astype(np.float64), 0.5, np.concatenate([taps[:0:-1], taps])
    for _ in range(iterations):
        direction = compute_gradient(*problem, flow)
        for axis in (1, 2):
            direction = ndimage.correlate1d(direction, kernel, axis, mode="constant")
        trial = flow + step * direction / np.abs(direction).max()
        if compute_objective(*problem, trial) > compute_objective(*problem, flow):
            flow, step = trial, min(1.25 * step, 1)
        else:
            step /= 2
    return flow
