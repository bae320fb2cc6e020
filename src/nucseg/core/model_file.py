"""The model file: a zip of .npy arrays and one JSON header, which `numpy.load` also opens."""

import io
import json
import math
import os
import zipfile
import zlib
from typing import Any

import numpy as np

from nucseg.core.atomic import write_atomically
from nucseg.core.errors import NucsegError

FORMAT = "nucseg-model"
VERSION = 2
MAX_BYTES = 512 * 2**20  # when expanded
_MAX_HEADER_BYTES = 2**20
_HEADER = "model.json"
_STORED_TYPES = tuple(map(np.dtype, ("<f4", "<f8", "<i4", "<u2", "u1")))


def write_archive(path: str | os.PathLike[str], header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Write `arrays` and `header`. The same content gives the same bytes."""
    members = {_HEADER: json.dumps({"format": FORMAT, "version": VERSION, **header}, indent=1).encode()}
    for name, array in arrays.items():
        buffer = io.BytesIO()
        np.lib.format.write_array(buffer, np.ascontiguousarray(array), (1, 0), allow_pickle=False)
        members[f"{name}.npy"] = buffer.getvalue()
    with write_atomically(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)


def read_archive(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header, without its format and version, and the arrays."""
    try:
        with open(path, "rb") as file:
            if file.read(2) != b"PK":
                raise NucsegError(f"{path} is not a nucseg model")
            with zipfile.ZipFile(file) as archive:
                header = _read_header(archive, path)
                names = [name for name in archive.namelist() if name != _HEADER]
                return header, {name.removesuffix(".npy"): _read_array(archive, name) for name in names}
    except NucsegError:
        raise
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise NucsegError(f"cannot open the model {path}: {error.strerror}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, ValueError, RuntimeError) as error:
        raise make_damage_error(path, error) from None


def make_damage_error(path: str | os.PathLike[str], cause: object) -> NucsegError:
    return NucsegError(f"the model {path} is damaged: {' '.join(str(cause).split())}")


def _read_header(archive: zipfile.ZipFile, path: str | os.PathLike[str]) -> dict[str, Any]:
    if _HEADER not in archive.namelist():
        raise NucsegError(f"{path} is not a nucseg model")
    size = sum(member.file_size for member in archive.infolist())
    if size > MAX_BYTES or archive.getinfo(_HEADER).file_size > _MAX_HEADER_BYTES:
        raise NucsegError(
            f"the model {path} would expand to {size / 2**20:.0f} MB; "
            f"the limit is {MAX_BYTES >> 20} MB, of which {_MAX_HEADER_BYTES >> 20} MB for its header"
        )
    header = json.loads(_read_member(archive, _HEADER))
    if not isinstance(header, dict) or header.pop("format", None) != FORMAT:
        raise NucsegError(f"{path} is not a nucseg model")
    version = header.pop("version", None)
    if not isinstance(version, int) or version < 1:
        raise make_damage_error(path, f"its version is {version!r}")
    if version > VERSION:
        raise NucsegError(
            f"the model {path} has format {version}, but this nucseg reads up to {VERSION}: upgrade nucseg"
        )
    return header


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Read at most the size that the member declares, which was checked against the limit."""
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} has an unknown compression")
    with archive.open(member) as stream:
        return stream.read(member.file_size)


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    from tokenize import TokenError

    content = _read_member(archive, name)
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    try:
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    except TokenError:
        raise ValueError(f"{name} has no array header") from None
    size = dtype.itemsize * math.prod(shape)
    if dtype not in _STORED_TYPES or fortran_order or size != len(content) - stream.tell():
        raise ValueError(f"{name} is not the array of numbers that its header declares")
    array = np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape).copy()
    if dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinite values")
    return array
