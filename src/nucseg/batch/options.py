"""The options of a run, and the equivalent command line."""

import math
import os
import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

from nucseg.batch.messages import format_flag
from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.settings import MethodName, Polarity, Preset, Settings, Stain
from nucseg.io.calibration import Calibration, Length, parse_area, parse_length, parse_pixel_size
from nucseg.io.selection import Selection, ZMode

Estimate = Literal["image", "plate"]
LabelsFormat = Literal["tif", "zarr"]
PathLike = str | os.PathLike[str]

EXPORTS = ("overlay", "rois", "geojson", "ctc", "report")
PATH_OPTIONS = ("model", "mask", "plate_map")
NO_PATTERN = "none"


@dataclass(frozen=True)
class Options:
    """The options of ``nucseg segment``, under the same names. None means "estimate it, or read it from the file".

    Attributes
    ----------
    method, polarity, stain, threshold, preset, steps
        As in `nucseg.Settings`.
    diameter, min_area, max_area : float or str, optional
        A number of pixels, or text with a unit, such as ``"12um"`` or ``"30um2"``.
    model : path, optional
        A saved `nucseg.Model`.
    channel, axes, pixel_size, z_step, z
        How to read each file, as in `nucseg.io.Selection`.
    pattern : str, optional
        How file names group into images, such as ``"{well}_s{site}_w{channel}"``, or "none". By default, the names
        of the common high-content microscopes are recognised.
    mask : path, optional
        A mask image or ROI file, or a directory with one for each image.
    exclude_border : bool
        Drop nuclei that touch the image's edge.
    ring : float or str, optional
        The width of a cytoplasmic ring to measure, in pixels or with a unit.
    spots : str or tuple of str
        The channels in which to count foci, by name or by number from 1.
    micronuclei : bool
        Count micronuclei with their nucleus, and not as nuclei.
    positive : str or tuple of str
        Classify nuclei by ``"CHANNEL"``, ``"CHANNEL:THRESHOLD"`` or ``"dab"``.
    track : bool
        Link nuclei through the frames of a time series.
    plate_map : path, optional
        A table of the wells' treatments, to join to ``wells.csv`` and ``nuclei.csv``.
    estimate : {"image", "plate"}
        Estimate the appearance for each image, or once from a sample of the inputs.
    tile : int, optional
        Tile width in pixels. Large images are tiled without it.
    labels_format : {"tif", "zarr"}
    overlay, rois, geojson, ctc, report : bool
        Also write an overlay PNG, an ImageJ ROI zip, QuPath GeoJSON, the Cell Tracking Challenge layout, or one HTML
        page for the run.
    """

    method: MethodName = "auto"
    diameter: float | str | None = None
    polarity: Polarity | None = None
    stain: Stain | None = None
    threshold: float | None = None
    preset: Preset = "default"
    steps: int = 3
    model: PathLike | None = None

    channel: str | int | None = None
    axes: str | None = None
    pixel_size: float | str | None = None
    z_step: float | str | None = None
    z: ZMode = "3d"

    mask: PathLike | None = None
    min_area: float | str | None = None
    max_area: float | str | None = None
    exclude_border: bool = False

    estimate: Estimate = "image"
    tile: int | None = None
    labels_format: LabelsFormat = "tif"

    overlay: bool = False
    rois: bool = False
    geojson: bool = False
    report: bool = False
    ctc: bool = False

    pattern: str | None = None
    plate_map: PathLike | None = None
    ring: float | str | None = None
    spots: tuple[str, ...] = ()
    micronuclei: bool = False
    positive: tuple[str, ...] = ()
    track: bool = False

    def __post_init__(self) -> None:
        for name, value in self._normalize_values().items():
            object.__setattr__(self, name, value)
        self._check_values()
        self._check_combinations()
        self._make_settings(None if isinstance(self.diameter, str) else self.diameter)
        self.make_selection()

    def _normalize_values(self) -> dict[str, Any]:
        """Return one spelling of each value, so that equal options compare equal however they were typed."""
        values: dict[str, Any] = {}
        parsers: dict[str, Callable[[str], Length | float]] = dict.fromkeys(("diameter", "ring"), parse_length)
        parsers |= dict.fromkeys(("min_area", "max_area"), parse_area)
        parsers |= dict.fromkeys(("pixel_size", "z_step"), parse_pixel_size)
        for name, parse in parsers.items():
            if (value := getattr(self, name)) is None:
                continue
            try:
                size = parse(str(value))
            except NucsegError as error:
                raise NucsegError(t"{Parameter(name)}: {error}") from None
            values[name] = size if isinstance(size, float) else str(size) if size.micrometres else size.value
        for name in PATH_OPTIONS:
            if (value := getattr(self, name)) is not None:
                values[name] = os.path.abspath(os.path.expanduser(value))
        for name in ("method", "polarity", "stain", "preset", "z", "estimate", "labels_format"):
            if isinstance(value := getattr(self, name), str):
                values[name] = value.strip().lower()
        for name in ("spots", "positive"):
            value = getattr(self, name)
            items = value if isinstance(value, list | tuple) else [] if value is None else [value]
            values[name] = tuple(dict.fromkeys(str(item).strip() for item in items))
        if self.channel is not None:
            values["channel"] = str(self.channel)
        if self.axes is not None:
            values["axes"] = str(self.axes).upper()
        if self.pattern is not None:
            values["pattern"] = NO_PATTERN if str(self.pattern).strip().lower() == NO_PATTERN else str(self.pattern)
        return values

    def _check_values(self) -> None:
        for name, choices in (("estimate", get_args(Estimate)), ("labels_format", get_args(LabelsFormat))):
            if getattr(self, name) not in choices:
                raise NucsegError(t"{Parameter(name)} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")
        for name in ("exclude_border", "micronuclei", "track", *EXPORTS):
            if not isinstance(getattr(self, name), bool):
                raise NucsegError(t"{Parameter(name)} must be true or false, not {getattr(self, name)!r}")
        # These modules import NumPy, so they load only for options that are set.
        if self.tile is not None:
            from nucseg.tiling.plan import validate_tile_side

            validate_tile_side(self.tile)
        if self.positive or isinstance(self.ring, float):
            from nucseg.analysis import MeasurementOptions, PositiveRule

            MeasurementOptions(ring=self.ring if isinstance(self.ring, float) else None)
            for text in self.positive:
                PositiveRule.parse(text)
        if self.pattern not in (None, NO_PATTERN):
            from nucseg.batch.conventions import compile_pattern

            compile_pattern(self.pattern)

    def _check_combinations(self) -> None:
        model, convex, track = Parameter("model"), Parameter("method", "convex"), Parameter("track", True)
        if self.method == "template" and self.model is None:
            raise NucsegError(t"the template method needs {model}: make one with `nucseg train`")
        if self.method == "convex" and self.model is not None:
            raise NucsegError(t"the convex method takes no model: omit {model} or {Parameter('method')}")
        if self.steps == 1 and self.method != "convex":
            raise NucsegError(t"{Parameter('steps')} is for the convex method: set {convex}, or omit it")
        if self.preset in get_args(Preset)[1:] and self.method != "convex" and self.model is None:
            raise NucsegError(t"{Parameter('preset', self.preset)} is for the papers' methods: set {convex} or {model}")
        low, high = self.min_area, self.max_area
        if low and high is not None and type(low) is type(high) and parse_area(low).value > parse_area(high).value:
            raise NucsegError(t"{Parameter('min_area', low)} is larger than {Parameter('max_area', high)}")
        if self.ctc and not self.track:
            raise NucsegError(t"{Parameter('ctc')} exports tracks: set {track}")
        for name, value in (("z", "planes"), ("labels_format", "zarr")):
            if self.track and getattr(self, name) == value:
                raise NucsegError(t"{track} cannot be combined with {Parameter(name, value)}")

    @property
    def exports(self) -> list[str]:
        """The optional outputs that are requested."""
        return [name for name in EXPORTS if getattr(self, name)]

    def list_non_defaults(self) -> dict[str, Any]:
        """Return the options that differ from their defaults."""
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) != field.default}

    def make_selection(self) -> Selection:
        return Selection(**{field.name: getattr(self, field.name) for field in fields(Selection)})

    def make_settings(self, pixel_size: float | None) -> Settings:
        """Return the settings for an image with this pixel size."""
        return self._make_settings(convert_length(self.diameter, pixel_size))

    def _make_settings(self, diameter: float | None) -> Settings:
        values = {field.name: getattr(self, field.name) for field in fields(Settings) if field.name != "diameter"}
        return Settings(diameter=diameter, **values)

    def get_area_limits(self, calibration: Calibration, is_volume: bool) -> tuple[float | None, float | None]:
        """Return `min_area` and `max_area` in pixels or voxels."""
        low, high = (
            None if size is None else _convert_area(parse_area(size), calibration, is_volume)
            for size in (self.min_area, self.max_area)
        )
        return low, high


