from dataclasses import replace

import numpy as np
import pytest
import skimage.data
from scenes import disc_labels, render, scene
from scipy import ndimage

import nucseg
from nucseg.core.settings import Settings
from nucseg.methods.learned.appearance import find_rivals
from nucseg.methods.learned.trials import Rival, select_rival
from nucseg.simulation import boxes_from_labels


def render_stains(colours, background, seed=0):
    """The scene's discs in `colours`, in turn."""
    palette = np.array([background, *(colours * 20)[:20]])
    noise = np.random.default_rng(seed).normal(0, 3, (256, 256, 3))
    return (palette[disc_labels()] + noise).clip(0, 255).astype(np.uint8)


def test_the_scene_is_measured():
    appearance = nucseg.estimate(scene())
    assert (appearance.polarity, appearance.tissue) == ("bright", False)
    assert (appearance.diameter, appearance.contrast, appearance.background, appearance.noise) == pytest.approx(
        (16, 100, 100, 3), rel=0.15
    )
    assert nucseg.Appearance.from_dict(appearance.to_dict()) == appearance


@pytest.mark.parametrize("diameter", [7, 20, 60, 150])
def test_size(diameter):
    image = nucseg.simulate((8 * diameter + 100,) * 2, diameter=diameter)[0]
    assert nucseg.estimate(image).diameter == pytest.approx(diameter, rel=0.2)


def test_the_spots_in_a_few_cut_nuclei_do_not_set_the_size():
    centres = [(20, 60), (130, 236), (238, 90)]
    rings = ((0, 1), (15, 5), (30, 10))
    offsets = [radius * np.exp(2j * np.pi * step / count) for radius, count in rings for step in range(count)]
    spots = disc_labels(centres=[(y + at.real, x + at.imag) for y, x in centres for at in offsets], radii=4) > 0
    image = ndimage.gaussian_filter(100.0 * spots + 100 * (disc_labels(centres=centres, radii=42) > 0), 1)
    assert nucseg.detect(image + render(0 * disc_labels())).count == 3


@pytest.mark.parametrize("polarity", ["bright", "dark"])
def test_bright_foci_do_not_set_the_size(polarity):
    centres = [(60 + 120 * row, 60 + 120 * column) for row in range(4) for column in range(4)]
    offsets = (0, *(22 * np.exp(2j * np.pi * step / 5) for step in range(5)))
    positions = [(y + at.real, x + at.imag) for y, x in centres for at in offsets]
    image = ndimage.gaussian_filter(10000 * (disc_labels((480, 480), positions, 1.5) > 0), 4, output=float)
    image += render(disc_labels((480, 480), centres, 40))
    appearance = nucseg.estimate(image if polarity == "bright" else -image)
    assert (appearance.polarity, appearance.diameter) == (polarity, pytest.approx(80, rel=0.2))


def test_amid_bare_glass_eosin_is_not_taken_for_the_nuclear_stain():
    tissue = nucseg.simulate((300, 300), stained=True, coverage=0.2)[0]
    slide = np.random.default_rng(0).normal(245, 1.5, (900, 900, 3)).astype(np.uint8)
    slide[:300, :300] = tissue
    red, green, _ = nucseg.estimate(slide, method="convex").stain
    assert red < -0.6
    assert green > -0.2  # eosin absorbs green


@pytest.mark.parametrize("options", [{}, {"tile": 200}, {"method": "convex"}])
def test_black_round_a_turned_image_of_tissue_is_no_stain(options):
    image, truth = nucseg.simulate((400, 400), stained=True)
    image, truth = ndimage.rotate(image, 30, order=1), ndimage.rotate(truth, 30, order=0)
    assert nucseg.evaluate(truth, nucseg.segment(image, **options))["f1"] > 0.9


@pytest.mark.parametrize("blur", [0, 2])
def test_a_black_background_of_fluorescence_is_no_padding(blur):
    plane = ndimage.gaussian_filter(1.0 * (disc_labels() > 0), blur)
    assert nucseg.detect((plane[..., None] * (200, 220, 255)).astype(np.uint8)).count == 20


def test_settings_override():
    appearance = nucseg.estimate(scene(), diameter=19, polarity="dark")
    assert (appearance.diameter, appearance.polarity) == (19, "dark")


def test_the_nuclear_channel_of_a_fluorescence_image():
    spots = render(disc_labels(centres=[(9, 9), (100, 55), (200, 201)], radii=2), 120, seed=1)
    image = np.dstack([spots, render(0 * disc_labels(), seed=2), scene()]) - 85
    found = nucseg.detect(image)
    assert (found.appearance.stain, found.count) == ((0, 0, 1), 20)


@pytest.mark.parametrize("method", ["auto", "convex"])
@pytest.mark.parametrize("colour", [(0, 0, 1), (0, 1, 0), (1, 0, 0), (0, 1, 1), (1, 0, 1), (0.2, 0.5, 1)])
def test_one_channel_shown_in_any_colour(colour, method):
    assert nucseg.detect(((scene() - 85)[..., None] * colour).astype(np.uint8), method=method).count == 20


@pytest.mark.parametrize("counterstain", [0, 2])
def test_a_marker_of_some_nuclei_is_not_taken_for_the_counterstain(counterstain):
    nuclei, truth = nucseg.simulate(seed=2)
    marker = ndimage.gaussian_filter(200.0 * (truth % 3 > 0), 1) + render(0 * truth) - 85
    image = np.dstack([0 * marker, marker, 0 * marker])
    image[..., counterstain] = 255 * (nuclei / nuclei.max())
    assert nucseg.estimate(image.astype(np.uint8)).stain[counterstain] == 1


