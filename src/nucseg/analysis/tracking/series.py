"""The entry points of tracking: from label images, and from tables."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nucseg.analysis.measurement import measure_objects
from nucseg.analysis.shapes import compute_equivalent_diameter
from nucseg.analysis.tracking.lineage import MAX_FRAGMENT_FRAMES, Lineage
from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.objects import Objects
from nucseg.core.settings import validate_spacing
from nucseg.ops.statistics import compute_weighted_median


@dataclass(frozen=True)
class Tracks:
    """The result of `track`.

    Attributes
    ----------
    labels : ndarray of int32, shape (T, [Z,] Y, X)
        The label of each nucleus is its track id.
    lineage : Lineage
        The same tracks as tables.
    """

    labels: np.ndarray
    lineage: Lineage

    @property
    def parents(self) -> dict[int, int]:
        """The parent's track id for each track that began in a division."""
        return self.lineage.parents


def track(
    labels: ArrayLike | Iterable[ArrayLike],
    images: Iterable[ArrayLike] | None = None,
    *,
    spacing: Sequence[float] | None = None,
    max_distance: float | None = None,
    max_gap: int = 3,
) -> Tracks:
    """Link nuclei through the frames of a time-lapse.

    Drift, the typical step and the typical change in size are estimated from the series.

    Parameters
    ----------
    labels : array_like of int, shape (T, Y, X) or (T, Z, Y, X), or an iterable of frames
        Each frame has its own ids, with 0 as background.
    images : array_like or iterable, optional
        The nuclear channel, of the same shape. A nucleus's brightness then helps to link it, and to pair daughters.
    spacing : sequence of float, optional
        The pixel size along each spatial axis, in any one unit. Needed only if the axes differ.
    max_distance : float, optional
        The largest distance per frame from a nucleus's predicted position, in pixels along x. By default, a link is
        made wherever it is more likely than one track ending and another starting.
    max_gap : int
        The number of consecutive frames in which a nucleus may be missing and keep its track id.

    Returns
    -------
    Tracks
        `labels`, in which the label is the track id, and `parents`, a dict from each daughter's id to its parent's.

    See Also
    --------
    nucseg.analysis.link_tables : The same from per-frame tables, for series that do not fit in memory.

    Examples
    --------
    >>> images, truth, parents = nucseg.simulation.simulate_time_lapse(frame_count=5)
    >>> tracks = nucseg.track(nucseg.segment(images, series=True), images)
    """
    shape = getattr(labels, "shape", None)
    if not isinstance(labels, Iterable) or (shape is not None and len(shape) not in (3, 4)):
        raise NucsegError(f"labels must have shape (T, Y, X) or (T, Z, Y, X), not {np.shape(labels)}")  # type: ignore[arg-type]
    frames = [Objects.from_labels(frame, f"frame {index} of labels") for index, frame in enumerate(labels)]
    if len(shapes := {frame.shape for frame in frames}) > 1:
        raise NucsegError(f"the frames of labels must have one shape, not {' and '.join(map(str, sorted(shapes)))}")
    planes: list[Any] = [None] * len(frames) if images is None else [np.asarray(image)[..., None] for image in images]
    if images is not None and [np.shape(plane)[:-1] for plane in planes] != [frame.shape for frame in frames]:
        raise NucsegError(t"{Parameter('images')} must have the shape of labels, with one channel")
    tables, column = map(measure_objects, frames, planes, strict=True), None if images is None else "corrected_mean_c1"
    lineage = link_tables(tables, intensity_column=column, spacing=spacing, max_distance=max_distance, max_gap=max_gap)
    relabelled = np.zeros((len(frames), *frames[0].shape), np.int32)
    for objects, frame, track_ids in zip(frames, relabelled, lineage.track_ids, strict=True):
        objects.paint(frame, track_ids)
    return Tracks(relabelled, lineage)


