"""The measures of the two papers, and those of the detection benchmarks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.errors import NucsegError
from nucseg.core.objects import Objects
from nucseg.metrics.overlap import BACKGROUND, Overlap

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
UNMATCHED_HAUSDORFF = 128.0  # the value of Coelho et al. for an image without a match


def evaluate(
    truth: ArrayLike | Sequence[ArrayLike],
    labels: ArrayLike | Sequence[ArrayLike],
    *,
    min_area: float = 0,
    distances: bool = True,
) -> dict[str, float]:
    """Score labels against truth.

    Parameters
    ----------
    truth, labels : array_like of int, or two lists of arrays
        Label images of one shape, 2D or 3D, with 0 as background and any ids. Lists are scored image by image, and
        the scores averaged.
    min_area : float
        Found objects of fewer pixels are dropped first. The papers' tables use 2500.
    distances : bool
        False leaves out ``nsd`` and ``hausdorff``, which take most of the time.

    Returns
    -------
    dict of float
        ``f1``, ``map``, ``pixel_dice``, ``ri``, ``ji``, ``split``, ``merged``, ``added``, ``missing``,
        ``object_dice``, ``nsd``, ``hausdorff``, ``count_accuracy``, ``truth_count`` and ``found_count``. The
        manual's page on measurements defines them.

    Examples
    --------
    >>> image, truth = nucseg.simulate()
    >>> nucseg.evaluate(truth, truth)["f1"]
    1.0
    """
    if not min_area >= 0:
        raise NucsegError(f"min_area must be 0 or more, not {min_area!r}")
    truths, results = _to_image_list(truth), _to_image_list(labels)
    if len(truths) != len(results):
        raise NucsegError(f"there are {len(truths)} truth images for {len(results)} label images")
    return average_scores(
        [_compute_scores(Overlap.from_labels(*pair, min_area), distances) for pair in zip(truths, results, strict=True)]
    )


def average_scores(scores: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Compute the mean of each score over images."""
    if not scores:
        raise NucsegError("there are no images to score")
    return {name: math.fsum(row[name] for row in scores) / len(scores) for name in scores[0]}


def _to_image_list(images: Any) -> Sequence[ArrayLike]:
    is_list = isinstance(images, list | tuple) and all(np.ndim(image) >= 2 for image in images)
    return images if is_list else [images]


def _compute_scores(table: Overlap, distances: bool) -> dict[str, float]:
    truth, found = table.truth, table.found
    object_count = len(truth) + len(found)
    match_counts = (table.find_matches(0.5)[1][:, None] >= IOU_THRESHOLDS).sum(0)
    true_indices, intersections = table.assign_objects()
    found_indices = table.transpose().assign_objects()[0]
    assigned = true_indices != BACKGROUND
    dice = 2 * intersections[assigned] / (found.areas[assigned] + truth.areas[true_indices[assigned]])
    scores = {
        "f1": 2 * match_counts[0] / object_count if object_count else 1,
        "map": np.mean(match_counts / (object_count - match_counts)) if object_count else 1,
        "pixel_dice": 2 * table.intersections.sum() / (truth.areas.sum() + found.areas.sum()) if object_count else 1,
        **_compute_pair_indices(table),
        "split": np.sum(np.bincount(true_indices[assigned]) > 1),
        "merged": np.sum(np.bincount(found_indices[found_indices != BACKGROUND]) > 1),
        "added": np.sum(~assigned),
        "missing": np.sum(found_indices == BACKGROUND),
        "object_dice": dice.sum() / max(len(found), 1),
    }
    if distances:
        nsd, hausdorff = _measure_outline_errors(truth, found, true_indices)
        scores["nsd"] = (nsd.sum() + np.sum(~assigned)) / len(found) if len(found) else 1
        scores["hausdorff"] = hausdorff.mean() if len(hausdorff) else UNMATCHED_HAUSDORFF
    scores["count_accuracy"] = max(0, 1 - abs(len(found) - len(truth)) / max(len(truth), 1))
    scores |= {"truth_count": len(truth), "found_count": len(found)}
    return {name: float(value) for name, value in scores.items()}


def _compute_pair_indices(table: Overlap) -> dict[str, float]:
    """Compute the Rand index and Coelho's Jaccard index over pixel pairs, with the background as an object."""

    def count_pairs(*groups: np.ndarray) -> float:
        sizes = np.concatenate(groups).astype(float)
        sizes = np.append(sizes, pixel_count - sizes.sum())
        return float(np.sum(sizes * (sizes - 1)) / 2)

    pixel_count = math.prod(table.truth.shape)
    pair_count = pixel_count * (pixel_count - 1) / 2
    joint_pairs = count_pairs(
        table.intersections, table.count_background_pixels(), table.transpose().count_background_pixels()
    )
    agreeing_pairs = pair_count - count_pairs(table.truth.areas) - count_pairs(table.found.areas) + 2 * joint_pairs
    return {
        "ri": agreeing_pairs / pair_count if pair_count else 1,
        "ji": agreeing_pairs / max(pair_count - joint_pairs, 1),
    }


def _measure_outline_errors(truth: Objects, found: Objects, true_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the NSD and the Hausdorff distance of each found object that is assigned to a true one."""
    from nucseg_core.outlines import compute_outline_errors

    found_index = np.flatnonzero(true_indices != BACKGROUND)
    true_index = true_indices[found_index]
    windows = np.zeros((len(found_index), 2, 3), np.int64)
    windows[:, 1] = 1
    ndim = len(truth.shape)
    windows[:, 0, -ndim:] = np.minimum(truth.boxes[0][true_index], found.boxes[0][found_index])
    windows[:, 1, -ndim:] = np.maximum(truth.boxes[1][true_index], found.boxes[1][found_index])
    nsd, hausdorff = np.zeros((2, len(found_index)))
    compute_outline_errors(
        truth.runs, truth.offsets, true_index, found.runs, found.offsets, found_index, windows, truth.shape[-2], ndim,
        np.empty(np.prod(windows[:, 1] - windows[:, 0], 1).max(initial=0), np.uint8), nsd, hausdorff,
    )  # fmt: skip
    return nsd, hausdorff
