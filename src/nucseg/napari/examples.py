"""Training examples on the frames of a layer: train on them, and read and write their files."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import nucseg
from nucseg import io
from nucseg.batch import Options
from nucseg.batch.framewise import get_detect_keywords
from nucseg.core.errors import NucsegError
from nucseg.core.shapes import Shape
from nucseg.io.shape_files import parse_path, read_shape_sources
from nucseg.napari.source_layer import SourceLayer
from nucseg.training.inputs import compute_image_digest, to_planes

if TYPE_CHECKING:
    from nucseg import Model

IGNORE = "ignore"


@dataclass(frozen=True)
class FrameExamples:
    """The boxes, points and outlines on one frame of a source layer. In a volume, each has a `plane`."""

    source_layer: SourceLayer
    frame_index: int
    shapes: list[Shape]

    @property
    def frame(self) -> io.Frame:
        return self.source_layer.frames[self.frame_index]


def group_by_frame(source_layer: SourceLayer, shapes: Iterable[tuple[int, Shape]]) -> list[FrameExamples]:
    grouped: dict[int, list[Shape]] = {}
    for frame_index, shape in shapes:
        grouped.setdefault(frame_index, []).append(shape)
    return [FrameExamples(source_layer, frame_index, grouped[frame_index]) for frame_index in sorted(grouped)]


def train_model(examples: list[FrameExamples], model: Model | None, **keywords: Any) -> Model | None:
    """Continue the training of `model`, with the `keywords` of `nucseg.train`. Return None if no example is left."""
    frames = [get_detect_keywords(item.frame, Options()) for item in examples]
    images = [item.frame.pixels[...] for item in examples]
    if model is not None and model.adaptation is not None and not any(item.shapes for item in examples):
        planes = (
            to_planes(image, frame["channel_axis"], frame["spacing"])
            for image, frame in zip(images, frames, strict=True)
        )
        if {example.source for example in model.adaptation.examples} <= set(map(compute_image_digest, planes)):
            return None
    for name in ("pixel_size", "spacing", "channel_axis"):
        keywords[name] = [frame[name] for frame in frames]
    return nucseg.train(
        images,
        model=model,
        shapes=[item.shapes for item in examples],
        names=[f"{item.source_layer.name} {item.frame.name}".strip() for item in examples],
        **keywords,
    )


def get_stored_examples(model: Model, source_layer: SourceLayer) -> list[FrameExamples]:
    """The examples that `model` holds for the frames of `source_layer`, which it recognises by their pixels."""
    if model.adaptation is None:
        return []
    keywords = get_detect_keywords(source_layer.frames[0], Options())
    stored = (
        (frame_index, shape)
        for frame_index, frame in enumerate(source_layer.frames)
        for shape in model.get_shapes(frame.pixels[...], keywords["channel_axis"], keywords["spacing"])
    )
    return group_by_frame(source_layer, stored)


def save_examples(path: Path, examples: list[FrameExamples]) -> None:
    """Write the table that ``nucseg train`` reads."""
    by_image: dict[Any, list[Shape]] = {}
    for item in examples:
        position = {name: number - 1 for name, number in item.frame.position.items()}
        by_image.setdefault(item.source_layer.path or path.parent / item.source_layer.name, []).extend(
            replace(shape, plane=position.get("z", shape.plane), time=position.get("time")) for shape in item.shapes
        )
    if len(by_image) < len({id(item.source_layer) for item in examples}):
        raise NucsegError("examples on several scenes of one file cannot share a table: save the model instead")
    io.write_annotations(path, by_image)


class ExampleFile:
    """Examples in any form that ``nucseg train`` reads. The keys of `sources` name their images, or are empty."""

    def __init__(self, path: Path) -> None:
        self.path, self.sources = path, read_shape_sources(path)

    def resolve_path(self, image_name: str) -> Path:
        return (self.path.parent / parse_path(image_name)).resolve()

    def get_examples(
        self, image_name: str, source_layer: SourceLayer, displayed: dict[str, int]
    ) -> list[FrameExamples]:
        """The examples of one image. `displayed` has the "T" and "Z" index for those that specify none."""
        frame, sizes = source_layer.frames[0], source_layer.sizes
        axes = [*source_layer.get_position(frame), *"Z" * frame.is_volume]
        located = []
        for shape in self.sources[image_name].to_shapes(frame.shape[-2:], frame.calibration, source_layer.name):
            is_time_slice = shape.time is None and sizes.get("Z", 1) == 1
            given = {"T": shape.plane} if is_time_slice else {"T": shape.time, "Z": shape.plane}
            position = {axis: displayed[axis] if (index := given.get(axis)) is None else index for axis in axes}
            if any(index not in range(sizes[axis]) for axis, index in position.items()):
                raise NucsegError(f"{self.path.name}: it has examples on slices that {source_layer.name} does not have")
            if shape.kind != "line":
                plane = position["Z"] if frame.is_volume else None
                located.append((source_layer.find_frame(position), replace(shape, plane=plane, time=None)))
        return group_by_frame(source_layer, located)
