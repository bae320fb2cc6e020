"""Trained models, and how the time of each method grows with pixels, nuclei and threads."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from datasets import read_images, train_on_boxes
from timing import Row, measure_times, measure_times_per_image

import nucseg


def measure_rows(data_directory: Path) -> Iterator[Row]:
    for name in ("u2os", "bbbc039", "monuseg"):
        trained = partial(nucseg.segment, model=train_on_boxes(data_directory, name))
        seconds, default_seconds = measure_times_per_image(
            [trained, nucseg.segment], read_images(data_directory, name)[::4]
        )
        yield Row(f"Trained, {name}", seconds, "default", default_seconds)

    images = [nucseg.simulate((side, side))[0] for side in (1200, 3795)]
    images += [nucseg.simulate((2000, 2000), count=count)[0] for count in (200, 2000)]
    for title, method in (("Default", "auto"), ("Convex", "convex")):
        calls = [partial(nucseg.segment, image, method=method, threads=2) for image in images]
        small, large, sparse, dense, single_thread = measure_times([*calls, partial(calls[1], threads=1)])
        yield Row(f"{title}, 14.4 megapixels", large, "a tenth of the pixels", small, 11)
        yield Row(f"{title}, 2000 nuclei", dense, "a tenth of the nuclei", sparse, 11)
        yield Row(f"{title}, 14.4 megapixels", large, "one thread", single_thread, 1 / 1.6)
