"""The job whose peak memory is measured. A new process imports this module, so it imports no peer."""

from pathlib import Path

import numpy as np
from datasets import read_pixels
from timing import get_peak_megabytes

import nucseg


def measure_memory(path: Path) -> float:
    """Peak megabytes of a process that segments one image, which is too small to be tiled by default."""
    image = np.load(path) if path.suffix == ".npy" else read_pixels(path)
    nucseg.segment(image)
    return get_peak_megabytes()
