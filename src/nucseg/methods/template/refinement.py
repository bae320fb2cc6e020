"""Chen's refinement: register each detection's template, together with its neighbours', to the image."""

import numpy as np

from nucseg.core.model import ModelData
from nucseg.core.threads import map_parallel
from nucseg.methods.template.bank import build_bank
from nucseg.methods.template.detection import Detection, compute_half_extent
from nucseg.ops.components import extract_largest_component
from nucseg.ops.registration import find_flow
from nucseg.ops.warping import resample_planes

_BACKGROUND_QUANTILE = 0.4  # quantile of the background pixels round a nucleus
_MARGIN = 0.25  # of the typical diameter: how far round a template the image is compared

Window = tuple[slice, slice]


def outline_nuclei(planes: np.ndarray, detections: list[Detection], model: ModelData, scale: float) -> np.ndarray:
    """Labels for (C, Y, X) `planes`: detection i is i + 1. A contested pixel goes to the larger `depth`."""
    margin = max(_MARGIN * model.diameter * scale, 3)
    half = compute_half_extent(model, scale, margin)
    shape = planes.shape[1:]
    estimate = np.zeros_like(planes)
    estimated_depth = np.full(shape, -np.inf, np.float32)
    backgrounds = []
    templates = map_parallel(
        lambda detection: _render_template(detection, model, scale, half, margin, shape), detections
    )
    for window, rendered in templates:
        np.maximum(estimated_depth[window], rendered[-1], out=estimated_depth[window])
    for window, rendered in templates:
        background, gain = _fit_intensities(planes[:, *window], rendered, estimated_depth[window])
        np.maximum(estimate[:, *window], gain * rendered[:-1], out=estimate[:, *window])
        backgrounds.append(background)

    def register(index: int) -> tuple[Window, np.ndarray]:
        window, rendered = templates[index]
        weight = np.clip(2 + 2 * rendered[-1] / margin, 0, 1)
        flow = register_template(planes[:, *window] - backgrounds[index], estimate[:, *window], weight)
        return window, resample_planes(rendered[-1:], flow=flow)[0]

    labels, max_depth = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    outlines = map_parallel(register, range(len(detections)))
    for label, (window, depth) in enumerate(outlines, 1):
        deeper = depth > max_depth[window]
        labels[window][deeper], max_depth[window][deeper] = label, depth[deeper]
    for label, (window, _) in enumerate(outlines, 1):
        _keep_largest_component(labels[window], label)
    return labels


def register_template(pixels: np.ndarray, template: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """Return the flow that maximises eq. 4 between `pixels` and the warped `template`."""
    return find_flow(pixels, template, weight, sigma=1.5, levels=3, iterations=12, tolerance=1e-3, centre=False)


def _render_template(
    detection: Detection, model: ModelData, scale: float, half: int, margin: float, shape: tuple[int, ...]
) -> tuple[Window, np.ndarray]:
    """The part of the image within `margin` of a detection's template, and the template's planes and depth there."""
    rendered = build_bank(model).draw(detection.member, 2 * half + 1, scale)
    spans = []
    for axis, centre in enumerate((detection.row, detection.column)):
        indices = np.flatnonzero((rendered[-1] > -margin).any(1 - axis)) + centre - half
        spans.append(slice(max(min(indices[0], centre), 0), min(max(indices[-1], centre) + 1, shape[axis])))
    rows, columns = spans
    top, left = detection.row - half, detection.column - half
    return (rows, columns), rendered[:, rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]


def _fit_intensities(pixels: np.ndarray, rendered: np.ndarray, all_depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each plane's background round a nucleus, and the factor that brings the template to the nucleus's contrast."""
    is_outside, is_inside = all_depth < 0, rendered[-1] > 0
    rank = int(_BACKGROUND_QUANTILE * np.count_nonzero(is_outside))
    levels = [np.partition(plane[is_outside], rank)[rank] if rank else plane.min() for plane in pixels]
    background = np.reshape(levels, (-1, 1, 1))
    signal, expected = (
        (planes * is_inside).sum((1, 2), keepdims=True) for planes in (pixels - background, rendered[:-1])
    )
    return background, (signal / np.maximum(expected, 1e-6)).clip(0)


def _keep_largest_component(labels: np.ndarray, label: int) -> None:
    mask = labels == label
    labels[mask] = 0
    labels[extract_largest_component(mask) & (labels == 0)] = label
