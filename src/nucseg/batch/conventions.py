"""Parse the well, site, channel, plane and time point from a file's name.

A convention is a regular expression over the stem. Its groups ``name``, ``name2``, ... concatenate to the name of
the image; ``plate``, ``well`` (or ``row`` and ``column``), ``site``, ``channel``, ``z`` and ``time`` are the fields.
"""

import re
from dataclasses import dataclass
from string import Formatter

from nucseg import io
from nucseg.batch.result import WellSite
from nucseg.core.errors import NucsegError, Parameter

_GUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_WELL = r"(?P<well>(?-i:[A-Za-p]|A[A-F])\d\d)"  # Not s01, t01 or z01.
_PLATE_WELL = rf"(?:(?P<plate>.+?)_)??{_WELL}"
_METAMORPH_CHANNEL = r"_(?:w\d(?=[a-z].)(?P<dye>[^_]+)|(?P<channel>w\d+))"

CONVENTIONS = tuple(
    (vendor, re.compile(expression, re.IGNORECASE))
    for vendor, expression in (
        (
            "ImageXpress",
            rf"(?P<name>{_PLATE_WELL}(?:_s(?P<site>\d+?))?)(?:_(?P<channel>w\d))?(?P<thumbnail>_thumb)?{_GUID}",
        ),
        (
            "ImageXpress",
            rf"(?P<name>{_PLATE_WELL}(?:_s(?P<site>\d+))?){_METAMORPH_CHANNEL}(?P<thumbnail>_thumb)?",
        ),
        (
            "ImageXpress",
            rf"(?P<plate>.+?)(?:_t(?P<time>\d+))?_{_WELL}_s(?P<site>\d+)_(?P<channel>w\d+)_z(?P<z>\d+)",
        ),
        (
            "Opera",
            r"(?P<name>r(?P<row>\d\d)c(?P<column>\d\d)f(?P<site>\d+))p(?P<z>\d+)-(?P<channel>ch\d+)"
            r"(?:sk|t)(?P<time>\d+)(?:fk\d+fl\d+)?",
        ),
        (
            "Yokogawa",
            rf"(?P<name>{_PLATE_WELL}_)T(?P<time>\d+)(?P<name2>F(?P<site>\d+))L\d+A\d+Z(?P<z>\d+)(?P<channel>C\d+)",
        ),
        (
            "InCell",
            r"(?:(?P<plate>.+)_)?(?P<well>[A-Z]{1,2} - \d+) ?\((?:fld (?P<site>\d+) ?)?"
            r"(?:wv (?P<channel>.+?))?(?: ?z (?P<z>\d+))?(?: ?time (?P<time>\d+)(?: - \d+ ms)?)?\)",
        ),
        ("ArrayScan", rf"(?P<name>{_PLATE_WELL}f(?P<site>\d+))(?P<channel>d\d+)"),
        (
            "MetaMorph",
            rf"(?P<name>.+?)(?P<thumbnail>_thumb)?{_METAMORPH_CHANNEL}(?P<name2>_s\d+)?(?:_t(?P<time>\d+))?",
        ),
    )
)
# The name of a single file that holds all channels of a site.
_SITE_FILE = re.compile(r"(?:(?P<plate>.+)_)?(?P<well>[A-P](?:0[1-9]|1\d|2[0-4]))(?:_[sf](?P<site>\d+))?")

_FIELDS = {
    "plate": r".+?",
    "name": r".+?",
    "well": r"[A-Za-z]{1,2}[ _-]*\d{1,3}",
    "row": r"[A-Za-z]{1,2}|\d{1,2}",
    "column": r"\d{1,3}",
    "site": r"\d+",
    "channel": r".+?",
    "z": r"\d+",
    "time": r"\d+",
}
_AXIS_FIELDS = ("channel", "z", "time")
_MAX_WILDCARDS = 4  # Matching time is polynomial in this number.


@dataclass(frozen=True, slots=True)
class ParsedName:
    """The image that a file belongs to, and its position in that image. `convention` is empty if none matched."""

    name: str
    convention: str = ""
    channel: str | None = None
    z: int | None = None
    time: int | None = None
    well_site: WellSite | None = None
    thumbnail: bool = False


def parse_vendor_name(stem: str) -> ParsedName:
    """Parse `stem` by the first of `CONVENTIONS` that matches."""
    for vendor, expression in CONVENTIONS:
        if match := expression.fullmatch(stem):
            return _parse_match(match, vendor)
    match = _SITE_FILE.fullmatch(stem)
    return ParsedName(stem, well_site=match and _parse_well_site(match.groupdict()))


