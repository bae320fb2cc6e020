"""Train a model from files."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nucseg import io
from nucseg.batch.estimation import select_nuclear_channel
from nucseg.batch.grouping import group_inputs
from nucseg.batch.inputs import collect_inputs
from nucseg.batch.options import Options
from nucseg.batch.sampling import list_frames, sample_evenly, select_windows
from nucseg.batch.scoring import LabelDirectory, is_label_directory
from nucseg.core.errors import NucsegError, NucsegWarning, Parameter
from nucseg.io.lazy import check_size

if TYPE_CHECKING:
    from nucseg import Model

MAX_IMAGE_COUNT, MAX_LABELLED_IMAGE_COUNT = 8, 48
TEMPLATE_WIDTH = 400


def read_unannotated_images(
    locations: Sequence[Path], options: Options, recursive: bool = False, truth: Path | None = None
) -> list[io.AnnotatedImage]:
    """Read the middle frames of a few evenly spaced inputs. With `truth`, only those with labels, and whole."""
    images, _ = group_inputs(collect_inputs(locations, recursive=recursive)[0], options)
    if truth:
        files = _find_truth_files(truth, [image.path for image in images])
        images = [image for image, file in zip(images, files, strict=True) if file]
        if len(images) > MAX_LABELLED_IMAGE_COUNT:
            warnings.warn(f"{MAX_LABELLED_IMAGE_COUNT} of the {len(images)} labelled images are used", NucsegWarning, 2)
    nuclear_channel = select_nuclear_channel(images, options)
    result = []
    for image in sample_evenly(images, MAX_LABELLED_IMAGE_COUNT if truth else MAX_IMAGE_COUNT):
        with io.open_image(image.source) as file:
            frames, _ = list_frames(file, options, nuclear_channel)
            frame = frames[len(frames) // 2]
            if truth or frame.is_volume:
                check_size(frame.shape, image.path.name)
            pixels = frame.pixels[:] if truth or frame.is_volume else frame.pixels[select_windows(frame, 1)[0]]
        result.append(
            io.AnnotatedImage(image.path, pixels, [], frame.is_volume, (0, 0), frame.calibration, frame.choice)
        )
    return result


def read_truth(location: Path, images: Sequence[io.AnnotatedImage]) -> list[np.ndarray | None]:
    """Read the label image of each image that has one, from a directory; or the one file, for a single image."""
    files = _find_truth_files(location, [image.path for image in images])
    return [None if file is None else io.read_labels(file) for file in files]


def _find_truth_files(location: Path, paths: list[Path]) -> list[Path | None]:
    if not is_label_directory(location):
        if len(paths) > 1:
            raise NucsegError(t"the examples are on {len(paths)} images, so {Parameter('truth')} must be a directory")
        return [location]
    directory = LabelDirectory(location)
    matches = [directory.find_labels(io.get_image_stem(path)) for path in paths]
    files = [file if file and not file.samefile(path) else None for file, path in zip(matches, paths, strict=True)]
    missing = [path.name for path, file in zip(paths, files, strict=True) if file is None]
    names = ", ".join(missing[:5]) + f" and {len(missing) - 5} more" * (len(missing) > 5)
    if not any(files):
        raise NucsegError(f"{location} has no labels for {names}")
    if missing:
        warnings.warn(f"{location} has no labels for {names}", NucsegWarning, 2)
    return files


def train_images(images: Sequence[io.AnnotatedImage], *, contour: Path | None = None, **options: Any) -> Model:
    """Train on `images`, detecting nuclei if they have no shapes or truth. `contour` is drawn on `render_template`."""
    from nucseg.training.train import train

    contour_mask = None if contour is None else np.asarray(io.read_region(contour, (TEMPLATE_WIDTH, TEMPLATE_WIDTH)))
    model = train(
        [image.image for image in images],
        shapes=[image.shapes for image in images] if any(image.shapes for image in images) else None,
        spacing=[(1, 1, 1) if image.is_volume else None for image in images],  # training sees only the xy planes
        pixel_size=[image.calibration.pixel_size for image in images],
        names=[image.path.name for image in images],
        **options,
    )
    if contour_mask is None:
        return model
    size = len(model.pictures().mask)
    centres = ((np.arange(size) + 0.5) * TEMPLATE_WIDTH / size).astype(int)
    return model.with_contour(contour_mask[np.ix_(centres, centres)])


def render_template(model: Model) -> np.ndarray:
    """Return the mean template in RGB, large enough to draw on."""
    from PIL import Image

    mean = Image.fromarray((model.pictures().mean.clip(0, 1) * 255 + 0.5).astype(np.uint8)).convert("RGB")
    return np.asarray(mean.resize((TEMPLATE_WIDTH, TEMPLATE_WIDTH), Image.Resampling.BICUBIC))
