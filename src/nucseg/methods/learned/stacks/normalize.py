"""Turn a stack on the working grid into the network's input."""

import numpy as np

from nucseg.methods.learned.stacks.grid import LATTICE, resample_stack, smooth_volume

_WINDOW_CELLS = (3, 4, 4)
_MIN_DEVIATION = 0.01
_LOCAL_GAIN, _LIMIT = 0.7, 4.0


def normalize_stack(stain: np.ndarray, background: float, contrast: float) -> np.ndarray:
    """Return the (Z, Y, X, 2) inputs, zero-padded to multiples of `LATTICE`. The float32 `stain` is overwritten.

    As for a plane, they are the compressed height above `background` in units of `contrast`, and its difference from
    the local mean over the local mean absolute deviation. The second is unaffected by light that fades with depth.
    """
    padded = np.zeros((*(-(-size // LATTICE) * LATTICE for size in stain.shape), 2), np.float32)
    inputs = padded[tuple(map(slice, stain.shape))]
    stain -= background
    stain *= 1 / contrast
    stain /= np.sqrt(0.5 + 0.5 * np.abs(stain))
    inputs[..., 0] = stain
    stain -= _compute_local_mean(stain)
    deviation = _compute_local_mean(np.abs(stain))
    deviation += _MIN_DEVIATION
    stain *= _LOCAL_GAIN
    np.divide(stain, deviation, out=inputs[..., 1])
    return padded.clip(-_LIMIT, _LIMIT, out=padded)


def _compute_local_mean(volume: np.ndarray) -> np.ndarray:
    cells = resample_stack(volume[..., None], (LATTICE,) * 3)
    return resample_stack(smooth_volume(cells, _WINDOW_CELLS)[..., None], (1 / LATTICE,) * 3, shape=volume.shape)
