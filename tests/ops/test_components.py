import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import measure

from nucseg.ops.components import fill_holes, label_components

shapes = st.lists(st.integers(1, 30), min_size=2, max_size=3)


@given(shapes, st.floats(0, 1), st.integers(0, 99))
def test_masks_match_scipy(shape, density, seed):
    mask = np.random.default_rng(seed).random(shape) < density
    labels, count = label_components(mask)
    expected, expected_count = ndimage.label(mask)
    assert count == expected_count
    np.testing.assert_array_equal(labels, expected)
    np.testing.assert_array_equal(fill_holes(mask), ndimage.binary_fill_holes(mask))


@given(shapes, st.integers(0, 99))
def test_components_of_labels_match_scikit_image(shape, seed):
    values = np.random.default_rng(seed).integers(0, 3, shape, np.int32).repeat(3, -1)
    np.testing.assert_array_equal(label_components(values)[0], measure.label(values, connectivity=1))


def test_area_limits():
    mask = np.ones((9, 14), bool)
    mask[2, 2] = mask[4:7, 6:9] = False
    assert (~fill_holes(mask, max_area=8)).sum() == 9
    labels, count = label_components(~mask, min_area=2)
    assert (count, labels.sum()) == (1, 9)


def test_a_tube_is_filled_only_plane_by_plane():
    tube = np.ones((4, 5, 5), bool)
    tube[:, 2, 2] = False
    assert not fill_holes(tube).all()
    assert fill_holes(tube, by_plane=True).all()
