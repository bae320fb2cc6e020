"""``nucseg train``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nucseg.batch.messages import format_count
from nucseg.batch.options import Options
from nucseg.cli import options as common
from nucseg.cli.console import print_line
from nucseg.core.errors import NucsegError


def train_model(
    inputs: Annotated[
        list[Path],
        Argument(
            metavar="ANNOTATIONS",
            help="Boxes, points or outlines: a CSV of image,x,y,width,height,class; ImageJ ROIs or Results; QuPath "
            "GeoJSON; napari shapes; or a partial label image. With --truth or --auto: images or directories.",
        ),
    ],
    out: Annotated[Path, Option("--out", "-o", metavar="MODEL", help="The model to write, such as model.npz.")],
    image: Annotated[
        Path | None, Option(metavar="FILE", help="The image that was annotated, or the images' directory.")
    ] = None,
    auto: Annotated[bool, Option("--auto", help="Learn from the clearest nuclei of a few images: no boxes.")] = False,
    truth: Annotated[
        Path | None,
        Option(metavar="PATH", help="Labels of every nucleus in the images: a file or a directory."),
    ] = None,
    previous: Annotated[
        Path | None, Option("--model", metavar="MODEL", help="Also learn from the examples that this model stores.")
    ] = None,
    contour: Annotated[
        Path | None, Option(metavar="FILE", help="A rough outline (ROI or mask) drawn on MODEL_template.png.")
    ] = None,
    threshold: common.Threshold = None,
    polarity: common.PolarityOption = None,
    preset: common.PresetOption = None,
    separate_stain: Annotated[
        bool | None, Option(help="Match on the nuclear stain alone, or on every colour. Default: as in the preset.")
    ] = None,
    channel: common.Channel = None,
    axes: common.Axes = None,
    pixel_size: common.PixelSize = None,
    z: common.ZModeOption = None,
    recursive: common.Recursive = None,
    overwrite: common.Overwrite = False,
    threads: common.Threads = None,
) -> None:
    """Adapt the default method to example nuclei, or to fully labelled images.

    Also writes MODEL_training.png, in which a wrong box is easy to see, and the mean template, MODEL_template.png.
    """
    from nucseg import Model, io
    from nucseg.batch import training
    from nucseg.core.atomic import write_atomically
    from nucseg.io.annotations import is_annotation_file

    options = Options(channel=channel, axes=axes, pixel_size=pixel_size, z=z or "3d", threshold=threshold)
    out = out if out.suffix or out.is_dir() else out.with_suffix(".npz")
    overview, template = (out.parent / f"{out.stem}_{suffix}.png" for suffix in ("training", "template"))
    common.check_replaceable([out, overview, template], overwrite)
    if auto and image:
        raise NucsegError("--auto takes the images themselves instead of ANNOTATIONS, and no --image")
    is_one_file = len(inputs) == 1 and (io.is_image(inputs[0]) or not inputs[0].is_dir())
    if auto or (truth and not image and not (is_one_file and is_annotation_file(inputs[0]))):
        images = training.read_unannotated_images(inputs, options, bool(recursive), truth)
    elif is_one_file:
        images = io.read_annotations(inputs[0], image, options.make_selection())
    else:
        raise NucsegError("ANNOTATIONS must be one file; to learn from images without any, give --truth or --auto")
    for target in (out, overview, template):
        sources = filter(None, [*inputs, *(one.path for one in images), truth, contour])
        if target.exists() and any(source.exists() and source.samefile(target) for source in sources):
            raise NucsegError(f"{target} is an input, and would be replaced: choose another name")
    model = training.train_images(
        images,
        model=previous and Model.load(previous),
        contour=contour,
        truth=truth and training.read_truth(truth, images),
        threshold=threshold,
        polarity=polarity,
        preset=preset or "default",
        separate_stain=separate_stain,
        threads=threads,
    )

    out.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(overview) as overview_part, write_atomically(template) as template_part:
        overview_part.write_bytes(io.encode_png(io.training_picture(model)))
        template_part.write_bytes(io.encode_png(training.render_template(model)))
        model.save(out)
    for description in dict.fromkeys(one.description for one in images):
        print_line(f"Read as: {description}")
    examples = model.adaptation.examples if model.adaptation else ()
    shapes = {shape for example in examples for shape in example.shapes}  # windows share the nuclei that they cut
    is_nucleus = [shape.is_nucleus for shape in shapes] or [True] * model.example_count
    learned = format_count(sum(is_nucleus), "nucleus", "nuclei")
    learned += f" and {format_count(is_nucleus.count(False), 'mark')} to ignore" * (not all(is_nucleus))
    print_line(
        f"Learned from {learned} in {format_count(len({one.source for one in examples} or images), 'image')}: "
        f"{model.appearance.polarity}, {model.diameter:.3g} px wide, threshold {model.threshold:.2f}"
    )
    if model.class_names:
        print_line(f"Classes: {', '.join(model.class_names)}")
    if model.validation:
        print_line(str(model.validation))
    print_line(f"Model: {out}")
    print_line(f"Check the examples in {overview}")
