"""Accuracy of the assays and of tracking on simulated truth, and the speed of `measure`.

python bench/analysis.py [ASSAY_DIRECTORY] [--only SECTION ...] [--write]

ASSAY_DIRECTORY holds translocation/, with BBBC013 fields named BBBC013_WELL_s1_w1.tif (GFP) and _w2.tif (DNA).
"""

import statistics
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from pages import create_parser, report_table
from skimage.measure import regionprops_table

import nucseg
from nucseg import simulation
from nucseg.metrics import evaluate_tracks, match

type Rows = Iterator[dict[str, Any]]

SEEDS = range(100, 103)
TRACKING_SEEDS = range(100, 110)  # about 200 divisions for each type of series
PROPERTIES_2D = (
    *("label", "centroid", "bbox", "area", "perimeter_crofton", "equivalent_diameter_area", "axis_major_length"),
    *("axis_minor_length", "eccentricity", "orientation", "solidity"),
    *("intensity_mean", "intensity_std", "intensity_min", "intensity_max"),
)


def score_translocation(directory: Path) -> Rows:
    for path in sorted((directory / "translocation").glob("*_w1.tif")):
        image = np.stack([tifffile.imread(str(path).replace("_w1.", "_w2.")), tifffile.imread(path)])
        summary = nucseg.summarize(nucseg.measure(nucseg.segment(image[0]), image, ring=4))
        ratio = summary["median_nuclear_ring_ratio_c2"][0]
        yield {"well": path.name.split("_")[1], "nuclei": summary["count"][0], "median ratio": ratio}


def score_ihc() -> Rows:
    for fraction in (0, 0.07, 0.2, 0.6, 1):
        image, truth, grades = simulation.simulate_ihc((768, 768), positive_fraction=fraction, seed=SEEDS[0])
        row = {"true % positive": 100 * np.mean(grades > 0), "true H-score": 100 * grades.mean()}
        for name, labels in (("true labels", truth), ("segmented", nucseg.segment(image))):
            summary = nucseg.summarize(nucseg.measure(labels, image), positive="dab")
            row |= {f"% positive, {name}": summary["percent_positive"][0], f"H-score, {name}": summary["h_score"][0]}
        yield row


def score_foci() -> Rows:
    cases: dict[str, dict[str, Any]] = {
        "0 to 30": {},
        "none": {"max_count": 0},
        "none, textured": {"max_count": 0, "texture": 0.2, "diffuse": 1},
        "25 to 30": {"min_count": 25},
        "peak 5 x noise": {"amplitude": 0.15, "diffuse": 0.1},
        "no diffuse signal": {"diffuse": 0},
        "peak = diffuse signal": {"diffuse": 0.6},
        "sigma 0.9 px": {"spot_sigma": 0.9, "diameter": 32},
        "sigma 3 px": {"spot_sigma": 3, "diameter": 110, "shape": (640, 640)},
        "3D, anisotropy 3": {"shape": (24, 128, 128), "diameter": 40},
    }
    for name, options in cases.items():
        errors: dict[str, list[int]] = {"true labels": [], "segmented": []}
        for seed in SEEDS:
            image, truth, counts = simulation.simulate_foci(seed=seed, **options)
            spacing = (3, 1, 1) if truth.ndim == 3 else None
            for kind, labels in zip(errors, (truth, nucseg.segment(image[0], spacing=spacing)), strict=True):
                found = nucseg.measure(labels, image, spots=1, spacing=spacing)["spot_count_c2"]
                true_ids, found_ids, _ = match(truth, labels)
                errors[kind] += np.abs(found[found_ids - 1] - counts[true_ids - 1]).tolist()
        row = {"foci per nucleus": name, "nuclei": len(errors["true labels"]), "matched": len(errors["segmented"])}
        yield row | {f"mean absolute error, {kind}": np.mean(values) for kind, values in errors.items()}


def score_tracking() -> Rows:
    combined = {"drift": (2, 4), "coverage": 0.35, "gap_rate": 0.02}
    cases: dict[str, dict[str, Any]] = {
        "divisions": {},
        "drift, crowding, gaps, divisions": combined,
        "the same, segmented": combined,
        "drift of 1.5 diameters": combined | {"drift": (10, 25), "frame_count": 12},
        "steps of 0.3 diameters": {"speed": 0.3},
        "3D, anisotropy 3": {"shape": (24, 128, 128), "anisotropy": 3, "drift": 2, "gap_rate": 0.02},
    }
    for name, options in cases.items():
        scores = []
        for seed in TRACKING_SEEDS:
            images, truth, parents = simulation.simulate_time_lapse(seed=seed, **options)
            rng = np.random.default_rng(seed)
            frames = [np.append(0, 1 + rng.permutation(frame.max()))[frame] for frame in truth]
            if "segmented" in name:
                frames = nucseg.segment(images, series=True)
            tracks = nucseg.track(
                frames, images if "segmented" in name else None, spacing=(3, 1, 1) if truth.ndim == 4 else None
            )
            scores.append(evaluate_tracks(truth, parents, tracks.labels, tracks.parents))
        yield {"series": name} | {key: np.mean([row[key] for row in scores]) for key in scores[0]}


def time_measure() -> Rows:
    for side, diameter in ((512, 24), (1024, 30), (2048, 24)):
        image, labels = nucseg.simulate((side, side), diameter=diameter)
        ours, theirs = (
            1000 * statistics.median(timeit.repeat(function, number=1, repeat=5))
            for function in (
                partial(nucseg.measure, labels, image),
                partial(regionprops_table, labels, image, PROPERTIES_2D),
            )
        )
        yield {
            "side": side,
            "nuclei": labels.max(),
            "measure, ms": ours,
            "regionprops_table, ms": theirs,
            "ratio": theirs / ours,
        }


def format_rows(rows: Rows) -> Iterator[list[str]]:
    for index, row in enumerate(rows):
        if index == 0:
            yield [name.replace("_", " ") for name in row]
        yield [f"{value:.4g}" if isinstance(value, float) else str(value) for value in row.values()]


def main() -> None:
    sections = {"ihc": score_ihc, "foci": score_foci, "tracking": score_tracking, "measure": time_measure}
    parser = create_parser(__doc__)
    parser.add_argument("assay_directory", type=Path, nargs="?")
    parser.add_argument("--only", nargs="+", choices=["translocation", *sections])
    arguments = parser.parse_args()
    if arguments.assay_directory:
        sections = {"translocation": partial(score_translocation, arguments.assay_directory)} | sections
    for name, function in sections.items():
        if name in (arguments.only or sections):
            report_table(f"analysis-{name}", format_rows(function()), arguments.write)


if __name__ == "__main__":
    main()
