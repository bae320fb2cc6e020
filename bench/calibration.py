"""Compare the default method's confidences with the fraction of objects that match a true nucleus.

python bench/calibration.py DATA [--write]
"""

import itertools
from pathlib import Path

import numpy as np
from accuracy import SETS
from datasets import read_labelled_images
from pages import BENCHMARKS_PAGE, create_parser, format_table, write_sections

import nucseg
from nucseg.batch.uncertainty import MIN_MEAN_CONFIDENCE
from nucseg.metrics import match

BIN_EDGES = np.array([0.0, 0.2, 0.4, 0.6, 0.8, 0.9, 1.0])


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path, help="the directory of data sets")
    arguments = parser.parse_args()
    confidences, matches, f1_scores = [], [], {True: [], False: []}
    for name in SETS:
        for image, truth in zip(*read_labelled_images(arguments.data, name), strict=True):
            found, kept = nucseg.detect(image, threshold=0), nucseg.detect(image)
            confidences.extend(found.confidence)
            matches.extend(np.isin(np.arange(1, found.count + 1), match(truth, found.labels)[1]))
            if kept.count:
                f1 = nucseg.evaluate(truth, kept.labels, distances=False)["f1"]
                f1_scores[bool(kept.confidence.mean() < MIN_MEAN_CONFIDENCE)].append(f1)
    bins = np.digitize(confidences, BIN_EDGES[1:-1])
    counts = np.bincount(bins)
    rows = [
        ["Confidence", *(f"{low:g} to {high:g}" for low, high in itertools.pairwise(BIN_EDGES))],
        ["Objects", *map(str, counts)],
        ["Mean confidence", *(f"{value:.2f}" for value in np.bincount(bins, confidences) / counts)],
        ["Fraction matched", *(f"{value:.2f}" for value in np.bincount(bins, matches) / counts)],
    ]
    text = (
        f"{format_table(rows)}\n\nThe {len(f1_scores[True])} images that are flagged as uncertain have a mean F1 of "
        f"{np.mean(f1_scores[True]):.2f}, and the other {len(f1_scores[False])} of {np.mean(f1_scores[False]):.2f}."
    )
    print(text)
    if arguments.write:
        write_sections(BENCHMARKS_PAGE.with_name("model-card.md"), {"calibration": text})


if __name__ == "__main__":
    main()