def test_fluorescence_on_a_bright_haze_is_not_tissue():
    channels = [render(disc_labels(), height, seed) - 100.0 for seed, height in enumerate((8, 20, 100))]
    appearance = nucseg.estimate((np.dstack(channels) + np.array([30, 40, 90])).astype(np.uint8))
    assert (appearance.polarity, appearance.stain, appearance.veil) == ("bright", (0, 0, 1), 0)


@pytest.mark.parametrize("sign", [1, -1])
def test_nucleoli_do_not_win_the_polarity(sign):
    centres = [(70, 70), (80, 230), (230, 150)]
    offsets = [(dy, dx) for dy in range(-32, 33, 16) for dx in range(-32, 33, 16) if dy**2 + dx**2 < 1400]
    holes = disc_labels((320, 320), [(y + dy, x + dx) for y, x in centres for dy, dx in offsets], 4.5) > 0
    image = render(disc_labels((320, 320), centres, 50)) - 55.0 * holes
    assert nucseg.detect(sign * image).count == 3


def test_bright_nuclei_beat_their_holes_in_a_channel_of_cytoplasm():
    nuclei, truth = nucseg.simulate(coverage=0.1)
    cytoplasm = ndimage.gaussian_filter(150.0 * (ndimage.distance_transform_edt(truth == 0) < 14) * (truth == 0), 1)
    appearance = nucseg.estimate(np.dstack([0 * nuclei, cytoplasm, 255 * (nuclei / nuclei.max())]).astype(np.uint8))
    assert (appearance.polarity, appearance.stain) == ("bright", (0, 0, 1))


def test_brown_and_blue_nuclei_are_both_found():
    assert nucseg.detect(render_stains([(130, 85, 50), (120, 130, 185)], (230, 228, 232))).count == 20


@pytest.mark.parametrize(("stain", "first"), [("dab", 1), ("haematoxylin", 2)])
def test_one_stain_alone(stain, first):
    labels = nucseg.segment(render_stains([(130, 85, 50), (120, 130, 185)], (230, 228, 232)), stain=stain)
    assert labels.max() == 10
    assert (labels[np.isin(disc_labels(), range(first, 21, 2))] > 0).mean() > 0.9
    with pytest.raises(nucseg.NucsegError, match="RGB"):
        nucseg.segment(scene(), stain=stain)


ABSORBANCE = {"haematoxylin": (0.65, 0.704, 0.286), "dab": (0.268, 0.57, 0.776)}


@pytest.mark.parametrize("density", [0.4, 1, 2.5])
@pytest.mark.parametrize(("present", "absent"), [("dab", "haematoxylin"), ("haematoxylin", "dab")])
def test_the_other_stain_is_not_counted_however_dense(present, absent, density):
    image = render_stains([240 * np.exp(-density * np.array(ABSORBANCE[present]))], (240, 240, 240))
    assert nucseg.detect(image, stain=present).count == 20
    assert nucseg.detect(image, stain=absent).count == 0


@pytest.mark.parametrize("route", ["convex", "tiles", "floats", "default", "published"])
def test_a_named_stain_holds_on_every_route(route):
    image = render_stains([(130, 85, 50), (120, 130, 185)], (230, 228, 232))
    options = {"convex": {"method": "convex"}, "tiles": {"tile": 128}}.get(route, {})
    if route in ("default", "published"):
        boxes = boxes_from_labels(disc_labels())
        options = {"model": nucseg.train(image, boxes, preset=route, separate_stain=True)}
    labels = nucseg.segment(image / 255 if route == "floats" else image, stain="dab", **options)
    assert nucseg.evaluate(disc_labels() * (disc_labels() % 2), labels)["f1"] == 1


def test_a_model_of_every_colour_refuses_a_named_stain():
    image = render_stains([(130, 85, 50), (120, 130, 185)], (230, 228, 232))
    model = nucseg.train(image, boxes_from_labels(disc_labels()), preset="published")
    with pytest.raises(nucseg.NucsegError, match="every channel"):
        nucseg.segment(image, model=model, stain="dab")


def test_a_real_counterstain_is_not_taken_for_dab():
    stroma = skimage.data.immunohistochemistry()[300:, 390:]
    assert nucseg.detect(stroma, stain="haematoxylin", diameter=10).count > 10
    assert nucseg.detect(stroma, stain="dab").count == 0


def test_nuclei_under_a_brown_membrane_stain():
    image = skimage.data.immunohistochemistry()
    assert nucseg.estimate(image).diameter < 25
    assert nucseg.detect(image, diameter=12).count > 80


def test_an_image_overrules_a_models_polarity():
    image, truth = nucseg.simulate(stained=True)
    model = nucseg.train(image, boxes_from_labels(truth))
    image, truth = nucseg.simulate(seed=1)
    assert nucseg.evaluate(truth, nucseg.segment(image, model=model))["f1"] > 0.95


def test_a_trial_that_finds_nothing_loses_to_a_confident_one():
    image = scene()[..., None]
    right = find_rivals(image, Settings(), None)[0]
    evidence = replace(right.hypothesis.evidence, probability=0.999, diameter=200.0)
    wrong = Rival(right.hypothesis._replace(evidence=evidence, odds=1e6), replace(right.appearance, diameter=200.0))
    assert select_rival(image, [wrong, right])[1] == pytest.approx(16, rel=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_a_marker_with_foci_in_every_nucleus_is_not_taken_for_the_counterstain(seed):
    channels = nucseg.simulation.simulate_foci((400, 400), diameter=28, max_count=8, seed=seed)[0]
    assert nucseg.estimate(np.dstack(channels), channel_axis=-1).stain == (1, 0)
