"""The format-independent description of a stored image."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nucseg.core.errors import NucsegError
from nucseg.io.calibration import UNCALIBRATED, Calibration
from nucseg.io.lazy import LazyArray

SCENE_LIMIT = 2**42
"""The maximum number of values in a scene."""


class PartialImageError(NucsegError):
    """The file at `path` holds only later planes of the multi-file image whose first file is `first_path`."""

    def __init__(self, path: Path, first_path: Path) -> None:
        super().__init__(path, first_path)
        self.path, self.first_path = path, first_path

    def __str__(self) -> str:
        return f"{self.path.name}: this is a part of the image that is read from {self.first_path.name}: open that file"


class PyramidLevel(NamedTuple):
    """The shape of a pyramid level, and its transformation from array indices to physical coordinates."""

    shape: tuple[int, ...]
    scale: tuple[float, ...]
    translation: tuple[float, ...]


class Multiscale(NamedTuple):
    """The geometry of an OME-Zarr image: a letter and the NGFF description of each axis, and the pyramid levels."""

    letters: str
    axes: tuple[dict[str, Any], ...]
    levels: tuple[PyramidLevel, ...]


@dataclass(frozen=True)
class Scene:
    """One image of a file, as it is stored.

    Attributes
    ----------
    axes : str
        A letter for each axis: T time, Z depth, C channel, Y, X, S colour sample, Q untagged. Any other letter is
        specific to the format, and indexes frames as T does.
    channels : tuple of str
        The channel names, if the file has any.
    palette : ndarray of uint8, shape (n, 3), optional
        The colours that the pixels index. None for a look-up table that only displays intensities.
    companions : tuple of Path
        The other files that the pixels are read from.
    warnings : tuple of str
        Defects that do not prevent reading.
    well : str, optional
    site : int, optional
        The position on a plate, such as "A01" and 1.
    multiscale : Multiscale, optional
        The geometry, for OME-Zarr.
    """

    name: str
    axes: str
    pixels: LazyArray
    channels: tuple[str, ...] = ()
    calibration: Calibration = UNCALIBRATED
    palette: np.ndarray | None = field(default=None, repr=False, compare=False)
    companions: tuple[Path, ...] = ()
    warnings: tuple[str, ...] = ()
    well: str | None = None
    site: int | None = None
    multiscale: Multiscale | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if len(self.axes) != len(self.shape):
            raise NucsegError(f"{self.pixels.name}: its axes {self.axes} do not fit its shape {self.shape}")
        if not 0 < math.prod(self.shape) <= SCENE_LIMIT:
            raise NucsegError(
                f"{self.pixels.name}: its shape {self.shape} is empty, or beyond the limit of {SCENE_LIMIT:,}"
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape

    @property
    def dtype(self) -> np.dtype:
        return self.pixels.dtype

    @property
    def sizes(self) -> dict[str, int]:
        """The length of each axis, by letter."""
        return dict(zip(self.axes, self.shape, strict=True))

    @property
    def long_axes(self) -> list[int]:
        """The indices of Y, X and every other non-singleton axis."""
        return [axis for axis, length in enumerate(self.shape) if length > 1 or self.axes[axis] in "YX"]


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception of a reader library into a `NucsegError` that names `path`."""
    try:
        yield
    except NucsegError, MemoryError:
        raise
    except FileNotFoundError as error:
        raise NucsegError(f"{error.filename or path}: no such file") from error
    except (PermissionError, IsADirectoryError) as error:
        raise NucsegError(f"{path.name}: {error.strerror}") from error
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise NucsegError(f"{path.name}: the file is damaged, truncated or of an unsupported kind ({cause})") from error


def get_color_palette(palette: np.ndarray) -> np.ndarray | None:
    """Return `palette` if it holds the image's colours; None if it is a look-up table that displays intensities."""
    if (palette == palette[:, :1]).all():
        return None if np.array_equal(palette[:, 0], np.arange(len(palette))) else palette
    is_smooth = len(palette) >= 256 and np.abs(np.diff(palette.astype(int), axis=0)).max(1).mean() < 6
    return None if is_smooth and len(np.unique(palette, axis=0)) > 128 else palette


def apply_palette(scene: Scene) -> Scene:
    """Return `scene` with its palette indices replaced by grayscale or RGB values."""
    if (palette := scene.palette) is None:
        return scene
    return apply_lookup_table(scene, palette[:, 0] if (palette == palette[:, :1]).all() else palette)


def apply_lookup_table(scene: Scene, table: np.ndarray) -> Scene:
    """Return `scene` with each value replaced by ``table[value]``. The columns of a 2D `table` become an S axis."""
    pixels = LazyArray(
        (*scene.shape, *table.shape[1:]),
        table.dtype,
        lambda box: table[:, *box[scene.pixels.ndim :]].take(scene.pixels[box[: scene.pixels.ndim]], 0, mode="clip"),
        scene.pixels.name,
    )
    return replace(scene, axes=scene.axes + "S" * (table.ndim - 1), pixels=pixels, palette=None)
