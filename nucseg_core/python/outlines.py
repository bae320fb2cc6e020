"""Distances between the outlines of true and found objects, which are given as runs (see measurement.pyx)."""

import numpy as np
from nucseg_core.jit import jit

TRUE, FOUND = 1, 2
INFINITE = 1e18


@jit
def _paint_object(
    flags: np.ndarray, runs: np.ndarray, first: int, last: int, window: np.ndarray, plane_rows: int, bit: int
) -> None:
    height, width = window[1, 1] - window[0, 1], window[1, 2] - window[0, 2]
    for n in range(first, last):
        z, y = runs[n, 0] // plane_rows - window[0, 0], runs[n, 0] % plane_rows - window[0, 1]
        base = (z * height + y) * width - window[0, 2]
        for index in range(base + runs[n, 1], base + runs[n, 2]):
            flags[index] |= bit


@jit
def _transform_row(flags: np.ndarray, squares: np.ndarray, base: int, width: int) -> None:
    """Compute the squared distance to the row's nearest pixel on the other side of the true outline."""
    start = 0
    for stop in range(1, width + 1):
        if stop == width or (flags[base + stop] ^ flags[base + start]) & TRUE:
            before, after = (start - 1.0 if start else -INFINITE), (float(stop) if stop < width else INFINITE)
            for x in range(start, stop):
                squares[base + x] = min(min(x - before, after - x) ** 2, INFINITE)
            start = stop


@jit
def _transform_axis(
    flags: np.ndarray, squares: np.ndarray, base: int, step: int, length: int, envelope: np.ndarray
) -> None:
    """Extend the distance transform to another axis: the lower envelope of parabolas over each run of one side."""
    start = 0
    for stop in range(1, length + 1):
        if stop < length and not (flags[base + stop * step] ^ flags[base + start * step]) & TRUE:
            continue
        size = 0
        for k in range(max(start - 1, 0), min(stop + 1, length)):
            square = squares[base + k * step] if start <= k < stop else 0.0
            if square >= INFINITE:
                continue
            intercept = square + k * k
            while size > 1 and (intercept - envelope[size - 1, 1]) * (
                envelope[size - 1, 0] - envelope[size - 2, 0]
            ) <= (envelope[size - 1, 1] - envelope[size - 2, 1]) * (k - envelope[size - 1, 0]):
                size -= 1
            envelope[size, 0] = k
            envelope[size, 1] = intercept
            size += 1
        index = 0
        for k in range(start, stop if size else start):
            while index + 1 < size and envelope[index + 1, 1] - envelope[index, 1] <= 2 * k * (
                envelope[index + 1, 0] - envelope[index, 0]
            ):
                index += 1
            squares[base + k * step] = envelope[index, 1] - 2 * k * envelope[index, 0] + k * k
        start = stop


@jit
def compute_outline_errors(
    true_runs: np.ndarray,
    true_offsets: np.ndarray,
    true_index: np.ndarray,
    found_runs: np.ndarray,
    found_offsets: np.ndarray,
    found_index: np.ndarray,
    windows: np.ndarray,
    plane_rows: int,
    axes: int,
    flags: np.ndarray,
    nsd: np.ndarray,
    hausdorff: np.ndarray,
) -> None:
    """Compute the NSD and Hausdorff distance of each pair within its window: low and high (z, y, x) corners.

    `flags` is scratch space for the largest window.
    """
    squares = np.empty(len(flags))
    for pair in range(len(windows)):
        window, expected, found = windows[pair], true_index[pair], found_index[pair]
        depth, height, width = window[1, 0] - window[0, 0], window[1, 1] - window[0, 1], window[1, 2] - window[0, 2]
        plane = height * width
        envelope = np.empty((max(depth, height), 2))
        for index in range(depth * plane):
            flags[index] = 0
        _paint_object(flags, true_runs, true_offsets[expected], true_offsets[expected + 1], window, plane_rows, TRUE)
        _paint_object(flags, found_runs, found_offsets[found], found_offsets[found + 1], window, plane_rows, FOUND)
        for row in range(depth * height):
            _transform_row(flags, squares, row * width, width)
        for column in range(depth * width):
            _transform_axis(flags, squares, column // width * plane + column % width, width, height, envelope)
        for column in range(plane if depth > 1 else 0):
            _transform_axis(flags, squares, column, plane, depth, envelope)
        if squares[0] >= INFINITE:
            # The true object fills the window. SciPy, on which scorers are built, then measures from one step
            # before the first pixel; doing the same keeps the scores comparable.
            for index in range(depth * plane):
                z, y, x = index // plane, index % plane // width, index % width
                squares[index] = ((z + 1) ** 2 + y * y if axes == 3 else (y + 1) ** 2) + x * x
        total_distance = error_distance = max_distance = 0.0
        for index in range(depth * plane):
            if flags[index]:
                distance = np.sqrt(squares[index])
                total_distance += distance
                if flags[index] != TRUE | FOUND:
                    error_distance += distance
                    max_distance = max(max_distance, distance)
        nsd[pair] = error_distance / total_distance
        hausdorff[pair] = max_distance
