"""The settings file of a run, from which it can be repeated."""

import difflib
import json
import os
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from nucseg import __version__
from nucseg.batch.options import NO_PATTERN, PATH_OPTIONS, Options, PathLike
from nucseg.batch.plate import Plate
from nucseg.batch.result import RunEstimates
from nucseg.core.atomic import write_atomically
from nucseg.core.errors import NucsegError

FORMAT = "nucseg settings"
VERSION = 1
_MAX_FILE_BYTES = 64 << 20


@dataclass(frozen=True)
class SavedRun:
    """What ``settings.json`` holds.

    Attributes
    ----------
    options : Options
    inputs : tuple of str
        The files, directories and lists that were named.
    recursive : bool
    model_digest : str, optional
        The SHA-256 of the model's content.
    plate : Plate, optional
        The appearance that was estimated once for all inputs.
    nucseg_version : str
    estimates : RunEstimates, optional
        The nuclear channel and the thresholds that were estimated once for all inputs.
    """

    options: Options
    inputs: tuple[str, ...] = ()
    recursive: bool = False
    model_digest: str | None = None
    plate: Plate | None = None
    nucseg_version: str = __version__
    estimates: RunEstimates | None = None

    def save(self, path: Path) -> None:
        text = json.dumps({"format": FORMAT, "version": VERSION} | asdict(self), indent=2, ensure_ascii=False)
        with write_atomically(path) as partial:
            partial.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")

    @classmethod
    def load(cls, path: PathLike) -> SavedRun:
        """Read a settings file, or that of an output directory. Relative paths in it start at its directory."""
        path = Path(path) / "settings.json" if Path(path).is_dir() else Path(path)
        try:
            if path.stat().st_size > _MAX_FILE_BYTES:
                raise NucsegError("too large for a settings file")
            return cls._from_dict(json.loads(path.read_bytes(), object_pairs_hook=_reject_duplicate_keys), path.parent)
        except OSError as error:
            raise NucsegError(f"{path}: {error.strerror}") from None
        except NucsegError as error:
            raise NucsegError(t"{path}: {error}") from None
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise NucsegError(f"{path}: not a valid settings file: {error}") from None

    @classmethod
    def _from_dict(cls, stored: Any, directory: Path) -> SavedRun:
        if not isinstance(stored, dict) or stored.pop("format", None) != FORMAT:
            raise NucsegError(f'not a settings file of nucseg: it lacks "format": "{FORMAT}"')
        version = stored.pop("version", None)
        if str(version) != str(VERSION):
            raise NucsegError(f"the settings are of format version {version!r}, and this nucseg reads {VERSION}")
        options = stored.setdefault("options", {})
        _check_names(stored, cls)
        _check_names(options, Options)
        if "nucseg_version" in stored:  # Runs that were saved without this option did not group files.
            options.setdefault("pattern", NO_PATTERN)
        for name in PATH_OPTIONS:
            if options.get(name) is not None:
                options[name] = directory / os.path.expanduser(options[name])
        inputs, plate = stored.get("inputs", []), stored.get("plate")
        if not isinstance(inputs, list) or not isinstance(stored.get("recursive", False), bool):
            raise NucsegError('"inputs" must be a list of paths, and "recursive" true or false')
        parsed: dict[str, Any] = {
            "options": Options(**options),
            "inputs": tuple(str(directory / os.path.expanduser(location)) for location in inputs),
            "plate": None if plate is None else Plate.from_dict(plate),
            "estimates": stored.get("estimates") and RunEstimates.from_dict(stored["estimates"]),
        }
        return cls(**stored | parsed)


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for name, value in pairs:
        if entries.setdefault(name, value) is not value and entries[name] != value:
            raise NucsegError(f"{name!r} is given twice, as {entries[name]!r} and {value!r}")
    return entries


def _check_names(stored: Any, data_class: type) -> None:
    known = [field.name for field in fields(data_class)]
    if not isinstance(stored, dict):
        raise NucsegError(f"expected names and values such as {known[0]!r}, not {stored!r}")
    for name in stored.keys() - set(known):
        hint = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(name.lower(), known, 1))
        raise NucsegError(f"{name!r} is not a setting{hint}")
