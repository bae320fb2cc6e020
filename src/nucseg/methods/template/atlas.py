"""The mean nucleus in shape and texture, and the principal components of the examples' deformations."""

import numpy as np

from nucseg.core.threads import map_parallel
from nucseg.methods.template.alignment import find_medoid
from nucseg.ops.registration import find_flow
from nucseg.ops.warping import invert_flow, resample_planes

_EPSILON = 0.01  # epsilon: the squared change of the template, over its squared norm
_MAX_ROUNDS = 6
_EXPLAINED_VARIANCE = 0.95
_MAX_MODES = 24
_MIN_DISPLACEMENT = 1e-3  # of the window's side: a mode with no larger displacement is rounding error


def fit_mean_template(crops: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean of aligned (n, C, S, S) `crops`, and flows that take each crop to it."""
    template = find_medoid(crops)
    for _ in range(_MAX_ROUNDS):
        shaped = resample_planes(template, flow=invert_flow(_register_crops(crops, template, sigma).mean(0)))
        flows = _register_crops(crops, shaped, sigma)
        updated = np.mean([resample_planes(crop, flow=flow) for crop, flow in zip(crops, flows, strict=True)], axis=0)
        change = np.square(updated - template).sum() / np.square(updated).sum()
        template = updated
        if change < _EPSILON:
            break
    return template, flows


def _register_crops(crops: np.ndarray, template: np.ndarray, sigma: float) -> np.ndarray:
    def register(crop: np.ndarray) -> np.ndarray:
        return find_flow(template, crop, None, sigma=sigma, levels=3, iterations=12, tolerance=5e-4, centre=False)

    return np.stack(map_parallel(register, list(crops)))


def fit_shape_modes(flows: np.ndarray) -> np.ndarray:
    """The principal components of (n, 2, S, S) `flows` that hold 95 % of their variance, each one sigma long."""
    deviations = (flows - flows.mean(0)).reshape(len(flows), -1).astype(np.float64)
    variances, weights = np.linalg.eigh(deviations @ deviations.T)
    variances, weights = variances[::-1].clip(0), weights[:, ::-1]
    count = min(int(np.searchsorted(np.cumsum(variances), _EXPLAINED_VARIANCE * variances.sum())) + 1, _MAX_MODES)
    modes = weights[:, :count].T @ deviations / np.sqrt(len(flows))
    peaks = modes[np.arange(count), np.abs(modes).argmax(1)]
    # An eigenvector's sign is arbitrary; fixing it keeps models alike across linear algebra libraries.
    modes = (modes * np.sign(peaks)[:, None])[np.abs(peaks) > _MIN_DISPLACEMENT * flows.shape[-1]]
    return modes.reshape(-1, *flows.shape[1:]).astype(np.float32)
