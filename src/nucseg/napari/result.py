"""Nuclei detected once at threshold 0, and filtered at any threshold without undoing the user's edits."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nucseg import io
from nucseg.analysis import Table
from nucseg.api import detect
from nucseg.batch import Options
from nucseg.batch.framewise import get_detect_keywords, measure_frame
from nucseg.batch.time_series import TimeSeriesAppearances
from nucseg.core.errors import NucsegError
from nucseg.core.objects import Objects
from nucseg.core.settings import DIAMETER_LIMITS
from nucseg.core.shapes import Shape
from nucseg.methods.dispatch import select_method
from nucseg.napari.examples import IGNORE
from nucseg.napari.measurements import Measurements
from nucseg.napari.overrides import apply_overrides
from nucseg.napari.source_layer import SourceLayer

if TYPE_CHECKING:
    from nucseg import Model, Segmentation

type ProgressCallback = Callable[[float], None]

MAX_LABEL_PIXELS = 2**29


class FrameResult:
    """One frame's candidates, its part of the Labels layer, and the `table` of those labels.

    Until the first edit, the labels are those that a batch gives. From then on ids stay as they are, and the
    threshold does not affect a nucleus that was drawn, changed, erased or painted over.
    """

    def __init__(self, frame: io.Frame, segmentation: Segmentation, labels: np.ndarray) -> None:
        self.frame, self.segmentation, self.labels = frame, segmentation, labels
        self.candidates = Objects.from_labels(segmentation.labels)
        self.table: Table = {}
        # Both by candidate, after the background: its id in `labels` (0 if hidden), and whether it was edited.
        self._ids = np.zeros(segmentation.count + 1, np.int32)
        self._edited_mask = np.zeros(segmentation.count + 1, bool)

    @property
    def edited(self) -> bool:
        """As of the last `apply_threshold` or `apply_edits`."""
        return bool(self._edited_mask.any())

    def apply_threshold(self, threshold: float, options: Options) -> None:
        if self.table:
            self._detect_edits()
        keep = np.concatenate([[False], self.segmentation.confidence >= threshold])
        if self.edited:
            self._filter_unedited_nuclei(keep)
            self._update_table(options)
            return
        self._draw_candidates(keep)
        self._update_table(options)
        if len(self.table["id"]) < keep.sum():  # labelled micronuclei have no row
            self._draw_candidates(np.isin(self._ids, self.table["id"]))
            self.table["id"] = np.arange(1, len(self.table["id"]) + 1)

    def apply_edits(self, options: Options) -> None:
        was_edited = self.edited
        self._detect_edits()
        if was_edited or self.edited:
            self._update_table(options)

    def copy_onto(self, labels: np.ndarray) -> FrameResult:
        result = copy.copy(self)
        result.labels, result._ids, result._edited_mask = labels, self._ids.copy(), self._edited_mask.copy()
        return result

    def measure_labels(
        self, labels: np.ndarray, options: Options, confidence: np.ndarray | None = None, **classes: Any
    ) -> Table:
        """The table of any labels of this frame. `Measurements` adds the classes of `options.positive`."""
        options, brightfield = replace(options, positive=()), self.segmentation.appearance.polarity == "dark"
        channels = self.frame.channels[...]
        return measure_frame(self.frame, labels, channels, confidence, options, brightfield=brightfield, **classes)

    def find_candidate(self, shape: Shape) -> int:
        """The label of the candidate at the centre of `shape`, whether it is displayed or not; 0 if there is none."""
        x, y = np.floor(shape.box[:2] + shape.box[2:] / 2).astype(int).tolist()
        index = (y, x) if shape.plane is None else (shape.plane, y, x)
        return int(self.segmentation.labels.flat[np.ravel_multi_index(index, self.labels.shape, mode="clip")])

    def trace_edits(self) -> list[Shape]:
        """Outlines of the nuclei that were painted, and of class "ignore" where one was erased."""
        shapes = []
        stacks = (array.reshape(-1, *array.shape[-2:]) for array in (self._render_candidates(), self.labels))
        for z, (before, after) in enumerate(zip(*stacks, strict=True)):
            if (changed := before != after).any():
                plane, touched = z if self.frame.is_volume else None, np.union1d(before[changed], after[changed])
                erased = np.setdiff1d(before[changed], before[after > 0])
                shapes += Shape.from_labels(after * np.isin(after, touched), plane=plane)
                shapes += Shape.from_labels(before * np.isin(before, erased), IGNORE, plane)
        return [shape for shape in shapes if min(shape.box[2:]) >= DIAMETER_LIMITS[0]]

    def _detect_edits(self) -> None:
        """Compare pixels, since undo, scripts and other plugins change them without any event."""
        changed = self.labels != self._render_candidates()
        self._edited_mask[:] = False
        if changed.any():
            self._edited_mask = np.isin(self._ids, self.labels[changed]) & (self._ids > 0)
            self._edited_mask[self.segmentation.labels[changed]] = True

    def _draw_candidates(self, keep: np.ndarray) -> None:
        self._ids = (np.cumsum(keep) * keep).astype(np.int32)
        self.labels[...] = self._render_candidates()

    def _render_candidates(self) -> np.ndarray:
        """The labels without edits."""
        labels = np.zeros(self.labels.shape, np.int32)
        self.candidates.paint(labels.reshape(-1, labels.shape[-1]), self._ids[self.candidates.ids])
        return labels

    def _filter_unedited_nuclei(self, keep: np.ndarray) -> None:
        unedited = ~self._edited_mask
        unedited[0] = False
        revealed = unedited & keep & (self._ids == 0)
        self._ids[revealed] = max(self.labels.max(), self._ids.max()) + 1 + np.arange(revealed.sum())
        self._ids[unedited & ~keep] = 0
        np.copyto(self.labels, self._render_candidates(), where=unedited.take(self.segmentation.labels))

    def _update_table(self, options: Options) -> None:
        """A nucleus that was edited has no confidence, and one that was drawn has no class either."""
        intact = (self._ids > 0) & ~self._edited_mask
        max_id = self.labels.max() if self.edited else self._ids.max()
        confidence = np.zeros(max_id, self.segmentation.confidence.dtype)
        confidence[self._ids[intact] - 1] = self.segmentation.confidence[intact[1:]]
        classes: dict[str, Any] = {}
        if (candidate_probabilities := self.segmentation.class_probabilities) is not None:
            probabilities = np.full((max_id, candidate_probabilities.shape[1]), np.nan, np.float32)
            displayed = np.flatnonzero((self._ids > 0) & (self._ids <= max_id))
            probabilities[self._ids[displayed] - 1] = candidate_probabilities[displayed - 1]
            classes = {"class_names": self.segmentation.class_names, "class_probabilities": probabilities}
        self.table = self.measure_labels(self.labels, options, confidence, **classes)
        self.table["confidence"][~np.isin(self.table["id"], self._ids[intact])] = np.nan


class Result:
    """Every frame of a source layer, segmented. `labels` is the array of the Labels layer, and is changed in place.

    Attributes
    ----------
    user_threshold : float or None
        None for the default of the method or the model.
    override_count : int
        How many of the model's own examples on this layer override its result.
    measurements : Measurements
        As of the last `apply_threshold` or `apply_edits`.
    """

    def __init__(
        self, source_layer: SourceLayer, options: Options, model: Model | None, progress: ProgressCallback
    ) -> None:
        if source_layer.label_pixel_count > MAX_LABEL_PIXELS:
            raise NucsegError(
                f"{source_layer.name}: its labels are too large to keep in memory: segment it from the Batch tab"
            )
        self.source_layer, self.options, self.model = source_layer, options, model
        self.labels = np.zeros(source_layer.label_shape, np.int32)
        self.user_threshold = options.threshold
        first = source_layer.frames[0]
        method, _ = select_method(options.make_settings(first.calibration.pixel_size), model, first.is_volume)
        self._default_threshold = method.DEFAULT_THRESHOLD if model is None else model.threshold
        self.frames: list[FrameResult] = []
        self.override_count = 0
        series = TimeSeriesAppearances(source_layer.frames, options, model)
        for frame in source_layer.frames:
            pixels, keywords = frame.pixels[...], get_detect_keywords(frame, replace(options, threshold=0))
            segmentation = detect(
                pixels,
                model=model,
                appearance=series.get_appearance(frame, pixels),
                progress=lambda done, total: progress((len(self.frames) + done / total) / len(source_layer.frames)),
                **keywords,
            )
            if model is not None and (
                shapes := model.get_shapes(pixels, keywords["channel_axis"], keywords["spacing"])
            ):
                segmentation, count = apply_overrides(pixels, segmentation, shapes, self.threshold)
                self.override_count += count
            self.frames.append(FrameResult(frame, segmentation, source_layer.get_frame_view(self.labels, frame)))
            self.frames[-1].apply_threshold(self.threshold, options)
        self._update_measurements()

    @property
    def threshold(self) -> float:
        return self._default_threshold if self.user_threshold is None else self.user_threshold

    @property
    def edited(self) -> bool:
        return any(frame.edited for frame in self.frames)

    def apply_threshold(self, threshold: float | None) -> None:
        self.user_threshold = threshold
        for frame in self.frames:
            frame.apply_threshold(self.threshold, self.options)
        self._update_measurements()

    def apply_edits(self, labels: np.ndarray) -> None:
        """Update the measurements after edits to the layer, whose array is now `labels`."""
        self.copy_labels_from(labels)
        was_edited = self.edited
        for frame in self.frames:
            frame.apply_edits(self.options)
        if was_edited or self.edited:
            self._update_measurements()

    def copy_with_options(self, options: Options) -> Result:
        """A copy with its own labels, edits included. It is measured with `options` by `apply_threshold`."""
        result = copy.copy(self)
        result.options, result.labels = options, self.labels.copy()
        result.frames = [
            frame.copy_onto(self.source_layer.get_frame_view(result.labels, frame.frame)) for frame in self.frames
        ]
        return result

    def measure_other_labels(self, labels: np.ndarray) -> Measurements:
        """Measure another array of the same shape, such as a duplicate of the layer."""
        tables = [
            frame.measure_labels(self.source_layer.get_frame_view(labels, frame.frame), self.options)
            for frame in self.frames
        ]
        return Measurements(self.source_layer.frames, tables, self.options)

    def copy_labels_from(self, labels: np.ndarray) -> None:
        """Copy in an array that has replaced `self.labels` in the layer."""
        if labels is not self.labels:
            if labels.shape != self.labels.shape:
                raise NucsegError(
                    f"the labels no longer have the shape of {self.source_layer.name}: press Segment again"
                )
            self.labels[...] = labels

    def _update_measurements(self) -> None:
        self.measurements = Measurements(self.source_layer.frames, [frame.table for frame in self.frames], self.options)
