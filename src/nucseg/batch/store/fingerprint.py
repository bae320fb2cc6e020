"""Detect changes to a file or a directory."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_BLOCK_BYTES = 1 << 18


class Fingerprint(NamedTuple):
    """`stamp` is cheap and changes with every write, copy or touch; `digest` changes only with the content."""

    stamp: str
    digest: str

    @classmethod
    def from_path(cls, path: Path) -> Fingerprint:
        return cls(read_stamp(path), compute_digest(path))

    def matches_path(self, path: Path) -> bool:
        if not path.exists():
            return False
        if read_stamp(path) == self.stamp or compute_digest(path) == self.digest:
            return True
        # Older manifests store SHA-256 digests, which have no space.
        return " " not in self.digest and compute_sha256(path) == self.digest


def read_stamp(path: Path) -> str:
    if path.is_dir():
        return _hash_directory(path, read_stamp)
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def compute_digest(path: Path) -> str:
    if path.is_dir():
        return _hash_directory(path, compute_digest)
    import imagecodecs

    # A checksum detects accidental change as well as SHA-256 does, in a tenth of the time.
    checksum, size, buffer = 0, 0, bytearray(_BLOCK_BYTES)
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(buffer):
            checksum, size = imagecodecs.deflate_crc32(memoryview(buffer)[:count], checksum), size + count
    return f"{size} {checksum:08x}"


def compute_sha256(path: Path) -> str:
    if path.is_dir():
        return _hash_directory(path, compute_sha256)
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_json(value: object) -> str:
    """Return a short key for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _hash_directory(directory: Path, hash_entry: Callable[[Path], str]) -> str:
    lines = (f"{name} {hash_entry(directory / name)}" for name in sorted(os.listdir(directory)) if name != ".DS_Store")
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest()