def convert_length(length: float | str | None, pixel_size: float | None) -> float | None:
    """Convert a length option to pixels."""
    return None if length is None else parse_length(str(length)).to_pixels(pixel_size)


def _convert_area(size: Length, calibration: Calibration, is_volume: bool) -> float:
    if size.micrometres and size.power != 2 + is_volume:
        raise NucsegError(f"sizes in {'a z-stack are in um3' if is_volume else 'a plane are in um2'}, not {size}")
    if not (size.micrometres and is_volume):
        return size.to_pixels(calibration.pixel_size)
    if calibration.spacing is None:
        raise NucsegError(
            t"a size of {size} needs the voxel size: set {Parameter('pixel_size')} and {Parameter('z_step')}"
        )
    return size.value / math.prod(calibration.spacing)


def command_line(
    inputs: Iterable[PathLike],
    out: PathLike,
    options: Options | None = None,
    *,
    recursive: bool = False,
    overwrite: bool = False,
) -> str:
    """Return the command equivalent to `run` with these arguments, quoted for a POSIX shell or for PowerShell.

    Paths are absolute, so the command works from any directory.
    """
    arguments = ["nucseg", "segment", *map(os.path.abspath, inputs), "--out", os.path.abspath(out)]
    values = (options or Options()).list_non_defaults() | {"recursive": recursive, "overwrite": overwrite}
    for name, value in values.items():
        for item in value if isinstance(value, tuple) else [value]:
            if item is not False:
                arguments += [format_flag(name)] if item is True else [format_flag(name), str(item)]
    return " ".join(map(_quote_for_powershell if os.name == "nt" else shlex.quote, arguments))


def _quote_for_powershell(argument: str) -> str:
    if re.fullmatch(r"[\w:\\/.-]+", argument):
        return argument
    # PowerShell also treats typographic apostrophes as quotes.
    return "'" + re.sub("(['\u2018-\u201b])", r"\1\1", argument) + "'"
