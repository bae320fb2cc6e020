"""Float64 references of the polar kernel."""

import numpy as np
from scipy import linalg, ndimage

RAY_COUNT, RADIUS_COUNT, RADIUS_STEP = 16, 12, 0.16


def compute_frame(mask):
    points = np.argwhere(mask)
    root = linalg.sqrtm(np.cov(points.T, bias=True) + 0.6 * np.eye(2))
    matrix = 1.5 * root + 0.5 * np.sqrt(np.linalg.det(root)) * np.eye(2)
    return np.array([*points.mean(axis=0), *matrix.ravel()[[0, 1, 3]]])


def get_matrix(frame):
    return frame[[2, 3, 3, 4]].reshape(2, 2)


def sample_rays(labels, label, frame, planes, logits, confidence):
    angles, radii = np.arange(RAY_COUNT) * 2 * np.pi / RAY_COUNT, (np.arange(RADIUS_COUNT) + 0.5) * RADIUS_STEP
    points = frame[:2, None, None] + (get_matrix(frame) @ [np.sin(angles), np.cos(angles)])[..., None] * radii
    inside = ((points > -0.5) & (points <= np.reshape(labels.shape, (2, 1, 1)) - 0.5)).all(axis=0)
    own = labels == label
    layers = [*planes.transpose(2, 0, 1), np.where(own, logits, -np.abs(logits)), confidence[labels] * ~own, own]
    values = inside * [ndimage.map_coordinates(one.astype(float), points, order=1, mode="nearest") for one in layers]
    values[4] *= 0.5 / np.sqrt(0.5 + 0.5 * np.abs(values[4]))
    means = (values * values[6]).sum(axis=(1, 2)) / (values[6].sum() + 1e-3)
    for channel, gain in ((0, 1), (2, 3), (3, 3)):
        values[channel] = gain * (values[channel] - inside * means[channel])
    probability = confidence[label]
    context = [np.sqrt(frame[2] + frame[4]) - 4, means[0] - 1, 2 * probability - 1]
    shared = [*values[0].mean(axis=0), *context, np.sqrt(probability) - np.sqrt(1 - probability)]
    return np.hstack([*values, np.tile(shared, (RAY_COUNT, 1))])


def interpolate_rays(shape, frame, logits):
    """The plane of `logits`, with -inf beyond the last radius."""
    y, x = np.einsum("ij,jyx->iyx", np.linalg.inv(get_matrix(frame)), np.indices(shape) - frame[:2, None, None])
    rays, radii = np.arctan2(y, x) / (2 * np.pi) % 1 * RAY_COUNT, (np.hypot(y, x) / RADIUS_STEP - 0.5).clip(0)
    plane = ndimage.map_coordinates(np.vstack([logits, logits[:1]]).astype(float), [rays, radii], order=1)
    return np.where(radii < RADIUS_COUNT - 1, plane, -np.inf)
