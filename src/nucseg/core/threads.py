"""Threads for kernels that release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from nucseg.core.workers import run_concurrently

# For fewer, waking a thread costs more than it saves.
_VALUES_PER_THREAD = 1 << 18

_limit: ContextVar[int | None] = ContextVar("nucseg_threads", default=None)


def get_thread_count() -> int:
    """Return the thread limit of the current call."""
    if limit := _limit.get():
        return limit
    return os.process_cpu_count() or 1


@contextmanager
def use_threads(count: int | None) -> Iterator[None]:
    """Limit the work inside the block to `count` threads; None keeps the current limit."""
    token = _limit.set(count or _limit.get())
    try:
        yield
    finally:
        _limit.reset(token)


def map_parallel[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to every item, in input order. Nested parallel calls run on one thread."""
    thread_count = min(get_thread_count(), len(items))
    if thread_count <= 1:
        return [function(item) for item in items]
    pending = deque(enumerate(items))
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}

    def process_items() -> None:
        with use_threads(1):
            while not errors:
                try:
                    index, item = pending.popleft()
                except IndexError:
                    return
                try:
                    results[index] = function(item)
                except BaseException as error:
                    errors[index] = error

    try:
        run_concurrently(process_items, thread_count)
    finally:
        pending.clear()
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(items))]


def map_ranges[Result](function: Callable[[int, int], Result], length: int, min_length: int = 1) -> list[Result]:
    """`function(start, stop)` over ``range(length)``, one span a thread, each of at least `min_length` items.

    The spans depend on the number of threads, so the items must not depend on each other.
    """
    max_parts = length // max(min_length, 1)
    if max_parts < 2:
        return [function(0, length)]
    parts = min(get_thread_count(), max_parts)
    return map_parallel(lambda part: function(length * part // parts, length * (part + 1) // parts), range(parts))


def map_row_ranges[Result](
    function: Callable[[int, int], Result], shape: tuple[int, ...], cost: int = 1
) -> list[Result]:
    """`map_ranges` over the rows of a plane, for work that reads about `cost` values for each of its pixels."""
    return map_ranges(function, shape[0], _VALUES_PER_THREAD // (cost * shape[1]))
