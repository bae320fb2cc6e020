"""Run jobs in worker processes.

A sixth to a third of the work on a file holds the GIL, so threads scale to only a few cores.
"""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool

from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.threads import use_threads

_MAX_WINDOWS_WORKERS = 61


def run_in_processes[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], worker_count: int
) -> Generator[tuple[int, Result]]:
    """As `nucseg.tiling.run_tasks`, in `worker_count` new processes. Call it on the main thread."""
    worker_count = min(worker_count, _MAX_WINDOWS_WORKERS) if os.name == "nt" else worker_count
    pool = ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), initializer=_initialize_worker)
    try:
        # Only the parent handles SIGINT, also while the workers start; they inherit this handler.
        previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            pending = {pool.submit(_call_single_threaded, function, item): index for index, item in enumerate(items)}
        finally:
            signal.signal(signal.SIGINT, previous_handler)
        for future in as_completed(pending):
            yield pending.pop(future), future.result()
    except BrokenProcessPool:
        raise NucsegError(
            t"a worker process died, possibly out of memory: run again with fewer {Parameter('threads')}"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call_single_threaded[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    with use_threads(1):
        return function(item)
