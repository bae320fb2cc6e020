"""Let a Dask worker reuse freed memory while it segments.

Dask starts its workers with MALLOC_TRIM_THRESHOLD_ set, after which glibc maps new pages for every array above
128 kB. The page faults add about 50 % to the run time.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameters
_DEFAULT_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD = 128 << 10, 32 << 20

_lock = threading.Lock()
_active_count = 0


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Within the block, glibc keeps freed memory; the worker's own setting is restored afterwards."""
    global _active_count
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdecimal() or "MALLOC_MMAP_THRESHOLD_" in os.environ or platform.libc_ver()[0] != "glibc":
        yield
        return
    with _lock:
        _active_count += 1
        _set_thresholds(2 * _MAX_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD)
    try:
        yield
    finally:
        with _lock:
            _active_count -= 1
            if not _active_count:
                _set_thresholds(min(int(trim), 2**31 - 1), _DEFAULT_MMAP_THRESHOLD)


def _set_thresholds(trim: int, mmap_threshold: int) -> None:
    libc = ctypes.CDLL(None)
    libc.mallopt(_TRIM_THRESHOLD, trim)
    libc.mallopt(_MMAP_THRESHOLD, mmap_threshold)
