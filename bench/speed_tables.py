"""`measure` and `evaluate` against scikit-image."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from datasets import list_images, read_pixels, read_truth
from skimage.measure import regionprops_table
from skimage.metrics import contingency_table
from timing import Row, measure_times

import nucseg

SAME_COLUMNS = (
    "label", "centroid", "bbox", "area", "perimeter_crofton", "equivalent_diameter_area", "axis_major_length",
    "axis_minor_length", "eccentricity", "orientation", "solidity", "intensity_mean", "intensity_std",
    "intensity_min", "intensity_max",
)  # fmt: skip


def measure_rows(data_directory: Path) -> Iterator[Row]:
    for name in ("u2os", "bbbc039", "monuseg"):
        path = list_images(data_directory, name)[0]
        image, truth = read_pixels(path), read_truth(path)
        labels = nucseg.segment(image)
        functions = [
            partial(nucseg.measure, labels, image),
            partial(regionprops_table, labels, image, SAME_COLUMNS),
            partial(nucseg.evaluate, truth, labels),
            partial(contingency_table, truth, labels),
        ]
        measuring, regionprops, evaluating, counting = measure_times(functions)
        yield Row(f"measure, {name}", measuring, "regionprops_table", regionprops, 0.1)
        yield Row(f"evaluate, {name}", evaluating, "contingency_table alone", counting)
