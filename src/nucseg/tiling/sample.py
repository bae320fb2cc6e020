"""Estimate the appearance of a slide, a volume or a plate from patches with content."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nucseg.ops.filtering import mix_and_bin, smooth_gaussian
from nucseg.tiling.plan import Grid, Shape, Window, is_large
from nucseg.tiling.source import Source, to_finite_pixels
from nucseg.tiling.tasks import Runner
from nucseg.tiling.tile import SegmentationConfig

PATCH_SIDE = 512
PATCH_COUNT = 16
_INITIAL_PATCH_COUNT = 64
_BINNING = 4
_NUCLEI_ACROSS = 10  # in a patch; with fewer, too many of them are cut
_MAX_SAMPLE_SIDE = 3072
_VOLUME_PATCH_SHAPE, _VOLUME_PATCH_COUNT = (32, 256, 256), 4
_VOLUME_SAMPLE_DEPTH, _VOLUME_SAMPLE_VOXELS = 64, 2**24

Location = tuple[int, Window]
"""An image index, and a window in that image."""


@dataclass(frozen=True)
class _Patch:
    """A patch's structure at the scales of nuclei: its root mean square, its peak, and the peak's position."""

    image: int
    window: Window
    rms: float
    peak: float
    peak_position: Shape
    noise: float
    quantization_step: int

    @property
    def is_blank(self) -> bool:
        return self.peak <= max(0.6 * self.noise, self.quantization_step)

    @property
    def is_textured(self) -> bool:
        """Structure throughout, as in tissue, and not one speck or one nucleus."""
        return self.rms > max(0.5 * self.noise, 3 * self.quantization_step) and self.peak < 8 * self.rms


def estimate_from_sample(sources: Sequence[Source], config: SegmentationConfig, runner: Runner) -> SegmentationConfig:
    """Return `config` with the appearance, method state and threshold for all tiles.

    One image that is not large is its own sample, so that tiling it changes nothing.
    """
    if not all(source.portable for source in sources):
        runner = Runner(None, runner.progress)
    run = partial(_estimate_mosaic, sources, config)
    if len(sources) == 1 and not is_large(sources[0].shape):
        return runner.map(run, [[(0, Window.from_shape(sources[0].shape))]])[0]
    patches = _search_patches(sources, runner)

    def estimate_windows(shape: Shape, count: int) -> SegmentationConfig:
        return runner.map(run, [_select_locations(sources, patches, shape, count)])[0]

    if config.spacing is not None:
        return _estimate_volume(sources[0].shape, partial(estimate_windows, count=1))
    estimated = estimate_windows((PATCH_SIDE,) * 2, PATCH_COUNT)
    assert estimated.appearance
    side = min(PATCH_SIDE * math.ceil(_NUCLEI_ACROSS * estimated.appearance.diameter / PATCH_SIDE), _MAX_SAMPLE_SIDE)
    return estimate_windows((side, side), (_MAX_SAMPLE_SIDE // side) ** 2) if side > PATCH_SIDE else estimated


def _estimate_volume(shape: Shape, estimate_window: Callable[[Shape], SegmentationConfig]) -> SegmentationConfig:
    """Estimate on one window, and again on a larger one if that is under two halos long on any axis."""
    depth = min(shape[0], _VOLUME_SAMPLE_DEPTH)
    sample_shape = np.minimum((depth, *[math.isqrt(_VOLUME_SAMPLE_VOXELS // depth)] * 2), shape)
    estimated = estimate_window(tuple(sample_shape.tolist()))
    required_shape = np.minimum(np.multiply(estimated.make_plan(shape, None).halo, 2), shape)
    if (required_shape <= sample_shape).all():
        return estimated
    scale = math.sqrt(depth / max(depth, required_shape[0]))  # keeps the number of voxels, if the halo allows
    return estimate_window(tuple(np.maximum(required_shape, sample_shape * (1, scale, scale)).astype(int).tolist()))


def _estimate_mosaic(
    sources: Sequence[Source], config: SegmentationConfig, locations: list[Location]
) -> SegmentationConfig:
    crops = [to_finite_pixels(sources[image].read(window)) for image, window in locations]
    rows = max(count for count in range(1, math.isqrt(len(crops)) + 1) if len(crops) % count == 0)
    mosaic = crops[0] if len(crops) == 1 else np.vstack([np.hstack(crops[row::rows]) for row in range(rows)])
    return config.estimate(to_finite_pixels(mosaic))


def _search_patches(sources: Sequence[Source], runner: Runner) -> list[_Patch]:
    """Measure growing batches of patches, until enough are textured or none is left."""
    patches: dict[Location, _Patch] = {}
    required_count = PATCH_COUNT if len(sources[0].shape) == 2 else _VOLUME_PATCH_COUNT
    for locations in _generate_search_batches(sources):
        for measured in runner.map(partial(_measure_patches, sources), locations):
            patches |= {(patch.image, patch.window): patch for patch in measured}
        if sum(patch.is_textured for patch in patches.values()) >= required_count:
            break
    return sorted(patches.values(), key=lambda patch: -patch.rms)


def _generate_search_batches(sources: Sequence[Source]) -> Iterator[list[Location]]:
    def shuffle_cells(cell_shape: Shape) -> list[Location]:
        cells = [(image, cell) for image, source in enumerate(sources) for cell in Grid(source.shape, cell_shape)]
        return [cells[index] for index in np.argsort(np.arange(len(cells)) * (math.sqrt(5) - 1) / 2 % 1)]

    patch_shape = _get_patch_shape(sources[0])
    cells = shuffle_cells(patch_shape)
    yield cells[:_INITIAL_PATCH_COUNT]
    # Blocks, because a file stored in strips costs as much for one patch as for a row of them.
    block_shape = tuple(side * (4 if len(patch_shape) == 2 else 2) for side in patch_shape)
    blocks, start = shuffle_cells(block_shape) if len(cells) > _INITIAL_PATCH_COUNT else [], 0
    while start < len(blocks):
        stop = start + max(8, start // 2)
        yield blocks[start:stop]
        start = stop


def _get_patch_shape(source: Source) -> Shape:
    return (PATCH_SIDE,) * 2 if len(source.shape) == 2 else _VOLUME_PATCH_SHAPE


def _measure_patches(sources: Sequence[Source], location: Location) -> list[_Patch]:
    """Measure the patches of a block. A patch of a volume is represented by its plane with the most variance."""
    image, block = location
    pixels = sources[image].read(block)
    quantization_step = int(pixels.dtype.kind in "iu")  # a compressed empty slide has steps, and no noise
    pixels = to_finite_pixels(pixels)
    patches = []
    for cell in Grid(block.shape, _get_patch_shape(sources[image])):
        crop, window = pixels[cell.to_slices()], Window.from_shape(cell.shape, np.add(block.start, cell.start))
        plane_index = [int(crop[:, ::4, ::4].var((1, 2), np.float64).sum(1).argmax())] if crop.ndim == 4 else []
        crop = np.ascontiguousarray(crop[*plane_index])
        plane = mix_and_bin(crop, [1 / crop.shape[-1]] * crop.shape[-1], _BINNING)
        plane -= plane.mean()
        detail = np.abs(smooth_gaussian(plane, 1) - smooth_gaussian(plane, 5))
        lines = crop[::32].mean(-1, dtype=np.float32)
        noise = float(np.abs(lines[:, 2:] - lines[:, :-2]).mean()) if lines.shape[1] > 2 else 0.0
        y, x = divmod(int(detail.argmax()), detail.shape[1])
        position = tuple(np.add(window.start, (*plane_index, y * _BINNING, x * _BINNING)).tolist())
        rms = math.sqrt(np.square(detail, dtype=np.float64).mean())
        patches.append(_Patch(image, window, rms, float(detail[y, x]), position, noise, quantization_step))
    return patches


def _select_locations(sources: Sequence[Source], patches: list[_Patch], max_shape: Shape, count: int) -> list[Location]:
    """Return up to `count` windows of one shape. `patches` is sorted by descending `rms`."""
    textured = [patch for patch in patches if patch.is_textured]
    if len(textured) >= count:
        # From strong to weak, for the slide's whole range; but far weaker than the rest is empty or out of focus.
        textured = [patch for patch in textured if patch.rms >= textured[len(textured) // 4].rms / 4]
        selected = [textured[index] for index in np.linspace(0, len(textured), 2 * count + 1, dtype=int)[1::2]]
    else:
        selected = [patch for patch in patches if not patch.is_blank] or patches[:count]
    # Of a plate's images, the smaller half may be left out, so that one thumbnail does not shrink every window.
    shapes = sorted((np.minimum(max_shape, sources[patch.image].shape) for patch in selected), key=math.prod)
    shape = shapes[len(shapes) // 2]
    locations: list[Location] = []
    for patch in selected:
        source = sources[patch.image]
        centre = patch.window.start + np.array(_get_patch_shape(source)) // 2
        start = np.subtract(centre if patch.is_textured else patch.peak_position, shape // 2)
        start = np.minimum(np.maximum(start, 0), source.shape - shape)
        is_duplicate = any(
            image == patch.image and (np.abs(start - other.start) < shape / 4).all() for image, other in locations
        )
        if (start >= 0).all() and not is_duplicate:
            locations.append((patch.image, Window.from_shape(shape, start)))
        if len(locations) == count:
            break
    return locations
