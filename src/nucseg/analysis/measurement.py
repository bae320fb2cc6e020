"""The table of nuclei: position, size, shape, and the signal in and around each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from nucseg.analysis.background import BackgroundSurface, compute_background_columns, fit_background, list_patch_indices
from nucseg.analysis.classes import PositiveRules, classify_nuclei, get_probability_columns
from nucseg.analysis.intensities import average_pixels, measure_intensities, measure_optical_densities
from nucseg.analysis.micronuclei import MAX_DISTANCE, assign_labelled_micronuclei, count_unlabelled_micronuclei
from nucseg.analysis.rings import find_rings
from nucseg.analysis.shapes import measure_shapes
from nucseg.analysis.spots import find_spots
from nucseg.analysis.tables import Table, build_channel_names, find_channel_index, select_rows
from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.objects import Objects, to_label_array
from nucseg.core.pixels import move_channels_last
from nucseg.core.settings import validate_spacing

_MAX_RING_WIDTH = 200
_MIN_HALO = 24  # background pixels, and the support of the spot filter


@dataclass(frozen=True)
class MeasurementOptions:
    """The optional measurements. `measure` describes each attribute."""

    ring: float | None = None
    spots: Sequence[int | str] = ()
    micronuclei: bool = False
    nuclear_channel: int | str | None = None
    brightfield: bool | None = None
    white_level: float | None = None

    def __post_init__(self) -> None:
        if self.ring is not None and not (isinstance(self.ring, Real) and 1 <= self.ring <= _MAX_RING_WIDTH):
            raise NucsegError(t"{Parameter('ring')} must be from 1 to {_MAX_RING_WIDTH} pixels, not {self.ring!r}")
        level = self.white_level
        if level is not None and not (isinstance(level, Real) and 0 < level < math.inf):
            raise NucsegError(t"{Parameter('white_level')} must be a positive number, not {level!r}")
        spots = () if self.spots is None else self.spots if isinstance(self.spots, list | tuple) else (self.spots,)
        object.__setattr__(self, "spots", tuple(spots))

    def get_halo(self, diameter: float) -> int:
        """Return the margin in pixels that a window needs around nuclei of a typical `diameter`."""
        distance = max(self.ring or 0, MAX_DISTANCE * diameter * self.micronuclei)
        return max(math.ceil(2 * distance) + 1, _MIN_HALO)  # a pixel's nearest nucleus may lie on its far side


def measure(
    labels: ArrayLike,
    image: ArrayLike | None = None,
    *,
    channel_axis: int | None = None,
    channel_names: Sequence[str] | None = None,
    pixel_size: float | Sequence[float] | None = None,
    spacing: Sequence[float] | None = None,
    confidence: ArrayLike | None = None,
    class_names: Sequence[str] = (),
    class_probabilities: ArrayLike | None = None,
    ring: float | None = None,
    spots: int | str | Sequence[int | str] = (),
    micronuclei: bool = False,
    nuclear_channel: int | str | None = None,
    positive: PositiveRules = (),
    brightfield: bool | None = None,
    white_level: float | None = None,
    context_labels: ArrayLike | None = None,
) -> Table:
    """Measure every nucleus of a label image.

    Parameters
    ----------
    labels : array_like of int, shape (Y, X) or (Z, Y, X)
        0 is background. The ids need not be consecutive.
    image : array_like, optional
        Pixels for the intensity columns, with the shape of `labels` and an optional channel axis. They are
        reported in their own units; NaN and infinite pixels are ignored.
    channel_axis : int, optional
        The axis of `image` that holds channels. Not needed where only one axis can be it.
    channel_names : sequence of str, optional
        Names for the intensity columns, one for each channel.
    pixel_size : float or (float, float), optional
        Micrometres per pixel of a 2D image; a pair is (y, x). Adds the columns in micrometres.
    spacing : (float, float, float), optional
        The same for a stack, as (z, y, x).
    confidence : array_like, optional
        ``confidence[i]`` belongs to id ``i + 1``, as in `Segmentation.confidence`.
    class_names, class_probabilities : optional
        As in `Segmentation`. Add ``probability_NAME`` for each class, ``class`` and ``class_probability``.
    ring : float, optional
        The width in pixels of a cytoplasmic ring. Adds ``ring_mean_NAME`` and ``nuclear_ring_ratio_NAME``.
    spots : int, str, or a sequence of them
        The indices or names of the channels in which to count foci. Adds ``spot_count_NAME``.
    micronuclei : bool
        Add ``micronucleus_count``. A labelled micronucleus is counted for its nucleus and has no row.
    nuclear_channel : int or str, optional
        The channel in which micronuclei are detected. By default, the one with the highest nuclear contrast.
    positive : str, PositiveRule, or a sequence of them
        ``"CHANNEL"``, ``"CHANNEL:THRESHOLD"`` or ``"dab"``. Adds ``class``. An automatic threshold is estimated from
        this image alone; `nucseg.analysis.resolve_thresholds` estimates one for many.
    brightfield : bool, optional
        Whether the background is bright. With RGB, adds ``od_haematoxylin`` and ``od_dab``. By default, true if the
        image has three channels and the nuclei are darker than the background in each.
    white_level : float, optional
        The intensity of zero optical density. By default, the full scale of the image's bit depth.
    context_labels : array_like of int, optional
        A label image that also holds the nuclei filtered out of `labels`, so that rings and background exclude them.

    Returns
    -------
    dict of ndarray
        One entry per column and one row per nucleus, in order of id: ready for ``pandas.DataFrame``. The columns are
        described in the manual's page on measurements.

    Examples
    --------
    >>> image, labels = nucseg.simulate(count=10)
    >>> nucseg.measure(labels, image, pixel_size=0.5)["area_um2"].shape
    (10,)
    """
    options = MeasurementOptions(ring, spots, micronuclei, nuclear_channel, brightfield, white_level)  # type: ignore[arg-type]
    labels = to_label_array(labels)
    objects = Objects.from_labels(labels)
    if labels.ndim == 3 and pixel_size is not None and spacing is None:
        raise NucsegError(t"a stack needs {Parameter('spacing')} as (z, y, x) instead of {Parameter('pixel_size')}")
    steps = validate_spacing("spacing", spacing, labels.ndim) or validate_spacing("pixel_size", pixel_size, 2)
    channels = None if image is None else _to_channels_last(np.asarray(image), labels.shape, channel_axis)
    confidence = _select_by_id(confidence, objects.ids, (), "confidence")
    class_probabilities = _select_by_id(class_probabilities, objects.ids, (len(class_names),), "class_probabilities")
    if context_labels is not None:
        context_labels = to_label_array(context_labels, "context_labels")
        if context_labels.shape != labels.shape:
            raise NucsegError(f"context_labels has shape {context_labels.shape}, but labels has shape {labels.shape}")
    table = measure_objects(
        objects, channels, options, channel_names=channel_names, spacing=steps, confidence=confidence,
        context_labels=context_labels,
    )  # fmt: skip
    table |= get_probability_columns(class_names, class_probabilities)
    if micronuclei:
        parents = assign_labelled_micronuclei(objects, steps)
        table["micronucleus_count"] += np.bincount(parents[parents >= 0], minlength=len(objects))
        table = select_rows(table, parents < 0)
    return table | classify_nuclei(table, positive)


def measure_objects(
    objects: Objects,
    channels: np.ndarray | None,
    options: MeasurementOptions | None = None,
    *,
    channel_names: Sequence[str] | None = None,
    spacing: tuple[float, ...] | None = None,
    confidence: np.ndarray | None = None,
    origin: Sequence[int] | None = None,
    context_labels: np.ndarray | None = None,
    backgrounds: Sequence[BackgroundSurface] | None = None,
) -> Table:
    """Measure objects in one window of an image that may be too large for memory.

    Parameters
    ----------
    objects : Objects
        In the whole image's coordinates. Each gets a row.
    channels : ndarray or None
        The window's pixels with channels last. It contains every object, with `MeasurementOptions.get_halo` around it.
    options : MeasurementOptions, optional
    channel_names, spacing
        As for `measure`.
    confidence : ndarray, optional
        One value per object.
    origin : sequence of int, optional
        The index of the window's first pixel.
    context_labels : ndarray, optional
        The window's labels, with any ids, including the nuclei that are not among `objects`.
    backgrounds : sequence of BackgroundSurface, optional
        The whole image's, one per channel, instead of a fit to the window.

    Returns
    -------
    dict of ndarray
    """
    options = options or MeasurementOptions()
    table = {"id": objects.ids} | measure_shapes(objects, spacing)
    if channels is not None:
        if not channels.size:  # the bounding box of no objects
            channels, context_labels = np.zeros(np.maximum(channels.shape, 1), channels.dtype), None
        local = _translate_objects(objects, origin, channels.shape[:-1])
        names = build_channel_names(channel_names, channels.shape[-1])
        table |= _measure_channels(
            local, channels, names, options, spacing, context_labels, backgrounds, objects.centres
        )
    elif options.ring or options.spots:
        raise NucsegError(t"{Parameter('ring' if options.ring else 'spots')} needs an image")
    elif options.micronuclei:
        table["micronucleus_count"] = np.zeros(len(objects), np.int64)
    if confidence is not None:
        table["confidence"] = confidence
    return table | {"on_border": objects.on_border}


def _select_by_id(
    values: ArrayLike | None, ids: np.ndarray, row_shape: tuple[int, ...], name: str
) -> np.ndarray | None:
    if values is None:
        return None
    array, max_id = np.asarray(values), int(ids.max(initial=0))
    if not array.ndim or array.shape[1:] != row_shape or len(array) < max_id:
        raise NucsegError(f"{name} has shape {array.shape}, but ids go up to {max_id}: expected {(max_id, *row_shape)}")
    return array[ids - 1]


def _measure_channels(
    objects: Objects,
    channels: np.ndarray,
    names: list[str],
    options: MeasurementOptions,
    spacing: tuple[float, ...] | None,
    context_labels: np.ndarray | None,
    backgrounds: Sequence[BackgroundSurface] | None,
    image_centres: np.ndarray,
) -> Table:
    spot_channels = [find_channel_index(channel, names, "spots") for channel in options.spots]
    spacing = spacing or (1.0,) * len(objects.shape)
    planes = list(np.moveaxis(channels, -1, 0))
    statistics = [measure_intensities(objects, plane) for plane in planes]
    brightfield, centres = options.brightfield, image_centres if backgrounds else objects.centres
    if options.ring or options.micronuclei or not backgrounds or brightfield is None:
        labels = _paint_labels(objects, context_labels)
        patches = list_patch_indices(labels.shape)
        is_outside, samples = labels.take(patches) == 0, [plane.reshape(-1)[patches] for plane in planes]
    if brightfield is None:
        brightfield = len(planes) == 3 and all(
            _is_darker(columns["mean"], sample[is_outside]) if len(objects) else _is_bright(plane)
            for columns, plane, sample in zip(statistics, planes, samples, strict=True)
        )
    backgrounds = backgrounds or [fit_background(labels.shape, sample, is_outside, brightfield) for sample in samples]
    table = {}
    if options.ring:
        nuclei = objects if context_labels is None else Objects.from_labels(labels)
        ring_pixels, ring_owners = find_rings(labels, nuclei, options.ring, spacing)
        table["ring_area_px"] = np.bincount(ring_owners, minlength=len(objects) + 1)[1 : len(objects) + 1]
    for index, (columns, plane) in enumerate(zip(statistics, planes, strict=True)):
        background = backgrounds[index].evaluate(centres)
        columns |= compute_background_columns(columns["mean"], objects.areas, background, backgrounds[index].noise)
        if options.ring:
            ring_mean = average_pixels(plane, ring_pixels, ring_owners, len(objects)) - background
            has_signal = ring_mean < 0 if brightfield else ring_mean > 0
            columns |= {
                "ring_mean": ring_mean,
                "nuclear_ring_ratio": columns["corrected_mean"] / np.where(has_signal, ring_mean, np.nan),
            }
        if index in spot_channels:
            sign = np.int8(-1 if brightfield else 1)
            spots = find_spots(objects, sign * plane if brightfield else plane, sign * background, spacing)
            columns["spot_count"] = np.bincount(spots[:, 0], minlength=len(objects))
        table |= {f"{statistic}_{names[index]}": column for statistic, column in columns.items()}
    if brightfield and len(planes) == 3:
        table |= measure_optical_densities(objects, channels, options.white_level)
    if options.micronuclei:
        if options.nuclear_channel is None:
            index = int(np.argmax([_compute_nuclear_contrast(columns) for columns in statistics]))
        else:
            index = find_channel_index(options.nuclear_channel, names, "nuclear_channel")
        counts = count_unlabelled_micronuclei(objects, labels, planes[index], statistics[index], spacing)
        table["micronucleus_count"] = counts
    return table


def _is_darker(means: np.ndarray, background: np.ndarray) -> bool:
    return len(background) > 0 and bool(np.mean(means < np.median(background)) > 0.5)


def _is_bright(plane: np.ndarray) -> bool:
    """Return whether a plane without nuclei is mostly above half of the 8-bit range."""
    return plane.dtype == np.uint8 and bool(plane[..., ::8, ::8].mean() > 127)


def _compute_nuclear_contrast(columns: Table) -> float:
    """Compute the lower quartile of the nuclei's signal over the noise: a nuclear stain is in every nucleus."""
    contrast = np.nan_to_num(np.abs(columns["corrected_mean"]) / (columns["background_noise"] + 1e-9))
    return float(np.quantile(contrast, 0.25)) if len(contrast) else 0.0


