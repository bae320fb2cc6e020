"""Pixel calibration, and the parsing of lengths and units."""

import math
import re
from dataclasses import dataclass
from typing import Any

from nucseg.core.errors import NucsegError, Parameter

_UNIT_SCALES = {
    **dict.fromkeys(("um", "micron", "micrometer", "micrometre"), 1.0),
    **dict.fromkeys(("pm", "picometer", "picometre"), 1e-6),
    **dict.fromkeys(("å", "angstrom", "ångström"), 1e-4),
    **dict.fromkeys(("nm", "nanometer", "nanometre"), 1e-3),
    **dict.fromkeys(("mm", "millimeter", "millimetre"), 1e3),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 1e4),
    **dict.fromkeys(("dm", "decimeter", "decimetre"), 1e5),
    **dict.fromkeys(("m", "meter", "metre"), 1e6),
    **dict.fromkeys(("in", "inch", "inches"), 25400.0),
    **dict.fromkeys(("ft", "foot", "feet"), 304800.0),
    "thou": 25.4,
}
# Screen and print resolutions, 72 to 2400 dpi, all imply pixels larger than this many micrometres.
MAX_TAGGED_PIXEL_SIZE = 10.5
PIXEL_UNITS = ("", "px", "pixel", "pixels")


@dataclass(frozen=True)
class Calibration:
    """Pixel width, pixel height and z step in micrometres; None where unknown.

    Attributes
    ----------
    z_ratio : float, optional
        The z step in pixel widths, for stacks that state no unit.
    """

    x: float | None = None
    y: float | None = None
    z: float | None = None
    z_ratio: float | None = None

    @property
    def pixel_size(self) -> float | None:
        """The side of a square with the pixel's area."""
        if self.x is None or self.y is None:
            return None
        return self.x if self.x == self.y else math.sqrt(self.x * self.y)

    @property
    def spacing(self) -> tuple[float, float, float] | None:
        """(z, y, x) in micrometres."""
        return (self.z, self.y, self.x) if self.z and self.y and self.x else None

    @property
    def relative_spacing(self) -> tuple[float, float, float] | None:
        """(z, y, x) in micrometres if they are known, or else in pixel widths."""
        return self.spacing or ((self.z_ratio, 1.0, 1.0) if self.z_ratio else None)

    def __str__(self) -> str:
        plane = "no pixel size"
        if self.x and self.y:
            is_square = math.isclose(self.x, self.y, rel_tol=1e-4)
            plane = f"{self.x:.4g} um/px" if is_square else f"{self.x:.4g} x {self.y:.4g} um/px"
        if self.z:
            return f"{plane}, z step {self.z:.4g} um"
        return f"{plane}, z step {self.z_ratio:.4g} px" if self.z_ratio else plane


UNCALIBRATED = Calibration()


def get_unit_scale(unit: object) -> float | None:
    """Return the micrometres in one `unit`, or None if it is not a unit of length."""
    # ImageJ escapes the micro sign, and a legacy encoding turns it into the replacement character.
    name = re.sub(r"\\u00b5|[\u00b5\u03bc\ufffd]", "u", str(unit).strip().lower())
    return _UNIT_SCALES.get(name) or (_UNIT_SCALES.get(name.removesuffix("s")) if len(name) > 3 else None)


def convert_to_micrometres(value: Any, unit: object = "um") -> float | None:
    """Convert a length from a file's metadata. Return None if it is missing, zero or not a length."""
    try:
        length = abs(float(value)) * (get_unit_scale(unit) or 0)
    except TypeError, ValueError:
        return None
    return length if 0 < length < math.inf else None


@dataclass(frozen=True)
class Length:
    """A length (`power` 1), area (2) or volume (3), in pixels or micrometres."""

    value: float
    micrometres: bool = False
    power: int = 1

    def to_pixels(self, pixel_size: float | None) -> float:
        """Convert to pixels of `pixel_size` micrometres."""
        if not self.micrometres:
            return self.value
        if pixel_size is None:
            raise NucsegError(
                t"a size of {self} needs a pixel size, and the image has none: give {Parameter('pixel_size')}"
            )
        return self.value / pixel_size**self.power

    def __str__(self) -> str:
        return f"{self.value:.12g}" + (f"um{self.power if self.power > 1 else ''}" if self.micrometres else "")


def parse_length(text: str | float) -> Length:
    """Parse a length such as "24", "24 px", "12um" or "12,5 µm"."""
    return _parse_size(str(text), (1,), "a length such as 24 (pixels) or 12um")


def parse_area(text: str | float) -> Length:
    """Parse an area such as "200", "50um2" or "50 µm²", or a volume such as "300um3"."""
    return _parse_size(str(text), (2, 3), "an area such as 200 (pixels) or 50um2")


def parse_pixel_size(text: str | float) -> float:
    """Parse micrometres from "0.5", "0.5um", "0.5 µm/px" or "500 nm"."""
    length = re.sub(r"\s*/\s*(px|pixel)\s*$", "", str(text), flags=re.IGNORECASE)
    size = _parse_size(length, (1,), "a pixel size such as 0.5um").value
    if size == 0:
        raise NucsegError("the pixel size must be above 0")
    return size


def _parse_size(text: str, powers: tuple[int, ...], expected: str) -> Length:
    match = re.fullmatch(r"\s*((?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d{1,2})?)\s*([^\d\s^²³]*)\^?([23²³]?)\s*", text.lower())
    if match:
        number, unit, exponent = match.groups()
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", number):
            raise NucsegError(f"the comma in {text!r} is ambiguous: omit it, or write a decimal point")
        value = float(number.replace(",", "."))
        power = {"": powers[0], "2": 2, "²": 2}.get(exponent, 3)
        scale = get_unit_scale(unit)
        if power in powers and (unit or not exponent) and (scale or unit in PIXEL_UNITS):
            return Length(value * (scale or 1) ** power, scale is not None, power)
    raise NucsegError(f"expected {expected}, not {text!r}")
