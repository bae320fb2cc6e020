import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from reference import morphology as reference
from scenes import disc_labels
from scipy import ndimage

from nucseg.methods.convex.watershed import split_touching
from nucseg.ops import morphology

shapes = st.one_of(
    st.tuples(st.integers(1, 12), st.integers(1, 150)),
    st.tuples(st.integers(1, 5), st.integers(1, 9), st.integers(1, 17)),
)
seeds = st.integers(0, 99)


def make_random_field(shape, seed):
    random = np.random.default_rng(seed)
    return random, random.normal(0, 1, shape).astype(np.float32), (2.5, 1.0, 1.0)[-len(shape) :]


@given(shapes, seeds, st.integers(0, 9))
def test_window_extremes_match_scipy(shape, seed, radius):
    _, values, spacing = make_random_field(shape, seed)
    size = [2 * round(radius / step) + 1 for step in spacing]
    for actual_filter, expected_filter in (
        (morphology.filter_maximum, ndimage.maximum_filter),
        (morphology.filter_minimum, ndimage.minimum_filter),
    ):
        np.testing.assert_array_equal(
            actual_filter(values, radius, spacing), expected_filter(values, size, mode="nearest")
        )


@given(shapes, seeds)
def test_smoothing_matches_scipy(shape, seed):
    _, values, spacing = make_random_field(shape, seed)
    expected = ndimage.gaussian_filter(values.astype(float), 2 / np.array(spacing), mode="nearest", truncate=3)
    np.testing.assert_allclose(morphology.smooth_volume(values, 2, spacing), expected, atol=1e-5)


@given(shapes, seeds, st.floats(1, 12))
def test_distance_transform_matches_scipy(shape, seed, limit):
    _, values, spacing = make_random_field(shape, seed)
    mask = values > max(values.min(), -2)
    expected = np.minimum(ndimage.distance_transform_edt(mask, spacing), limit)
    np.testing.assert_allclose(morphology.compute_distance_transform(mask, limit, spacing), expected, rtol=1e-5)


@given(shapes, seeds)
def test_dilation_matches_the_reference(shape, seed):
    random, values, _ = make_random_field(shape, seed)
    labels = random.integers(-20, 5, shape, np.int32).clip(0)
    expected = reference.dilate_labels(reference.dilate_labels(labels, values), values)
    np.testing.assert_array_equal(morphology.dilate_labels(labels, values, 2), expected)


@given(shapes, seeds, st.integers(1, 3), st.integers(2, 5))
def test_upsampling_matches_the_reference(shape, seed, z_factor, factor):
    random, level_set, _ = make_random_field(shape, seed)
    level_set += np.sign(level_set) / 10
    labels = random.integers(1, 4, shape, np.int32) * (level_set > 0)
    factors = (z_factor, factor, factor)[-len(shape) :]
    full = tuple(size * step - random.integers(step) for size, step in zip(shape, factors, strict=True))
    expected, certain = reference.upsample_labels(labels, level_set, factors, full)
    np.testing.assert_array_equal(
        morphology.upsample_labels(labels, level_set, factors, full)[certain], expected[certain]
    )


@given(shapes, seeds, st.sampled_from([(2.0, 0.0), (0.0, 0.0), (0.7, 0.1)]))
def test_watershed_matches_the_reference(shape, seed, rule):
    _, values, spacing = make_random_field(shape, seed)
    labels, count = split_touching(values + 0.5, spacing, *rule)
    expected = reference.split_touching(values + 0.5, spacing, *rule)
    np.testing.assert_array_equal(labels > 0, expected > 0)
    assert count == len(np.unique(expected[expected > 0])) == labels.max()
    assert len(np.unique(labels + expected * (count + 1))) == len(np.unique(labels))


def test_upsampling_loses_no_label():
    labels = np.array([[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 2]], np.int32)
    enlarged = morphology.upsample_labels(labels, np.full(labels.shape, -9, np.float32), (2, 2), (5, 7))
    assert np.unique(enlarged).tolist() == [0, 1, 2]


def test_a_neck_is_split_and_an_ellipse_is_not():
    rows, columns = np.ogrid[:60, :120]
    mask = (disc_labels((60, 120), [(15, 30), (15, 48)], 10) > 0) | (
        ((rows - 45) / 8) ** 2 + ((columns - 60) / 30) ** 2 <= 1
    )
    labels, count = split_touching(morphology.compute_distance_transform(mask, 20, (1, 1)), (1, 1), 0.85, 0.5)
    assert count == 3
    assert labels[15, 37] != labels[15, 41]
