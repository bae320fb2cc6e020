"""Learn a model from example nuclei."""

from collections.abc import Sequence
from dataclasses import replace

from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from nucseg.core.boxes import MAX_BOX_COUNT, propose_boxes
from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.settings import Polarity, Preset, Settings
from nucseg.core.shapes import Shape
from nucseg.core.threads import use_threads
from nucseg.methods.dispatch import segment_field
from nucseg.training.inputs import TrainingImage, validate_inputs
from nucseg.training.learned import fit_learned_model
from nucseg.training.model import Model
from nucseg.training.published import fit_published_model

_AUTOMATIC_EXAMPLES = 60


def train(
    images: ArrayLike | Sequence[ArrayLike],
    boxes: ArrayLike | Sequence[ArrayLike] | None = None,
    *,
    shapes: Sequence[Shape] | Sequence[Sequence[Shape]] | None = None,
    truth: ArrayLike | Sequence[ArrayLike | None] | None = None,
    model: Model | None = None,
    quick: bool = False,
    contour: ArrayLike | None = None,
    channel_axis: int | Sequence[int | None] | None = None,
    spacing: Sequence[float] | Sequence[Sequence[float] | None] | None = None,
    pixel_size: float | Sequence[float | None] | None = None,
    polarity: Polarity | None = None,
    preset: Preset = "default",
    separate_stain: bool | None = None,
    threshold: float | None = None,
    names: Sequence[str] | None = None,
    threads: int | None = None,
) -> Model:
    """Adapt the default method to a few example nuclei. The same input gives the same model.

    Parameters
    ----------
    images : array, or list of arrays
        Images or z-stacks as `nucseg.segment` takes them, all with the same channels.
    boxes : array of shape (n, 4), or one for each image, optional
        x, y, width and height in pixels, one nucleus in each; about 20 in all. Not every nucleus needs a box.
        Without boxes, shapes or truth, the examples are the nuclei that `nucseg.detect` is most confident of.
    shapes : list of Shape, or one for each image, optional
        Boxes, points and outlines, with their classes and planes. The class "ignore" marks what is no nucleus.
    truth : label image, or one (or None) for each image, optional
        Every nucleus of an image: everything else is background.
    model : Model, optional
        Also learn from the examples that it stores, except that its shapes on `images` are replaced,
        and so is its truth if given.
    quick : bool
        Fit the examples in about a second, and even if the default cross-validates better.
        For interactive correction.
    contour : array_like, optional
        A rough outline of the mean template, as `Model.with_contour` takes it.
    channel_axis : int, or one for each image, optional
    spacing : (float, float, float), or one (or None) for each image, optional
        The voxel size as (z, y, x). Marks an image as a z-stack.
    pixel_size : float, or one for each image, optional
        Micrometres per pixel. With it, the model adapts to images of another known pixel size.
    polarity : {"bright", "dark"}, optional
        Read from the boxes by default.
    preset : {"default", "published", "published-half"}
        The pipeline that the model will run. The published ones are the paper's, at full or half resolution.
    separate_stain : bool, optional
        Whether the template is one plane of nuclear stain, or has every channel. The default preset separates;
        the published ones do not.
    threshold : float, optional
        The paper's mu, from 0 to 1, instead of the automatic choice.
    names : list of str, optional
        The names of the images in error messages.
    threads : int, optional
        All cores by default.

    Returns
    -------
    Model
    """
    settings = Settings(polarity=polarity, preset=preset, threshold=threshold)
    inputs = validate_inputs(
        images,
        names,
        boxes=boxes,
        shapes=shapes,
        truth=truth,
        channel_axis=channel_axis,
        spacing=spacing,
        pixel_size=pixel_size,
    )
    if model is not None and preset != "default":
        raise NucsegError(t"{Parameter('preset', preset)} cannot continue the training of a {Parameter('model')}")
    if (count := sum(len(image.shapes) for image in inputs)) > MAX_BOX_COUNT:
        raise NucsegError(f"training takes 1 to {MAX_BOX_COUNT} examples, but there are {count}")
    has_truth = preset == "default" and any(image.truth is not None for image in inputs)
    is_proposed = boxes is None and shapes is None and model is None and not has_truth
    separate = preset == "default" if separate_stain is None else separate_stain
    # The bits of a matrix product can depend on the number of BLAS threads.
    with use_threads(threads), threadpool_limits(1, "blas"):
        if is_proposed:
            inputs = _propose_examples(inputs, polarity)
        if preset != "default":
            return fit_published_model(inputs, settings, separate, contour, is_proposed)
        model = fit_learned_model(inputs, model, settings, separate, quick, is_proposed)
        return model if contour is None else model.with_contour(contour)


def _propose_examples(inputs: list[TrainingImage], polarity: Polarity | None) -> list[TrainingImage]:
    """Return `inputs` with boxes round confident nuclei; of a stack, on the plane with the most contrast."""
    proposed = []
    for image in inputs:
        z = int(image.pixels[:, ::4, ::4].std(axis=(1, 2, 3)).argmax())
        result = segment_field(image.pixels[z], Settings(polarity=polarity))
        boxes = propose_boxes(result, -(-_AUTOMATIC_EXAMPLES // len(inputs))).tolist()
        proposed.append(
            replace(image, shapes=[replace(Shape.from_box(*box), plane=z if image.is_stack else None) for box in boxes])
        )
    if not any(image.shapes for image in proposed):
        raise NucsegError("no whole nucleus was found to learn from: draw boxes round a few")
    return proposed
