"""Group files into images: channels, planes and time points that were saved separately."""

import itertools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from nucseg import io
from nucseg.batch.conventions import ParsedName, compile_pattern, parse_pattern_name, parse_vendor_name
from nucseg.batch.inputs import Input, make_natural_key
from nucseg.batch.messages import format_count, format_names
from nucseg.batch.options import NO_PATTERN, Options
from nucseg.core.errors import NucsegError, Parameter

_ParsedFile = tuple[Input, ParsedName]

_AXES = {"channel": "channel", "z": "plane", "time": "time point"}
_SUFFIX_CONVENTION = "channel suffix"
_WORD_CONVENTION = "channel word"
_NUMBER_CONVENTION = "frame number"
_CHANNEL_SUFFIX = re.compile(r"(.*?[^_\- ])[_\- ]+([^_\- ]+)")
_FLUOROPHORE = re.compile(
    r"dapi|hoechst\d*|draq\d|dna|[em]?[gycrb]fp|fitc|tritc|cy\d(\.5)?|m?cherry|tdtomato|tx?red|texasred|phalloidin"
    r"|(af|a|alexa|alexafluor|atto)(350|405|488|532|546|555|568|594|633|647|680|750)|ch\d+",
    re.IGNORECASE,
)
_CHANNEL_WORD = re.compile(
    r"dapi|hoechst(33342|33258)?|hoe|draq5|[gycrb]fp|fitc|tritc|cy[357]|m?cherry|tdtomato|tx?red|phalloidin|actin|tubulin"
    r"|h2ax|53bp1|rad51|ki-?67|edu|brdu|pcna|ph3",
    re.IGNORECASE,
)
_NOT_A_CHANNEL = re.compile(
    r"[a-z]?\d+|masks?|labels?|seg\w*|truth|gt|rois?|overlay|merged?|composite|rgb", re.IGNORECASE
)
# MetaXpress saves each time point and plane in a directory of its own. ZStep_0 is a projection.
_AXIS_DIRECTORY = re.compile(r"TimePoint_(?P<time>\d+)|ZStep_(?P<z>[1-9]\d*)")
_TIME_LABEL = re.compile(r"(?<![a-z])(t|tp|time|frame)[_\- ]?$", re.IGNORECASE)
_OTHER_LABEL = re.compile(r"(?<![a-z])(c|ch|channel|w|well|z|s|site|xy|pos|position)[_\- ]?$", re.IGNORECASE)


def group_inputs(files: Sequence[Input], options: Options) -> tuple[list[Input], list[str]]:
    """Return one input per image, in the order of their first files, and notes that describe the grouping."""
    if options.pattern == NO_PATTERN:
        return list(files), []
    parsed, notes = _parse_names(files, options)
    groups: dict[tuple[object, ...], list[_ParsedFile]] = defaultdict(list)
    for file, name in parsed:
        directory, name = _parse_directories(file.path.parent, name)
        key = (directory, name.convention, name.well_site and name.well_site.plate, name.name)
        groups[key if name.convention else (file.path,)].append((file, name))

    # The images of one plate, or of one directory, are expected to have the same files.
    acquisitions: dict[tuple[object, ...], list[list[_ParsedFile]]] = defaultdict(list)
    for group_key, group in groups.items():
        acquisitions[group_key[:3]].append(group)
    inputs: list[Input] = []
    for acquisition in acquisitions.values():
        expected = _find_expected_positions(acquisition)
        if all(len(group) == 1 for group in acquisition):
            inputs += [replace(file, well_site=file.well_site or name.well_site) for [(file, name)] in acquisition]
        else:
            inputs += [_make_input(group, expected) for group in acquisition]
            notes.append(_describe_acquisition(acquisition))
    order = {file.path: index for index, file in enumerate(files)}
    return sorted(inputs, key=lambda item: order[item.path]), notes


def _parse_names(files: Sequence[Input], options: Options) -> tuple[list[_ParsedFile], list[str]]:
    notes = []
    if options.pattern is not None:
        pattern, option = compile_pattern(options.pattern), Parameter("pattern", options.pattern)
        parsed = [(file, parse_pattern_name(file.stem, file.path.name, pattern)) for file in files]
        unmatched = [file.path.name for file, name in parsed if not name.convention]
        if len(unmatched) == len(files):
            raise NucsegError(t"{option} matches none of the files, such as {format_names(unmatched)}")
        if unmatched:
            notes.append(f"read as separate images, since the pattern does not match: {format_names(unmatched)}")
    else:
        parsed = [(file, _parse_default_name(file)) for file in files]
        if thumbnails := [file.path.name for file, name in parsed if name.thumbnail]:
            notes.append(f"skipped thumbnails: {format_names(thumbnails)}")
            parsed = [(file, name) for file, name in parsed if not name.thumbnail]
            if not parsed:
                raise NucsegError(f"no images; {notes[0]}")
    if options.track:
        parsed = list(_parse_frame_numbers(parsed, options))
    if options.pattern is None:
        parsed = _parse_channel_words(list(_parse_channel_suffixes(parsed)))
    return parsed, notes


