"""Timers, memory measurement and the table row that the speed benchmarks share."""

import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal


@dataclass(frozen=True)
class Row:
    """A measured `value` and that of a peer, a bound or a limit, with the highest ratio that meets the target."""

    task: str
    value: float
    reference_name: str
    reference_value: float
    target_ratio: float | None = None
    remark: str = ""
    unit: Literal["s", "MB"] = "s"

    def format_cells(self) -> list[str]:
        ratio = self.value / self.reference_value
        target = (
            "" if self.target_ratio is None else f"{self.target_ratio:.3g}" + ", missed" * (ratio > self.target_ratio)
        )
        values = self._format_value(self.value), self._format_value(self.reference_value)
        return [self.task, values[0], self.reference_name, values[1], f"{ratio:.3g}", target, self.remark]

    def _format_value(self, value: float) -> str:
        if self.unit == "MB":
            return f"{value:.0f} MB"
        return f"{1e3 * value:.3g} ms" if value < 0.999 else f"{value:.3g} s"


ROW_HEADER = ["Task", "nucseg", "Reference", "Its value", "Ratio", "Target", "Remark"]


def time_call[Result](
    function: Callable[[], Result], clock: Callable[[], float] = time.perf_counter
) -> tuple[Result, float]:
    """The result and the seconds of one call."""
    start = clock()
    return function(), clock() - start


def measure_time(function: Callable[[], object], repeats: int = 5) -> float:
    """The median seconds of `function`, after one warm-up call."""
    return measure_times([function], repeats)[0]


def measure_times(functions: Sequence[Callable[[], object]], repeats: int = 5) -> list[float]:
    """As `measure_time`, with the calls interleaved so that a change in the machine's speed affects all alike."""
    _, *rounds = ([time_call(function)[1] for function in functions] for _ in range(1 + repeats))
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def measure_times_per_image(
    functions: Sequence[Callable[[Any], object]], images: Iterable[Any], repeats: int = 5
) -> list[float]:
    """For each function, the median over `images` of `measure_times`."""
    times = [measure_times([partial(function, image) for function in functions], repeats) for image in images]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def get_peak_megabytes(who: int = resource.RUSAGE_SELF) -> float:
    """The peak resident memory of this process, or of its children."""
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def call_in_new_process[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """A spawned process would inherit this one's peak memory; a child of the fork server does not."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()
