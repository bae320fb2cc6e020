"""Read training annotations together with the images that they were drawn on."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nucseg.core.errors import NucsegError, NucsegWarning, Parameter
from nucseg.core.shapes import Shape
from nucseg.io.calibration import Calibration
from nucseg.io.framing import Frame, frames
from nucseg.io.lazy import check_size
from nucseg.io.opening import get_image_stem, is_image, open_image
from nucseg.io.selection import AS_STORED, Selection
from nucseg.io.shape_files import ShapeSource, parse_path, read_drawn_shapes, read_shape_sources, select_shape_source

_MAX_FIELD_AREA = 8000**2
_PATCH_SIZE = 1024
_ANNOTATION_SUFFIX = re.compile(
    r"([_. -](rois?|roiset|labels?|masks?|boxes|points|shapes|results|nuclei))?$", re.IGNORECASE
)


@dataclass(frozen=True)
class AnnotatedImage:
    """A frame, or a patch of a slide, with the shapes that were drawn on it.

    Attributes
    ----------
    image : ndarray
        (Y, X) or, if `is_volume`, (Z, Y, X); with a last axis of 3 for RGB.
    shapes : list of Shape
        Boxes, outlines and points, in the coordinates of `image`. In a volume, each has a valid `plane`.
    origin : (int, int)
        The (y, x) of `image` in its frame.
    calibration : Calibration
    description : str
        How the file was interpreted.
    """

    path: Path
    image: np.ndarray
    shapes: list[Shape]
    is_volume: bool
    origin: tuple[int, int]
    calibration: Calibration
    description: str


def read_annotations(
    path: str | os.PathLike[str], image: str | os.PathLike[str] | None = None, selection: Selection = AS_STORED
) -> list[AnnotatedImage]:
    """Read boxes, points and outlines, with their classes and planes, and the images that they were drawn on.

    Parameters
    ----------
    path : path
        A CSV of ``image,x,y[,width,height][,class]``, ImageJ ROIs (.roi, .zip, or a TIFF with an overlay), an ImageJ
        Results table, QuPath GeoJSON, a napari shapes or points CSV, or a label image, which may be partial.
    image : path, optional
        The image, if `path` names none and no image of the same name is beside it; or the directory of the images.
    selection : Selection, optional
        How to read the images.
    """
    path = Path(path)
    result: list[AnnotatedImage] = []
    for image_path, image_frames, source, shapes in open_annotated_files(path, image, selection):
        if line_count := sum(shape.kind == "line" for shape in shapes):
            warnings.warn(f"{path.name}: {line_count} lines are skipped", NucsegWarning, 2)
        result += read_patches(image_path, image_frames, source, [shape for shape in shapes if shape.kind != "line"])
    if not result:
        raise NucsegError(f"{path.name}: it holds no box, outline or point")
    return result


def is_annotation_file(path: Path) -> bool:
    """Return False for a directory, and for an image that has no ImageJ overlay and is not named like labels."""
    if not is_image(path):
        return not path.is_dir()
    stem = get_image_stem(path)
    return _ANNOTATION_SUFFIX.sub("", stem, count=1) != stem or bool(read_drawn_shapes(path, for_training=True))


def open_annotated_files(
    path: Path, image: str | os.PathLike[str] | None, selection: Selection
) -> Iterator[tuple[Path, list[Frame], ShapeSource, list[Shape]]]:
    """Yield each image's path, its frames (readable until the next is yielded), and its source and shapes."""
    sources = read_shape_sources(path)
    location = None if image is None else Path(image)
    if location is not None and (is_image(location) or not location.is_dir()):
        pairs = [(location, select_shape_source(sources, location.name, path))]
    else:
        pairs = [(_find_image(name, path, location), source) for name, source in sources.items()]
    for image_path, source in pairs:
        with open_image(image_path) as file:
            image_frames = frames(file, selection)
            shapes = source.to_shapes(image_frames[0].shape[-2:], image_frames[0].calibration, image_path.name)
            yield image_path, image_frames, source, shapes


