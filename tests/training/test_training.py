from pathlib import Path

import numpy as np
import pytest
from scenes import CENTRES, disc_labels, render, scene

import nucseg
from nucseg import NucsegError
from nucseg.simulation import boxes_from_labels
from nucseg.training.threshold import maximize_dice

BOXES = np.array([[x - 10, y - 10, 21, 21] for y, x in CENTRES[:6]])


@pytest.fixture(scope="module")
def field():
    return nucseg.simulate((448, 448), diameter=20, coverage=0.22, seed=1)


def make_ellipses(shapes):
    """One ellipse (long radius, short radius, angle) in each 64 pixel cell, and boxes round them."""
    rows, columns = np.indices((64, 64)) - 32
    cells = []
    for index, (long, short, angle) in enumerate(shapes, 1):
        along, across = columns * np.cos(angle) + rows * np.sin(angle), rows * np.cos(angle) - columns * np.sin(angle)
        cells.append(index * ((along / long) ** 2 + (across / short) ** 2 <= 1))
    labels = np.hstack(cells)
    return render(labels), boxes_from_labels(labels, len(shapes))


def compute_aspect_ratio(mask):
    return mask.any(0).sum() / mask.any(1).sum()


@pytest.mark.parametrize("count", [1, 5, 100])
@pytest.mark.parametrize("preset", ["default", "published"])
def test_is_accurate_with_few_and_many_boxes(field, count, preset):
    image, truth = field
    model = nucseg.train(image, boxes_from_labels(truth, count), preset=preset)
    assert model.example_count == count
    labels = nucseg.segment(image[:256, :256], model=model)
    assert nucseg.evaluate(truth[:256, :256], labels, distances=False)["f1"] > 0.85


def test_is_deterministic_whatever_the_threads(field):
    image, truth = field
    assert len({nucseg.train(image, boxes_from_labels(truth), threads=count).digest for count in (1, 2)}) == 1


def test_rotated_examples_give_one_sharp_horizontal_shape():
    model = nucseg.train(*make_ellipses([(20, 10, angle) for angle in (0, 0.5, 1.1, 1.6, 2.4)]))
    previews = model.pictures()
    assert [compute_aspect_ratio(crop > 0.5) for crop in previews.crops] == pytest.approx([2] * 5, abs=0.25)
    assert compute_aspect_ratio(previews.mask) == pytest.approx(2, abs=0.2)
    assert model.example_diameters == pytest.approx([2 * np.sqrt(200)] * 5, rel=0.06)


def test_mirror_images_are_flipped_to_agree():
    labels = disc_labels((64, 64), [(32, 32)], 14)
    image = render(labels).astype(float)
    image[22:28, 30:42] += 100
    image[26:38, 38:42] += 100
    model = nucseg.train([image, image[::-1].copy()], [[[15, 15, 35, 35]], [[15, 14, 35, 35]]])
    assert np.corrcoef(model.pictures().crops[:, model.depth > 1])[0, 1] > 0.9


def test_mean_shape_lies_between_the_examples_and_the_first_mode_spans_them():
    model = nucseg.train(*make_ellipses([(14, 14, 0), (15, 14, 0), (21, 9, 0), (20, 10, 0)]))
    previews = model.pictures()
    assert 1.3 < compute_aspect_ratio(previews.mask) < 1.7
    rounder, longer = sorted(compute_aspect_ratio(image > 0.5) for image in previews.modes[0, [1, 3]])
    assert rounder < 1.25 and longer > 1.8


def test_neighbours_in_a_box_stay_out_of_the_template():
    image = render(disc_labels((80, 80), [(40, 40), (57, 57)], 11))
    model = nucseg.train(image, [[26, 26, 29, 29]])
    assert model.diameter == pytest.approx(22, abs=1.5)
    assert model.template[0][model.depth < -4].max() < 0.2


def test_bank_covers_rotations_and_sizes_and_its_outlines_match_its_templates():
    bank = nucseg.train(*make_ellipses([(14, 10, 0), (15, 8, 1), (24, 12, 2), (20, 13, 0), (19, 9, 3)])).bank
    full = len(bank.shapes) * 7 * len(set(bank.zooms))
    assert len(bank) == full - 2 * (full // 100) < full
    templates = bank.draw_all(81, 1)
    for member in range(0, len(bank), 11):
        rendered = bank.draw(member, 81)
        np.testing.assert_array_equal(rendered[:-1], templates[member])
        assert np.hypot(*(np.argwhere(rendered[-1] > 0) - 40).T).max() <= bank.max_radius
        assert rendered[0, rendered[-1] > 1.5].min() > rendered[0, rendered[-1] < -1.5].max()


@pytest.mark.parametrize("radius", [0.7, 1.35])
def test_level_set_refines_a_rough_contour(radius):
    model = nucseg.train(scene(), BOXES)
    mask = model.pictures().mask
    angles = np.linspace(0, 2 * np.pi, 7)[:-1]
    points = len(mask) / 2 + radius * np.sqrt(mask.sum() / np.pi) * np.stack([np.sin(angles), np.cos(angles)], 1)
    redrawn = model.with_contour(points)
    assert (redrawn.pictures().mask ^ mask).sum() < 0.05 * mask.sum()
    assert nucseg.train(scene(), BOXES, contour=points).diameter == redrawn.diameter


def test_a_contour_chooses_between_two_edges():
    image = render(disc_labels((80, 80), [(40, 40)], 20)) + render(disc_labels((80, 80), [(40, 40)], 9))
    model = nucseg.train(image, [[17, 17, 47, 47]])
    assert model.diameter == pytest.approx(40, abs=3)
    assert model.with_contour(model.depth > 7).diameter == pytest.approx(18, abs=3)


@pytest.mark.parametrize("contour", [[[1, 1], [2, 2]], [[0, 0], [0, 9], [9, 0]], np.ones((3, 3), bool), "round"])
def test_bad_contour(contour):
    with pytest.raises(NucsegError, match="the contour must"):
        nucseg.train(scene(), BOXES[:1], contour=contour)


def test_reversed_corners_give_the_same_model():
    reversed_boxes = np.hstack([BOXES[:, :2] + BOXES[:, 2:], -BOXES[:, 2:]])
    assert nucseg.train(scene(), reversed_boxes) == nucseg.train(scene(), BOXES)


def test_a_box_partly_outside_is_clipped_to_the_image():
    image = scene()[23:, 19:]
    assert nucseg.train(image, [[-4, -6, 23, 25]]) == nucseg.train(image, [[0, 0, 19, 19]])


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ([300, 10, 20, 20], "outside the image"),
        ([-30, 10, 20, 20], "outside the image"),
        ([100, 220, 21, 21], "holds no nucleus"),
        ([2.8, 3.2, 2.1, 2.1], "must cover 3"),
        ([10, 10, 0, 20], "must cover 3"),
        ([np.nan, 10, 20, 20], "not a number"),
    ],
)
def test_a_bad_box_is_named(box, message):
    with pytest.raises(NucsegError, match=rf"box 2 of b\.tif \(x=.*{message}"):
        nucseg.train([scene(), scene()], [BOXES, [BOXES[0], box]], names=["a.tif", "b.tif"])


