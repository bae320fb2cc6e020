"""The headline figures, each with its target."""

import itertools
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import speed_napari
import speed_template
from datasets import list_images, read_images, read_pixels
from memory import measure_memory
from peers import DIAMETERS, PIPELINES, bind_pipelines
from timing import (
    Row,
    call_in_new_process,
    measure_time,
    measure_times,
    measure_times_per_image,
)

import nucseg

SKIMAGE, OPENCV = PIPELINES
PIPELINE_TARGETS = {
    "u2os": (OPENCV, 0.25),
    "nih3t3": (OPENCV, 0.25),
    "bbbc039": (OPENCV, 0.5),
    "bbbc004": (OPENCV, 0.5),
    "monuseg": (SKIMAGE, 0.06),
}
# The networks get the image at the scale at which nuclei are this many pixels wide, as the default method does.
WORKING_DIAMETER = 15.5


def measure_rows(data_directory: Path, networks_python: Path | None) -> Iterator[Row]:
    yield from compare_with_pipelines(data_directory)
    if networks_python is None:
        print("No rows for StarDist and Cellpose: give --networks", file=sys.stderr)
    else:
        yield from compare_with_networks(data_directory, networks_python)
    yield measure_large_image()
    yield from compare_template_matching(data_directory)
    yield from measure_published_presets(data_directory)
    yield from itertools.islice(speed_napari.measure_rows(data_directory), 1)


def compare_with_pipelines(data_directory: Path) -> Iterator[Row]:
    for name, (peer, target) in PIPELINE_TARGETS.items():
        images = read_images(data_directory, name)[::2]
        seconds, peer_seconds = measure_times_per_image(
            [nucseg.segment, bind_pipelines(DIAMETERS[name])[peer]], images, 3
        )
        yield Row(f"Default, {name}", seconds, peer, peer_seconds, target)
    images = [image for image in read_images(data_directory, "dsb_fluo") if image.shape[:2] == (256, 256)]
    pipeline = bind_pipelines(DIAMETERS["dsb_fluo"])[OPENCV]
    seconds, peer_seconds = measure_times([partial(nucseg.segment, images), lambda: [*map(pipeline, images)]])
    yield Row(f"Default, a list of {len(images)} dsb_fluo images of 256 x 256", seconds, OPENCV, peer_seconds, 1)


def compare_with_networks(data_directory: Path, python: Path) -> Iterator[Row]:
    for name, package in (("u2os", "stardist"), ("bbbc039", "stardist"), ("monuseg", "stardist"), ("u2os", "cellpose")):
        path = list_images(data_directory, name)[0]
        image = read_pixels(path)
        shape = [str(round(size * WORKING_DIAMETER / DIAMETERS[name])) for size in image.shape[:2]]
        command = [python, Path(__file__).with_name("networks.py"), package, *shape]
        result = json.loads(call_in_new_process(subprocess.check_output, command))
        peer = f"{'StarDist 2D' if package == 'stardist' else 'Cellpose'} {result['version']}, network only"
        time_target, memory_target = (0.1, 0.2) if package == "stardist" else (None, None)
        remark = f"random weights, on {' x '.join(shape)} pixels"
        seconds, megabytes = measure_time(partial(nucseg.segment, image)), call_in_new_process(measure_memory, path)
        yield Row(f"Default, one {name} image", seconds, peer, result["seconds"], time_target, remark)
        yield Row("The same, peak memory", megabytes, peer, result["megabytes"], memory_target, "whole process", "MB")


def measure_large_image() -> Row:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "image.npy")
        np.save(path, nucseg.simulate((4096, 4096))[0])
        megabytes = call_in_new_process(measure_memory, path)
    return Row("Peak memory, 4096 x 4096, untiled", megabytes, "limit", 250, 1, "whole process", "MB")


def compare_template_matching(data_directory: Path) -> Iterator[Row]:
    import cv2

    image = read_pixels(list_images(data_directory, "u2os")[0]).astype(np.float32)
    for side in (11, 31, 75, 151):
        template = image[300 : 300 + side, 140 : 140 + side].copy()
        peer = partial(cv2.matchTemplate, image, template, cv2.TM_CCOEFF_NORMED)
        seconds, peer_seconds = measure_times([partial(nucseg.ops.match_template, image, template), peer], 25)
        yield Row(f"`ops.match_template`, {side} x {side}", seconds, "`cv2.matchTemplate`", peer_seconds, 0.4)


def measure_published_presets(data_directory: Path) -> Iterator[Row]:
    examples = nucseg.io.read_examples(data_directory / "u2os" / "boxes.csv")
    train = partial(speed_template.train_published_model, examples)
    segment = partial(nucseg.segment, examples.images[0], preset="published")
    for task, function, limit in (
        ("Chen et al. as published, one u2os image", partial(segment, model=train()), 0.4),
        ("Chen et al. as published, training on 20 boxes", train, 1),
        ("Bergeest and Rohr as published, one u2os image", partial(segment, method="convex"), 0.2),
    ):
        yield Row(task, measure_time(function, 3), "limit", limit, 1)
