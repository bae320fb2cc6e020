import numpy as np
import pytest
from scenes import render
from scipy import ndimage

import nucseg
from nucseg.methods.convex import method


def make_balls(shape, centres, radii, spacing=(1, 1, 1)):
    """Centres and radii are in the unit of `spacing`; `radii` is one value or one for each axis."""
    coordinates = np.moveaxis(np.indices(shape), 0, -1) * spacing
    distances = np.stack([np.linalg.norm((coordinates - centre) / radii, axis=-1) for centre in centres])
    return np.where(distances.min(0) <= 1, distances.argmin(0) + 1, 0)


def compute_f1(truth, image, spacing, **options):
    return nucseg.evaluate(truth, nucseg.segment(image, spacing=spacing, method="convex", **options), distances=False)[
        "f1"
    ]


@pytest.mark.parametrize(("radius", "step"), [(12, 6), (18, 6), (30, 6), (10, 1), (16, 1), (8, 0.5)])
def test_one_solid_ball_with_its_volume(radius, step):
    shape, spacing = (int(4 * radius / step), 4 * radius, 4 * radius), (step, 1, 1)
    image = render(make_balls(shape, [(1.9 * radius,) * 3], radius, spacing))
    labels = nucseg.segment(image, spacing=spacing, method="convex")
    assert labels.shape == shape
    assert labels.max() == ndimage.label(labels)[1] == ndimage.label(labels == 0)[1] == 1
    assert labels.sum() * step == pytest.approx(4 / 3 * np.pi * radius**3, rel=0.15)


@pytest.mark.parametrize("offset", [(17, 0, 0), (0, 17, 0), (0, 0, 17), (10, 10, 10)])
def test_touching_balls_are_split(offset):
    truth = make_balls((28, 64, 64), [(18, 22, 22), np.add((18, 22, 22), offset)], 10, (2, 1, 1))
    assert compute_f1(truth, render(truth), (2, 1, 1)) == 1


def test_flat_nuclei_are_found_and_split():
    truth = make_balls((16, 70, 120), [(8, 35, 40), (8, 35, 69)], (3, 16, 16))
    assert compute_f1(truth, render(truth), (1, 1, 1)) == 1


def test_nuclei_that_fade_with_depth_are_kept():
    centres = [(12 + 24 * z, 12 + 22 * y, 12 + 22 * x) for z in range(4) for y in range(4) for x in range(4)]
    truth = make_balls((50, 90, 90), centres, (6, 5, 8), (2, 1, 1))
    assert compute_f1(truth, render(truth, np.repeat([400, 200, 80, 35], 16)), (2, 1, 1)) == 1


def test_units_gain_polarity_and_channels_change_nothing():
    image = render(make_balls((16, 50, 80), [(16, 25, 20), (14, 22, 55)], 9, (2, 1, 1)))
    expected = nucseg.segment(image, spacing=(2, 1, 1), method="convex")
    assert expected.max() == 2
    for other in (image / 65535, image + 30000, 1000 - image):
        np.testing.assert_array_equal(nucseg.segment(other, spacing=(1e-6, 5e-7, 5e-7), method="convex"), expected)
    channels = np.stack([render(0 * expected, seed=1), image])
    np.testing.assert_array_equal(
        nucseg.segment(channels, channel_axis=0, spacing=(2, 1, 1), method="convex"), expected
    )


@pytest.mark.parametrize(
    "image",
    [render(np.zeros((40, 64, 64), int)), np.zeros((5, 30, 30)), np.indices((9, 40, 40)).sum(0), np.ones((1, 1, 1))],
    ids=["noise", "zeros", "ramp", "one voxel"],
)
def test_empty_stacks_give_nothing(image):
    result = nucseg.detect(image, spacing=(2, 1, 1), method="convex")
    assert result.count == 0
    assert result.labels.shape == image.shape and not result.labels.any()


@pytest.mark.parametrize("planes", [1, 2])
@pytest.mark.parametrize("steps", [1, 3])
def test_very_few_planes(planes, steps):
    truth = make_balls((planes, 50, 80), [(0, 25, 20), (0, 22, 55)], 9)
    assert compute_f1(truth, render(truth), (1, 1, 1), steps=steps) == 1


@pytest.mark.parametrize(
    ("spacing", "settings", "cause"),
    [
        *((spacing, {}, "spacing") for spacing in [(1, 1), (0, 1, 1), (1, np.nan, 1), (-1, 1, 1), "111", 2]),
        ((1, 1, 1), {"method": "template"}, "plane by plane"),
        ((1, 1, 1), {"preset": "published"}, "plane by plane"),
    ],
)
def test_bad_input(spacing, settings, cause):
    with pytest.raises(nucseg.NucsegError, match=cause):
        nucseg.segment(np.zeros((3, 9, 9), np.uint8), spacing=spacing, **settings)


def test_size_limits(monkeypatch):
    with pytest.raises(nucseg.NucsegError, match="above the limit"):
        nucseg.segment(np.broadcast_to(np.uint8(0), (1000, 2000, 2000)), spacing=(1, 1, 1))
    monkeypatch.setattr(method, "MAX_WORKING_VOXELS", 1000)
    with pytest.raises(nucseg.NucsegError, match="working voxels"):
        nucseg.segment(render(make_balls((30, 40, 40), [(15, 20, 20)], 8)), spacing=(1, 1, 1), method="convex")
