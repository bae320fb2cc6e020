"""Segment one tile, and keep the nuclei that it may own."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.method import BlockMethod
from nucseg.core.model import ModelData
from nucseg.core.objects import Objects
from nucseg.core.segmentation import Segmentation
from nucseg.core.settings import Settings, validate_pixel_size, validate_spacing
from nucseg.methods.dispatch import prepare_method, segment_field, select_method
from nucseg.tiling.plan import Plan, Shape
from nucseg.tiling.source import to_finite_pixels
from nucseg.tiling.tissue_mask import find_tissue_regions

BLOCK_BYTES = 1e9
"""The memory that segmenting one block of a volume may take."""


@dataclass(frozen=True)
class SegmentationConfig:
    """A method's input apart from the pixels. `estimate` sets `threshold` to the one that the method applies."""

    settings: Settings
    model: ModelData | None = None
    appearance: Appearance | None = None
    pixel_size: float | None = None
    threshold: float = 0.0
    spacing: tuple[float, ...] | None = None

    @classmethod
    def from_arguments(
        cls, settings: Settings, model: Any, appearance: Any, pixel_size: Any, spacing: Any = None
    ) -> SegmentationConfig:
        """Validate a user's arguments, before any pixels are read."""
        if model is not None and not isinstance(model, ModelData):
            raise NucsegError(
                t"{Parameter('model')} must come from nucseg.train or nucseg.Model.load, not be {model!r:.60}"
            )
        if appearance is not None and not isinstance(appearance, Appearance):
            raise NucsegError(t"{Parameter('appearance')} must come from nucseg.estimate, not be {appearance!r:.60}")
        validate_pixel_size(pixel_size)
        spacing = validate_spacing("spacing", spacing, 3)
        select_method(settings, model, spacing is not None)
        return cls(settings, model, appearance, None if pixel_size is None else float(pixel_size), spacing=spacing)

    def estimate(self, pixels: np.ndarray) -> SegmentationConfig:
        """Return a copy with the appearance, method state and threshold for `pixels`."""
        method, pixels, context = prepare_method(
            pixels, self.settings, self.model, self.appearance, self.pixel_size, self.spacing
        )
        return replace(self, appearance=method.estimate_state(pixels, context), threshold=context.threshold)

    def run(self, pixels: np.ndarray) -> Segmentation:
        return segment_field(pixels, self.settings, self.model, self.appearance, self.pixel_size, self.spacing)

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.model.class_names if self.model else ()

    def make_plan(self, shape: Shape, side: int | None, extra_bytes: int = 4) -> Plan:
        """Return the tiles of an image of `shape`. A block takes `extra_bytes` a voxel beside the method's own."""
        assert self.appearance
        method, _ = select_method(self.settings, self.model, is_stack=self.spacing is not None)
        if self.spacing is None:
            return Plan.for_image(shape, *method.get_tile_geometry(self.appearance), side)
        assert isinstance(method, BlockMethod)
        spacing = tuple(step / self.spacing[-1] for step in self.spacing)
        halo, alignment, bytes_per_voxel = method.get_block_geometry(self.appearance, spacing)
        return Plan.for_volume(shape, halo, alignment, BLOCK_BYTES / (bytes_per_voxel + extra_bytes), side)


class TileDetections(NamedTuple):
    """The nuclei that a tile reports, in the whole image's coordinates, and its cell's count of NaN pixels.

    `scores` has a row for each nucleus: its confidence, and then the probability of each of the model's classes.
    `all_objects` includes the nuclei that other tiles own.
    """

    objects: Objects
    scores: np.ndarray
    missing_pixels: int
    all_objects: list[Objects]


def segment_tile(config: SegmentationConfig, plan: Plan, index: int, pixels: np.ndarray) -> TileDetections:
    """Segment the channels-last `pixels` of ``plan.get_window(index)``."""
    assert config.appearance
    window, cell = plan.get_window(index), plan.get_cell(index)
    missing_count = 0
    if pixels.dtype.kind == "f":
        missing_count = int((~np.isfinite(pixels[cell.to_slices(window.start)])).any(-1).sum())
    pixels = to_finite_pixels(pixels)
    reported = cell.expand(plan.tolerance, window)
    parts, scores = [Objects.make_empty(plan.shape)], [np.empty((0, 1 + len(config.class_names)), np.float32)]
    found = []
    for occupied in find_tissue_regions(pixels, config.appearance, plan, index):
        crop = occupied.expand(plan.halo, window, plan.alignment)
        result = config.run(np.ascontiguousarray(pixels[crop.to_slices(window.start)]))
        found.append(objects := Objects.from_labels(result.labels).translate(crop.start, plan.shape))
        centres = objects.centres + 0.5
        parts.append(objects.take(((centres > reported.start) & (centres < reported.stop)).all(1)))
        columns = [array for array in (result.confidence, result.class_probabilities) if array is not None]
        scores.append(np.column_stack(columns)[parts[-1].ids - 1] if result.count else scores[0])
    return TileDetections(Objects.concatenate(parts), np.concatenate(scores), missing_count, found)
