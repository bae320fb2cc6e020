"""Worker threads that are reused between calls, since starting one takes longer than many kernels do."""

import os
import threading
from collections.abc import Callable

_IDLE_TIMEOUT = 1.0  # seconds until an idle worker exits


class _Worker(threading.Thread):
    """Runs one task at a time. Whoever removes a worker from `_idle_workers` owns it."""

    def __init__(self) -> None:
        super().__init__(name="nucseg-worker", daemon=True)
        self._task: tuple[Callable[[], None], threading.Lock] | None = None
        self._has_task = threading.Lock()
        self._has_task.acquire()
        self.start()

    def submit(self, task: Callable[[], None]) -> threading.Lock:
        """Start `task`, which must not raise, and return a lock that is released when it has finished."""
        finished = threading.Lock()
        finished.acquire()
        self._task = task, finished
        self._has_task.release()
        return finished

    def stop(self) -> None:
        self._has_task.release()
        self.join()

    def run(self) -> None:
        while self._wait_for_task() and self._task:
            (task, finished), self._task = self._task, None
            task()
            del task  # frees the caller's arrays
            _idle_workers.append(self)
            finished.release()

    def _wait_for_task(self) -> bool:
        while not self._has_task.acquire(timeout=_IDLE_TIMEOUT):
            try:
                _idle_workers.remove(self)
            except ValueError:  # a caller has just taken this worker
                continue
            return False
        return True


_idle_workers: list[_Worker] = []


def run_concurrently(task: Callable[[], None], thread_count: int) -> None:
    """Run `task`, which must not raise, on this thread and on `thread_count` - 1 workers, and wait for all."""
    locks = [(_pop_idle_worker() or _Worker()).submit(task) for _ in range(thread_count - 1)]
    task()
    for finished in locks:
        finished.acquire()


def _pop_idle_worker() -> _Worker | None:
    try:
        return _idle_workers.pop()
    except IndexError:
        return None


def _stop_idle_workers() -> None:
    while worker := _pop_idle_worker():
        worker.stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_stop_idle_workers, after_in_child=_idle_workers.clear)
