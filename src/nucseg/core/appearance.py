"""The record of everything that is estimated from an image as a whole."""

import itertools
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, ClassVar, get_origin

from nucseg.core.settings import Polarity


@dataclass(frozen=True)
class MethodState:
    """Base class for a method's whole-image statistics: a frozen dataclass of floats and tuples of floats.

    A field is stored in `Appearance.reference` under ``PREFIX + name``, and a tuple's items under that with ``_0``...
    """

    PREFIX: ClassVar[str]


@dataclass(frozen=True)
class Appearance:
    """How nuclei look in an image. Given this, every method is local, so tiles and plates can share one.

    Attributes
    ----------
    polarity : {"bright", "dark"}
    stain : tuple of float
        Weight of each channel in the stain plane, where nuclei are bright.
    diameter : float
        Typical nucleus diameter in pixels.
    diameter_range : tuple of float
        Minimum and maximum diameter to detect.
    background, contrast, noise : float
        In the stain plane: the background level, a typical nucleus's intensity above it, and the pixel noise's
        standard deviation. The contrast is 0 if no nuclei were detected.
    tissue : bool
        Whether this is stained tissue in transmitted light.
    veil : float
        The log offset. If above 0, `stain` weights ``log(pixel + veil)``, because stains add in optical density.
    reference : dict
        The method's whole-image statistics in their stored form.
    """

    polarity: Polarity
    stain: tuple[float, ...]
    diameter: float
    diameter_range: tuple[float, float]
    background: float
    contrast: float
    noise: float
    tissue: bool = False
    veil: float = 0.0
    reference: dict[str, float] = field(default_factory=dict)

    @property
    def binning(self) -> int:
        """Pixels per working pixel along each axis, for the methods that bin the image."""
        return max(1, int(self.diameter / 20))

    def get_state[State: MethodState](self, state_type: type[State]) -> State | None:
        """Return the statistics of this type, or None if they have not been estimated."""
        values: dict[str, Any] = {}
        for member in fields(state_type):
            key = state_type.PREFIX + member.name
            if get_origin(member.type) is tuple:
                keys = itertools.takewhile(self.reference.__contains__, (f"{key}_{i}" for i in itertools.count()))
                values[member.name] = tuple(self.reference[key] for key in keys) or None
            else:
                values[member.name] = self.reference.get(key)
        return None if None in values.values() else state_type(**values)

    def with_state(self, *states: MethodState | None) -> Appearance:
        """Return a copy that also holds these statistics."""
        stored = dict(self.reference)
        for state in filter(None, states):
            for name, value in asdict(state).items():
                items = {f"{name}_{i}": item for i, item in enumerate(value)} if type(value) is tuple else {name: value}
                stored |= {state.PREFIX + key: float(item) for key, item in items.items()}
        return replace(self, reference=stored)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Appearance:
        tuples: dict[str, Any] = {name: tuple(value) for name, value in stored.items() if isinstance(value, list)}
        return cls(**stored | tuples)
