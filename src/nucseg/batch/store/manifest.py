"""The journal of an output directory: which files nucseg wrote there, from which inputs, with which configuration.

It is JSON Lines: a header, then a record per input. A later record of the same name replaces an earlier one, so an
update costs one appended line. The field names of `Header` and `Record` are the stored keys.
"""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from nucseg.batch.result import FrameSummary, WellSite
from nucseg.batch.store.fingerprint import Fingerprint
from nucseg.core.atomic import write_atomically
from nucseg.core.errors import NucsegError, Parameter

STATE_DIRECTORY = ".nucseg"
FORMAT = "nucseg manifest"
VERSION = 1
ESTIMATE_KEYS = ("plate", "estimates")


@dataclass(frozen=True)
class Header:
    """The latest run that wrote any output.

    Attributes
    ----------
    recipe : dict
        The configuration: everything but the input that determines a result.
    generation : int
        Incremented by each run with `overwrite`.
    redoing : bool
        Whether that run is unfinished.
    tables : dict
        The digest of each run-level table, to detect edits.
    undone : list
        The source, name, status and message of each input that has a row in the summary, but no record.
    """

    recipe: dict[str, Any]
    generation: int = 0
    redoing: bool = False
    tables: dict[str, str] = field(default_factory=dict)
    undone: list[list[str]] = field(default_factory=list)

    def list_changes(self, config: dict[str, Any]) -> list[str]:
        """Return the keys of `config`, estimates aside, that the stored results were not made with."""
        if self.recipe.keys() != config.keys():  # Another release, whatever its version number.
            return ["nucseg"]
        return [name for name in config if name not in ESTIMATE_KEYS and self.recipe[name] != config[name]]


@dataclass(frozen=True, slots=True)
class Record:
    """The results of one input. Until it is `complete`, it only reserves the paths in `files`.

    `image` is the fingerprint of the input's first file, and `companions` has those of its other files.
    `group_size` is the number of files that were grouped by name.
    """

    name: str
    source: str
    recipe_key: str
    generation: int
    files: dict[str, Fingerprint | None]
    complete: bool = False
    image: Fingerprint | None = None
    mask: Fingerprint | None = None
    companions: dict[str, Fingerprint] = field(default_factory=dict)
    exports: list[str] = field(default_factory=list)
    frames: tuple[FrameSummary, ...] = ()
    warnings: str = ""
    seconds: float = 0.0
    group_size: int = 1
    well_site: WellSite | None = None

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Record:
        if any(Path(path).anchor or ".." in Path(path).parts for path in stored["files"]):
            raise ValueError("an output path is outside the output directory")
        parsed: dict[str, Any] = {name: stored[name] and Fingerprint(*stored[name]) for name in ("image", "mask")}
        for name in ("files", "companions"):
            parsed[name] = {path: values and Fingerprint(*values) for path, values in stored.get(name, {}).items()}
        parsed["frames"] = tuple(FrameSummary(**frame) for frame in stored["frames"])
        parsed["well_site"] = stored.get("well_site") and WellSite(*stored["well_site"])
        return cls(**stored | parsed)


class Manifest:
    """The manifest of `directory`; empty if nucseg has written nothing there."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / STATE_DIRECTORY / "manifest.jsonl"
        self.header: Header | None = None
        self.records: dict[str, Record] = {}
        if os.path.exists(self.path):
            try:
                self._read_file()
            except NucsegError:
                raise
            except ValueError, TypeError, KeyError, AttributeError:
                raise NucsegError(
                    t"{self.path} is damaged: delete it and run again with {Parameter('overwrite', True)}"
                ) from None

    def _read_file(self) -> None:
        with self.path.open("rb") as lines:
            header = json.loads(lines.readline())
            if (header.pop("format"), header.pop("version")) != (FORMAT, VERSION):
                raise NucsegError(
                    t"{self.path} was written by a newer nucseg: upgrade, or use another {Parameter('out')}"
                )
            self.header = Header(**header)
            for line in lines:
                if line.endswith(b"\n"):  # A kill or a full disk may have truncated the last line.
                    record = Record.from_dict(json.loads(line))
                    self.records[record.name] = record

    def rewrite_file(self, header: Header) -> None:
        """Store `header` and one line per record. Call this before the first `append_record`."""
        with write_atomically(self.path) as partial, partial.open("wb") as file:
            file.write(_encode_line({"format": FORMAT, "version": VERSION} | asdict(header)))
            file.writelines(map(_encode_line, self.records.values()))
        self.header = header

    def append_record(self, record: Record) -> None:
        with self.path.open("ab") as file:
            file.write(_encode_line(record))
        self.records[record.name] = record

    def list_outputs(self) -> set[str]:
        """Return every output's path, relative to the directory."""
        return {path for record in self.records.values() for path in record.files}


def _encode_line(entry: object) -> bytes:
    text = json.dumps(entry, default=lambda item: {name: getattr(item, name) for name in item.__slots__})
    return text.encode() + b"\n"
