"""Open an image file of any supported format."""

import importlib
import os
import re
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Self

import numpy as np

from nucseg.core.errors import NucsegError
from nucseg.io.file_groups import FileGroup, open_group_scene
from nucseg.io.lazy import Box, LazyArray
from nucseg.io.scene import Scene, translate_read_errors
from nucseg.io.wells import PlateField

_TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".svs", ".stk", ".lsm", ".qptiff")
IMAGE_SUFFIXES = (*_TIFF_SUFFIXES, ".png", ".jpg", ".jpeg", ".czi", ".nd2", ".lif", ".zarr")

_SIGNATURES = {
    "TIFF": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "PNG": (b"\x89PNG",),
    "JPEG": (b"\xff\xd8\xff",),
    "CZI": (b"ZISRAWFILE",),
    "ND2": (b"\xda\xce\xbe\x0a", b"\0\0\0\x0cjP"),
    "LIF": (b"\x70\0\0\0",),
}
_EXTRAS = {"czifile": "czi", "nd2": "nd2", "liffile": "lif", "zarr": "zarr"}  # by the library that each installs


@dataclass(frozen=True)
class ImageFile:
    """An open file. Its pixels can be read until it is closed; use it in a ``with`` block."""

    path: Path
    format: str
    scenes: tuple[Scene, ...]
    _resources: ExitStack = field(repr=False)

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def is_image(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` has the suffix of a supported format, and is not hidden."""
    path = Path(path)
    suffix = path.suffix.lower()
    return suffix in IMAGE_SUFFIXES and not path.name.startswith(".") and (suffix == ".zarr" or not path.is_dir())


def get_image_stem(path: str | os.PathLike[str]) -> str:
    """Return the file name without its suffix, which for OME files includes ".ome"."""
    return re.sub(r"(?<=.)\.ome$", "", Path(path).stem, flags=re.IGNORECASE)


def open_image(path: str | os.PathLike[str] | FileGroup) -> ImageFile:
    """Open an image, reading only its metadata.

    Parameters
    ----------
    path : path or FileGroup
        A TIFF, SVS, PNG, JPEG, CZI, ND2 or LIF file, an OME-Zarr directory, or a group of such files. The content
        determines the format, not the suffix.

    Raises
    ------
    NucsegError
        If the file is missing, damaged or of an unsupported format, or its reader is not installed.
    """
    first_path = path.paths[0] if isinstance(path, FileGroup) else Path(path)
    with translate_read_errors(first_path), ExitStack() as resources:
        format_name = _detect_format(first_path)
        if isinstance(path, FileGroup):
            scenes: tuple[Scene, ...] = (open_group_scene(path, _open_scenes, resources),)
        else:
            scenes = _open_scenes(first_path, resources)
        return ImageFile(first_path, format_name, scenes, resources.pop_all())


def is_zarr(path: Path) -> bool:
    """Return whether `path` is a Zarr group or array."""
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def list_plate_fields(path: str | os.PathLike[str]) -> list[PlateField]:
    """Return the fields of view of an OME-Zarr plate, each of which `open_image` opens; none for any other image."""
    path = Path(path)
    with translate_read_errors(path):
        return _import_reader("OME-Zarr", path).list_plate_fields(path) if is_zarr(path) else []


def _open_scenes(path: Path, resources: ExitStack) -> tuple[Scene, ...]:
    with translate_read_errors(path):
        reader = _import_reader(_detect_format(path), path)
        scenes = tuple(_translate_pixel_errors(scene, path) for scene in reader.open_scenes(path, resources))
    if not scenes:
        raise NucsegError(f"{path.name}: the file holds no image")
    return scenes


def _import_reader(format_name: str, path: Path) -> ModuleType:
    try:
        return importlib.import_module(f"nucseg.io.formats.{format_name.lower().replace('-', '_')}")
    except ModuleNotFoundError as error:
        if extra := _EXTRAS.get(error.name or ""):
            raise NucsegError(f'{path.name}: reading {format_name} needs an extra: pip install ".[{extra}]"') from None
        raise NucsegError(f"{path.name}: the {format_name} reader cannot be loaded: {error}") from error


def _detect_format(path: Path) -> str:
    if path.is_dir():
        if not is_zarr(path):
            raise NucsegError(f"{path.name}: this is a directory, not an image or OME-Zarr")
        return "OME-Zarr"
    with path.open("rb") as stream:
        header = stream.read(16)
    for format_name, signatures in _SIGNATURES.items():
        if header.startswith(signatures):
            return format_name
    if not header:
        raise NucsegError(f"{path.name}: the file is empty")
    raise NucsegError(f"{path.name}: this is not a {', '.join(_SIGNATURES)} or OME-Zarr image")


def _translate_pixel_errors(scene: Scene, path: Path) -> Scene:
    """Return `scene` with `translate_read_errors` applied to each read of its pixels."""

    def read_box(box: Box) -> np.ndarray:
        with translate_read_errors(path):
            return scene.pixels[box]

    return replace(scene, pixels=LazyArray(scene.shape, scene.dtype, read_box, scene.pixels.name, scene.pixels.chunks))