@pytest.mark.parametrize("image", [np.zeros((64, 64)), np.full((64, 64), 65535), np.indices((64, 64)).sum(0)])
def test_flat_and_sloping_areas_hold_no_nucleus(image):
    with pytest.raises(NucsegError, match=r"box 1 of the image .* holds no nucleus"):
        nucseg.train(image, [[20, 20, 21, 21]])


@pytest.mark.parametrize(
    ("images", "boxes", "options", "message"),
    [
        ([], [], {}, "no images"),
        (scene(), [], {}, "there are 0"),
        (scene(), np.tile(BOXES, (400, 1)), {}, "there are 2400"),
        (scene(), [[1, 2, 3]], {}, "rows of x, y, width, height"),
        ([scene(), scene()], [BOXES], {}, "one entry for each"),
        ([scene(), np.dstack([scene()] * 3)], [BOXES, BOXES], {}, "image 2 has 3 channels"),
        (np.zeros((5, 64, 64)), BOXES, {}, "ambiguous"),
        (scene(), BOXES, {"truth": np.zeros((9, 9), int)}, "truth of the image has shape"),
        (scene(), BOXES, {"pixel_size": 0}, "pixel_size"),
        (scene(), BOXES, {"threshold": 2}, "threshold"),
        (scene(), BOXES, {"polarity": "dark"}, "brighter"),
        (np.zeros((64, 64)), None, {}, "no whole nucleus"),
    ],
)
def test_bad_input(images, boxes, options, message):
    with pytest.raises(NucsegError, match=message):
        nucseg.train(images, boxes, **options)


def test_one_faint_box_among_many_is_left_out_with_a_warning():
    with pytest.warns(nucseg.NucsegWarning, match="box 61 of the image"):
        model = nucseg.train(scene(), [*np.tile(BOXES, (10, 1)), [100, 220, 21, 21]])
    assert model.diameter == pytest.approx(nucseg.train(scene(), BOXES).diameter, rel=0.02)


def test_images_without_boxes_are_allowed():
    assert nucseg.train([scene(), scene(1)], [[], BOXES]).example_count == len(BOXES)


def test_learns_without_boxes():
    model = nucseg.train([scene(), scene(1)])
    assert model.diameter == pytest.approx(16, abs=1.5)
    assert nucseg.segment(scene(2), model=model).max() == 20


def test_examples_at_two_pixel_sizes_are_brought_to_one():
    doubled = np.kron(scene(), np.ones((2, 2), np.uint16))
    model = nucseg.train([scene(), doubled], [BOXES, 2 * BOXES], pixel_size=[0.5, 0.25])
    assert model.example_diameters * model.pixel_size == pytest.approx([8] * 12, rel=0.08)


def test_threshold_maximises_dice():
    scores, is_match = np.array([0.9, 0.8, 0.7, 0.6, 0.5, 0.4]), np.array([1, 1, 0, 1, 0, 0], bool)
    assert maximize_dice(scores, is_match, 3, 0.1) == pytest.approx(0.55)
    assert maximize_dice(scores, is_match, 3, 0.58) == 0.58


def test_truth_sets_a_threshold_that_drops_what_it_leaves_out():
    truth = disc_labels()
    image = scene().astype(float)
    image[217:233, 35:51] += 100
    image[222:228, 40:46] -= 60
    assert nucseg.segment(image, model=nucseg.train(image, BOXES, preset="published", threshold=0)).max() == 21
    assert nucseg.segment(image, model=nucseg.train(image, BOXES, preset="published", truth=truth)).max() == 20


def test_a_model_of_format_1_has_no_examples_to_continue_from():
    model = nucseg.Model.load(Path(__file__).parents[1] / "released" / "default.npz")
    assert (model.networks, model.validation, model.get_shapes(scene())) == ({}, None, [])
    with pytest.raises(NucsegError, match="stores no example images"):
        nucseg.train(scene(), BOXES, model=model)
