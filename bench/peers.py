"""Two tuned watershed pipelines, the baselines for speed and accuracy. Each is given the nucleus diameter in pixels."""

from collections.abc import Callable
from functools import partial

import numpy as np

DIAMETERS = {
    "u2os": 100,
    "nih3t3": 100,
    "bbbc039": 29,
    "bbbc004": 20,
    "dsb_fluo": 22,
    "dsb_stained": 22,
    "monuseg": 21,
    "epcam": 13,
}

# Lengths are fractions of the diameter, and the area is a fraction of a nucleus's.
_IMAGE_SIGMA = 0.02
_MARKER_DISTANCE = 0.28
_MIN_AREA = 0.1


def segment_with_skimage(image: np.ndarray, diameter: float) -> np.ndarray:
    """Li's threshold, or Otsu's on haematoxylin for colour, then a watershed of the distance transform."""
    from scipy import ndimage
    from skimage import color, feature, filters, segmentation

    find_threshold = filters.threshold_li
    if image.ndim == 2:
        plane = image
    elif np.array_equal(image[..., 0], image[..., 2]):
        plane = image[..., 0]
    else:
        plane, find_threshold = color.rgb2hed(image[..., :3])[..., 0], filters.threshold_otsu
    plane = filters.gaussian(plane, sigma=max(_IMAGE_SIGMA * diameter, 1))
    foreground = ndimage.binary_fill_holes(plane > find_threshold(plane))

    components, _ = ndimage.label(foreground)
    distance = ndimage.gaussian_filter(ndimage.distance_transform_edt(foreground), sigma=0.04 * diameter)
    rows, columns = feature.peak_local_max(
        distance, _get_marker_distance(diameter), exclude_border=False, labels=components
    ).T
    markers = np.zeros_like(components)
    markers[rows, columns] = 1 + np.arange(len(rows))
    return remove_small_objects(segmentation.watershed(-distance, markers, mask=foreground), diameter)


def segment_with_opencv(image: np.ndarray, diameter: float) -> np.ndarray:
    """Otsu's threshold for bright nuclei, then a watershed from the maxima of the distance transform."""
    import cv2

    plane = cv2.normalize(np.atleast_3d(image)[..., 0], None, 0, 255, cv2.NORM_MINMAX, dtype=cv2.CV_8U)
    plane = cv2.GaussianBlur(plane, ksize=(0, 0), sigmaX=max(_IMAGE_SIGMA * diameter, 1))
    _, foreground = cv2.threshold(plane, 0, 255, cv2.THRESH_OTSU)
    outer_contours, _ = cv2.findContours(foreground, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(foreground, outer_contours, -1, 255, cv2.FILLED)

    distance = cv2.distanceTransform(foreground, cv2.DIST_L2, cv2.DIST_MASK_5)
    distance = cv2.GaussianBlur(distance, ksize=(0, 0), sigmaX=0.08 * diameter)
    window = np.ones((2 * _get_marker_distance(diameter) + 1,) * 2, np.uint8)
    maxima = (foreground > 0) & (distance >= cv2.dilate(distance, window))
    _, markers, _, centroids = cv2.connectedComponentsWithStats(maxima.astype(np.uint8))

    # cv2.watershed has no elevation argument, so each marker is a disc that fills most of its nucleus.
    background_marker = 1
    markers.fill(0)
    for index, (x, y) in enumerate(np.rint(centroids[1:]).astype(int).tolist()):
        cv2.circle(markers, (x, y), max(int(0.7 * distance[y, x]), 1), background_marker + 1 + index, cv2.FILLED)
    markers[foreground == 0] = background_marker
    basins = cv2.watershed(cv2.cvtColor(foreground, cv2.COLOR_GRAY2BGR), markers)

    labels = np.maximum(basins - background_marker, 0).astype(np.uint16)
    is_watershed_line = (foreground > 0) & (basins == -1)
    return remove_small_objects(np.where(is_watershed_line, cv2.dilate(labels, None), labels), diameter)


PIPELINES = {"scikit-image pipeline": segment_with_skimage, "OpenCV pipeline": segment_with_opencv}


def bind_pipelines(diameter: float) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """Each pipeline by its name, as a function of the image alone."""
    return {name: partial(pipeline, diameter=diameter) for name, pipeline in PIPELINES.items()}


def remove_small_objects(labels: np.ndarray, diameter: float) -> np.ndarray:
    """Remove the objects below `_MIN_AREA`, and number the others consecutively."""
    areas = np.bincount(labels.ravel())
    kept_ids = 1 + np.flatnonzero(areas[1:] >= _MIN_AREA * np.pi * (diameter / 2) ** 2)
    new_ids = np.zeros(len(areas), np.uint16)
    new_ids[kept_ids] = 1 + np.arange(len(kept_ids))
    return new_ids[labels]


def _get_marker_distance(diameter: float) -> int:
    return max(round(_MARKER_DISTANCE * diameter), 2)
