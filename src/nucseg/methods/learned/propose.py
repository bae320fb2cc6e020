"""Run the proposal network at the working scale."""

from dataclasses import dataclass

import numpy as np

from nucseg.core.allocator import raise_trim_threshold
from nucseg.core.appearance import Appearance
from nucseg.methods.learned.network import Network
from nucseg.methods.learned.normalize import Inputs, normalize_stain, resample_image
from nucseg.methods.learned.stains import STAINS
from nucseg.ops.filtering import mix_and_bin
from nucseg_core import occupancy

WORKING_DIAMETER = 15.5
_MIN_WORKING_DIAMETER = 12.5  # enlarging adds time and no information, so it stops here
_MAX_NATIVE_STEP = 3  # up to it, outlines follow the image itself
_MAX_FLAT_LEVEL = 0.25  # of the compressed stain, which is 1 in a typical nucleus
# A flat cell of 4 x 4 pixels exceeds its neighbours by less than each of these.
_MAX_FLAT_RISE, _MAX_RISE_IN_SIGMAS, _MAX_RISE_IN_DEVIATIONS = 0.04, 5.0, 2.0
LATTICE = 8
"""The network's stride. The step is a multiple of its inverse, so that tiles can share one working grid."""


@dataclass(frozen=True)
class Proposals:
    """The network's view of an image.

    Attributes
    ----------
    step : float
        Image pixels per working pixel.
    outputs : ndarray, shape (Y / 2, X / 2, 16)
        Padded; nucseg_core/proposals.pxd names the channels.
    inputs : Inputs
    detail : ndarray, optional
        The image at twice the working resolution, if it has far more. Outlines follow this, as they did in fitting.
    """

    step: float
    outputs: np.ndarray
    inputs: Inputs
    detail: np.ndarray | None = None


def compute_step(diameter: float) -> float:
    """Return the image pixels per working pixel for nuclei of this `diameter`."""
    step = max(diameter / WORKING_DIAMETER, min(diameter / _MIN_WORKING_DIAMETER, 1))
    return max(round(LATTICE * step), 2) / LATTICE


def resample_stain(image: np.ndarray, appearance: Appearance, step: float) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the stain plane of a (Y, X, C) image at `step`, and its colours if the network is to see them."""
    pixels = resample_image(image, step)
    use_colour = appearance.tissue and image.shape[2] == 3 and appearance.stain not in STAINS.values()
    if appearance.stain == (1,) and not appearance.veil:
        return pixels[..., 0], None
    return mix_and_bin(pixels, appearance.stain, 1, appearance.veil), pixels if use_colour else None


def propose_pixels(image: np.ndarray, appearance: Appearance, network: Network) -> Proposals:
    raise_trim_threshold()
    step = compute_step(appearance.diameter)
    detail = resample_image(image, step / 2) if step > _MAX_NATIVE_STEP else None
    stain, colours = (
        resample_stain(image, appearance, step) if detail is None else resample_stain(detail, appearance, 2)
    )
    inputs = normalize_stain(stain, colours, appearance.background, appearance.contrast, LATTICE)
    mask = find_occupied_blocks(inputs, appearance.noise / appearance.contrast) if colours is None else None
    return Proposals(step, network.run(inputs.planes, colours is None, mask), inputs, detail)


def find_occupied_blocks(inputs: Inputs, noise: float) -> np.ndarray:
    """Return a uint8 mask of the blocks of 8 x 8 working pixels that are near anything but flat background.

    `noise` is the sigma of the image's pixels, in units of the contrast.
    """
    mask = np.empty([size // occupancy.block_side for size in inputs.planes.shape[:2]], np.uint8)
    limits = _MAX_FLAT_LEVEL, min(_MAX_FLAT_RISE, _MAX_RISE_IN_SIGMAS * noise), _MAX_RISE_IN_DEVIATIONS
    occupancy.find_occupied_blocks(inputs.compressed, inputs.deviation, *limits, mask)
    return mask
