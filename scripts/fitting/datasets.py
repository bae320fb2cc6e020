"""The real images with truth, split into fitting and validation parts."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

# The probability of each set among the real crops.
SET_WEIGHTS = {
    "dsb_fluo": 0.28,
    "dsb_stained": 0.17,
    "kromp_cells": 0.08,
    "kromp_tissue": 0.04,
    "nuinsseg": 0.23,
    "tnbc": 0.20,
}
STAINED_SETS = ("dsb_stained", "nuinsseg", "tnbc")
# File name prefixes of the organs and patients that are never fitted on.
HELD_OUT = ("human_cardia", "human_kidney", "human_placenta", "human_pylorus", "mouse_liver", "patient05", "patient10")


@dataclass(frozen=True)
class Sample:
    """A float32 image from 0 to 1, of shape (Y, X) or (Y, X, 3), with its label image. `stained` nuclei are dark."""

    image: np.ndarray
    labels: np.ndarray
    stained: bool = False


def list_images(directory: Path, set_name: str, held_out: bool = False) -> list[Path]:
    paths = sorted((directory / set_name / "images").iterdir())
    return [path for path in paths if path.name.startswith(HELD_OUT) == held_out]


def read_sample(path: Path) -> Sample:
    stained = path.parents[1].name in STAINED_SETS
    with Image.open(path) as file:
        image = np.asarray(file.convert("RGB" if stained else "F"), np.float32)
    with Image.open(path.parents[1] / "labels" / f"{path.stem}.png") as file:
        labels = np.asarray(file)
    labels = np.searchsorted(np.union1d([0], labels), labels).astype(np.int16)
    return Sample(image / (255 if stained else max(image.max(), 1)), labels, stained)


def measure_diameter(labels: np.ndarray, default: float = 20.0) -> float:
    """The geometric mean of the equivalent diameters, each weighted by itself."""
    areas = np.bincount(labels.ravel())[1:]
    diameters = 2 * np.sqrt(areas[areas > 0] / np.pi)
    return float(np.exp(np.average(np.log(diameters), weights=diameters))) if len(diameters) else default


def crop_sample(sample: Sample, side: int, rng: np.random.Generator) -> Sample:
    top, left = (rng.integers(max(size - side, 0) + 1) for size in sample.labels.shape)
    window = np.s_[top : top + side, left : left + side]
    return Sample(sample.image[window], sample.labels[window], sample.stained)
