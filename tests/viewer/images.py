"""Small simulated images, as arrays and as files."""

import functools

import numpy as np
import tifffile

import nucseg


@functools.cache
def simulate_image(seed=0, stained=False):
    """Crowded and noisy enough for the nuclei to differ in confidence."""
    return nucseg.simulate((192, 224), coverage=0.3, diameter=18, overlap=0.3, noise=0.2, stained=stained, seed=seed)


@functools.cache
def simulate_two_kinds(seed=0):
    """An image in which every third object is bright and smooth; the centres (y, x) of the others, and of those."""
    image, truth = nucseg.simulate((224, 256), coverage=0.2, diameter=18, overlap=0, seed=seed)
    is_bright = (truth > 0) & (truth % 3 == 0)
    level = 1.5 * np.percentile(image[truth > 0], 95)
    image = np.where(is_bright, level + np.random.default_rng(seed).normal(0, level / 100, image.shape), image)
    table = nucseg.measure(truth)
    centres = np.rint(np.column_stack([table["y"], table["x"]])).astype(int)[~table["on_border"]]
    return image.astype(np.float32), centres[~is_bright[*centres.T]], centres[is_bright[*centres.T]]


def write_calibrated_tiff(path, pixels, axes="YX", pixel_size=0.5, **metadata):
    metadata |= {"axes": axes, "unit": "um"}
    tifffile.imwrite(path, pixels, imagej=True, resolution=(1 / pixel_size,) * 2, metadata=metadata)
    return path
