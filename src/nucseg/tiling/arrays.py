"""Tiled segmentation whose labels are returned as one array."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from nucseg.core.criteria import Criteria
from nucseg.core.errors import NucsegError
from nucseg.core.objects import Objects
from nucseg.core.pixels import MAX_VOXELS
from nucseg.core.segmentation import Segmentation
from nucseg.tiling.merging import TileMerger, TileReport, find_overlaps, select_border_objects
from nucseg.tiling.plan import Plan
from nucseg.tiling.sample import estimate_from_sample
from nucseg.tiling.source import Source
from nucseg.tiling.tasks import Runner
from nucseg.tiling.tile import SegmentationConfig, segment_tile

MAX_PIXELS = 2**32

type _TileResult = tuple[int, tuple[Objects, np.ndarray], tuple[Objects, Objects], TileReport]


def segment_tiled(
    source: Source, config: SegmentationConfig, criteria: Criteria, side: int | None, runner: Runner
) -> Segmentation:
    """Segment a 2D image in tiles, or a volume in blocks."""
    size, limit = math.prod(source.shape), MAX_PIXELS if config.spacing is None else MAX_VOXELS
    if size > limit:
        raise NucsegError(
            f"labels of shape {source.shape} have {size:,} pixels, above the limit of {limit:,} in memory: "
            "write them to a file with nucseg.slides.segment_slide"
        )
    config = estimate_from_sample([source], config, runner)
    assert config.appearance
    plan = config.make_plan(source.shape, side)
    merger = TileMerger(plan, criteria)
    detections: dict[int, tuple[Objects, np.ndarray]] = {}
    seams: dict[int, Objects] = {}
    overhangs: dict[int, Objects] = {}

    def collect_result(_: int, result: _TileResult) -> None:
        index, detections[index], (seams[index], overhangs[index]), report = result
        merger.add(index, report)

    send_pixels = runner.client is not None and not source.portable
    items = ((index, source.read(plan.get_window(index)) if send_pixels else None) for index in merger.tiles)
    runner.total = len(merger.tiles)
    detect_tile = partial(_detect_tile, None if send_pixels else source, config, plan)
    runner.run_each(detect_tile, items, collect_result, steps=1, sequential=plan.is_volume)

    overlaps = (find_overlaps(plan, seams.__getitem__, overhangs.get, index) for index in merger.tiles)
    ids, count, _ = merger.assign_ids(overlaps)
    labels, scores = np.zeros(source.shape, np.int32), np.zeros((count + 1, 1 + len(config.class_names)), np.float32)
    for index, tile_ids in ids.items():
        objects, scores[tile_ids] = detections.pop(index)
        objects.paint(labels, tile_ids)
    for index, tile_ids in ids.items():
        overhangs[index].paint(labels, tile_ids[overhangs[index].ids])
    result = Segmentation(labels, scores[1:, 0].copy(), config.appearance, config.threshold)
    if config.class_names:
        return replace(result, class_names=config.class_names, class_probabilities=scores[1:, 1:].copy())
    return result


def _detect_tile(
    source: Source | None, config: SegmentationConfig, plan: Plan, item: tuple[int, np.ndarray | None]
) -> _TileResult:
    index, pixels = item
    if source is not None:
        pixels = source.read(plan.get_window(index))
    assert pixels is not None
    objects, scores, missing_pixels, _ = segment_tile(config, plan, index, pixels)
    border, report = select_border_objects(objects, plan, index), TileReport.from_objects(objects, missing_pixels)
    # A copy releases the per-run arrays that the report cached.
    return index, (replace(objects), scores), border, report
