"""Accuracy and speed of the default method on z-stacks, beside the convex method and a scikit-image pipeline."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from datasets import read_labelled_images
from pages import create_parser, report_table
from timing import measure_times_per_image

import nucseg
from nucseg.simulation import simulate_organoid

ORGANOID_SEEDS = (101, 102, 103)
ORGANOID_SIDE = 128


class StackSet(NamedTuple):
    name: str
    images: list[np.ndarray]
    truths: list[np.ndarray]
    spacing: tuple[float, float, float]


def list_sets(data_directory: Path) -> Iterator[StackSet]:
    yield StackSet("bbbc050", *read_labelled_images(data_directory, "bbbc050"), (1.75, 0.8, 0.8))
    for name, spacing in (("8_cell_stage", (2.18, 1, 1)), ("synthetic_touching", (1, 1, 1))):
        yield StackSet(name, *read_labelled_images(data_directory, "volumes", (name,)), spacing)
    for anisotropy in (1, 3, 8, 10):
        yield simulate_set(f"Organoids, {anisotropy}:1", anisotropy)
    yield simulate_set("Organoids, 3:1, noisy and fading", 3, diameter=14, packing=0.6, noise=0.2, attenuation=0.85)


def simulate_set(name: str, anisotropy: int, **options: float) -> StackSet:
    shape = ORGANOID_SIDE // anisotropy, ORGANOID_SIDE, ORGANOID_SIDE
    pairs = [simulate_organoid(shape, anisotropy=anisotropy, seed=seed, **options) for seed in ORGANOID_SEEDS]
    return StackSet(name, [image for image, _ in pairs], [truth for _, truth in pairs], (anisotropy, 1, 1))


def segment_with_skimage(stack: np.ndarray, spacing: tuple[float, float, float]) -> np.ndarray:
    """Otsu's threshold, then a watershed of the distance transform."""
    from scipy import ndimage
    from skimage import feature, filters, segmentation

    smooth = filters.gaussian(stack, (0.5, 1, 1))
    mask = smooth > filters.threshold_otsu(smooth)
    distance = ndimage.distance_transform_edt(mask, np.divide(spacing, spacing[2]))
    seeds = np.zeros(mask.shape, np.int32)
    peaks = feature.peak_local_max(distance, min_distance=4, exclude_border=False)
    seeds[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    return segmentation.watershed(-distance, seeds, mask=mask)


def measure_set(stacks: StackSet) -> list[str]:
    segment = partial(nucseg.segment, spacing=stacks.spacing, threads=1)
    peer = partial(segment_with_skimage, spacing=stacks.spacing)
    functions: list[Callable[..., Any]] = [
        segment,
        partial(segment, spacing=(1, 1, 1)),
        partial(segment, method="convex"),
        peer,
    ]
    scores = [
        nucseg.evaluate(stacks.truths, list(map(function, stacks.images)), distances=False) for function in functions
    ]
    seconds, peer_seconds = measure_times_per_image([segment, peer], stacks.images, 1)
    cells = ["{f1:.3f} / {map:.3f}".format_map(score) for score in scores]
    return [stacks.name, str(len(stacks.images)), *cells, f"{1e3 * seconds:.0f} ms", f"{seconds / peer_seconds:.2f}"]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path, help="the directory of data sets")
    arguments = parser.parse_args()
    header = ["Set", "Stacks", "Default", "Spacing unknown", "Convex", "scikit-image", "Time", "Time / scikit-image"]
    report_table("volumes", [header, *map(measure_set, list_sets(arguments.data))], arguments.write)


if __name__ == "__main__":
    main()
