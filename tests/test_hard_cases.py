"""Inputs that break nucleus segmenters, through the default method."""

import numpy as np
import pytest
from PIL import Image
from scenes import CENTRES, disc_labels, render, scene
from scipy import ndimage

import nucseg

SEEDS = range(3)


def assert_found(truth, image, **options):
    scores = nucseg.evaluate(truth, nucseg.segment(image, **options), distances=False)
    assert (scores["found_count"], scores["f1"]) == (truth.max(), 1)


def make_mixed_sizes():
    labels = disc_labels(centres=[(40, 40), (40, 120), (60, 200), (200, 60), (200, 79)], radii=[5, 10, 20, 10, 10])
    rows, columns = np.ogrid[:256, :256]
    labels[((rows - 130) / 7) ** 2 + ((columns - 130) / 21) ** 2 <= 1] = 6
    return labels


def render_vesicular_nuclei(seed):
    """Purple discs on pink, with pale centres and dark nucleoli."""
    image = np.empty((256, 256, 3))
    image[:] = (235, 170, 205)
    for radius, colour in [(14, (105, 60, 150)), (9, (190, 150, 200)), (2.5, (70, 30, 110))]:
        image[disc_labels(radii=radius) > 0] = colour
    return np.rint(image + np.random.default_rng(seed).normal(0, 3, image.shape)).astype(np.uint8)


@pytest.mark.parametrize("method", ["auto", "convex"])
@pytest.mark.parametrize(
    "image",
    [
        *(render(np.zeros((256, 256), int), seed=seed) for seed in SEEDS),
        np.zeros((256, 256), np.uint16),
        np.full((256, 256), 65535, np.uint16),
        np.add.outer(np.linspace(0, 900, 256), np.linspace(0, 300, 256)).astype(np.uint16),
        np.add.outer(np.linspace(0, 1, 256), np.linspace(0, 3, 256)),
        np.add.outer(np.linspace(0, 9, 256), np.linspace(0, 3, 256)).astype(np.uint8),
        render(np.zeros((256, 256), int)) + 300 * np.outer(np.hanning(256), np.hanning(256)),
        np.random.default_rng(0).poisson(0.05, (512, 512)).astype(np.uint8),
        np.random.default_rng(0).normal(230, 3, (256, 256, 3)).astype(np.uint8),
    ],
)
def test_nothing_there(image, method):
    found = nucseg.detect(image, method=method)
    assert found.count == 0
    assert found.labels.shape == image.shape[:2]
    assert not found.labels.any()


@pytest.mark.parametrize("seed", SEEDS)
def test_sparse_field_agrees_with_its_crop(seed):
    image = render(disc_labels((1024, 1024), [(500, 700)]), seed=seed)
    window = np.s_[470:534, 665:729]
    whole, crop = nucseg.segment(image), nucseg.segment(image[window])
    assert whole.max() == crop.max() == 1
    assert (whole[window] & crop).sum() / (whole[window] | crop).sum() >= 0.9


@pytest.mark.parametrize("inverted", [False, True])
def test_crowded_field(inverted):
    centres = [(12 + 20.8 * row, 12 + 24 * column + 12 * (row % 2)) for row in range(12) for column in range(10)]
    truth = disc_labels((254, 252), centres, 10.9)
    assert (truth > 0).mean() >= 0.69
    assert_found(truth, 400 - render(truth) if inverted else render(truth))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("spacing", [np.linspace, np.geomspace])
def test_dynamic_range(spacing, seed):
    heights = np.random.default_rng(seed).permutation(spacing(30, 3000, 20))
    image = render(disc_labels(), heights, seed)
    assert_found(disc_labels(), image)
    image[10, 100] = 65535
    assert_found(disc_labels(), image)


def test_hot_pixel():
    image = scene()
    image[56, 100] = 65535
    assert_found(disc_labels(), image)


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image.astype(np.uint8),
        lambda image: image.astype(np.float32),
        lambda image: image / 65535,
        lambda image: image * 1e-20,
        lambda image: image * 16,
        lambda image: image + 30000,
        lambda image: image.astype(np.int64) + 70000,
        lambda image: image.astype(np.int16) - 500,
        lambda image: image.astype(">u2"),
        lambda image: np.broadcast_to(image, image.shape),
        lambda image: np.repeat(image, 2, axis=1)[:, ::2],
        np.asfortranarray,
    ],
)
def test_number_type(convert):
    image = convert(scene())
    before = image.copy()
    labels = nucseg.segment(image)
    assert labels.max() == 20
    assert (labels != nucseg.segment(scene())).sum() <= 8
    np.testing.assert_array_equal(image, before)


@pytest.mark.parametrize("where", [(32, 28), (100, 3), np.s_[:6], np.s_[:, -9:]])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_missing_values(where, value):
    image = scene().astype(np.float32)
    image[where] = value
    with pytest.warns(nucseg.NucsegWarning, match="NaN or infinite"):
        assert_found(disc_labels(), image)


