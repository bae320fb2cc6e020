import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference.correlation import compute_ncc
from scenes import scene
from scipy import ndimage
from skimage.feature import match_template as skimage_match

from nucseg import NucsegError, ops


@given(
    st.integers(0, 999), st.integers(4, 40), st.integers(2, 40), st.booleans(), st.sampled_from(["constant", "reflect"])
)
def test_agrees_with_scikit_image(seed, height, width, pad, mode):
    rng = np.random.default_rng(seed)
    image, template = rng.random(rng.integers(40, 400, 2)), rng.random((height, width))
    expected = skimage_match(image, template, pad, mode, 0.25)
    np.testing.assert_allclose(ops.match_template(image, template, pad, mode, 0.25), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "window"),
    [((1, 1500), (1, 9)), ((1500, 1), (9, 1)), ((130, 70), (130, 70)), ((600, 40), (520, 2)), ((1300, 600), (30, 20))],
)
def test_thin_whole_and_tiled_shapes(shape, window):
    rng = np.random.default_rng(0)
    image, template = rng.random(shape), rng.random(window)
    np.testing.assert_allclose(ops.match_template(image, template), skimage_match(image, template), atol=1e-4)


@pytest.mark.parametrize("pad", [False, True])
def test_volumes_agree_with_scikit_image(pad):
    volume = np.random.default_rng(0).random((12, 20, 17))
    template = volume[2:6, 3:8, 4:10]
    np.testing.assert_allclose(
        ops.match_template(volume, template, pad), skimage_match(volume, template, pad), atol=1e-6
    )


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i8", "f2", "f4", ">f4", "f8", "?"])
def test_number_types(dtype):
    image = (scene()[:70, :70] > 101 if dtype == "?" else scene()[:70, :70]).astype(dtype)
    scores = ops.match_template(image[::-1], image[20:44, 16:40])
    assert scores.dtype == (np.float32 if dtype in ("f2", "f4", ">f4") else np.float64)
    np.testing.assert_allclose(scores, compute_ncc(image[::-1], image[20:44, 16:40]), atol=1e-4)


@pytest.mark.parametrize("side", [5, 17])
@pytest.mark.parametrize(
    "change",
    [
        lambda image: image + 30000,
        lambda image: (image + 30000).astype(np.float32),
        lambda image: image + 1e9,
        lambda image: image * 1e-25,
        lambda image: image * 1e25,
        lambda image: np.where(image > 150, 65535, image),
        lambda image: np.where(np.arange(100) < 50, 0, image + 30000),
    ],
    ids=["offset", "float32 offset", "huge offset", "tiny", "vast", "saturated", "flat half"],
)
def test_hard_intensities(change, side):
    image = change(scene()[:100, :100])
    template = scene()[22 : 22 + side, 20 : 20 + side]
    np.testing.assert_allclose(ops.match_template(image, template), compute_ncc(image, template), atol=1e-4)


def test_flat_image_or_template_scores_zero():
    assert not ops.match_template(np.full((50, 50), 0.1), scene()[20:40, 20:40]).any()
    assert not ops.match_template(scene(), np.full((9, 9), 0.1)).any()


def make_blobs(count, side=15):
    rows, columns = np.indices((side, side)) - side // 2
    widths = np.random.default_rng(0).uniform(2, 5, (count, 2))
    return np.stack([np.exp(-((rows / height) ** 2) - (columns / width) ** 2) for height, width in widths])


@pytest.mark.parametrize("centre", [True, False])
@pytest.mark.parametrize("tolerance", [0, 0.01])
def test_bank_is_within_its_tolerance(centre, tolerance):
    image, templates = scene()[:80, :90] - 90.0, make_blobs(60)
    scores = np.stack([compute_ncc(image, template, centre) for template in templates])
    best, index = ops.match_bank(image, templates, centre=centre, tolerance=tolerance)
    np.testing.assert_allclose(best, scores.max(0), atol=tolerance + 1e-4)
    np.testing.assert_allclose(best, np.take_along_axis(scores, index[None], 0)[0], atol=2 * tolerance + 1e-4)


def test_bank_of_unrelated_templates_finds_each():
    image = np.random.default_rng(0).random((50, 50))
    corners = [(row, column) for row in range(0, 30, 2) for column in range(0, 30, 2)]
    best, index = ops.match_bank(image, [image[row : row + 20, column : column + 20] for row, column in corners])
    assert [index[corner] for corner in corners] == list(range(len(corners)))
    assert min(best[corner] for corner in corners) > 0.99


def test_bank_averages_channels():
    rng = np.random.default_rng(1)
    image = ndimage.gaussian_filter(rng.random((40, 50, 3)), (1, 1, 0))
    templates = np.stack([image[5:16, 7:19], image[20:31, 30:42]])
    scores = [np.mean([compute_ncc(image[..., c], template[..., c]) for c in range(3)], 0) for template in templates]
    np.testing.assert_allclose(ops.match_bank(image, templates, channel_axis=-1)[0], np.max(scores, 0), atol=1e-3)
    assert ops.match_bank(image, templates, True, channel_axis=-1)[1][25, 36] == 1


def test_threads_change_nothing():
    image = np.tile(scene(), (3, 3))
    for first, second in zip(*(ops.match_bank(image, make_blobs(30), threads=count) for count in (1, 2)), strict=True):
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.match_template(np.ones((5, 5)), np.ones((6, 2))), "smaller than the template"),
        (lambda: ops.match_template(np.ones(5), np.ones(2)), "2 or 3 axes"),
        (lambda: ops.match_template(np.full((5, 5), np.nan), np.ones((2, 2))), "NaN"),
        (lambda: ops.match_template(np.ones((5, 5), complex), np.ones((2, 2))), "real numbers"),
        (lambda: ops.match_template(np.ones((5, 5)), np.ones((2, 2)), True, "sideways"), "sideways"),
        (lambda: ops.match_bank(np.ones((5, 5)), [np.ones((2, 2)), np.ones((3, 3))]), "one shape"),
        (lambda: ops.match_bank(np.ones((5, 5)), []), "empty"),
        (lambda: ops.match_bank(np.ones((5, 5)), np.ones((1, 2, 2)), tolerance=1), "tolerance"),
        (lambda: ops.match_bank(np.ones((5, 5, 3)), np.ones((1, 2, 2, 2)), channel_axis=2), "3 channels"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(NucsegError, match=message):
        call()
