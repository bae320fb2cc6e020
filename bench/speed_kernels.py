"""Each kernel of the default method against the machine's measured peak, on one thread and one H&E image."""

import importlib
import pkgutil
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from datasets import list_images, read_pixels
from threadpoolctl import threadpool_limits
from timing import Row, time_call

import nucseg
import nucseg_core
from nucseg.methods.learned import regions

_REPEATS = 9
_MIN_FRACTION = 0.002  # of the segmentation's time, for a kernel to get a row
_COPY_SIZE = 4 << 20  # bytes, like the image's working planes
# These read only the pixels near some nuclei, so only the arguments at these indices count as traffic.
_DENSE_ARGUMENTS = {
    "sample_rays": (6,),
    "redraw_regions": (0, 4),
    "keep_largest_parts": (0,),
    "trace_runs": (0,),
    "in_flat_rectangle": (1,),
}


class Call(NamedTuple):
    seconds: float
    bound_name: str
    bound_seconds: float


def measure_rows(data_directory: Path) -> Iterator[Row]:
    image = read_pixels(list_images(data_directory, "monuseg")[0])
    segment, peaks = partial(nucseg.segment, image, threads=1), measure_peaks()
    segment()
    runs = [record_calls(segment, peaks) for _ in range(_REPEATS)]
    total = statistics.median(seconds for seconds, _ in runs)
    times = {name: statistics.median(sum(c.seconds for c in calls[name]) for _, calls in runs) for name in runs[0][1]}
    for name in sorted(times, key=times.__getitem__, reverse=True):
        if times[name] > _MIN_FRACTION * total:
            calls = runs[0][1][name]
            bound = sum(call.bound_seconds for call in calls)
            yield Row(
                f"`{name}`", times[name], calls[0].bound_name, bound, remark=f"{bound / times[name]:.0%} of the peak"
            )
    rates = f"{peaks[0] / 1e9:.0f} and {peaks[1] / 1e9:.0f} billion multiply-adds a second, {peaks[2] / 1e9:.0f} GB/s"
    yield Row("All kernels", sum(times.values()), "the whole call", total, remark=f"peaks: {rates}")


def measure_peaks() -> tuple[float, float, float]:
    """Return the 16-bit and the float32 multiply-adds per second, and the bytes per second that a copy moves."""

    def measure_best_time(function: Callable[[], object]) -> float:
        return min(time_call(function, time.thread_time)[1] for _ in range(30))

    multiply = partial(nucseg_core.throughput.multiply_integers, np.ones(512, np.int16), 10_000, np.empty(16, np.int16))
    matrix, source = np.ones((384, 384), np.float32), np.ones(_COPY_SIZE, np.uint8)
    with threadpool_limits(1):
        float_rate = len(matrix) ** 3 / measure_best_time(partial(np.matmul, matrix, matrix))
    copy = partial(np.copyto, source.copy(), source)
    return multiply() / measure_best_time(multiply), float_rate, 2 * _COPY_SIZE / measure_best_time(copy)


def record_calls(function: Callable[[], object], peaks: tuple[float, ...]) -> tuple[float, dict[str, list[Call]]]:
    """Return the seconds of `function`, less the time for recording, and its calls of each kernel."""
    calls: dict[str, list[Call]] = defaultdict(list)
    overhead = 0.0

    def call_kernel(name: str, kernel: Callable[..., Any], *arguments: Any) -> Any:
        nonlocal overhead
        result, seconds = time_call(partial(kernel, *arguments), time.thread_time)
        bound, bound_seconds = time_call(
            partial(compute_bound, kernel.__name__, arguments, result, peaks), time.thread_time
        )
        calls[name].append(Call(seconds, *bound))
        overhead += bound_seconds
        return result

    with ExitStack() as patches:
        # The methods of an extension type cannot be patched.
        voting = partial(call_kernel, "voting.Votes", regions.label_fragments)
        patches.enter_context(mock.patch.object(regions, "label_fragments", voting))
        for entry in pkgutil.iter_modules(nucseg_core.__path__):
            if entry.name.endswith(f"_{nucseg_core.VARIANT}"):
                module, prefix = importlib.import_module(f"nucseg_core.{entry.name}"), entry.name[1:].rpartition("_")[0]
                for name, kernel in list(vars(module).items()):
                    if "cython_function" in type(kernel).__name__:
                        patches.enter_context(
                            mock.patch.object(module, name, partial(call_kernel, f"{prefix}.{name}", kernel))
                        )
        seconds = time_call(function, time.thread_time)[1]
    return seconds - overhead, calls


def compute_bound(name: str, arguments: tuple[Any, ...], result: Any, peaks: tuple[float, ...]) -> tuple[str, float]:
    """Return the name of a call's bound, and the seconds that it would take at that peak."""
    if name == "run_network":
        return "16-bit arithmetic", count_multiply_adds(*arguments[:2]) / peaks[0]
    if name == "run_perceptron":
        return "float32 arithmetic", len(arguments[0]) * len(arguments[2]) / peaks[1]
    values = [*(arguments[index] for index in _DENSE_ARGUMENTS.get(name, range(len(arguments)))), result]
    return "memory traffic", sum(value.nbytes for value in values if isinstance(value, np.ndarray)) / peaks[2]


def count_multiply_adds(planes: np.ndarray, table: np.ndarray) -> float:
    """Those that the convolution kernel performs without a mask: Winograd's algorithm needs 4 a pixel, not 9."""
    pixel_count, total = planes[..., 0].size, 0.0
    for size, stride, _, inputs, outputs, skip, _, is_winograd, *_, is_circular in table.tolist():
        pixel_count = 4 * pixel_count if skip >= 0 else pixel_count // stride**2
        total += pixel_count * inputs * outputs * (4 if is_winograd else size if is_circular else size**2)
    return total
