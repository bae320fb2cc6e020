"""Assign each input a unique name for its outputs."""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from nucseg import io
from nucseg.batch.inputs import Input
from nucseg.core.errors import NucsegError

_FRAME_SUFFIX = re.compile(r"_[^\W\d_]\d+$")


def fold_name(name: str) -> str:
    """Names with the same folded form are one file on macOS or Windows."""
    return unicodedata.normalize("NFC", name).casefold()


def assign_names(inputs: Sequence[Input], previous: Mapping[Path, str], reserved: Collection[str] = ()) -> list[str]:
    """Return the shortest distinct names. An input keeps the name that a `previous` run gave it.

    Images of one name in different directories keep their directories (``a/x``, ``b/x``); in one directory, their
    suffixes (``x_tif``, ``x_png``). So does one whose folded name is `reserved`.
    """
    preferred = [image.name for image in inputs]
    directories: dict[str, set[Path]] = defaultdict(set)
    for image in inputs:
        directories[fold_name(image.name)].add(image.path.parent)
    if any(len(paths) > 1 for paths in directories.values()):
        preferred = _prefix_directories(inputs)
    counts = Counter(map(fold_name, preferred))
    taken = {fold_name(previous[image.path]) for image in inputs if image.path in previous}
    spellings = {fold_name(name): name for name in previous.values()}
    names = []
    for image, base in zip(inputs, preferred, strict=True):
        if image.path in previous:
            names.append(previous[image.path])
            continue
        if counts[fold_name(base)] > 1 or fold_name(base) in reserved:
            base += image.path.name.removeprefix(io.get_image_stem(image.path)).replace(".", "_")
        numbered = (f"{base}_{number}" for number in itertools.count(2))
        name = next(name for name in itertools.chain([base], numbered) if fold_name(name) not in taken)
        taken.add(fold_name(name))
        names.append(spellings.get(fold_name(name), name))
    return names


def find_frame_names(inputs: Sequence[Input], names: Sequence[str], selection: io.Selection) -> set[str]:
    """Return the folded names of scenes and frames, such as ``x_s1``, that could collide with an input's name."""
    prefixes = set()
    for name in map(fold_name, names):
        while match := _FRAME_SUFFIX.search(name):
            prefixes.add(name := name[: match.start()])
    taken: set[str] = set()
    for image, name in zip(inputs, names, strict=True):
        if fold_name(name) in prefixes:
            with suppress(NucsegError), io.open_image(image.source) as file:  # Its own job reports the error.
                for parts in (frame.name.split("_") for frame in io.frames(file, selection) if frame.name):
                    taken.update(fold_name("_".join([name, *parts[: end + 1]])) for end in range(len(parts)))
    return taken


def index_by_image_name(directory: Path, suffixes: Sequence[str], files: Sequence[Path]) -> dict[str, list[Path]]:
    """Index `files` by their folded path relative to `directory`, with and without each of `suffixes`."""
    index: dict[str, list[Path]] = {}
    for path in files:
        name = fold_name((path.parent.relative_to(directory) / io.get_image_stem(path)).as_posix())
        for key in {name, *(name.removesuffix(suffix) for suffix in suffixes)}:
            index.setdefault(key, []).append(path)
    return index


def _prefix_directories(inputs: Sequence[Input]) -> list[str]:
    parents = [image.path.parent.parts for image in inputs]
    common = sum(1 for _ in itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*parents, strict=False)))
    # The first part is the root or the drive, which cannot be part of a name.
    return ["/".join([*image.path.parent.parts[max(common, 1) :], image.stem]) for image in inputs]
