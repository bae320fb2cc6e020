"""Pair label files with their truth, and score them."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from nucseg.batch.inputs import make_natural_key
from nucseg.batch.messages import format_names
from nucseg.batch.names import fold_name, index_by_image_name
from nucseg.batch.series import is_by_plane
from nucseg.core.errors import NucsegError
from nucseg.core.threads import map_parallel
from nucseg.io import Frame, ImageFile, Selection, frames, get_image_stem, is_image, open_image
from nucseg.io.label_images import select_frame_labels, to_labels

_LABEL_SUFFIXES = ("_labels", "_label", "_truth", "_masks", "_mask")
_MIN_CHECKED_PIXELS = 256


def list_label_files(directory: Path) -> list[Path]:
    """Return the images in `directory` and its subdirectories, except overlays."""
    paths = []
    for path in sorted(directory.iterdir(), key=lambda path: make_natural_key(path.name)):
        if is_image(path):
            paths += [] if path.name.endswith("_overlay.png") else [path]
        elif path.is_dir() and not path.is_symlink() and not path.name.startswith("."):
            paths += list_label_files(path)
    return paths


class LabelDirectory:
    """Label images by the name of the image they belong to."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.files = list_label_files(directory)
        self._index = index_by_image_name(directory, _LABEL_SUFFIXES, self.files)

    def find_labels(self, name: str) -> Path | None:
        """Return ``NAME_labels.*`` or the like, or else ``NAME.*``, which may be the image itself."""
        matches = self._index.get(fold_name(name), [])
        suffixed = [path for path in matches if fold_name(get_image_stem(path)) != fold_name(name).rpartition("/")[2]]
        matches = [path for path in suffixed if get_image_stem(path).endswith("_labels")] or suffixed or matches
        if len(matches) > 1:
            raise NucsegError(f"both {matches[0]} and {matches[1].name} could be the labels of {name}")
        return matches[0] if matches else None


def pair_labels(truth: Path, result: Path) -> tuple[dict[str, tuple[Path, Path]], list[Path]]:
    """Return each truth file with its result, by name, and the results without truth. A missing result raises."""
    for path in (truth, result):
        if not path.exists():
            raise NucsegError(f"{path}: no such file or directory")
    if not is_label_directory(result):
        name = _list_name_variants(result.parent, result)[-1]
        truth_file = LabelDirectory(truth).find_labels(name) if is_label_directory(truth) else truth
        if truth_file is None:
            raise NucsegError(f"{truth} has no labels for {name}")
        return {name: (truth_file, result)}, []

    results = LabelDirectory(result)
    root, files = (truth, list_label_files(truth)) if is_label_directory(truth) else (truth.parent, [truth])
    if not files:
        raise NucsegError(f"{truth} has no label images")
    pairs: dict[str, tuple[Path, Path]] = {}
    missing = []
    for path in files:
        candidates = ((name, results.find_labels(name)) for name in _list_name_variants(root, path))
        name, match = next((item for item in candidates if item[1]), ("", None))
        if match is None:
            missing.append(path.name)
        elif name in pairs:
            raise NucsegError(f"both {pairs[name][0].name} and {path.name} in {truth} could be {name}'s truth")
        else:
            pairs[name] = path, match
    if missing:
        raise NucsegError(
            f"{result} has no result for {len(missing)} of {len(files)} truth images: {format_names(missing)}"
        )
    used = {match for _, match in pairs.values()}
    return pairs, [path for path in results.files if path not in used and is_label_directory(truth)]


def is_label_directory(path: Path) -> bool:
    return path.is_dir() and not is_image(path)


def _list_name_variants(root: Path, path: Path) -> list[str]:
    """Return the name of a label file, with and without a suffix such as ``_labels``."""
    name = (path.parent.relative_to(root) / get_image_stem(path)).as_posix()
    return [name, *(name[: -len(suffix)] for suffix in _LABEL_SUFFIXES if name.lower().endswith(suffix))]


def score_files(pairs: Mapping[str, tuple[Path, Path]], min_area: int = 0) -> dict[str, dict[str, float]]:
    """Return every metric of `nucseg.evaluate` for each pair of truth and result, or for each frame of a series."""
    from nucseg.metrics import evaluate

    def score_pair(name: str) -> dict[str, dict[str, float]]:
        scores = {}
        with open_image(pairs[name][0]) as truth, open_image(pairs[name][1]) as result:
            for frame, *labels in _pair_frames(truth, result):
                try:
                    scores[f"{name} {frame}" if frame else name] = evaluate(*labels, min_area=min_area)
                except NucsegError as error:
                    raise NucsegError(t"{truth.path} against {result.path}: {error}") from None
        return scores

    return {name: row for scores in map_parallel(score_pair, list(pairs)) for name, row in scores.items()}


def _pair_frames(truth: ImageFile, result: ImageFile) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each frame's name, truth and result. A time axis in one file applies to both: Fiji calls any stack z."""
    files = to_labels(truth), to_labels(result)
    (true_axes, true_shape), (axes, shape) = map(_get_layout, files)
    time_axes = next((letters for letters in (axes, true_axes) if "T" in letters and shape == true_shape), None)
    by_plane = any(file.format == "TIFF" and is_by_plane(file.path) for file in files)
    expected, actual = (frames(file, Selection(axes=time_axes, z="planes" if by_plane else "3d")) for file in files)
    if len(expected) != len(actual):
        raise NucsegError(
            f"{truth.path} and {result.path} differ in their frames: {len(expected)} against {len(actual)}"
        )
    for true_frame, frame in zip(expected, actual, strict=True):
        yield frame.name, _read_frame_labels(true_frame, truth.path), _read_frame_labels(frame, result.path)


def _get_layout(file: ImageFile) -> tuple[str, list[int]]:
    """Return the axes and the shape, without axes of length 1."""
    scene = file.scenes[0]
    return "".join(scene.axes[axis] for axis in scene.long_axes), [scene.shape[axis] for axis in scene.long_axes]


def _read_frame_labels(frame: Frame, path: Path) -> np.ndarray:
    labels = select_frame_labels(frame)
    rows = labels.reshape(-1, labels.shape[-1])[::8]
    if rows.size > _MIN_CHECKED_PIXELS and 2 * np.count_nonzero(rows[:, 1:] != rows[:, :-1]) > rows.size:
        raise NucsegError(f"{path}: this looks like an intensity image, not a label image")
    return labels
