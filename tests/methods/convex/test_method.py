from dataclasses import replace

import numpy as np
import pytest
from scenes import CENTRES, disc_labels, render, scene
from scipy import ndimage

import nucseg
from nucseg.methods.convex import get_tile_geometry

PRESETS = ["default", "published", "published-half"]


def detect(image, **options):
    return nucseg.detect(image, method="convex", **options)


def compute_f1(truth, labels):
    return nucseg.evaluate(truth, labels, distances=False)["f1"]


def make_blurred_field(scale=1):
    """Nuclei of several contrasts, some touching, under uneven light."""
    centres = np.array([*CENTRES, *((y + 2, x + 19) for y, x in CENTRES[::3])]) * scale
    truth = disc_labels((256 * scale, 280 * scale), centres, 10 * scale)
    image = ndimage.gaussian_filter(np.r_[0, np.linspace(60, 160, 20), [110] * 7][truth], scale)
    return truth, image + np.linspace(0, 200, 280 * scale) + np.random.default_rng(0).normal(100, 3, truth.shape)


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("preset", PRESETS)
def test_every_variant_outlines_discs(preset, steps):
    truth = disc_labels(radii=14)
    result = detect(render(0 * truth) + ndimage.gaussian_filter(100.0 * (truth > 0), 0.6), preset=preset, steps=steps)
    assert result.labels.dtype == np.int32
    assert result.count == result.labels.max() == 20
    assert nucseg.evaluate(truth, result.labels)["object_dice"] > 0.9
    assert (np.diff(np.unique(result.labels, return_index=True)[1][1:]) > 0).all()


