"""An exclusive lock on an output directory."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nucseg.batch.store.manifest import STATE_DIRECTORY
from nucseg.core.errors import NucsegError, Parameter

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory`, creating it if necessary. The operating system releases the lock when the process ends.

    Directories that were created for the lock and stayed empty are removed again.
    """
    state = directory / STATE_DIRECTORY
    created = [path for path in (state, *state.parents) if not path.exists()]
    state.mkdir(parents=True, exist_ok=True)
    lock_path = state / "lock"
    file = lock_path.open("ab")
    try:
        if sys.platform == "win32":
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Some cluster file systems do not support locks.
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            file.close()
            raise NucsegError(
                t"another nucseg run is writing to {directory}: wait for it, or use another {Parameter('out')}"
            ) from None
    try:
        with file:
            yield
    finally:
        if created and list(state.iterdir()) == [lock_path]:
            lock_path.unlink()
            for path in created:
                if not any(path.iterdir()):
                    path.rmdir()
