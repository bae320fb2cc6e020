import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import ascent as ascent_reference
from reference import correlation as correlation_reference
from reference import warp as warp_reference
from scipy import ndimage

import nucseg_core
from nucseg.ops.correlation import compute_twiddles
from nucseg.ops.registration import standardize_planes

variants = pytest.mark.parametrize("variant", nucseg_core.VARIANTS)
seeds = st.integers(0, 2**16)
sides = st.integers(1, 45)


@variants
@given(seeds, sides, sides, st.sampled_from(["u1", "u2", "f4", "f8"]), st.sampled_from(["f4", "f8"]))
def test_subtract_offset(variant, seed, rows, columns, dtype, precision):
    tile = np.random.default_rng(seed).uniform(0, 255, (rows, columns + 2)).astype(dtype)[:, 1:-1]
    out, expected = np.empty(tile.shape, precision), tile.astype(np.float64) - 99.5
    energy = nucseg_core.load("correlation", variant).subtract_offset(tile, 99.5, out)
    np.testing.assert_allclose(out, expected, rtol=1e-6)
    assert energy == pytest.approx(np.sum(expected**2), rel=1e-5)


@variants
@given(seeds, sides, sides, st.integers(1, 7), st.integers(1, 7), st.booleans(), st.sampled_from(["f4", "f8"]))
def test_window_norms(variant, seed, rows, columns, height, width, centre, dtype):
    kernel, rng = nucseg_core.load("correlation", variant), np.random.default_rng(seed)
    tile = rng.integers(-50, 50, (rows + height - 1, columns + width - 1)).astype(dtype)
    tile[: rows // 2] = 7
    out = np.empty((rows, columns), np.float32)
    kernel.compute_inverse_norms(tile, height, width, centre, 1e-6, out, np.empty((4, tile.shape[1])))
    np.testing.assert_allclose(
        out, correlation_reference.compute_inverse_norms(tile, (height, width), centre), rtol=1e-5
    )


@variants
@given(
    seeds, st.sampled_from([8, 16, 24, 32, 96]), st.sampled_from([8, 16, 24, 48, 128]), st.sampled_from(["f4", "f8"])
)
def test_correlation_by_fft(variant, seed, fft_height, fft_width, dtype):
    kernel, rng = nucseg_core.load("fourier", variant), np.random.default_rng(seed)
    height, width = rng.integers(1, 9, 2)
    rows, columns = rng.integers(1, [2 * (fft_height - height + 1), fft_width - width + 1], endpoint=True)
    tile = rng.standard_normal((rows + height - 1, columns + width - 1), np.float32)
    taps, scales = rng.standard_normal((height, width), np.float32), rng.random((rows, columns), np.float32)
    twiddles, half = compute_twiddles(np.lcm(fft_height, fft_width)), (rows + 1) // 2
    plane = np.full((2, fft_height, fft_width + kernel.margin), np.nan, np.float32)
    spectrum, filter_spectrum, scratch = np.full((3, 2, fft_width, fft_height + kernel.margin), np.nan, np.float32)
    kernel.transform(taps / (fft_height * fft_width), height, 0, twiddles, plane, filter_spectrum)
    kernel.transform(tile, half, height - 1, twiddles, plane, spectrum)
    out = np.empty((rows, columns + 3), dtype)[:, :columns]
    mean_square = kernel.correlate(spectrum, filter_spectrum, half, twiddles, scales, out, scratch, plane)
    products = correlation_reference.correlate(tile, taps)
    np.testing.assert_allclose(out, products * scales, atol=1e-4)
    assert mean_square == pytest.approx(np.mean(products[::4, ::4] ** 2), abs=1e-4, rel=1e-4)


@variants
@given(seeds, sides, sides, st.integers(1, 9), st.integers(1, 150), st.sampled_from([0, 6]), st.sampled_from([0, 0.01]))
def test_pruning_never_loses_more_than_its_margin(variant, seed, rows, columns, rank, count, blur, margin):
    rng = np.random.default_rng(seed)
    responses = ndimage.gaussian_filter(rng.normal(size=(rank, rows, columns)), (0, blur, blur))
    responses = (responses / np.linalg.norm(responses, axis=0).max()).astype(np.float32)
    coefficients = rng.normal(size=(rank, count)).astype(np.float32)
    coefficients /= np.linalg.norm(coefficients, axis=0)
    distances = np.linalg.norm(coefficients[:, None] - coefficients[:, :, None], axis=0)
    best, index = np.full((rows, columns), -2, np.float32), np.zeros((rows, columns), np.int32)
    scratch = [np.empty(shape, np.float32) for shape in ((-(-columns // 8), rank, 64), (3, rank), (4, count))]
    nucseg_core.load("correlation", variant).match_bank(
        responses, coefficients, coefficients.T.copy(), distances, best, index, 100, margin, *scratch
    )
    scores = correlation_reference.compute_bank_scores(responses, coefficients)
    np.testing.assert_allclose(best, scores.max(0), atol=margin + 1e-5)
    np.testing.assert_allclose(best, np.take_along_axis(scores, index[None] - 100, 0)[0], atol=1e-5)


@variants
@given(seeds, sides, sides, st.sampled_from(["f4", "f8"]), st.booleans())
def test_resample(variant, seed, rows, columns, dtype, has_flow):
    rng = np.random.default_rng(seed)
    planes = rng.random((2, rows, columns)).astype(dtype)
    affine = (np.eye(2, 3) + rng.normal(0, 0.5, (2, 3))).astype(np.float32)
    flow = (rng.normal(0, 4, (2, 17, 23)) * has_flow).astype(np.float32)
    out = np.empty((2, 17, 23), dtype)
    nucseg_core.load("warp", variant).resample(planes, affine, flow if has_flow else None, out, 0, 17)
    np.testing.assert_allclose(out, warp_reference.resample_planes(planes, affine, flow), atol=2e-5)


def make_registration_problem(centre, channels, shape=(7, 9)):
    rng = np.random.default_rng(channels)
    moving = ndimage.gaussian_filter(rng.random((channels, *shape)), (0, 1, 1)).astype(np.float32)
    weight = (rng.random(shape) * (rng.random(shape) > 0.1)).astype(np.float32)
    reference = standardize_planes(np.roll(moving, 1, 2), weight, centre)
    return (moving, reference, weight, centre), rng.uniform(-1.5, 1.5, (2, *shape)).astype(np.float32)


@variants
@pytest.mark.parametrize(("centre", "channels"), [(False, 1), (True, 1), (False, 3), (True, 3)])
def test_gradient_against_finite_differences(variant, centre, channels):
    kernel = nucseg_core.load("ascent", variant)
    problem, flow = make_registration_problem(centre, channels)
    gradient = np.empty_like(flow)
    value = kernel.compute_objective(*problem, flow, gradient, np.empty(kernel.get_scratch_size(7, 9, 0), np.float32))
    expected = ascent_reference.compute_gradient(*problem, flow)
    assert value == pytest.approx(ascent_reference.compute_objective(*problem, flow), abs=1e-5)
    np.testing.assert_allclose(gradient, expected, atol=1e-3 * np.abs(expected).max())


@variants
@pytest.mark.parametrize("radius", [2, 11])
def test_ascent(variant, radius):
    kernel = nucseg_core.load("ascent", variant)
    problem, flow = make_registration_problem(True, 1)
    taps = np.exp(-np.arange(radius + 1) / 1.5).astype(np.float32)
    expected = ascent_reference.ascend(*problem, flow, taps, 6)
    value = kernel.ascend(*problem, flow, taps, 6, 0, np.empty(kernel.get_scratch_size(7, 9, radius), np.float32))
    np.testing.assert_allclose(flow, expected, atol=2e-3)
    assert value == pytest.approx(ascent_reference.compute_objective(*problem, expected), abs=1e-4)
