"""Run one method on one set, and score it."""

import multiprocessing
import os
import platform
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from datasets import read_truth
from peers import DIAMETERS, PIPELINES
from timing import time_call

import nucseg
from comparisons import baselines, printed
from nucseg import io
from nucseg.methods.template import bank, detection
from nucseg.metrics import average_scores

COELHO_MIN_AREA = 2500
LEVEL_SET_BINNING = {"u2os": 4, "nih3t3": 4, "bbbc004": 2}

# Means over a set by measure, those under Coelho's protocol as "filtered_...", count accuracies by the prefix of a
# file's name, and median CPU "seconds" and "training_seconds".
Run = dict[str, float]

_time_cpu = partial(time_call, clock=time.process_time)


@dataclass(frozen=True)
class Method:
    """A row of the tables. `variant` names a preset of nucseg, a baseline's function or a peer's pipeline."""

    family: str
    variant: str = "default"
    steps: int = 3
    binned: bool = False

    @property
    def group(self) -> str:
        """The methods that are run again together."""
        return "baselines" if self.family in ("baseline", "peer") else self.variant.removesuffix("-half")

    def format_key(self, set_name: str) -> str:
        return f"{set_name}, {self.family}, {self.variant}" + ", 1 step" * (self.steps == 1) + ", binned" * self.binned


def create_process_pool(jobs: int | None) -> ProcessPoolExecutor:
    # The workers are new processes, so this limits their linear algebra to one thread each.
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"))
    return ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))


def clear_template_caches() -> None:
    """Equal models share a bank, which would survive a patch, and shorten the training of the second."""
    for function in (bank.build_bank, detection._build_matcher, detection._render_filters):
        function.cache_clear()


def get_processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()


def run_method(method: Method, paths: list[Path]) -> Run:
    """`paths` are images of one set."""
    directory = paths[0].parents[1]
    segment, training_seconds = _prepare_segmenter(method, directory)
    rows, times = [], []
    for path in paths:
        image = io.read_image(path)
        labels, seconds = _time_cpu(partial(segment, image.max(axis=2) if image.ndim == 3 else image))
        times.append(seconds)
        if (directory / "labels").is_dir():
            truth = read_truth(path)
            filtered = nucseg.evaluate(truth, labels, min_area=COELHO_MIN_AREA)
            rows.append((nucseg.evaluate(truth, labels), filtered))
        else:
            count = np.count_nonzero(np.bincount(labels.ravel())[1:])
            rows.append((path.name.partition("_")[0], 100 * (1 - abs(count / printed.NUCLEI_PER_IMAGE - 1))))
    return summarize_rows(rows) | {"seconds": statistics.median(times), "training_seconds": training_seconds}


def summarize_rows(rows: list[tuple]) -> Run:
    """Average rows of (scores, filtered scores) or of (prefix, count accuracy)."""
    first, second = zip(*rows, strict=True)
    if isinstance(first[0], str):
        return {name: statistics.mean(value for key, value in rows if key == name) for name in first}
    return average_scores(first) | {f"filtered_{name}": value for name, value in average_scores(second).items()}


def _prepare_segmenter(method: Method, directory: Path) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    """Return a function from an image to labels, and the CPU seconds of its training."""
    diameter, model, seconds = DIAMETERS[directory.name], None, 0.0
    if method.family == "baseline":
        binning = [LEVEL_SET_BINNING[directory.name]] if method.binned else []
        return lambda image: getattr(baselines, method.variant)(image, diameter, *binning), seconds
    if method.family == "peer":
        return lambda image: PIPELINES[method.variant](image, diameter), seconds
    if method.family == "template":
        examples = io.read_examples(directory / "boxes.csv")
        clear_template_caches()
        model, seconds = _time_cpu(
            partial(nucseg.train, examples.images, examples.boxes, preset=method.variant, threads=1)
        )
    options = {"method": method.family, "preset": method.variant, "steps": method.steps}
    return partial(nucseg.segment, model=model, threads=1, **options), seconds
