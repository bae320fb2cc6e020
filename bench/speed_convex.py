"""The convex method, `chan_vese` and the Bregman sweep, against their peers and bounds."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from datasets import list_images, read_pixels
from peers import DIAMETERS, bind_pipelines
from skimage import segmentation
from timing import Row, measure_time, measure_times_per_image, time_call

import nucseg
from nucseg.ops.chan_vese import chan_vese
from nucseg.ops.split_bregman import solve_split_bregman

SWEEP_COUNT = 20


def measure_rows(data_directory: Path) -> Iterator[Row]:
    for name in ("u2os", "nih3t3"):
        yield from compare_with_pipelines(name, [*map(read_pixels, list_images(data_directory, name)[::5])])
    image = read_pixels(list_images(data_directory, "u2os")[0])
    yield compare_chan_vese(image)
    yield from (measure_sweep(shape) for shape in (image.shape, (64, 256, 256)))


def compare_with_pipelines(name: str, images: list[np.ndarray]) -> Iterator[Row]:
    segment, pipelines = partial(nucseg.segment, method="convex"), bind_pipelines(DIAMETERS[name])
    functions = [segment, pipelines["OpenCV pipeline"]]
    seconds, peer_seconds = measure_times_per_image(functions, images, 3)
    yield Row(f"convex, {name}", seconds, "OpenCV pipeline", peer_seconds, 1)
    presets = ("published", "published-half")
    functions = [*(partial(segment, preset=preset) for preset in presets), pipelines["scikit-image pipeline"]]
    *times, peer_seconds = measure_times_per_image(functions, images[:3], 1)
    for preset, seconds in zip(presets, times, strict=True):
        yield Row(f"convex, {preset}, {name}", seconds, "scikit-image pipeline", peer_seconds)


def compute_chan_vese_energy(image: np.ndarray, mask: np.ndarray, mu: float = 0.25) -> float:
    values, phi = (image - image.min()) / float(np.ptp(image)), mask.astype(float)
    length = np.hypot(np.diff(phi, axis=0, append=phi[-1:]), np.diff(phi, axis=1, append=phi[:, -1:])).sum()
    return mu * length + sum(values[phase].var() * phase.sum() for phase in (mask, ~mask) if phase.any())


def compare_chan_vese(image: np.ndarray) -> Row:
    peer_mask, peer_seconds = time_call(partial(segmentation.chan_vese, image))
    energies = [compute_chan_vese_energy(image, mask) for mask in (chan_vese(image), peer_mask)]
    remark = "energy {:.0f} against {:.0f}".format(*energies)
    return Row("chan_vese, u2os", measure_time(partial(chan_vese, image)), "scikit-image", peer_seconds, 1 / 50, remark)


def measure_sweep(shape: tuple[int, ...]) -> Row:
    """A sweep reads the cost, and reads and writes phi and one Bregman component for each axis."""
    cost = np.random.default_rng(0).normal(0, 1, shape).astype(np.float32)
    solution = solve_split_bregman(cost, sweeps=1)
    seconds = measure_time(lambda: solve_split_bregman(cost, solution, sweeps=SWEEP_COUNT)) / SWEEP_COUNT
    state = np.zeros((1 + len(shape), *shape), np.float32)
    bound = measure_time(lambda: (np.negative(state, out=state), cost.max()))
    name = "x".join(map(str, shape))
    return Row(
        f"Bregman sweep, {name}", seconds, "memory traffic", bound, None, f"{1e9 * seconds / cost.size:.2f} ns a pixel"
    )
