"""The public entry points for segmentation."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.appearance import Appearance
from nucseg.core.criteria import Criteria
from nucseg.core.errors import NucsegError, NucsegWarning, Parameter
from nucseg.core.pixels import to_kernel_pixels
from nucseg.core.segmentation import Segmentation
from nucseg.core.settings import Settings
from nucseg.core.threads import map_parallel, use_threads
from nucseg.methods.dispatch import prepare_method
from nucseg.methods.series import estimate_series
from nucseg.tiling.arrays import segment_tiled
from nucseg.tiling.plan import is_large, validate_tile_side
from nucseg.tiling.sample import estimate_from_sample
from nucseg.tiling.source import ArraySource
from nucseg.tiling.tasks import Runner
from nucseg.tiling.tile import SegmentationConfig

if TYPE_CHECKING:
    from nucseg.training.model import Model

_CHANNEL_SAMPLE_SIZE = 12  # images


@overload
def detect(image: list[np.ndarray] | tuple[np.ndarray, ...], **options: Any) -> list[Segmentation]: ...
@overload
def detect(image: ArrayLike, **options: Any) -> Segmentation: ...
def detect(
    image: Any,
    *,
    model: Model | None = None,
    appearance: Appearance | None = None,
    series: bool = False,
    channel_axis: int | None = None,
    channel: int | str | None = None,
    channel_names: Sequence[str] | None = None,
    pixel_size: float | None = None,
    spacing: Sequence[float] | None = None,
    mask: Any = None,
    min_area: float | None = None,
    max_area: float | None = None,
    drop_border: bool = False,
    tile: int | None = None,
    client: Any = None,
    progress: Callable[[int, int], object] | None = None,
    threads: int | None = None,
    **settings: Any,
) -> Segmentation | list[Segmentation]:
    """Detect nuclei, and return their labels with each one's confidence and the estimated appearance.

    Parameters
    ----------
    image : array_like, or a list of arrays
        (Y, X) or (Y, X, 1); (Y, X, 3) or (Y, X, 4) for colour; with `spacing`, a z-stack. Any real dtype. Of a
        memory-mapped, Zarr or Dask array, only a few tiles are read at a time. It is never modified.
        The images of a list are segmented in parallel, and may differ in shape.
    model : Model, optional
        From `train` or `Model.load`.
    appearance : Appearance, optional
        From `estimate`, to be used instead of an estimate from this image.
    series : bool
        `image` is a time series: a list of frames, or an array whose first axis is time. The frames share one
        diameter, polarity and channel, and a list is returned. The other options describe one frame.
    channel_axis : int, optional
        The axis that holds channels.
    channel : int or str, optional
        The channel to segment: an index from 0, one of `channel_names`, or "red", "green" or "blue" in an RGB
        image. By default it is the one named like a nuclear stain, or else the one with the clearest nuclei,
        which is selected once for all images of a list.
    channel_names : sequence of str, optional
    pixel_size : float, optional
        Micrometres per pixel. A model that stores its own pixel size is rescaled to it.
    spacing : (float, float, float), optional
        The voxel size as (z, y, x), in any one unit. Marks `image` as a z-stack, to be segmented in 3D.
    mask : array_like, or one for each image of a list, optional
        A nucleus is kept, whole, if this is not zero at its centroid. Of the image's spatial shape, or (Y, X).
    min_area, max_area : float, optional
        Exclude nuclei of fewer or more pixels, or voxels.
    drop_border : bool
        Exclude nuclei that touch the image border.
    tile : int, optional
        Work in tiles, or blocks of a z-stack, this many pixels wide, plus a halo that depends on the diameter. By
        default, images and stacks of more than 4096 x 4096 pixels in all are tiled.
    client : dask.distributed.Client, optional
        Distribute the tiles over its workers, instead of this machine's threads.
    progress : callable, optional
        Called as ``progress(done, total)`` in the calling thread, after each tile, or each image of a list.
        Raise from it to cancel.
    threads : int, optional
        The maximum thread count; all cores by default. The result does not depend on it.
    **settings
        `method` ("auto", "convex" or "template"), `diameter` (pixels; 0 or None to estimate it), `polarity`
        ("bright" or "dark"), `stain`, `threshold` (0 to 1), `preset` and `steps`: see `Settings`.

    Returns
    -------
    Segmentation, or a list of them

    Raises
    ------
    NucsegError
        If the image's axes are ambiguous, or an option does not apply to it.

    See Also
    --------
    segment : Only the labels.
    nucseg.slides.segment_slide : From file to file, for images whose labels do not fit in memory.

    Examples
    --------
    >>> image, truth = nucseg.simulate(count=30)
    >>> result = nucseg.detect(image)
    >>> table = nucseg.measure(result.labels, image, confidence=result.confidence)
    """
    config = SegmentationConfig.from_arguments(Settings(**settings), model, appearance, pixel_size, spacing)
    validate_tile_side(tile)
    is_list = series or _is_image_list(image, channel_axis, spacing)
    images = list(image) if is_list else [image]
    shared = None
    masks = mask if is_list and _is_image_list(mask, None, None) else [mask] * len(images)
    if len(masks) != len(images):
        raise NucsegError(t"{Parameter('mask')} must be one array, or one for each of the {len(images)} images")

    def open_source(index: int) -> ArraySource:
        return ArraySource(images[index], channel_axis, 2 if spacing is None else 3, channel, channel_names)

    def detect_image(index: int, runner: Runner | None = None) -> Segmentation:
        image_mask = np.asarray(masks[index]) if isinstance(masks[index], list | tuple) else masks[index]
        criteria = Criteria(min_area, max_area, drop_border, image_mask)
        own = replace(config, appearance=shared.adapt_to_frame(index, sources[index].read())) if shared else config
        return _detect_source(sources[index], own, criteria, tile, runner or Runner(client))

    runner = Runner(None if is_list else client, progress)
    runner.total = len(images)
    with use_threads(threads):
        runner.advance(0)
        if not is_list:
            sources = [open_source(0)]
            return detect_image(0, runner)
        sources = list(map(_add_index_to_errors(open_source), range(len(images))))
        if series and sources and appearance is None:
            arguments = config.settings, model, config.pixel_size, config.spacing
            shared = estimate_series(lambda index: sources[index].read(), len(sources), *arguments)
        elif channel_axis is not None and model is None and appearance is None:
            sources = _select_common_channel(sources, config)
        return runner.map(_add_index_to_errors(detect_image), range(len(images)), steps=1)


@overload
def segment(image: list[np.ndarray] | tuple[np.ndarray, ...], **options: Any) -> list[np.ndarray]: ...
@overload
def segment(image: ArrayLike, **options: Any) -> np.ndarray: ...
def segment(image: Any, **options: Any) -> np.ndarray | list[np.ndarray]:
    """Label the nuclei in an image.

    Parameters
    ----------
    image : array_like, or a list of arrays
        (Y, X) or (Y, X, 1); (Y, X, 3) or (Y, X, 4) for colour; with ``spacing=(z, y, x)``, a z-stack.
    **options
        Those of `detect`. None is required; the most used are `diameter`, `channel_axis`, `channel` and `model`.

    Returns
    -------
    ndarray of int32, or a list of them
        Of the image's spatial shape. 0 is background, and the nuclei are 1..n.

    Examples
    --------
    >>> image, truth = nucseg.simulate(count=30)
    >>> labels = nucseg.segment(image)
    """
    results = detect(image, **options)
    return [result.labels for result in results] if isinstance(results, list) else results.labels


def estimate(
    images: ArrayLike | Sequence[ArrayLike],
    *,
    model: Model | None = None,
    channel_axis: int | None = None,
    channel: int | str | None = None,
    channel_names: Sequence[str] | None = None,
    pixel_size: float | None = None,
    spacing: Sequence[float] | None = None,
    client: Any = None,
    threads: int | None = None,
    **settings: Any,
) -> Appearance:
    """Estimate the appearance of the nuclei: polarity, stain, diameter and noise.

    Parameters
    ----------
    images : array_like, or a list of them
        One image, as `detect` takes it, or several 2D images of a plate. From several, or from a large one, patches
        with content are sampled; lazy arrays are read only as far as that requires.
    model, channel_axis, channel, channel_names, pixel_size, spacing, client, threads, **settings
        As for `detect`. Pass the same method, model and channel as will be used to segment.

    Returns
    -------
    Appearance
        Pass it to `detect` or `segment` as ``appearance=`` to treat all images alike.

    Examples
    --------
    >>> plate = [nucseg.simulate(seed=seed)[0] for seed in range(3)]
    >>> labels = nucseg.segment(plate, appearance=nucseg.estimate(plate))
    """
    config = SegmentationConfig.from_arguments(Settings(**settings), model, None, pixel_size, spacing)
    plate: Any = images if _is_image_list(images, channel_axis, spacing) else [images]
    if not plate:
        raise NucsegError("there are no images to estimate from")
    if spacing is not None and len(plate) > 1:
        raise NucsegError("pass one z-stack to estimate from, not a list")
    sources = [ArraySource(image, channel_axis, 2 if spacing is None else 3, channel, channel_names) for image in plate]
    if len(formats := {f"{source.channel_count} of {source.dtype.name}" for source in sources}) > 1:
        raise NucsegError(f"the images of a plate must have the same channels, not {' and '.join(sorted(formats))}")
    with use_threads(threads):
        config = estimate_from_sample(sources, config, Runner(client))
    assert config.appearance
    return config.appearance


def _is_image_list(value: Any, channel_axis: int | None, spacing: object) -> bool:
    """Return whether `value` lists images, as opposed to the rows, planes or channels of one image."""
    if not isinstance(value, list | tuple):
        return False
    min_ndim = 2 + (spacing is not None) + (channel_axis is not None)
    shapes = [getattr(item, "shape", ()) for item in value]
    are_rgb_planes = spacing is not None and channel_axis is None and any(shape[2:] in ((3,), (4,)) for shape in shapes)
    has_images = any(len(shape) >= min_ndim for shape in shapes)
    return not value or (has_images and not are_rgb_planes)


def _add_index_to_errors[Result](function: Callable[[int], Result]) -> Callable[[int], Result]:
    def call_function(index: int) -> Result:
        try:
            return function(index)
        except NucsegError as error:
            raise NucsegError(t"the image at index {index}: {error}") from None

    return call_function


def _detect_source(
    source: ArraySource, config: SegmentationConfig, criteria: Criteria, tile: int | None, runner: Runner
) -> Segmentation:
    criteria.validate_mask(source.shape)
    if tile is not None or runner.client is not None or is_large(source.shape):
        result = segment_tiled(source, config, criteria, tile, runner)
    else:
        result = criteria.apply(config.run(to_kernel_pixels(source.read())))
        runner.advance(1)
    return replace(result, channel=_get_stain_channel(result.appearance) if source.channel is None else source.channel)


def _get_stain_channel(appearance: Appearance) -> int | None:
    """Return the index of the only channel in the stain plane, or None if it mixes several."""
    indices = np.flatnonzero(appearance.stain)
    return int(indices[0]) if len(indices) == 1 else None


def _select_common_channel(sources: list[ArraySource], config: SegmentationConfig) -> list[ArraySource]:
    """Restrict all `sources` to the channel that most of a sample of them would select on their own."""
    counts = {source.channel_count for source in sources}
    if len(sources) < 2 or len(counts) > 1 or counts == {1}:
        return sources

    def estimate_source(index: int) -> Appearance | None:
        source = sources[index]
        if is_large(source.shape):
            return estimate_from_sample([source], config, Runner()).appearance
        return prepare_method(to_kernel_pixels(source.read(), warn=False), config.settings, spacing=config.spacing)[
            2
        ].appearance

    sample = np.unique(np.linspace(0, len(sources) - 1, _CHANNEL_SAMPLE_SIZE).round().astype(int)).tolist()
    appearances = map_parallel(_add_index_to_errors(estimate_source), sample)
    votes = Counter(_get_stain_channel(appearance) for appearance in appearances if appearance and appearance.contrast)
    if not votes or (channel := votes.most_common(1)[0][0]) is None:  # no nuclei, or colour images of stained tissue
        return sources
    if len(votes) > 1:
        message = t"the clearest channel differs between the images; all use {Parameter('channel', channel)}"
        warnings.warn(NucsegWarning(message), stacklevel=3)
    return [source.with_channel(channel) for source in sources]
