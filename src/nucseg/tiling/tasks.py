"""Run independent tasks on this machine's threads or on a Dask cluster."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from typing import Any

from nucseg.core.errors import NucsegError
from nucseg.core.threads import get_thread_count, use_threads

Progress = Callable[[int, int], object]


def connect(address: str, timeout: float = 15) -> Any:
    """Return a Dask client for the scheduler at `address`. Use it in a ``with`` block."""
    try:
        from distributed import Client
    except ImportError:
        raise NucsegError('a scheduler needs Dask: python -m pip install "nucseg[dask]"') from None
    try:
        return Client(address, timeout=timeout, set_as_default=False)
    except (OSError, ValueError) as error:
        raise NucsegError(f"no Dask scheduler answers at {address}: {str(error).splitlines()[0]}") from None


def run_tasks[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], client: Any = None
) -> Generator[tuple[int, Result]]:
    """Yield the index and ``function(item)`` of every item, in the order in which they finish.

    Only a few items are prefetched, so memory does not grow with their number. Closing the generator drops the
    tasks that have not begun. With a Dask `client`, `function` goes to each worker once, and may run twice for an item
    if a worker dies.
    """
    if client is None:
        return _run_on_threads(function, enumerate(items))
    return _run_on_cluster(function, enumerate(items), client)


class Runner:
    """Runs the steps of one job, and reports to `progress`. An exception from `progress` cancels the job."""

    def __init__(self, client: Any = None, progress: Progress | None = None) -> None:
        self.client, self.progress = client, progress
        self.done, self.total = 0, 1

    def advance(self, steps: int) -> None:
        self.done += steps
        if self.progress:
            self.progress(self.done, self.total)

    def run_each[Item, Result](
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        callback: Callable[[int, Result], object],
        steps: int = 0,
        sequential: bool = False,
    ) -> None:
        """Pass each result to `callback` as it arrives, with its item's index, and count it as `steps`.

        Without a client, `sequential` runs one item at a time and gives it all threads, which bounds the memory.
        """
        if sequential and self.client is None:
            results: Generator[tuple[int, Result]] = ((index, function(item)) for index, item in enumerate(items))
        else:
            results = run_tasks(function, items, self.client)
        with closing(results):
            for index, result in results:
                callback(index, result)
                self.advance(steps)

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], steps: int = 0, sequential: bool = False
    ) -> list[Result]:
        """Return the results in the order of the items."""
        results: dict[int, Result] = {}
        self.run_each(function, items, results.__setitem__, steps, sequential)
        return [results[index] for index in range(len(results))]


def _run_single_threaded[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    with use_threads(1):
        return function(item)


def _run_on_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterator[tuple[int, Item]]
) -> Generator[tuple[int, Result]]:
    first = list(itertools.islice(items, 2))
    items, threads = itertools.chain(first, items), get_thread_count()
    if threads == 1 or len(first) < 2:
        yield from ((index, function(item)) for index, item in items)
        return
    pool = ThreadPoolExecutor(threads)
    running: dict[Future[Result], int] = {}
    try:
        while True:
            for index, item in itertools.islice(items, 2 * threads - len(running)):
                running[pool.submit(_run_single_threaded, function, item)] = index
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    finally:
        pool.shutdown(cancel_futures=True)


class _Opaque:
    """Keeps Dask from searching a value for tasks and keys."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _unwrap_value(wrapper: _Opaque) -> Any:
    return wrapper.content


def _run_nucseg_task(function: Callable[[Any], Any], item: _Opaque) -> Any:
    from nucseg.tiling.heap import retain_freed_memory

    with retain_freed_memory():
        return _run_single_threaded(function, item.content)


def _run_on_cluster[Item, Result](
    function: Callable[[Item], Result], items: Iterator[tuple[int, Item]], client: Any
) -> Generator[tuple[int, Result]]:
    from distributed import as_completed

    if not hasattr(client, "nthreads"):
        raise NucsegError(f"client must be a dask.distributed.Client, not {client!r}")
    # The result of a task, unlike scattered data, is recomputed when the worker that held it dies.
    shared_function = client.submit(_unwrap_value, _Opaque(function), pure=False)
    finished = as_completed(loop=client.loop, with_results=True)
    running: dict[Any, int] = {}
    max_pending = 0
    try:
        for iteration in itertools.count():
            if iteration % 32 == 0:  # the worker count can change
                max_pending = max(16, 3 * sum(client.nthreads().values()))
            for index, item in itertools.islice(items, max(max_pending - len(running), 0)):
                future = client.submit(_run_nucseg_task, shared_function, _Opaque(item), pure=False)
                running[future] = index
                finished.add(future)
            if not running:
                return
            future, result = next(finished)
            if future.cancelled():
                raise NucsegError("the Dask scheduler cancelled the work, or the connection to it was lost")
            yield running.pop(future), result
    finally:
        if running and client.status == "running":
            client.cancel(list(running))
