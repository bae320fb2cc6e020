"""Read the public sets. docs/benchmarks.md gives their sources and the directory layout."""

from pathlib import Path

import numpy as np

import nucseg
from nucseg import io


def list_images(data_directory: Path, set_name: str, prefixes: tuple[str, ...] = ("",)) -> list[Path]:
    """The image files of a set whose names start with one of `prefixes`, sorted."""
    paths = sorted((data_directory / set_name / "images").iterdir())
    return [path for path in paths if io.is_image(path) and path.name.startswith(prefixes)]


def read_truth(image_path: Path) -> np.ndarray:
    return read_pixels(next((image_path.parents[1] / "labels").glob(f"{image_path.stem}.*")))


def read_pixels(path: Path) -> np.ndarray:
    """The array as it is stored, so that nucseg and the peers get the same input."""
    import tifffile
    from PIL import Image

    return tifffile.imread(path) if path.suffix in (".tif", ".tiff") else np.array(Image.open(path))


def read_images(data_directory: Path, set_name: str) -> list[np.ndarray]:
    return [read_pixels(path) for path in list_images(data_directory, set_name)]


def read_labelled_images(
    data_directory: Path, set_name: str, prefixes: tuple[str, ...] = ("",)
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    paths = list_images(data_directory, set_name, prefixes)
    return [*map(read_pixels, paths)], [*map(read_truth, paths)]


def train_on_boxes(data_directory: Path, set_name: str) -> nucseg.Model | None:
    """A model trained on the set's boxes.csv, or None if it has none."""
    path = data_directory / set_name / "boxes.csv"
    if not path.exists():
        return None
    examples = io.read_examples(path)
    return nucseg.train(examples.images, examples.boxes)
