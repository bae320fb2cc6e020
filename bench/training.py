"""What training gains over the default method, on images that it was not trained on.

    python bench/training.py DATA [TABLE ...] [--draws N] [--write]

docs/benchmarks.md gives the sources of the sets and the layout of DATA.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from datasets import read_labelled_images
from pages import BENCHMARKS_PAGE, create_parser, report_table
from training_examples import draw_box, draw_boxes, draw_corrections, list_boxes
from training_scenes import APPEARANCES, simulate_appearance, simulate_mitoses

import nucseg
from nucseg.metrics import match

SETS = ("u2os", "nih3t3", "bbbc039", "dsb_fluo", "dsb_stained", "monuseg", "epcam", "intestine")
TISSUE_SETS = ("epcam", "intestine", "monuseg")
EXAMPLE_COUNTS = (5, 20, 100, 500, 2000)
MAX_SCORED_IMAGES = 24
CLASS_EXAMPLE_COUNT = 15

type Rows = Iterator[list[str]]
type Images = list[np.ndarray]
type Annotator = Callable[[Images, Images, np.random.Generator], dict[str, Any]]


class Trial(NamedTuple):
    """The mean F1 of the default method and of a model, and the seconds that training took."""

    default: float
    trained: float
    seconds: float


class Dataset:
    def __init__(self, images: Images, truths: Images) -> None:
        self.images, self.truths = images, truths
        self.default_scores = self.compute_scores(range(len(images)), None)

    def compute_scores(self, indices: Any, model: nucseg.Model | None) -> np.ndarray:
        results = nucseg.segment([self.images[index] for index in indices], model=model)
        pairs = zip(indices, results, strict=True)
        return np.array([nucseg.evaluate(self.truths[index], labels, distances=False)["f1"] for index, labels in pairs])

    def run_trials(self, annotate: Annotator, image_count: int, draw_count: int) -> list[Trial]:
        """Train on `image_count` random images, and score others."""
        trials = []
        for seed in range(draw_count):
            rng = np.random.default_rng(seed)
            order = rng.permutation([index for index, truth in enumerate(self.truths) if truth.any()])
            images, truths = ([items[index] for index in order[:image_count]] for items in (self.images, self.truths))
            arguments, scored = annotate(images, truths, rng), order[image_count:][:MAX_SCORED_IMAGES]
            start = time.perf_counter()
            model = nucseg.train(images, **arguments)
            seconds = time.perf_counter() - start
            trials.append(Trial(self.default_scores[scored].mean(), self.compute_scores(scored, model).mean(), seconds))
        return trials


@cache
def load_dataset(directory: Path, name: str) -> Dataset:
    return Dataset(*read_labelled_images(directory, name))


def annotate_boxes(count: int) -> Annotator:
    return lambda _, truths, rng: {"shapes": draw_boxes(truths, count, rng)}


def annotate_corrections(images: Images, truths: Images, rng: np.random.Generator) -> dict[str, Any]:
    boxes, corrections = draw_boxes(truths, 20, rng), draw_corrections(truths, nucseg.segment(images), 20, rng)
    return {"shapes": [first + second for first, second in zip(boxes, corrections, strict=True)]}


def tabulate_trials(trials: dict[str, list[Trial]]) -> Rows:
    yield ["Set", "Default", "Trained", "Gain", "Worst draw", "Errors removed", "Seconds"]
    for name, draws in trials.items():
        default, trained, seconds = np.mean(draws, axis=0)
        gains = f"{trained - default:+.3f}", f"{min(draw.trained - draw.default for draw in draws):+.3f}"
        removed = (trained - default) / (1 - default)
        yield [name, f"{default:.3f}", f"{trained:.3f}", *gains, f"{100 * removed:.0f} %", f"{seconds:.1f}"]


def score_sets(names: tuple[str, ...], annotate: Annotator, image_count: int) -> Callable[[argparse.Namespace], Rows]:
    return lambda arguments: tabulate_trials(
        {name: load_dataset(arguments.data, name).run_trials(annotate, image_count, arguments.draws) for name in names}
    )


def score_appearances(arguments: argparse.Namespace) -> Rows:
    trials = {}
    for name in APPEARANCES:
        images, truths = map(list, zip(*(simulate_appearance(name, seed) for seed in range(8)), strict=True))
        trials[name] = Dataset(images, truths).run_trials(annotate_boxes(20), 3, arguments.draws)
    return tabulate_trials(trials)


def score_classes(arguments: argparse.Namespace) -> Rows:
    """A missed or false nucleus is an error of its class too."""
    names, scores = ("interphase", "mitotic"), []
    for seed in range(arguments.draws):
        rng = np.random.default_rng(seed)
        fields = [simulate_mitoses(10 * seed + index) for index in range(8)]
        nuclei = [(index, *item) for index in range(2) for item in list_boxes(fields[index][1]).items()]
        shapes: list[list[nucseg.Shape]] = [[], []]
        for class_index, name in enumerate(names):
            members = [nucleus for nucleus in nuclei if fields[nucleus[0]][2][nucleus[1]] == class_index]
            for index, _, corners in (members[i] for i in rng.permutation(len(members))[:CLASS_EXAMPLE_COUNT]):
                shapes[index].append(draw_box(corners, rng, name))
        model = nucseg.train([field[0] for field in fields[:2]], shapes=shapes)
        matched, total = np.zeros(2), np.zeros(2)
        for image, truth, is_mitotic in fields[2:]:
            result = nucseg.detect(image, model=model)
            true_ids, found_ids, _ = match(truth, result.labels)
            found = result.classes == "mitotic"
            expected, actual = is_mitotic[true_ids], found[found_ids - 1]
            matched += 2 * np.bincount(expected[expected == actual], minlength=2)
            total += np.bincount(is_mitotic[np.unique(truth)[1:]], minlength=2) + np.bincount(found, minlength=2)
        scores.append(matched / total)
    yield ["Class", "F1", "Worst draw"]
    for name, draws in zip(names, np.transpose(scores), strict=True):
        yield [name.capitalize(), f"{draws.mean():.3f}", f"{draws.min():.3f}"]


def score_curve(arguments: argparse.Namespace) -> Rows:
    gains = {}
    for name in TISSUE_SETS:
        dataset = load_dataset(arguments.data, name)
        trials = [dataset.run_trials(annotate_boxes(count), 6, arguments.draws) for count in EXAMPLE_COUNTS]
        gains[name] = [np.mean([draw.trained - draw.default for draw in draws]) for draws in trials]
    if arguments.write:
        write_curve(BENCHMARKS_PAGE.parent / "images" / "learning-curve.png", gains)
    yield ["Set", *(f"{count:,} boxes" for count in EXAMPLE_COUNTS)]
    for name, values in gains.items():
        yield [name, *(f"{value:+.3f}" for value in values)]


def write_curve(path: Path, gains: dict[str, list[float]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.4), layout="constrained")
    panel = figure.subplots()
    for (name, values), marker in zip(gains.items(), "os^", strict=True):
        panel.plot(EXAMPLE_COUNTS, values, marker=marker, label=name)
    panel.axhline(0, color="#707070", linewidth=1)
    panel.set(xscale="log", xlabel="Boxes", ylabel="F1 above the default")
    panel.set_xticks(EXAMPLE_COUNTS, [f"{count:,}" for count in EXAMPLE_COUNTS])
    panel.grid(color="#e6e6e6")
    panel.spines[["top", "right"]].set_visible(False)
    panel.legend(frameon=False)
    figure.savefig(path, dpi=90, metadata={"Software": None})


TABLES = {
    "training-boxes": score_sets(SETS, annotate_boxes(20), 3),
    "training-corrections": score_sets(TISSUE_SETS, annotate_corrections, 3),
    "training-truth": score_sets(TISSUE_SETS, lambda _, truths, __: {"truth": truths}, 5),
    "training-curve": score_curve,
    "training-appearances": score_appearances,
    "training-classes": score_classes,
}

if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="*", choices=list(TABLES), metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--draws", type=int, default=3, help="how many random draws of examples to average")
    options = parser.parse_args()
    nucseg.train(nucseg.simulate((128, 128))[0])  # so that no trial pays for the imports
    for table in options.tables or TABLES:
        report_table(table, TABLES[table](options), options.write)