def _parse_default_name(file: Input) -> ParsedName:
    name = ParsedName(file.stem) if file.well_site else parse_vendor_name(file.stem)
    return name if _is_plain_image(file.path) else ParsedName(file.stem, well_site=name.well_site)


def _is_plain_image(path: Path) -> bool:
    """OME files and the vendors' containers describe their own channels and parts."""
    return path.name.removeprefix(io.get_image_stem(path)).lower() in (".tif", ".tiff", ".stk", ".png", ".jpg", ".jpeg")


def _parse_directories(directory: Path, name: ParsedName) -> tuple[Path, ParsedName]:
    while name.convention == "ImageXpress" and (match := _AXIS_DIRECTORY.fullmatch(directory.name)):
        name = replace(name, time=int(match["time"])) if match["time"] else replace(name, z=int(match["z"]))
        directory = directory.parent
    return directory, name


def _parse_frame_numbers(parsed: Sequence[_ParsedFile], options: Options) -> Iterator[_ParsedFile]:
    """Treat the number that varies between otherwise equal names as the time point."""
    families: dict[tuple[object, ...], list[_ParsedFile]] = defaultdict(list)
    for file, name in parsed:
        if name.time is not None or name.well_site:
            yield file, name
        else:
            families[file.path.parent, file.path.suffix, *re.split(r"\d+", name.name)].append((file, name))
    for family in families.values():
        numbers = [list(re.finditer(r"\d+", name.name)) for _, name in family]
        varying = [column for column in zip(*numbers, strict=True) if len({match[0] for match in column}) > 1]
        labelled = [column for column in varying if _TIME_LABEL.search(column[0].string[: column[0].start()])]
        unlabelled = [column for column in varying if not _OTHER_LABEL.search(column[0].string[: column[0].start()])]
        if not (labelled or unlabelled) or _has_time_axis(family[0][0].path, options):
            yield from family
            continue
        for (file, name), match in zip(family, (labelled or unlabelled)[-1], strict=True):
            stem = _TIME_LABEL.sub("", name.name[: match.start()]).rstrip("_-. ") + name.name[match.end() :]
            convention = name.convention or _NUMBER_CONVENTION
            yield file, replace(name, name=stem.strip("_-. "), convention=convention, time=int(match[0]))


def _has_time_axis(path: Path, options: Options) -> bool:
    with suppress(NucsegError), io.open_image(path) as file:
        scene = file.scenes[0]
        return "T" in (options.axes or [scene.axes[axis] for axis in scene.long_axes])
    return False


def _parse_channel_suffixes(parsed: Sequence[_ParsedFile]) -> Iterator[_ParsedFile]:
    """Recognise ``NAME_DAPI`` and ``NAME_GFP``.

    A suffix is a channel if it names a fluorophore, or if it accompanies a nuclear stain in two or more images.
    """
    candidates: dict[Path, list[tuple[Input, ParsedName, str, str]]] = defaultdict(list)
    for file, name in parsed:
        eligible = name.convention in ("", _NUMBER_CONVENTION) and _is_plain_image(file.path)
        if eligible and (match := _CHANNEL_SUFFIX.fullmatch(name.name)):
            candidates[file.path.parent].append((file, name, match[1], match[2]))
        else:
            yield file, name
    for files in candidates.values():
        suffixes = {suffix for *_, suffix in files}
        channels = set(filter(_FLUOROPHORE.fullmatch, suffixes))
        stains = {suffix for suffix in channels if io.find_nuclear_channel([suffix]) is not None}
        stained = {image for _, _, image, suffix in files if suffix in stains}
        counts = Counter(suffix for image, suffix in {entry[2:] for entry in files} if image in stained)
        channels |= {suffix for suffix, count in counts.items() if count > 1 and not _NOT_A_CHANNEL.fullmatch(suffix)}
        # Files that differ in both name and suffix, such as control_DAPI and mutant_GFP, are separate images.
        channel_counts = Counter(image for image, suffix in {entry[2:] for entry in files} if suffix in channels)
        any_grouped = max(channel_counts.values(), default=0) > 1
        for file, name, image, suffix in files:
            if any_grouped and suffix in channels:
                well_site = parse_vendor_name(image).well_site
                name = replace(name, name=image, convention=_SUFFIX_CONVENTION, channel=suffix, well_site=well_site)
            yield file, name


