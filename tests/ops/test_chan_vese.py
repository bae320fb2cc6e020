import numpy as np
import pytest
from reference import bregman as reference
from scenes import disc_labels, render
from skimage import data, segmentation

from nucseg import NucsegError
from nucseg.ops.chan_vese import chan_vese

TRUTH = disc_labels((90, 131), [(30, 30), (55, 90)], [15, 25]) > 0
IMAGE = render(TRUTH.astype(int), 12)


def compute_energy(image, mask, mu=0.25, lambda1=1, lambda2=1):
    values = (image - image.min()) / float(np.ptp(image))
    phases = [(lambda1, values[mask]), (lambda2, values[~mask])]
    return mu * reference.compute_energy(0, mask) + sum(
        weight * pixels.size * pixels.var() for weight, pixels in phases if pixels.size
    )


@pytest.mark.parametrize(
    "image", [IMAGE, data.camera()[::4, ::4], data.coins()[::3, ::3]], ids=["discs", "camera", "coins"]
)
@pytest.mark.parametrize("weights", [{}, {"mu": 0.05}, {"mu": 0.1, "lambda2": 2}])
def test_energy_is_no_higher_than_scikit_images(image, weights):
    mask, phi, energies = chan_vese(image, extended_output=True, **weights)
    assert compute_energy(image, mask, **weights) <= compute_energy(
        image, segmentation.chan_vese(image, **weights), **weights
    )
    assert energies[-1] == pytest.approx(compute_energy(image, mask, **weights), rel=1e-4)
    np.testing.assert_array_equal(phi > 0, mask)


def test_the_start_chooses_which_phase_is_inside():
    assert np.mean(chan_vese(IMAGE) != TRUTH) < 0.01
    assert np.mean(chan_vese(IMAGE, init_level_set=0.5 - np.roll(TRUTH, 9, 0)) == TRUTH) < 0.01


def test_number_type_layout_and_stacks():
    expected = chan_vese(IMAGE)
    for image in (IMAGE + 1e12, IMAGE.astype(">i4"), np.asfortranarray(IMAGE)):
        np.testing.assert_array_equal(chan_vese(image), expected)
    assert np.mean(chan_vese(np.stack([IMAGE] * 3)) != TRUTH) < 0.01


@pytest.mark.parametrize("options", [{"mu": 0}, {"max_num_iter": 0}])
def test_limits_give_a_plain_threshold(options):
    np.testing.assert_array_equal(chan_vese(TRUTH, **options), TRUTH)


def test_a_flat_image_is_all_outside():
    assert not chan_vese(np.full((70, 70), 7)).any()


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.zeros(5), {}, "2 or 3 axes"),
        (np.full((4, 4), np.nan), {}, "NaN"),
        (IMAGE, {"mu": -1}, "mu"),
        (IMAGE, {"init_level_set": "ring"}, "ring"),
        (IMAGE, {"init_level_set": np.ones((3, 3))}, "shape"),
    ],
)
def test_bad_input(image, options, cause):
    with pytest.raises(NucsegError, match=cause):
        chan_vese(image, **options)
