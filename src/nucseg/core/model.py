"""The model that training fits."""

import hashlib
import json
import os
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from nucseg.core.adaptation import Adaptation, Validation
from nucseg.core.appearance import Appearance
from nucseg.core.errors import NucsegError
from nucseg.core.model_file import make_damage_error, read_archive, write_archive
from nucseg.core.settings import DIAMETER_LIMITS, Preset, Settings, validate_pixel_size

_ARRAYS = ("template", "depth", "modes", "crops", "zooms", "ground")
_MAX_SIDE, _MAX_MODES = 1024, 64


class Pictures(NamedTuple):
    """The examples and the learned template, on one S x S grid, from 0 to 1. Colour adds a last axis of 3.

    Attributes
    ----------
    crops : ndarray, shape (n, S, S)
        The examples, aligned and brought to one size, in the order of their boxes.
    mean : ndarray, shape (S, S)
    mask : ndarray of bool, shape (S, S)
        The interior of the mean template.
    modes : ndarray, shape (k, 5, S, S)
        The mean template from -2 to +2 standard deviations along each shape mode.
    """

    crops: np.ndarray
    mean: np.ndarray
    mask: np.ndarray
    modes: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class ModelData:
    """The content of a model file, which is all that the methods need of a `nucseg.Model`.

    Attributes
    ----------
    template : ndarray, shape (C, S, S)
        The mean nucleus, with its background at 0 and its contrast at about 1.
    depth : ndarray, shape (S, S)
        The signed distance to its outline, positive inside.
    modes : ndarray, shape (k, 2, S, S)
        One standard deviation of each principal deformation.
    crops : ndarray, shape (n, C, s, s)
        The aligned examples, for display.
    zooms : ndarray, shape (n,)
        Each example's size over the template's.
    ground : ndarray, shape (C,)
        The examples' background above the black level, relative to their contrast.
    signs : tuple of int, optional
        For a model of every channel, +1 where nuclei are bright and -1 where dark. None for one of the stain alone.
    appearance : Appearance
        How nuclei looked in the training images.
    preset : {"default", "published", "published-half"}
    threshold : float
        The default minimum confidence.
    pixel_size : float, optional
        Micrometres per pixel of the training images.
    adaptation : Adaptation, optional
        None for the published presets, and for a model of format 1.
    example_indices : tuple of int
        For each of `crops`, the index of its annotation among those passed to `train`, or -1. It is not saved.
    """

    template: np.ndarray
    depth: np.ndarray
    modes: np.ndarray
    crops: np.ndarray
    zooms: np.ndarray
    ground: np.ndarray
    signs: tuple[int, ...] | None
    appearance: Appearance
    preset: Preset
    threshold: float
    pixel_size: float | None
    adaptation: Adaptation | None = None
    example_indices: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        Settings(preset=self.preset, threshold=float(self.threshold), polarity=self.appearance.polarity)
        validate_pixel_size(self.pixel_size)
        planes, side = (1 if self.signs is None else self.channels), len(self.depth)
        if not (
            self.template.shape == (planes, side, side)
            and self.depth.shape == (side, side)
            and self.modes.shape[1:] == (2, side, side)
            and self.crops.shape == (len(self.zooms), planes, *self.crops.shape[-1:] * 2)
            and self.crops.size > 0
            and (self.zooms.ndim, self.ground.shape) == (1, (planes,))
            and (self.signs is None or (len(self.signs) == planes and set(self.signs) <= {-1, 1}))
            and side <= _MAX_SIDE
            and len(self.modes) <= _MAX_MODES
        ):
            raise NucsegError("the shapes of its arrays do not agree")
        for name in _ARRAYS:
            if not np.isfinite(getattr(self, name)).all():
                raise NucsegError(f"its {name} array holds NaN or infinite values")
            getattr(self, name).flags.writeable = False
        if self.adaptation:
            self.adaptation.validate_channels(self.channels)
        if self.zooms.min() <= 0 or not 0 < self.diameter <= 2 * DIAMETER_LIMITS[1]:
            raise NucsegError("its nuclei have no usable size")

    def __repr__(self) -> str:
        return (
            f"<nucseg.Model of {self.example_count} examples, {self.diameter:.1f} px wide, {len(self.modes)} modes, "
            f"preset {self.preset}, threshold {self.threshold:.2f}>"
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelData) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Omit cached properties."""
        return type(self), tuple(getattr(self, member.name) for member in fields(self))

    @property
    def channels(self) -> int:
        """How many channels the training images had."""
        return len(self.appearance.stain)

    @property
    def example_count(self) -> int:
        return len(self.zooms)

    @property
    def networks(self) -> dict[str, np.ndarray]:
        """The layers of the model's own networks. Empty if it has none."""
        return self.adaptation.networks if self.adaptation else {}

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.adaptation.class_names if self.adaptation else ()

    @property
    def validation(self) -> Validation | None:
        return self.adaptation.validation if self.adaptation else None

    @cached_property
    def zoom(self) -> float:
        """Pixels of the training images for one of the template, for a typical nucleus."""
        return float(np.sort(self.zooms)[[(len(self.zooms) - 1) // 2, len(self.zooms) // 2]].mean())

    @cached_property
    def diameter(self) -> float:
        """The width of a disc with a typical nucleus's area, in pixels of the training images."""
        return self.zoom * float(np.sqrt(4 / np.pi * np.clip(self.depth + 0.5, 0, 1).sum()))

    @property
    def example_diameters(self) -> np.ndarray:
        """The same for each example."""
        return self.zooms * (self.diameter / self.zoom)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the content, in hexadecimal."""
        header, arrays = self._pack()
        digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
        for name, array in arrays.items():
            digest.update(f"{name}{array.shape}".encode() + array.tobytes())
        return digest.hexdigest()

    def with_threshold(self, threshold: float) -> Self:
        """Return this model with another default for the minimum confidence, from 0 to 1."""
        Settings(threshold=threshold)
        return replace(self, threshold=float(threshold))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly `path`, completely or not at all. The usual suffix is .npz."""
        write_archive(path, *self._pack())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a saved model. A damaged, foreign, newer or oversized file raises `NucsegError`."""
        header, arrays = read_archive(path)
        try:
            header["appearance"] = Appearance.from_dict(header["appearance"])
            header["signs"] = None if header["signs"] is None else tuple(header["signs"])
            if "adaptation" in header:
                header["adaptation"] = Adaptation.unpack(header["adaptation"], arrays)
            header |= {name: arrays[name].astype(np.float32, casting="no") for name in _ARRAYS}
            return cls(**header)
        except KeyError as error:
            raise make_damage_error(path, f"it lacks {error}") from None
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise make_damage_error(path, error) from None

    def _pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        header = {name: getattr(self, name) for name in ("preset", "threshold", "pixel_size", "signs")}
        header["appearance"] = self.appearance.to_dict()
        arrays = {name: getattr(self, name).astype(np.float32) for name in _ARRAYS}
        if self.adaptation:
            header["adaptation"], adapted = self.adaptation.pack()
            arrays |= adapted
        return header, arrays