def link_tables(
    tables: Iterable[Mapping[str, Any]],
    *,
    intensity_column: str | None = None,
    spacing: Sequence[float] | None = None,
    max_distance: float | None = None,
    max_gap: int = 3,
) -> Lineage:
    """Link nuclei from their tables, without images.

    Parameters
    ----------
    tables : iterable of dict
        One table from `measure` per frame, in order. Only ``id``, ``x``, ``y``, ``z``, ``area_px`` or ``volume_px``,
        ``on_border`` and `intensity_column` are kept.
    intensity_column : str, optional
        The background-corrected mean of the nuclear channel, such as ``"corrected_mean_DAPI"``.
    spacing, max_distance, max_gap
        As for `track`.

    Returns
    -------
    Lineage
    """
    from nucseg.analysis.tracking.linker import Detections, Linker

    if not (isinstance(max_gap, Integral) and max_gap >= 0):
        raise NucsegError(t"{Parameter('max_gap')} must be a number of frames, 0 or more, not {max_gap!r}")
    if max_distance is not None and not (isinstance(max_distance, Real) and max_distance > 0):
        raise NucsegError(t"{Parameter('max_distance')} must be a positive number of pixels, not {max_distance!r}")
    frames = [_read_columns(table, intensity_column) for table in tables]
    if not frames:
        raise NucsegError("there are no frames to track")
    label_ids, centroids, sizes, intensities, on_border = map(list, zip(*frames, strict=True))
    ndim = centroids[0].shape[1]
    steps = np.array(validate_spacing("spacing", spacing, ndim) or (1.0,) * ndim)
    steps /= steps[-1]
    # The median weighted by size, which debris does not lower.
    all_sizes = np.concatenate(sizes) if any(map(len, sizes)) else np.ones(1)
    median_size = compute_weighted_median(all_sizes, all_sizes)
    diameter = float(compute_equivalent_diameter(np.multiply(median_size, steps.prod()), ndim))
    detections = [
        Detections(centroids[frame] * steps / diameter, sizes[frame] / median_size, intensities[frame], is_cut)
        for frame, is_cut in enumerate(on_border)
    ]
    # If a daughter soon vanishes, its parent may have another one: the series is then linked again without it.
    excluded = [np.zeros(len(ids), bool) for ids in label_ids]
    for _ in range(2):
        linker = Linker(ndim, (max_distance or math.inf) / diameter, max_gap)
        lineage = Lineage(label_ids, list(map(linker.add_frame, detections, excluded, strict=True)), centroids, {})
        is_fragment = _find_fragments(lineage, linker.divisions, on_border)
        if not is_fragment.any():
            break
        excluded = [is_fragment[ids] for ids in lineage.track_ids]
    return _remove_false_divisions(lineage, linker.divisions, is_fragment)


def _read_columns(table: Mapping[str, Any], intensity_column: str | None) -> tuple[np.ndarray, ...]:
    """Return the ids, centroids, sizes, relative intensities and border flags of one frame."""
    size_name, axes = ("volume_px", "zyx") if "volume_px" in table else ("area_px", "yx")
    if missing := [name for name in ("id", size_name, *axes, intensity_column or "id") if name not in table]:
        raise NucsegError(f"tracking needs the column {missing[0]} in every table")
    centroids, sizes = np.column_stack([table[axis] for axis in axes]).astype(float), np.array(table[size_name], float)
    if not (np.isfinite(centroids).all() and (sizes > 0).all()):
        raise NucsegError(f"tracking needs finite centroids and a positive {size_name} in every row")
    on_border = np.array(table.get("on_border", np.zeros(len(sizes))), bool)
    # In a thin stack most nuclei touch the first or the last plane without being cut by much.
    on_border &= on_border.mean() < 0.7 if len(sizes) > 5 else True
    intensities = np.ones(len(sizes))
    if intensity_column and len(sizes):  # Relative to the frame, which may bleach or flicker.
        values = np.abs(np.nan_to_num(np.asarray(table[intensity_column], float), posinf=0, neginf=0)) + 1e-30
        intensities = np.maximum(values / np.median(values), 0.02)
    return np.array(table["id"], np.int64), centroids, sizes, intensities, on_border


def _find_fragments(lineage: Lineage, divisions: list[tuple[int, int, int]], on_border: list[np.ndarray]) -> np.ndarray:
    """Mark the track ids of daughters that soon vanish inside the image, as an oversegmented fragment does."""
    table, families = lineage.get_track_table(), np.array(divisions, int).reshape(-1, 3)
    is_fragment = np.append(False, table["last_frame"] - table["first_frame"] < MAX_FRAGMENT_FRAMES)
    is_fragment &= np.isin(np.arange(len(is_fragment)), families[:, 1:])
    is_fragment[families[:, 0]] = False
    is_fragment[lineage.track_ids[-1]] = False
    for ids, is_cut in zip(lineage.track_ids, on_border, strict=True):
        is_fragment[ids[is_cut]] = False
    return is_fragment


def _remove_false_divisions(
    lineage: Lineage, divisions: list[tuple[int, int, int]], is_fragment: np.ndarray
) -> Lineage:
    """Undo each division in which a daughter is a fragment: the other continues its parent's track."""
    table = lineage.get_track_table()
    roots, parents = np.arange(len(is_fragment)), dict[int, int]()
    for parent, *daughters in divisions:
        if is_fragment[daughters].any():
            roots[max(daughters, key=lambda daughter: table["last_frame"][daughter - 1])] = roots[parent]
        else:
            parents |= dict.fromkeys(daughters, parent)
    new_ids = np.unique(roots, return_inverse=True)[1]
    parents = {int(new_ids[daughter]): int(new_ids[parent]) for daughter, parent in parents.items()}
    return Lineage(lineage.label_ids, [new_ids[ids] for ids in lineage.track_ids], lineage.centroids, parents)
