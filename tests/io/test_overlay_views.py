import numpy as np
import pytest

from nucseg import io


@pytest.fixture
def labels():
    z, y, x = np.ogrid[:20, :80, :120]
    return (7 * ((3 * (z - 6)) ** 2 + (y - 50) ** 2 + (x - 30) ** 2 < 12**2)).astype(np.int32)


def find_outline_box(view):
    rows, columns = np.nonzero(np.ptp(view, axis=2))
    return rows.min(), rows.max(), columns.min(), columns.max()


def test_three_sections_cut_the_nucleus_and_are_stretched_to_the_spacing(labels):
    rendered = io.overlay(labels, labels, spacing=(1.5, 0.5, 0.5))
    assert rendered.shape == (80 + 4 + 60, 120 + 4 + 60, 3)
    assert find_outline_box(rendered[:80, :120]) == (39, 61, 19, 41)
    assert find_outline_box(rendered[84:, :120]) == pytest.approx((9, 29, 19, 41), abs=1)
    assert find_outline_box(rendered[:80, 124:]) == pytest.approx((39, 61, 9, 29), abs=1)


@pytest.mark.parametrize("channel_shape", [(), (1,), (2,), (3,)])
def test_longest_limits_the_whole_overlay_with_any_channels(labels, channel_shape):
    image = np.multiply.outer(labels, np.ones(channel_shape, np.uint8))
    assert 45 < max(io.overlay(image, labels, 90, spacing=(3, 1, 1)).shape) <= 90
    assert not np.ptp(io.overlay(image, labels * 0), axis=2).any()


def test_few_planes_of_a_lazy_volume_are_read(labels):
    labels, sizes = labels.repeat(10, 0), []

    def read_box(box):
        sizes.append(labels[box].size)
        return labels[box]

    lazy = io.LazyArray(labels.shape, labels.dtype, read_box, "labels")
    assert np.ptp(io.overlay(labels, lazy), axis=2).any()
    assert sum(sizes) < labels.size / 8
