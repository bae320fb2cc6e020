"""The methods that the papers compare with, built on scikit-image and SciPy.

Each takes a grey image of bright nuclei and their diameter in pixels. The two level sets also take a binning, since
they need many seconds an image at full resolution.
"""

import numpy as np
from peers import remove_small_objects
from scipy import ndimage
from scipy.cluster.vq import kmeans2
from skimage import filters, morphology, segmentation, transform

_MIN_DOME_HEIGHT = (
    0.02  # in diameters: how far a peak of the distance transform must rise above its saddle to be a seed
)
_CHAN_VESE_MU = 0.1
_CHAN_VESE_ITERATIONS = 200
_DESCENT_ITERATIONS = 400  # as Bergeest and Rohr report
_DESCENT_STEP = 0.5
_MAX_FORCE = 10.0  # an explicit step needs a bounded force
_MIN_SIGMA = 0.01


def segment_otsu(image: np.ndarray, diameter: float) -> np.ndarray:
    return remove_small_objects(ndimage.label(image > filters.threshold_otsu(image))[0], diameter)


def segment_watershed(image: np.ndarray, diameter: float) -> np.ndarray:
    """The smoothed image above Li's threshold, split by shape."""
    smooth = filters.gaussian(_normalise_intensities(image), 0.02 * diameter)
    return _split_touching(smooth > filters.threshold_li(smooth), diameter)


def segment_k_means(image: np.ndarray, diameter: float) -> np.ndarray:
    """Two clusters of pixel values, split by shape."""
    values = _normalise_intensities(image).reshape(-1, 1)
    _, cluster = kmeans2(values, np.array([[0], [1]], values.dtype), minit="matrix")
    return _split_touching(cluster.reshape(image.shape) == 1, diameter)


def segment_chan_vese(image: np.ndarray, diameter: float, binning: int = 1) -> np.ndarray:
    """scikit-image's level set from its chequerboard start, split by shape."""
    plane = _downsample(_normalise_intensities(image), binning)
    inside, phi, _ = segmentation.chan_vese(
        plane, mu=_CHAN_VESE_MU, max_num_iter=_CHAN_VESE_ITERATIONS, extended_output=True
    )
    if plane[inside].mean() < plane[~inside].mean():
        phi = -phi
    return _split_touching(_upsample(phi, binning, image.shape) > 0, diameter)


def segment_non_convex(image: np.ndarray, diameter: float, binning: int = 1) -> np.ndarray:
    """Gradient descent on the level set form of E2 (Bergeest and Rohr, eq. 3), from the image's mean as threshold."""
    plane = _downsample(_normalise_intensities(image), binning)
    phi = np.where(plane > plane.mean(), 1, -1).astype(np.float32)
    for _ in range(_DESCENT_ITERATIONS):
        inside, outside = plane[phi > 0], plane[phi <= 0]
        # Unfloored, the wide Gaussian of the nuclei would also win the darkest pixels.
        floored = np.maximum(plane, outside.mean())
        force = _compute_log_likelihood(floored, inside) - _compute_log_likelihood(floored, outside)
        force = np.clip(force, -_MAX_FORCE, _MAX_FORCE)
        phi += _DESCENT_STEP * (force + _compute_curvature(phi)) / (np.pi * (1 + phi * phi))
    mask = ndimage.binary_fill_holes(_upsample(phi, binning, image.shape) > 0)
    return remove_small_objects(ndimage.label(mask)[0], diameter)


def _compute_log_likelihood(plane: np.ndarray, sample: np.ndarray) -> np.ndarray:
    sigma = np.float32(max(sample.std(), _MIN_SIGMA))
    return -0.5 * ((plane - sample.mean()) / sigma) ** 2 - np.log(sigma)


def _compute_curvature(phi: np.ndarray) -> np.ndarray:
    gradient_y, gradient_x = np.gradient(phi)
    length = np.sqrt(gradient_y * gradient_y + gradient_x * gradient_x + 1e-8)
    return np.gradient(gradient_y / length, axis=0) + np.gradient(gradient_x / length, axis=1)


def _split_touching(mask: np.ndarray, diameter: float) -> np.ndarray:
    """Watershed of the distance transform from its H-dome maxima, as Chen et al. split their baselines' clumps."""
    clumps = remove_small_objects(ndimage.label(ndimage.binary_fill_holes(mask))[0], diameter)
    labels = np.zeros(mask.shape, np.int32)
    count = 0
    for index, window in enumerate(ndimage.find_objects(clumps), 1):
        clump = np.pad(clumps[window] == index, 1)
        distance = ndimage.distance_transform_edt(clump)
        domes = morphology.reconstruction(distance - _MIN_DOME_HEIGHT * diameter, distance)
        seeds, seed_count = ndimage.label(morphology.local_maxima(domes) & clump, np.ones((3, 3)))
        parts = segmentation.watershed(-distance, seeds, mask=clump)[1:-1, 1:-1]
        labels[window][parts > 0] = parts[parts > 0] + count
        count += seed_count
    return remove_small_objects(labels, diameter)


def _normalise_intensities(image: np.ndarray) -> np.ndarray:
    """From 0 to 1, leaving out 1 % of outliers at each end, as Chen et al. do."""
    low, high = np.percentile(image, (1, 99))
    return np.clip((image - low) / (high - low), 0, 1).astype(np.float32)


def _downsample(plane: np.ndarray, binning: int) -> np.ndarray:
    padded = np.pad(plane, [(0, -size % binning) for size in plane.shape], mode="edge")
    return transform.downscale_local_mean(padded, binning)


def _upsample(plane: np.ndarray, binning: int, shape: tuple[int, ...]) -> np.ndarray:
    return ndimage.zoom(plane, binning, order=1, mode="nearest", grid_mode=True)[: shape[0], : shape[1]]