def _parse_channel_words(parsed: list[_ParsedFile]) -> list[_ParsedFile]:
    """Recognise names that differ only in a nuclear stain against a known marker, such as ``x_DAPI_1``, ``x_GFP_1``."""
    images: dict[tuple[Path, str, str], dict[int, str]] = defaultdict(dict)
    for index, (file, name) in enumerate(parsed):
        if name.convention in ("", _NUMBER_CONVENTION) and _is_plain_image(file.path):
            for match in _CHANNEL_WORD.finditer(name.name):
                images[file.path.parent, name.name[: match.start()], name.name[match.end() :]][index] = match[0]
    # The other images of such a directory are grouped too, so that one that lacks a channel fails by name.
    channels: dict[Path, set[str]] = defaultdict(set)
    for (directory, _, _), words in images.items():
        distinct = {word.casefold() for word in words.values()}
        if len(distinct) > 1 and sum(io.find_nuclear_channel([word]) is not None for word in distinct) == 1:
            channels[directory] |= distinct
    for (directory, before, after), words in sorted(images.items(), key=lambda item: len(set(item[1].values()))):
        image = (before.rstrip("_-. ") + after if after[:1] in "_-. " else before + after).strip("_-. ")
        for index, word in words.items():
            if word.casefold() in channels[directory]:
                file, name = parsed[index]
                well_site = parse_vendor_name(image).well_site
                name = replace(name, name=image, convention=_WORD_CONVENTION, channel=word, well_site=well_site)
                parsed[index] = file, name
    return parsed


def _find_expected_positions(acquisition: Sequence[Sequence[_ParsedFile]]) -> dict[str, set[object]]:
    """Return the channels, planes and time points that at least half of the images have.

    Without wells, the images are independent stacks or series, whose lengths may differ.
    """
    expected: dict[str, set[object]] = {axis: set() for axis in _AXES}
    for axis in _AXES if acquisition[0][0][1].well_site else ["channel"]:
        counts = Counter(value for group in acquisition for value in {getattr(name, axis) for _, name in group})
        expected[axis] = {value for value, count in counts.items() if 2 * count >= len(acquisition)}
    return expected


def _make_input(group: list[_ParsedFile], expected: dict[str, set[object]]) -> Input:
    group.sort(key=lambda item: (item[1].time or 0, item[1].z or 0, make_natural_key(item[1].channel or "")))
    file, parsed = group[0]
    parents = PurePosixPath(file.name).parent.parts
    if parsed.convention == "ImageXpress":
        parents = tuple(part for part in parents if not _AXIS_DIRECTORY.fullmatch(part))
    name = "/".join([*parents, parsed.name or file.path.parent.name or "image"])
    if error := _find_duplicate_files(group) or _find_missing_files(group, expected):
        return Input(file.path, name, None, parsed.well_site, error)
    times, planes, channels = (dict.fromkeys(getattr(item, axis) for _, item in group) for axis in reversed(_AXES))
    paths = tuple(member.path for member, _ in group)
    files = io.FileGroup(name, paths, (len(times), len(planes), len(channels)), tuple(filter(None, channels)))
    return Input(file.path, name, files, parsed.well_site)


def _find_duplicate_files(group: Sequence[_ParsedFile]) -> str:
    for (file, name), (other_file, other_name) in itertools.pairwise(group):
        if all(getattr(name, axis) == getattr(other_name, axis) for axis in _AXES):
            return f"{file.path.name} and {other_file.path.name} have the same channel, plane and time point"
    return ""


def _find_missing_files(group: Sequence[_ParsedFile], expected: dict[str, set[object]]) -> str:
    """Return a message that names the positions for which `group` has no file, or an empty string."""
    present = {tuple(getattr(name, axis) for axis in _AXES) for _, name in group}
    axis_values = []
    for axis, values in zip(_AXES, zip(*present, strict=True), strict=True):
        required = expected[axis].union(values)
        if axis != "channel" and len(numbers := sorted({value for value in values if value is not None})) > 1:
            steps = [high - low for low, high in itertools.pairwise(numbers)]
            if statistics.median_low(steps) == 1:  # Consecutive numbers, and not times of acquisition.
                required.update(number + 1 for number, step in zip(numbers, steps, strict=False) if step > 1)
        axis_values.append(sorted(required, key=lambda value: make_natural_key(str(value))))
    missing = itertools.islice((item for item in itertools.product(*axis_values) if item not in present), 4)
    descriptions = [
        ", ".join(
            f"{title} {value}"
            for title, value, values in zip(_AXES.values(), position, axis_values, strict=True)
            if len(values) > 1
        )
        for position in missing
    ]
    listed = "; ".join(descriptions[:3]) + "; ..." * (len(descriptions) > 3)
    return f"its group of files is incomplete: no file for {listed}" if descriptions else ""


def _describe_acquisition(acquisition: Sequence[Sequence[_ParsedFile]]) -> str:
    names = [name for _, name in max(acquisition, key=len)]
    details = []
    if wells := {group[0][1].well_site.well for group in acquisition if group[0][1].well_site}:
        details.append(format_count(len(wells), "well"))
    if channels := sorted({name.channel for name in names if name.channel}, key=make_natural_key):
        details.append(f"channels {', '.join(channels)}")
    for axis in ("z", "time"):
        if (count := len({getattr(name, axis) for name in names})) > 1:
            details.append(format_count(count, _AXES[axis]))
    files, images = format_count(sum(map(len, acquisition)), "file"), format_count(len(acquisition), "image")
    return f"grouped {files} into {images} ({names[0].convention}): {'; '.join(details)}"