@pytest.mark.parametrize("preset", PRESETS)
def test_only_three_steps_split_nuclei_across_a_dim_gap(preset):
    truth = disc_labels(centres=[(40 + 58 * (k // 4), x) for k, x in enumerate([50, 84, 170, 204] * 4)], radii=14)
    image = render(truth, 200)
    image[ndimage.binary_dilation(truth, iterations=5) & (truth == 0)] += 70
    assert [detect(image, preset=preset, steps=steps, diameter=28).count for steps in (1, 3)] == [8, 16]


@pytest.mark.parametrize("preset", PRESETS)
def test_gain_offset_and_polarity_change_nothing(preset):
    expected = detect(scene(), preset=preset).labels
    for image in (scene().astype(np.uint8), scene() / 65535, scene() * 16, scene() + 30000, 65535 - scene()):
        assert (detect(image, preset=preset).labels != expected).sum() <= 8


@pytest.mark.parametrize("scale", [1, 2, 5])
def test_pixel_size_does_not_matter(scale):
    truth, image = make_blurred_field(scale)
    assert compute_f1(truth, detect(image).labels) == 1


@pytest.mark.parametrize("preset", PRESETS)
def test_the_returned_appearance_repeats_the_result(preset):
    image = make_blurred_field()[1]
    first = detect(image, preset=preset)
    again = detect(image, preset=preset, appearance=first.appearance)
    assert first.appearance.reference and again.appearance == first.appearance
    np.testing.assert_array_equal(again.labels, first.labels)


@pytest.mark.parametrize("scale", [1, 3])
def test_a_crop_agrees_with_the_whole_beyond_the_halo(scale):
    image = np.tile(make_blurred_field(scale)[1], (2, 1))
    whole = detect(image)
    halo, alignment = get_tile_geometry(whole.appearance)
    start = 9 * alignment
    crop = detect(image[start:], appearance=whole.appearance).labels[halo:]
    expected = whole.labels[start + halo :]
    assert len(np.unique(expected)) > 20
    np.testing.assert_array_equal(crop > 0, expected > 0)
    assert compute_f1(expected, crop) == 1


@pytest.mark.parametrize("scale", [1, 3])
def test_a_threshold_only_selects(scale):
    image = make_blurred_field(scale)[1]
    unfiltered = detect(image, threshold=0)
    threshold = float(np.median(unfiltered.confidence))
    filtered = detect(image, threshold=threshold)
    assert 0 < filtered.count < unfiltered.count
    np.testing.assert_array_equal(unfiltered.above(threshold).labels, filtered.labels)


def test_out_of_focus_debris_is_rejected():
    debris = np.zeros((256, 256))
    debris[225, 128] = 1
    debris = ndimage.gaussian_filter(debris, 8)
    assert compute_f1(disc_labels(), detect(scene() + 300 * debris / debris.max()).labels) == 1


@pytest.mark.parametrize("preset", PRESETS)
def test_empty_images_give_no_nuclei(preset):
    empty = render(np.zeros((64, 64), int))
    assert detect(empty, preset=preset).count == 0
    appearance = detect(scene(), preset=preset).appearance
    for tile in (empty, np.zeros_like(empty), empty[:1], empty[:, :1]):
        assert detect(tile, preset=preset, appearance=appearance).count == 0


def test_noise_gives_nothing_even_where_nuclei_are_expected():
    appearance = replace(detect(scene()).appearance, reference={})
    assert detect(render(np.zeros((512, 512), int)), appearance=appearance).count == 0


def make_crowded_labels():
    centres = [(12 + 20.8 * row, 12 + 24 * column + 12 * (row % 2)) for row in range(12) for column in range(10)]
    return disc_labels((254, 252), centres, 10.9)


def make_mixed_size_labels():
    labels = disc_labels(centres=[(40, 40), (40, 120), (60, 200), (200, 60), (200, 79)], radii=[5, 10, 20, 10, 10])
    rows, columns = np.ogrid[:256, :256]
    labels[((rows - 130) / 7) ** 2 + ((columns - 130) / 21) ** 2 <= 1] = 6
    return labels


@pytest.mark.parametrize(
    "truth",
    [
        disc_labels((1024, 1024), [(500, 700)]),
        make_crowded_labels(),
        make_mixed_size_labels(),
        disc_labels(centres=[*CENTRES, (255, 100), (255, 255)]),
    ],
    ids=["sparse", "crowded", "mixed sizes", "border"],
)
def test_hard_layouts(truth):
    assert compute_f1(truth, detect(render(truth)).labels) == 1


@pytest.mark.parametrize("spread", [np.linspace, np.geomspace])
def test_dynamic_range_and_a_hot_pixel(spread):
    image = render(disc_labels(), np.random.default_rng(0).permutation(spread(30, 3000, 20)))
    image[10, 100] = 65535
    assert compute_f1(disc_labels(), detect(image).labels) == 1


@pytest.mark.parametrize(
    ("area", "value", "count"),
    [(np.s_[104:], 0, 10), (np.s_[205:225, 100:120], 255, 20), (np.s_[200:, 150:], 65535, 20)],
)
def test_flat_areas(area, value, count):
    image = scene()
    image[area] = value
    result = detect(image)
    assert result.count == count
    assert not result.labels[area].any()


def test_the_unsaturated_half_of_an_image_is_no_dark_nucleus():
    image = render(np.zeros((256, 256), int))
    image[128:] = 65535
    assert detect(image).count == 0


def test_pale_centres_are_filled():
    image = np.random.default_rng(0).normal((235, 170, 205), 3, (256, 256, 3))
    for radius, colour in [(14, (105, 60, 150)), (9, (190, 150, 200)), (2.5, (70, 30, 110))]:
        image[disc_labels(radii=radius) > 0] = colour
    assert nucseg.evaluate(disc_labels(radii=14), detect(image.astype(np.uint8)).labels)["map"] > 0.8


def test_many_objects():
    labels = detect(render(np.tile(disc_labels((10, 10), [(5, 5)], 3), (265, 265)))).labels
    assert labels.max() == len(np.unique(labels[5::10, 5::10])) == 70225
