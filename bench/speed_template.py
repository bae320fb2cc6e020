"""Times of training, of the published template chain and of `nucseg.ops`, and their kernels against their bounds."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import cv2
import numpy as np
from comparisons.runs import clear_template_caches
from peers import DIAMETERS, segment_with_skimage
from scipy import fft, ndimage
from skimage import registration
from threadpoolctl import threadpool_limits
from timing import Row, measure_time, measure_times, time_call

import nucseg
from nucseg import ops
from nucseg.io import Examples, read_examples
from nucseg.ops.correlation import compute_twiddles
from nucseg.ops.registration import standardize_planes
from nucseg.ops.warping import IDENTITY
from nucseg_core import ascent, correlation, fourier, warp

PIPELINE = "scikit-image pipeline"


def measure_rows(data_directory: Path) -> Iterator[Row]:
    examples = read_examples(data_directory / "u2os" / "boxes.csv")
    image = examples.images[0]
    pipeline_seconds = measure_time(partial(segment_with_skimage, image, DIAMETERS["u2os"]), 3)
    model = train_published_model(examples)
    seconds = measure_time(partial(train_published_model, examples), 3)
    yield Row(
        "train on 20 boxes, published", seconds, PIPELINE, pipeline_seconds, remark=f"{len(model.bank)} templates"
    )
    for preset in ("published", "published-half"):
        seconds = measure_time(partial(nucseg.segment, image, model=model, preset=preset), 3)
        yield Row(f"template, {preset}, u2os", seconds, PIPELINE, pipeline_seconds)
    pixels = image.astype(np.float32)
    yield compare_bank_matching(pixels, model)
    yield from compare_warping(pixels)
    yield from measure_kernels(pixels)


def train_published_model(examples: Examples) -> nucseg.Model:
    """Train without the bank that an equal model has cached."""
    clear_template_caches()
    return nucseg.train(examples.images, examples.boxes, preset="published")


def compare_bank_matching(image: np.ndarray, model: nucseg.Model) -> Row:
    members = np.linspace(0, len(model.bank) - 1, 560).astype(int)
    templates = np.stack([model.bank.draw(member, 179)[0, 12:-12] for member in members])

    best, index = ops.match_bank(image, templates)
    error, peer_times = 0.0, []
    for member in np.argsort(-np.bincount(index.ravel()))[:20]:
        exact, seconds = time_call(partial(cv2.matchTemplate, image, templates[member], cv2.TM_CCOEFF_NORMED))
        error = max(error, np.abs(exact - best)[index == member].max(initial=0))
        peer_times.append(seconds)
    seconds, peer_seconds = measure_time(partial(ops.match_bank, image, templates), 1), 560 * median(peer_times)
    remark = f"largest error {error:.4f} where the 20 commonest templates win"
    return Row("match_bank, 560 of 155 x 179", seconds, "560 times cv2.matchTemplate", peer_seconds, 0.1, remark)


def create_sinusoidal_flow(shape: tuple[int, ...]) -> np.ndarray:
    rows, columns = np.indices(shape, np.float32)
    return 4 * np.stack([np.sin(columns / 25), np.cos(rows / 20)])


def compare_warping(image: np.ndarray) -> Iterator[Row]:
    flow = create_sinusoidal_flow(image.shape)
    coordinates = np.indices(image.shape, np.float32) + flow
    peer_seconds = measure_time(lambda: ndimage.map_coordinates(image, coordinates, order=1, mode="nearest"))
    yield Row("warp", measure_time(lambda: ops.warp(image, flow)), "map_coordinates", peer_seconds)

    moving = image[280:435, 110:289]
    flow = create_sinusoidal_flow(moving.shape)
    reference = ops.warp(moving, flow)
    foreground = reference > reference.mean()
    register = partial(ops.register, reference, moving, sigma=4)
    for method in (registration.optical_flow_ilk, registration.optical_flow_tvl1):
        functions = [register, partial(method, reference / 255, moving / 255)]
        errors = [np.hypot(*(function() - flow))[foreground].mean() for function in functions]
        remark = "flow error in nuclei {:.2f} against {:.2f} px".format(*errors)
        seconds, peer_seconds = measure_times(functions, 3)
        yield Row("register, 155 x 179", seconds, method.__name__, peer_seconds, remark=remark)


def measure_kernels(image: np.ndarray) -> Iterator[Row]:
    """One thread. The bounds are a copy of as many bytes, and as many multiply-adds at the matrix library's rate."""
    square = np.ones((768, 768), np.float32)
    with threadpool_limits(1):
        multiply_add = measure_time(lambda: square @ square) / 768**3

    def measure_copy_time(*arrays: np.ndarray) -> float:
        source = np.ones(sum(array.nbytes for array in arrays) // 2, np.uint8)
        return measure_time(partial(np.copyto, source.copy(), source))

    out = np.empty(np.subtract(image.shape, 8), np.float32)
    seconds = measure_time(
        lambda: correlation.compute_inverse_norms(image, 9, 9, True, 0, out, np.empty((4, image.shape[1])))
    )
    yield Row("kernel: window norms", seconds, "memory bound", measure_copy_time(image, out))
    side = 512
    turns, tile = compute_twiddles(side), image[: 2 * side, :side].copy()
    plane, spectrum = np.empty((2, 2, side, side + fourier.margin), np.float32)
    seconds = measure_time(lambda: fourier.transform(tile, side, 0, turns, plane, spectrum), 25)
    additions = 2.75 * side**2 * np.log2(side**2)  # of a radix-4 transform
    yield Row("kernel: FFT, 1024 x 512", seconds, "arithmetic bound", additions * multiply_add)
    yield Row("kernel: FFT, 1024 x 512", seconds, "scipy.fft.rfft2", measure_time(partial(fft.rfft2, tile), 25))

    planes, flow, warped = image[None], create_sinusoidal_flow(image.shape), np.empty_like(image[None])
    seconds = measure_time(lambda: warp.resample(planes, IDENTITY, flow, warped, 0, len(image)))
    yield Row(
        "kernel: warp",
        seconds,
        "memory bound",
        measure_copy_time(planes, flow, warped),
        remark="four scalar loads a pixel",
    )

    weight, gradient = np.ones_like(image), np.empty_like(flow)
    reference, scratch = (
        standardize_planes(warped, weight, True),
        np.empty(ascent.get_scratch_size(*image.shape, 0), np.float32),
    )
    seconds = measure_time(lambda: ascent.compute_objective(planes, reference, weight, True, flow, gradient, scratch))
    yield Row(
        "kernel: NCC and its gradient",
        seconds,
        "memory bound",
        measure_copy_time(planes, reference, weight, flow, gradient),
    )

    rank, count = 64, 560
    rng = np.random.default_rng(0)
    decay = np.geomspace(1, 0.01, rank, dtype=np.float32)
    responses = ndimage.gaussian_filter(rng.standard_normal((rank, 256, 256), np.float32), (0, 12, 12))
    mixtures = rng.standard_normal((rank, count), np.float32) * decay[:, None] / 4
    distances = np.linalg.norm(mixtures[:, None] - mixtures[:, :, None], axis=0)
    best, index = np.full((256, 256), -2, np.float32), np.empty((256, 256), np.int32)
    scratch_arrays = [np.empty(shape, np.float32) for shape in ((32, rank, 64), (3, rank), (4, count))]
    bank = responses, mixtures, mixtures.T.copy(), distances
    seconds = measure_time(lambda: correlation.match_bank(*bank, best, index, 0, 0, *scratch_arrays))
    dense = rank * count * best.size * multiply_add
    yield Row("kernel: best of a bank", seconds, "arithmetic bound without pruning", dense)
