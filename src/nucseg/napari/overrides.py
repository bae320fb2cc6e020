"""Make a result agree with the examples on its image, which the model follows only approximately."""

from dataclasses import replace

import numpy as np

from nucseg.core.segmentation import Segmentation
from nucseg.core.shapes import Shape
from nucseg.training.corrections import apply_corrections

_MIN_BOX_FILL = 0.3  # of a loose box, by the nucleus that it was drawn around


def apply_overrides(
    pixels: np.ndarray, segmentation: Segmentation, shapes: list[Shape], threshold: float
) -> tuple[Segmentation, int]:
    """Return the candidates, changed only where they contradict `shapes`, and the number of shapes that they did.

    In a volume, candidates are kept, dropped or reclassified, but none is redrawn.
    """
    confidence, redrawn, override_count = segmentation.confidence.copy(), [], 0
    names, probabilities = np.array(segmentation.class_names, str), segmentation.class_probabilities
    probabilities = None if probabilities is None else probabilities.copy()
    for shape in shapes:
        plane = segmentation.labels if shape.plane is None else segmentation.labels[shape.plane]
        indices = _find_marked_labels(plane, shape) - 1
        if not shape.is_nucleus:
            override_count += bool((confidence[indices] >= threshold).any())
            confidence[indices] = 0
        elif shape.plane is None and (shape.kind == "outline" or not len(indices)):
            redrawn.append(shape)
        elif len(indices):
            index, is_class = indices[0], names == shape.class_name
            if is_overridden := confidence[index] < threshold:
                confidence[index] = 1
            if probabilities is not None and is_class.any() and not is_class[probabilities[index].argmax()]:
                probabilities[index], is_overridden = is_class, True
            override_count += bool(is_overridden)
    segmentation = replace(segmentation, confidence=confidence, class_probabilities=probabilities)
    if redrawn:
        segmentation = apply_corrections(pixels, segmentation, redrawn, -1 if pixels.ndim == 3 else None)
    return segmentation, override_count + len(redrawn)


def _find_marked_labels(labels: np.ndarray, shape: Shape) -> np.ndarray:
    """The label under a point, those mostly inside an area to ignore, or the one that fills the box of a nucleus."""
    corner, size = np.split(shape.box, 2)
    (left, top), (right, bottom) = np.clip([corner - size, corner + 2 * size + 1], 0, labels.shape[::-1]).astype(int)
    window = labels[top:bottom, left:right]
    if not shape.is_area:
        return window[window > 0]
    inside = shape.rasterize(top, left, bottom, right)
    ids, counts = np.unique(window[inside & (window > 0)], return_counts=True)
    is_marked = 2 * counts > np.bincount(window.ravel())[ids]
    if shape.is_nucleus:
        is_marked &= (counts >= _MIN_BOX_FILL * inside.sum()) & (counts == counts.max(initial=0))
    return ids[is_marked]