def _paint_labels(objects: Objects, context_labels: np.ndarray | None) -> np.ndarray:
    """Return int32 labels with 1..n for `objects`, and larger ids for the other nuclei of `context_labels`."""
    context = Objects.make_empty(objects.shape) if context_labels is None else Objects.from_labels(context_labels)
    labels = context.to_labels(np.arange(len(context)) + len(objects) + 1)
    objects.paint(labels.reshape(-1, labels.shape[-1]), np.arange(len(objects)) + 1)
    return labels


def _translate_objects(objects: Objects, origin: Sequence[int] | None, shape: tuple[int, ...]) -> Objects:
    """Return `objects` in the coordinates of a window of `shape` that starts at `origin`."""
    if shape == objects.shape and not np.any(origin):
        return objects
    low, high = objects.boxes
    corner = np.array(origin or (0,) * len(shape))
    if (low < corner).any() or (high > corner + shape).any():
        raise NucsegError(f"the window of shape {shape} at origin {origin} does not contain every object")
    return objects.translate((-corner).tolist(), shape)


def _to_channels_last(image: np.ndarray, shape: tuple[int, ...], channel_axis: int | None) -> np.ndarray:
    if channel_axis is None and image.ndim == len(shape) + 1:
        candidates = [axis for axis in range(image.ndim) if image.shape[:axis] + image.shape[axis + 1 :] == shape]
        channel_axis = candidates[0] if len(candidates) == 1 else None
    channels = move_channels_last(image, channel_axis, len(shape))
    if channels.shape[:-1] != shape:
        raise NucsegError(f"the image has shape {image.shape}, which does not fit labels of shape {shape}")
    return channels
