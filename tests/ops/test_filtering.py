import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import planes as reference
from scenes import disc_labels, render
from scipy import ndimage

import nucseg_core
from nucseg.core.threads import use_threads
from nucseg.ops import filtering
from nucseg.ops.filtering import mix_and_bin

variants = pytest.mark.parametrize("variant", nucseg_core.VARIANTS)
seeds, sides = st.integers(0, 999), st.integers(1, 40)


def draw_plane(seed, rows, columns):
    return np.random.default_rng(seed).normal(0, 1, (rows, columns)).astype(np.float32)


@variants
@given(seeds, sides, sides, st.integers(1, 4), st.integers(1, 6), st.sampled_from([np.uint8, np.uint16, np.float32]))
def test_mix_and_bin(variant, seed, rows, columns, channels, binning, dtype):
    rng = np.random.default_rng(seed)
    image, weights = rng.uniform(0, 255, (rows, columns, channels)).astype(dtype), rng.normal(size=channels)
    expected = reference.mix_and_bin(image, weights, binning)
    out = np.empty(expected.shape, np.float32)
    nucseg_core.load("filters", variant).mix_and_bin(image, np.float32(weights), binning, out)
    np.testing.assert_allclose(out, expected, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("binning", [1, 3])
def test_mixing_logarithms_strip_by_strip(dtype, binning):
    image = np.random.default_rng(0).uniform(0, 256, (701, 400, 3)).astype(dtype)
    expected = reference.mix_and_bin(np.log(image.astype(float) + 4), [-0.6, -0.1, 0.3], binning)
    np.testing.assert_allclose(mix_and_bin(image, [-0.6, -0.1, 0.3], binning, 4), expected, atol=1e-5)


@given(seeds, sides, sides, st.floats(0.3, 6))
def test_gaussian(seed, rows, columns, sigma):
    plane = draw_plane(seed, rows, columns)
    expected = ndimage.gaussian_filter(plane.astype(float), sigma, mode="nearest", truncate=3)
    np.testing.assert_allclose(filtering.smooth_gaussian(plane, sigma), expected, atol=1e-5)


def test_threads_do_not_change_filters():
    plane = draw_plane(0, 1500, 1500)
    results = []
    for count in (1, 3):
        with use_threads(count):
            results.append(filtering.halve_plane(filtering.smooth_gaussian(plane, 1.5)))
    np.testing.assert_array_equal(*results)


@variants
def test_flat_rectangles(variant):
    image = render(np.zeros((80, 120), int))
    image[10:30, 10:19], image[60:, 90:], image[5:10, 60:90] = 0, 999, 7
    image[disc_labels(image.shape, [(50, 50)], 14) > 0] = 999
    points = np.indices(image.shape).reshape(2, -1).T[::7]
    out = np.empty(len(points), np.uint8)
    nucseg_core.load("patches", variant).in_flat_rectangle(image[..., None], points.astype(float, "C"), 8, out)
    assert out.any()
    assert out.tolist() == [reference.is_in_flat_rectangle(image, y, x, 8) for y, x in points]