def parse_pattern_name(stem: str, file_name: str, pattern: re.Pattern[str]) -> ParsedName:
    """Parse a file's name, with or without its suffix, by the result of `compile_pattern`."""
    match = pattern.fullmatch(stem) or pattern.fullmatch(file_name)
    if match is None:
        return ParsedName(stem)
    # The image's name is the stem without the fields that vary within an image, their labels, and the wildcards.
    dropped = {index for group in pattern.groupindex if group.startswith("drop") for index in range(*match.span(group))}
    name = "".join(character for index, character in enumerate(stem) if index not in dropped)
    fields = match.groupdict()
    channel = fields.get("channel")
    if channel and channel.isdecimal():
        channel = (fields.get("channel_label") or "c") + channel
    fields["plate"] = fields.get("plate") or fields["prefix"].strip("_-. ")
    z, time = (_parse_number(fields.get(axis)) for axis in ("z", "time"))
    return ParsedName(name.strip("_-. "), "pattern", channel, z, time, _parse_well_site(fields))


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile a pattern such as ``{well}_s{site}_w{channel}``. It matches the end of a name; ``*`` is any text."""
    option = Parameter("pattern", pattern)
    try:
        parts = [(literal, field) for literal, field, _, _ in Formatter().parse(pattern)]
    except ValueError as error:
        raise NucsegError(t"{option}: {error}") from None
    names = [field for _, field in parts if field is not None]
    if not names or len(set(names)) < len(names) or not set(names) <= _FIELDS.keys():
        choices = ", ".join(f"{{{name}}}" for name in _FIELDS)
        raise NucsegError(t"{option} must have one or more of the fields {choices}, each at most once")
    if ("row" in names) != ("column" in names):
        raise NucsegError(t"{option} must have both {{row}} and {{column}}, or neither")
    if pattern.count("*") > _MAX_WILDCARDS:
        raise NucsegError(t"{option} has more than {_MAX_WILDCARDS} wildcards")

    expression = ""
    for index, (literal, field) in enumerate(parts):
        label = re.search(r"(?:^|[_\-. ]+)([A-Za-z]{0,5})$|$", literal) if field in _AXIS_FIELDS else None
        first, *others = map(re.escape, literal[: label.start() if label else None].split("*"))
        expression += first + "".join(f"(?P<drop{index}_{number}>.*?){text}" for number, text in enumerate(others))
        if label:
            letters = label[1] or ""
            separator = re.escape(label[0].removesuffix(letters))
            expression += f"(?P<drop{index}>{separator}(?P<{field}_label>{letters})(?P<{field}>{_FIELDS[field or '']}))"
        elif field:
            expression += f"(?P<{field}>{_FIELDS[field]})"
    # The prefix is as long as possible before a free-text {channel}, and as short as possible otherwise.
    if names[0] in ("plate", "name") and not parts[0][0]:
        prefix = ""
    elif names[0] == "channel":
        prefix = ".*" if parts[0][0] else ""
    else:
        prefix = r"(?:.*?[^A-Za-z])??" if names[0] in ("well", "row") and not parts[0][0] else ".*?"
    return re.compile(f"(?P<prefix>{prefix}){expression}", re.IGNORECASE)


def _parse_match(match: re.Match[str], vendor: str) -> ParsedName:
    fields = match.groupdict()
    well_site = _parse_well_site(fields)
    if "name" in fields:
        name = fields["name"] + (fields.get("name2") or "")
    elif well_site is None:
        return ParsedName(match[0])
    else:
        name = "_".join(filter(None, (well_site.plate, well_site.well, fields["site"] and f"s{fields['site']}")))
    channel = fields.get("dye") or fields.get("channel")
    if channel and len(set(filters := channel.split(" - "))) == 1:  # InCell names excitation and emission.
        channel = filters[0]
    z, time = (_parse_number(fields.get(axis)) for axis in ("z", "time"))
    return ParsedName(name, vendor, channel, z, time, well_site, bool(fields.get("thumbnail")))


def _parse_well_site(fields: dict[str, str]) -> WellSite | None:
    row, column = fields.get("row") or "", fields.get("column") or ""
    text = f"r{row}c{int(column)}" if row.isdecimal() else re.sub(r"[ _-]", "", fields.get("well") or row + column)
    well = io.normalize_well(text)
    return WellSite(fields.get("plate") or "", well, _parse_number(fields.get("site"))) if well else None


def _parse_number(text: str | None) -> int | None:
    return int(text) if text else None
