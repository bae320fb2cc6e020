"""Score nucseg and the watershed pipelines on the public sets.

    python bench/accuracy.py DATA [TABLE ...] [--training-data DIRECTORY] [--drosophila DIRECTORY] [--write]

docs/benchmarks.md gives the sources of the sets and the layout of DATA.
"""

import argparse
import csv
import itertools
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from datasets import list_images, read_labelled_images, read_pixels, read_truth, train_on_boxes
from pages import create_parser, report_table
from peers import DIAMETERS, bind_pipelines

import nucseg
from nucseg.metrics import match

SETS = ("u2os", "nih3t3", "bbbc039", "dsb_fluo", "dsb_stained", "monuseg", "epcam", "intestine")
HELD_OUT_SETS = ("nuinsseg", "tnbc")
OVERLAPS = {"p000": 0, "p015": 0.15, "p030": 0.3, "p045": 0.45, "p060": 0.6}
BBBC004_COUNT = 300
MODEL_LABELLED_COUNTS = {"speckled": 50, "photon_limited": 50, "nuclear_pores": 6}
DROSOPHILA_COUNT = 4

type Segmenter = Callable[[np.ndarray], np.ndarray]
type Rows = Iterator[list[str]]


def compute_scores(segment: Segmenter, images: list[np.ndarray], truths: list[np.ndarray]) -> tuple[float, float]:
    """Mean F1 and mAP."""
    scores = nucseg.evaluate(truths, [segment(image) for image in images], distances=False)
    return scores["f1"], scores["map"]


def format_scores(scores: tuple[float, float]) -> str:
    return "{:.3f} / {:.3f}".format(*scores)


def count_objects(labels: np.ndarray) -> int:
    return int(np.count_nonzero(np.unique(labels)))


def measure_diameter(truths: list[np.ndarray]) -> float:
    areas = np.concatenate([np.bincount(truth.ravel())[1:] for truth in truths])
    return 2 * float(np.sqrt(np.median(areas[areas > 0]) / np.pi))


def score_sets(arguments: argparse.Namespace) -> Rows:
    yield ["Set", "Images", "Default", "Better pipeline"]
    sets = [(name, name, arguments.data, ("",)) for name in SETS]
    if arguments.training_data:
        sys.path.append(str(Path(__file__).resolve().parents[1] / "scripts"))
        from fitting.datasets import HELD_OUT

        sets += [(f"{name}, held out", name, arguments.training_data, HELD_OUT) for name in HELD_OUT_SETS]
    for title, name, directory, prefixes in sets:
        images, truths = read_labelled_images(directory, name, prefixes)
        pipelines = bind_pipelines(DIAMETERS.get(name) or measure_diameter(truths))
        better = max(compute_scores(pipeline, images, truths) for pipeline in pipelines.values())
        yield [title, str(len(images)), *map(format_scores, (compute_scores(nucseg.segment, images, truths), better))]


def score_field_cases(arguments: argparse.Namespace) -> Rows:
    yield ["Case", "True nuclei", "Found", "F1 / mAP"]
    for path in list_images(arguments.data, "field_cases"):
        truth, labels = read_truth(path), nucseg.segment(read_pixels(path))
        scores = compute_scores(np.asarray, [labels], [truth])
        yield [path.stem, str(count_objects(truth)), str(count_objects(labels)), format_scores(scores)]


def count_real_cases(arguments: argparse.Namespace) -> Rows:
    yield ["Case", "Model-labelled count", "Found"]
    for name, expected in MODEL_LABELLED_COUNTS.items():
        image = read_pixels(arguments.data / "real_cases" / f"{name}.png")
        yield [name, str(expected), str(count_objects(nucseg.segment(image)))]
    if arguments.drosophila:
        counts = [count_objects(nucseg.segment(read_pixels(path))) for path in arguments.drosophila.glob("*.tif")]
        found = f"{min(counts)} to {max(counts)}, median {statistics.median(counts):g}"
        yield [f"drosophila, {len(counts)} frames", str(DROSOPHILA_COUNT), found]


