"""Find the regions of a tile that may contain nuclei, at a small fraction of the cost of segmenting."""

import itertools
from collections.abc import Iterator

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.ops.filtering import smooth_gaussian
from nucseg.ops.stain import compute_stain_plane
from nucseg.tiling.plan import Plan, Window


def find_tissue_regions(pixels: np.ndarray, appearance: Appearance, plan: Plan, index: int) -> Iterator[Window]:
    """Yield boxes round a tile's cell that cover everything above the background, too far apart to share a nucleus.

    `pixels` is the content of ``plan.get_window(index)``.
    """
    window = plan.get_window(index)
    bounds = plan.get_cell(index).expand(plan.tolerance, window)
    if plan.is_volume:
        yield bounds  # A nucleus can be too dim to show in any one plane.
        return
    min_diameter, max_diameter = appearance.diameter_range
    binning = max(2, round(max(min_diameter / 2, appearance.diameter / 5)))
    plane = compute_stain_plane(pixels, appearance, binning)
    # Fluorescent nuclei of one image can differ a hundredfold in brightness; stained ones cannot.
    min_contrast = appearance.contrast * (0.1 if appearance.tissue else 0.005)
    threshold = min(max(1.5 * appearance.noise, min_contrast), 0.15 * appearance.contrast)
    foreground = smooth_gaussian(plane, 0.7) - smooth_gaussian(plane, min(max_diameter / 3 / binning, 8)) > threshold
    margin = binning + int(max_diameter / 2)  # the band-pass keeps only the edge of a large, uniform nucleus
    gap = 2 * (max(plan.max_overhang) + margin) / binning
    for box in _split_box(foreground, Window.from_shape(foreground.shape), gap):
        part = Window.from_shape(np.multiply(box.shape, binning), np.multiply(box.start, binning) + window.start)
        part = part.expand(margin, bounds)
        if min(part.shape) > 0:
            yield part


def _split_box(foreground: np.ndarray, box: Window, gap: float) -> Iterator[Window]:
    """Yield bounding boxes of the foreground in `box`, split at more than `gap` empty rows or columns."""
    part = foreground[box.to_slices()]
    if not part.any():
        return
    intervals = []
    for axis, origin in zip((1, 0), box.start, strict=True):
        indices = np.flatnonzero(part.any(axis)) + origin
        groups = np.split(indices, np.flatnonzero(np.diff(indices) > gap + 1) + 1)
        intervals.append([(int(group[0]), int(group[-1]) + 1) for group in groups])
    boxes = [Window(*zip(*spans, strict=True)) for spans in itertools.product(*intervals)]
    if len(boxes) == 1:
        yield boxes[0]
    else:
        for child in boxes:
            yield from _split_box(foreground, child, gap)