def read_patches(
    image_path: Path, image_frames: list[Frame], source: ShapeSource, shapes: list[Shape]
) -> Iterator[AnnotatedImage]:
    """Yield each frame that has shapes; of a slide, only the patches around them."""
    first = image_frames[0]
    if source.label_shape and len(source.label_shape) == 3:
        depth = first.shape[0] if first.is_volume else len(image_frames)
        if source.label_shape[0] != depth:
            raise NucsegError(f"{source.path.name}: it has {source.label_shape[0]} planes, but the image has {depth}")
    indices = {tuple(frame.position.values()): index for index, frame in enumerate(image_frames)}
    by_frame: dict[int, list[Shape]] = {}
    for shape in shapes:
        index = indices.get(get_frame_position(shape, first))
        if index is None or (first.is_volume and shape.plane not in range(first.shape[0])):
            content = f"{len(image_frames)} frames" if index is None else f"{first.shape[0]} planes"
            raise NucsegError(
                f"{image_path.name}: it holds {content}, and {source.path.name} does not specify one of them for "
                "each annotation: save the annotated one as a separate image"
            )
        by_frame.setdefault(index, []).append(shape)
    for index, frame_shapes in sorted(by_frame.items()):
        frame = image_frames[index]
        for (left, top, right, bottom), members in _plan_patches(frame.shape, frame_shapes, image_path):
            yield AnnotatedImage(
                image_path,
                frame.pixels[*[slice(None)] * frame.is_volume, top:bottom, left:right],
                [shape.translate(-left, -top) for shape in members],
                frame.is_volume,
                (top, left),
                frame.calibration,
                frame.choice + f", from x={left}, y={top}" * bool(left or top),
            )


def get_frame_position(shape: Shape, frame: Frame) -> tuple[int, ...]:
    """Return the position, from 1, of the frame that `shape` is on, with 0 for an axis that it does not specify."""
    indices = {"time": shape.time, "z": shape.plane}
    if shape.time is None:
        # A plain slice number is ambiguous in a hyperstack.
        is_plain_stack = (
            len(frame.position) == 1 and not frame.is_volume and (len(frame.channel_names) == 1 or frame.is_rgb)
        )
        indices = dict.fromkeys(frame.position, shape.plane if is_plain_stack else None)
    return tuple(0 if (index := indices.get(axis)) is None else index + 1 for axis in frame.position)


def _plan_patches(frame_shape: tuple[int, ...], shapes: list[Shape], path: Path) -> list[tuple[list[int], list[Shape]]]:
    """Return the windows to read, as left, top, right and bottom, each with its shapes."""
    height, width = frame_shape[-2:]
    if height * width <= _MAX_FIELD_AREA:
        return [([0, 0, width, height], shapes)]
    groups: dict[tuple[float, ...], list[Shape]] = {}
    for shape in shapes:
        groups.setdefault(tuple(shape.box[:2] // _PATCH_SIZE), []).append(shape)
    patches = []
    for members in groups.values():
        boxes = np.array([shape.box for shape in members])
        margin = np.clip(2 * boxes[:, 2:].max(), _PATCH_SIZE / 4, 2 * _PATCH_SIZE)
        low, high = boxes[:, :2].min(0) - margin, (boxes[:, :2] + boxes[:, 2:]).max(0) + margin
        patches.append((np.concatenate([low, high]).clip(0, (width, height) * 2).astype(int).tolist(), members))
    area = sum((right - left) * (bottom - top) for (left, top, right, bottom), _ in patches)
    check_size([*frame_shape[:-2], area], path.name)
    return patches


def _find_image(name: str, path: Path, directory: Path | None) -> Path:
    """Find the image called `name` in the annotation file `path`; if `name` is empty, the one with the file's stem."""
    base = directory or path.parent
    if not name:
        stems = {get_image_stem(path), _ANNOTATION_SUFFIX.sub("", get_image_stem(path), count=1)}
        matches = [
            other
            for other in base.iterdir()
            if {other.name, get_image_stem(other)} & stems and is_image(other) and not other.samefile(path)
        ]
        if len(matches) != 1:
            raise NucsegError(t"{path.name}: it does not specify its image: give {Parameter('image')}")
        return matches[0]
    relative = parse_path(name)
    spellings = [str(relative), *(unicodedata.normalize(form, str(relative)) for form in ("NFC", "NFD"))]
    candidates = [base / spelling for spelling in spellings]
    if directory:
        candidates.append(directory / relative.name)
    elif len(relative.parts) == 1:  # ImageJ records only a title, and results are often saved in a subdirectory.
        candidates.append(path.resolve().parent.parent / relative)
    if found := next(filter(os.path.exists, candidates), None):
        return found
    remedy = t"save the table as CSV UTF-8" if "\ufffd" in name else t"give its directory with {Parameter('image')}"
    raise NucsegError(t"{path.name}: the image {name!r} is not in {base}: {remedy}")