def test_only_missing_values():
    with pytest.raises(nucseg.NucsegError, match="every pixel"):
        nucseg.segment(np.full((20, 20), np.nan))


@pytest.mark.parametrize(
    ("area", "value", "remaining_count"),
    [
        (np.s_[104:], 0, 10),
        (np.s_[:, :105], 0, 12),
        (np.s_[200:240, 100:140], 65535, 20),
        (np.s_[205:225, 100:120], 255, 20),
        (np.s_[200:, 150:], 65535, 20),
    ],
)
def test_flat_areas(area, value, remaining_count):
    image = scene()
    image[area] = value
    found = nucseg.detect(image)
    assert found.count == remaining_count
    assert not found.labels[area].any()
    assert np.isfinite(found.confidence).all()


@pytest.mark.parametrize("area", [np.s_[100:140, 100:140], np.s_[128:]])
@pytest.mark.parametrize("value", [0, 65535])
def test_flat_area_alone(area, value):
    image = render(np.zeros((256, 256), int))
    image[area] = value
    assert not nucseg.segment(image).any()


def test_saturated_nuclei_are_not_flat_areas():
    assert_found(disc_labels(), render(disc_labels(), 300).clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize("method", ["auto", "convex"])
@pytest.mark.parametrize("diameter", [None, 3, 60])
@pytest.mark.parametrize("shape", [(1, 1), (1, 200), (200, 1), (2, 2), (3, 50), (10, 10)])
def test_tiny_images(shape, diameter, method):
    image = scene()[27 : 27 + shape[0], 17 : 17 + shape[1]]
    assert nucseg.segment(image, diameter=diameter, method=method).shape == shape


@pytest.mark.parametrize("seed", SEEDS)
def test_border(seed):
    truth = disc_labels(centres=[*CENTRES, (255, 100), (255, 255)])
    image = render(truth, seed=seed)
    assert_found(truth, image)
    assert nucseg.measure(nucseg.segment(image))["on_border"].sum() == 2


def test_inverted_scene():
    bright, dark = nucseg.detect(scene()), nucseg.detect(65535 - scene())
    assert (bright.appearance.polarity, dark.appearance.polarity) == ("bright", "dark")
    assert dark.count == 20
    assert (bright.labels != dark.labels).sum() <= 8


@pytest.mark.parametrize("seed", SEEDS)
def test_vesicular_nuclei_are_solid(seed):
    found = nucseg.detect(render_vesicular_nuclei(seed))
    assert found.appearance.polarity == "dark"
    assert found.count == 20
    assert nucseg.evaluate(disc_labels(radii=14), found.labels)["map"] >= 0.8


@pytest.mark.parametrize("seed", SEEDS)
def test_mixed_sizes(seed):
    assert_found(make_mixed_sizes(), render(make_mixed_sizes(), seed=seed))


def test_odd_sizes_among_uniform_nuclei():
    truth = np.hstack([disc_labels(radii=10), np.where(make_mixed_sizes(), make_mixed_sizes() + 20, 0)])
    assert_found(truth, render(truth))


@pytest.mark.parametrize("radius", [3, 5, 20, 75])
def test_any_size(radius):
    pitch = 3 * radius + 6
    centres = [(pitch * (row + 0.5), pitch * (column + 0.5)) for row in range(3) for column in range(3)]
    truth = disc_labels((3 * pitch, 3 * pitch), centres, radius)
    assert_found(truth, render(truth))


def test_many_objects():
    truth = np.tile(disc_labels((10, 10), [(5, 5)], 3), (265, 265))
    labels = nucseg.segment(render(truth))
    assert labels.max() == 70225
    assert len(np.unique(labels[5::10, 5::10])) == 70225


@pytest.mark.parametrize("sigma", [0.7, 2, 5])
@pytest.mark.parametrize("side", [256, 2000])
def test_smoothed_noise_is_empty(side, sigma):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 50 * sigma, (side, side)), sigma)
    assert nucseg.detect((noise + 500).astype(np.uint16)).count == 0


@pytest.mark.parametrize("quality", [30, 75])
def test_compressed_glass_is_empty(quality, tmp_path):
    glass = np.random.default_rng(0).normal((235, 232, 238), 4, (512, 512, 3)).astype(np.uint8)
    Image.fromarray(glass).save(tmp_path / "glass.jpg", quality=quality)
    assert nucseg.detect(np.asarray(Image.open(tmp_path / "glass.jpg"))).count == 0


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float64])
def test_drawings_without_noise(dtype):
    truth = disc_labels((1024, 1024), [(10, 500), (610, 310)], [7, 11])
    assert_found(truth, truth.astype(dtype))


def test_values_that_overflow_do_no_harm():
    image = scene().astype(np.float32)
    image[200:203, 100:103] = 3e38
    image[230, 50] = -3e38
    with pytest.warns(nucseg.NucsegWarning):
        assert_found(disc_labels(), image)


def test_counts_too_alike_for_float32_are_refused():
    with pytest.raises(nucseg.NucsegError, match="subtract"):
        nucseg.segment(scene().astype(np.int64) + 2**31)