def count_overlapping_nuclei(arguments: argparse.Namespace) -> Rows:
    yield ["Overlap", *map(str, OVERLAPS.values())]
    groups = [[*map(read_pixels, list_images(arguments.data, "bbbc004", (prefix,)))] for prefix in OVERLAPS]
    trained = partial(nucseg.segment, model=train_on_boxes(arguments.data, "bbbc004"))
    for title, segment in (
        bind_pipelines(DIAMETERS["bbbc004"]) | {"Default": nucseg.segment, "Trained": trained}
    ).items():
        errors = [
            np.mean([abs(count_objects(segment(image)) / BBBC004_COUNT - 1) for image in group]) for group in groups
        ]
        yield [title, *(f"{100 * (1 - error):.1f}" for error in errors)]


def score_simulated_overlaps(arguments: argparse.Namespace) -> Rows:
    yield ["Overlap", "True nuclei", "Method", "Found", "Matched", "On background"]
    simulate = partial(nucseg.simulate, diameter=20, size_spread=0.05, elongation=1.1, coverage=0.3)
    for overlap in (0.3, 0.6):
        samples = [simulate(overlap=overlap, seed=seed) for seed in range(4)]
        for title, segment in (bind_pipelines(20) | {"Default": nucseg.segment}).items():
            totals = np.zeros(4, int)
            for image, truth in samples:
                labels = segment(image)
                scores = nucseg.evaluate(truth, labels, distances=False)
                match_count = len(match(truth, labels)[0])
                totals += np.array([scores["truth_count"], scores["found_count"], match_count, scores["added"]], int)
            yield [str(overlap), str(totals[0]), title, *map(str, totals[1:])]


def score_methods(arguments: argparse.Namespace) -> Rows:
    yield ["Set", "Images", "Default", "Convex", "Trained on 20 boxes", "Trained with no boxes"]
    for name in SETS:
        images, truths = read_labelled_images(arguments.data, name)
        options = [{}, {"method": "convex"}]
        if (boxes_path := arguments.data / name / "boxes.csv").exists():
            examples = nucseg.io.read_examples(boxes_path)
            options += [{"model": nucseg.train(examples.images, boxes)} for boxes in (examples.boxes, None)]
            with boxes_path.open() as file:
                training_names = {Path(row["image"]).name for row in csv.DictReader(file)}
            is_scored = [path.name not in training_names for path in list_images(arguments.data, name)]
            images, truths = ([*itertools.compress(arrays, is_scored)] for arrays in (images, truths))
        scores = [compute_scores(partial(nucseg.segment, **keywords), images, truths) for keywords in options]
        yield [name, str(len(images)), *map(format_scores, scores), *[""] * (4 - len(scores))]


def score_transformed_images(arguments: argparse.Namespace) -> Rows:
    def make_resizer(factor: float, interpolation: int) -> Segmenter:
        return lambda array: cv2.resize(array, None, fx=factor, fy=factor, interpolation=interpolation)

    # Each has a function for the image and one for the truth.
    transforms = {
        "Original": (np.asarray, np.asarray),
        "Half size": (make_resizer(0.5, cv2.INTER_AREA), make_resizer(0.5, cv2.INTER_NEAREST_EXACT)),
        "Double size": (make_resizer(2, cv2.INTER_LINEAR), make_resizer(2, cv2.INTER_NEAREST_EXACT)),
        "Inverted": (np.invert, np.asarray),
        "x 3.7 + 1000": (lambda image: 3.7 * image + 1000, np.asarray),
    }
    yield ["Set", *transforms]
    for name in ("u2os", "bbbc039"):
        images, truths = read_labelled_images(arguments.data, name)
        scores = [
            compute_scores(nucseg.segment, [*map(transform_image, images)], [*map(transform_truth, truths)])
            for transform_image, transform_truth in transforms.values()
        ]
        yield [name, *(f"{f1:.3f}" for f1, _ in scores)]


TABLES = {
    "sets": score_sets,
    "field-cases": score_field_cases,
    "real-cases": count_real_cases,
    "counts": count_overlapping_nuclei,
    "overlaps": score_simulated_overlaps,
    "transforms": score_transformed_images,
    "methods": score_methods,
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path, help="the directory of data sets")
    parser.add_argument("tables", nargs="*", choices=TABLES, help="by default, all")
    parser.add_argument("--training-data", type=Path, help="the sets for fitting, to score their held-out images")
    parser.add_argument("--drosophila", type=Path, help="the frames of the Drosophila time-lapse")
    arguments = parser.parse_intermixed_args()
    for name in arguments.tables or TABLES:
        report_table(name, TABLES[name](arguments), arguments.write)


if __name__ == "__main__":
    main()
