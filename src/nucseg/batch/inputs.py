"""Expand the files, directories and lists that the user names into image files."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from nucseg import io
from nucseg.batch.lists import LIST_SUFFIXES, read_list
from nucseg.batch.messages import format_names
from nucseg.batch.options import PathLike
from nucseg.batch.result import WellSite
from nucseg.batch.store.manifest import Manifest
from nucseg.core.errors import NucsegError

# A file with the key's suffix is an output if it has a sibling with the value's, even if no manifest lists it.
_SIBLING_SUFFIXES = {
    **dict.fromkeys(("_labels.tif", "_labels.ome.zarr", "_overlay.png"), "_nuclei.csv"),
    **dict.fromkeys(("_training.png", "_template.png"), ".npz"),
}


@dataclass(frozen=True, slots=True)
class Input:
    """One image to segment.

    Attributes
    ----------
    path : Path
        Its file, or the first of `group`.
    name : str
        The name of its outputs unless another input has the same: its stem, after any subdirectories.
    group : FileGroup, optional
        Its files, if several were grouped by name.
    error : str
        Why the group cannot be read.
    """

    path: Path
    name: str
    group: io.FileGroup | None = None
    well_site: WellSite | None = None
    error: str = ""

    @property
    def stem(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def source(self) -> Path | io.FileGroup:
        return self.group or self.path

    @property
    def paths(self) -> list[Path]:
        return list(self.group.paths) if self.group else [self.path]


def collect_inputs(
    locations: Iterable[PathLike],
    *,
    recursive: bool = False,
    output_directory: Path | None = None,
    mask: PathLike | None = None,
) -> tuple[list[Input], list[str]]:
    """Return each image file once, in the given order and by name within directories, and notes on skipped files.

    A file that is named explicitly is always included, so that it fails with its own message if it is no image.
    """
    scanner = _Scanner(recursive, output_directory, mask)
    paths = [Path(location).expanduser() for location in locations]
    if not paths:
        raise NucsegError("no input was given: name an image, a directory or a list of files")
    inputs: dict[Path, Input] = {}
    for path in paths:
        for entry in read_list(path) if path.suffix.lower() in LIST_SUFFIXES and path.is_file() else [path]:
            for image in scanner.find_images(entry):
                inputs.setdefault(image.path, image)
    notes = [f"skipped {kind}: {format_names(names)}" for kind, names in scanner.skipped.items()]
    if not inputs:
        raise NucsegError("; ".join([f"no images in {', '.join(map(str, paths[:3]))}", *notes]))
    if not any(map(os.path.exists, inputs)):
        raise NucsegError(f"{next(iter(inputs))}: no such file or directory")
    return list(inputs.values()), notes


def make_natural_key(text: str) -> list[tuple[str, int]]:
    """Return a sort key that puts ``x2`` before ``x10``."""
    parts = re.findall(r"([^0-9]*)([0-9]*)", text.casefold())
    return [*((letters, int(digits or -1)) for letters, digits in parts), (text, 0)]


def _resolve_parents(path: PathLike) -> Path:
    """Return the absolute path with directory links resolved. A link to a file keeps its own name."""
    path = Path(path)
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _expand_plate(path: Path, name: str) -> list[Input]:
    """Return an input for each field of an OME-Zarr plate, or one for any other image."""
    try:
        fields = io.list_plate_fields(path) if path.is_dir() else []
    except NucsegError as error:
        return [Input(path, name, error=str(error))]
    plate = io.get_image_stem(path)
    return [
        Input(field.path, f"{name}_{field.well}_s{field.site}", well_site=WellSite(plate, field.well, field.site))
        for field in fields
    ] or [Input(path, name)]


class _Scanner:
    def __init__(self, recursive: bool, output_directory: Path | None, mask: PathLike | None) -> None:
        self.skipped: dict[str, list[str]] = defaultdict(list)
        self._recursive = recursive
        self._output_directory = output_directory
        self._mask = None if mask is None else _resolve_parents(mask)
        self._visited: set[Path] = set()
        self._outputs: dict[Path, set[str]] = {}

    def find_images(self, path: Path) -> Iterator[Input]:
        path = _resolve_parents(path)
        if path.is_dir() and not io.is_image(path):
            yield from self._scan_directory(path, "")
        elif self._is_output(path):
            self.skipped["outputs of nucseg"].append(path.name)
        elif not path.name.startswith("._"):
            yield from _expand_plate(path, io.get_image_stem(path))

    def _scan_directory(self, directory: Path, prefix: str) -> Iterator[Input]:
        if directory in self._visited:  # Links may form a cycle.
            return
        self._visited.add(directory)
        try:
            names = set(os.listdir(directory))
        except PermissionError:
            yield Input(directory, prefix.rstrip("/") or directory.name)  # It fails with a row of its own.
            return
        for name in sorted(names, key=make_natural_key):
            path = directory / name
            if name.startswith(".") or path == self._output_directory:
                continue
            siblings = [
                name.removesuffix(own) + other for own, other in _SIBLING_SUFFIXES.items() if name.endswith(own)
            ]
            if path == self._mask:
                self.skipped["masks"].append(prefix + name)
            elif self._is_output(path) or names.intersection(siblings):
                self.skipped["outputs of nucseg"].append(prefix + name)
            elif io.is_image(path):
                yield from _expand_plate(path, prefix + io.get_image_stem(path))
            elif not path.is_dir():
                self.skipped["files that are not images, or of a format that nucseg does not read"].append(
                    prefix + name
                )
            elif self._recursive:
                yield from self._scan_directory(path.resolve(), f"{prefix}{name}/")
            else:
                self.skipped["subdirectories (--recursive searches them)"].append(prefix + name)

    def _is_output(self, path: Path) -> bool:
        return path.name in self._list_outputs(path.parent)

    def _list_outputs(self, directory: Path) -> set[str]:
        """Return what any run wrote under `directory`, by its own manifest or that of an ancestor."""
        if directory not in self._outputs:
            above = self._list_outputs(directory.parent) if directory != directory.parent else set()
            prefix = directory.name + "/"
            inherited = {path.removeprefix(prefix) for path in above if path.startswith(prefix)}
            self._outputs[directory] = inherited | Manifest(directory).list_outputs()
        return self._outputs[directory]
