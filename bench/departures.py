"""Measure what each departure from the papers changes, by undoing it alone.

    python bench/departures.py DATA template|convex [DEPARTURE ...] [--write]

docs/papers.md says what DATA must hold. --write fills the last two columns of the table in the method's page.
"""

import re
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from comparisons.as_printed import DEPARTURES, Departure
from comparisons.methods import OUTLINED_SETS
from comparisons.runs import clear_template_caches, create_process_pool
from datasets import list_images, read_pixels, read_truth
from pages import BENCHMARKS_PAGE, create_parser

import nucseg

IMAGE_COUNT = 10
BASELINE = "All of them kept"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path, help="the directory of data sets")
    parser.add_argument("method", choices=DEPARTURES)
    parser.add_argument("departures", nargs="*", help="first cells of the table; by default, all")
    parser.add_argument("--jobs", type=int, help="parallel processes; by default one per core")
    options = parser.parse_intermixed_args()
    if unknown := set(options.departures) - set(DEPARTURES[options.method]):
        parser.error(f"unknown departures {sorted(unknown)}: choose from {list(DEPARTURES[options.method])}")
    names = [BASELINE, *(options.departures or DEPARTURES[options.method])]
    page = BENCHMARKS_PAGE.with_name(f"{options.method}-method.md")
    with create_process_pool(options.jobs) as pool:
        results = pool.map(partial(measure_departure, options.data, options.method), names)
        for name, scores in zip(names, results, strict=True):
            if name == BASELINE:
                baseline, figures, number_format = scores, scores, ".3f"
            else:
                figures, number_format = scores - baseline, "+z.3f"
            cells = " | ".join(" / ".join(format(value, number_format) for value in column) for column in figures.T)
            print(f"{name:24} {cells}", flush=True)
            if options.write:
                write_last_cells(page, name, cells)


def measure_departure(data_directory: Path, method: str, name: str) -> np.ndarray:
    """Return F1 and mAP for each set, with the departure `name` undone."""
    departure = Departure() if name == BASELINE else DEPARTURES[method][name]
    clear_template_caches()
    with ExitStack() as stack:
        for arguments in departure.patches:
            stack.enter_context(patch.object(*arguments))
        return np.array([score_set(data_directory, set_name, method, departure) for set_name in OUTLINED_SETS])


def score_set(data_directory: Path, set_name: str, method: str, departure: Departure) -> tuple[float, float]:
    """Return F1 and mAP on images without a training box."""
    boxes_path = data_directory / set_name / "boxes.csv"
    paths = list_images(data_directory, set_name)
    training_paths = [path for path in paths if f"images/{path.name}," in boxes_path.read_text()]
    paths = [path for path in paths if path not in training_paths][::2][:IMAGE_COUNT]
    model = None
    if method == "template":
        examples = nucseg.io.read_examples(boxes_path)
        truths = {read_pixels(path).tobytes(): read_truth(path) for path in training_paths if departure.fits_mu}
        truth = [truths.get(image.tobytes()) for image in examples.images]
        try:
            model = nucseg.train(examples.images, examples.boxes, truth=truth, preset="published", threads=1)
        except nucseg.NucsegError as error:
            print(f"{set_name}: {error}")
            return 0.0, 0.0
    segment = partial(nucseg.segment, method=method, model=model, preset="published", threads=1)
    scores = nucseg.evaluate([*map(read_truth, paths)], [segment(read_pixels(path)) for path in paths], distances=False)
    return scores["f1"], scores["map"]


def write_last_cells(page: Path, name: str, cells: str) -> None:
    """Replace the last two cells of the table row whose first cell is `name`."""
    pattern = rf"^(\| {re.escape(name)} \|.*\|)[^|]*\|[^|]*\|$"
    text, count = re.subn(pattern, rf"\1 {cells} |", page.read_text(encoding="utf-8"), flags=re.MULTILINE)
    if count != 1:
        raise ValueError(f"{page} has {count} rows named {name!r}, expected 1")
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
