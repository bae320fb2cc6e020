import numpy as np
import pytest
from scenes import CENTRES, disc_labels, render, scene
from skimage.draw import polygon2mask

import nucseg
from nucseg.simulation import boxes_from_labels


def test_a_mask_counts_whole_nuclei_by_their_centres():
    mask = np.zeros((256, 256), np.uint8)
    mask[:83] = 255
    result = nucseg.detect(scene(), mask=mask)
    assert result.count == result.labels.max() == 8
    assert result.labels[83:].any()


def test_size_limits():
    assert [nucseg.detect(scene(), min_area=low, max_area=2 * low).count for low in (50, 150, 400)] == [0, 20, 0]


def test_an_estimate_given_back_changes_nothing():
    np.testing.assert_array_equal(nucseg.segment(scene(), appearance=nucseg.estimate(scene())), nucseg.segment(scene()))


def test_a_stack_is_segmented_in_3d_under_a_flat_mask():
    z, y, x = np.ogrid[:16, :64, :96]
    balls = sum((2 * z - 16) ** 2 + (y - 32) ** 2 + (x - centre) ** 2 < 100 for centre in (24, 70))
    stack = 100 + 100 * balls + np.random.default_rng(0).normal(0, 3, balls.shape)
    assert nucseg.segment(stack, spacing=(2, 1, 1)).max() == 2
    assert nucseg.segment(stack, spacing=(2, 1, 1), mask=(x + 0 * y)[0] < 48).max() == 1


def test_a_published_model_asks_for_a_flat_image():
    model = nucseg.train(scene(), boxes_from_labels(disc_labels(), 5), preset="published")
    with pytest.raises(nucseg.NucsegError, match=r"projection.*plane by plane"):
        nucseg.segment(np.stack([scene()] * 5), spacing=(2, 1, 1), model=model)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mask": np.ones((9, 9))}, "mask"),
        ({"mask": "mask.tif"}, "mask"),
        ({"tile": 0}, "tile"),
        ({"channel": 1}, "index from 0 to 0"),
        ({"channel": "DAPI"}, "channel_names"),
        ({"channel": "DAPI", "channel_names": ["GFP"]}, "one of the channels GFP"),
        ({"channel_names": ["a", "b"]}, "one per channel"),
        ({"tile": 100.5}, "tile"),
        ({"min_area": 9, "max_area": 3}, "above"),
        ({"model": "model.npz"}, "Model.load"),
        ({"appearance": {}}, "estimate"),
        ({"pixel_size": -1}, "pixel_size"),
        ({"spacing": (1, 1)}, "spacing"),
        ({"spacing": (1, 1, 1)}, "3 spatial axes"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(nucseg.NucsegError, match=cause):
        nucseg.segment(scene(), **options)


def test_a_list_gives_the_result_of_each_image():
    images, calls = [scene(), scene(1)[:120], scene(2)[..., None], np.zeros((40, 40))], []
    results = nucseg.segment(images, diameter=0, threads=2, progress=lambda *call: calls.append(call))
    for labels, image in zip(results, images, strict=True):
        np.testing.assert_array_equal(labels, nucseg.segment(image.squeeze()))
    assert calls == [(done, 4) for done in range(5)]
    assert nucseg.segment([]) == []


def test_a_list_takes_one_mask_for_each_image_and_errors_name_the_image():
    masks = [np.ones((256, 256)), np.zeros((256, 256))]
    assert [result.count for result in nucseg.detect([scene(), scene()], mask=masks)] == [20, 0]
    with pytest.raises(nucseg.NucsegError, match=r"index 1.*ambiguous"):
        nucseg.segment([scene(), np.zeros((9, 9, 9))])


def test_a_list_of_channels_or_planes_is_one_image():
    assert nucseg.segment([scene(), render(0 * disc_labels())], channel_axis=0).max() == 20
    assert nucseg.segment([scene()] * 3, spacing=(1, 1, 1)).shape == (3, 256, 256)


@pytest.mark.parametrize(
    "options",
    [
        {"channel": 1, "channel_axis": -1},
        {"channel": -2, "tile": 128},
        {"channel": "Green"},
        {"channel": "gfp", "channel_names": ["DAPI", "GFP", "RFP"]},
        {"channel_names": ["GFP", "Hoechst 33342", "RFP"]},
    ],
)
def test_the_channel_is_selected_by_index_or_name(options):
    image = np.dstack([scene(), render(disc_labels(centres=CENTRES[:7]), 40), scene(1)])
    result = nucseg.detect(image, **options)
    assert (result.count, result.channel) == (7, 1)


def test_a_list_uses_one_channel_for_all_images():
    blank = render(0 * disc_labels())
    wells = [np.stack([blank, scene(seed)]) for seed in range(2)] + [np.stack([scene(), blank])]
    with pytest.warns(nucseg.NucsegWarning, match="channel=1"):
        results = nucseg.detect(wells, channel_axis=0)
    assert [(result.channel, result.count) for result in results] == [(1, 20), (1, 20), (1, 0)]


def test_centroids_and_polygons_describe_the_labels():
    labels = disc_labels((60, 70), [(20, 20), (40, 69)], 9)
    labels[20, 20], labels[0, 0] = 0, 1  # a hole, and a detached pixel
    result = nucseg.Segmentation(labels, np.ones(2), None)
    np.testing.assert_allclose(result.centroids, [np.argwhere(labels == label).mean(0) for label in (1, 2)])
    expected = disc_labels((60, 70), [(20, 20), (40, 69)], 9)
    for label, polygon in enumerate(result.polygons, 1):
        np.testing.assert_array_equal(polygon2mask(labels.shape, polygon), expected == label)
    empty = result.select(np.zeros(2, bool))
    assert (empty.centroids.shape, empty.polygons) == ((0, 2), [])
