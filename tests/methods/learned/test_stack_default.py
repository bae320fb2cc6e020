import json
import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import render
from scipy import ndimage

import nucseg
from nucseg.methods.learned import stacks
from nucseg.simulation import boxes_from_labels, simulate_organoid


def draw_balls(shape, centres, radii, spacing=(1, 1, 1)):
    """Centres and radii are in the unit of `spacing`; `radii` is one value or one for each axis."""
    coordinates = np.moveaxis(np.indices(shape), 0, -1) * spacing
    distances = np.stack([np.linalg.norm((coordinates - centre) / radii, axis=-1) for centre in centres])
    return np.where(distances.min(0) <= 1, distances.argmin(0) + 1, 0)


def compute_f1(truth, image, spacing, **options):
    return nucseg.evaluate(truth, nucseg.segment(image, spacing=spacing, **options), distances=False)["f1"]


@cache
def get_organoid(anisotropy=3, **options):
    return simulate_organoid((90 // anisotropy, 96, 96), anisotropy=anisotropy, **options)


@pytest.mark.parametrize("anisotropy", [1, 3, 8, 10])
def test_packed_organoids_with_and_without_their_spacing(anisotropy):
    image, truth = get_organoid(anisotropy)
    assert compute_f1(truth, image, (anisotropy, 1, 1)) >= 0.9
    assert compute_f1(truth, image, (1, 1, 1)) >= 0.9


@pytest.mark.parametrize(
    "options", [{"attenuation": 0.97, "noise": 0.005}, {"noise": 0.25}, {"packing": 0.75}, {"texture": 0.4}], ids=str
)
def test_difficult_organoids(options):
    image, truth = get_organoid(**options)
    assert compute_f1(truth, image, (3, 1, 1)) >= 0.9


def test_an_organoid_in_a_large_field_is_not_one_nucleus():
    organoid, truth = simulate_organoid((24, 96, 96), diameter=14)
    image = np.random.default_rng(0).normal(400, 80, (24, 320, 320)).astype(np.uint16)
    image[:, 200:296, 20:116] = organoid
    assert compute_f1(np.pad(truth, [(0, 0), (200, 24), (20, 204)]), image, (3, 1, 1)) >= 0.9


@pytest.mark.parametrize(("radius", "step"), [(12, 6), (30, 6), (10, 1), (8, 0.5)])
def test_one_solid_ball_with_its_volume(radius, step):
    shape, spacing = (int(4 * radius / step), 4 * radius, 4 * radius), (step, 1, 1)
    labels = nucseg.segment(render(draw_balls(shape, [(1.9 * radius,) * 3], radius, spacing)), spacing=spacing)
    assert labels.max() == ndimage.label(labels)[1] == ndimage.label(labels == 0)[1] == 1
    assert labels.sum() * step == pytest.approx(4 / 3 * np.pi * radius**3, rel=0.15)


@pytest.mark.parametrize("offset", [(17, 0, 0), (0, 17, 0), (0, 0, 17), (10, 10, 10)])
def test_touching_balls_are_split(offset):
    truth = draw_balls((28, 64, 64), [(18, 22, 22), np.add((18, 22, 22), offset)], 10, (2, 1, 1))
    assert compute_f1(truth, render(truth), (2, 1, 1)) == 1


@pytest.mark.parametrize("radii", [(3, 16, 16), (18, 9, 9)], ids=["flat", "long"])
def test_nuclei_that_are_not_round(radii):
    truth = draw_balls((44, 70, 120), [(22, 35, 40), (22, 35, 40 + 1.85 * radii[2])], radii)
    assert compute_f1(truth, render(truth), (1, 1, 1)) == 1


@pytest.mark.parametrize("factor", [0.3, 0.6, 2])
def test_a_wrong_estimate_of_the_diameter_is_corrected(factor):
    image, truth = get_organoid()
    appearance = nucseg.Appearance("bright", (1.0,), 20 * factor, (1, 99), 430, 1100, 80)
    result = nucseg.detect(image, spacing=(3, 1, 1), appearance=appearance)
    assert result.appearance.diameter == pytest.approx(20, rel=0.3)
    assert nucseg.evaluate(truth, result.labels, distances=False)["f1"] >= 0.9


def test_dark_packed_nuclei():
    image, truth = get_organoid()
    assert compute_f1(truth, 5000 - image, (3, 1, 1)) >= 0.9


def test_unequal_lateral_spacing():
    image, truth = get_organoid()
    assert compute_f1(truth[:, ::2], image[:, ::2], (3, 2, 1)) >= 0.9


def test_a_metaphase_plate_among_nuclei_in_stained_cells():
    shape, spacing, centres = (30, 110, 110), (2, 1, 1), [(30, 30, 30), (28, 34, 78), (32, 80, 36)]
    truth = draw_balls(shape, centres, 10, spacing)
    truth[draw_balls(shape, [(30, 78, 80)], (9, 9, 3.5), spacing) > 0] = 4
    cells = draw_balls(shape, [*centres, (30, 78, 80)], 24, spacing) > 0
    image = ndimage.gaussian_filter(render(truth, [200, 200, 200, 900]) + 25.0 * cells, 0.7)
    assert compute_f1(truth, np.random.default_rng(0).poisson(image), spacing) == 1


@pytest.mark.parametrize("plane_count", [1, 2, 3])
def test_very_few_planes(plane_count):
    truth = draw_balls((plane_count, 50, 80), [(0, 25, 20), (1, 22, 55)], 9)
    assert compute_f1(truth, render(truth), (1, 1, 1)) == 1


@pytest.mark.parametrize(
    "image",
    [render(np.zeros((40, 64, 64), int)), np.zeros((5, 30, 30)), np.indices((9, 40, 40)).sum(0), np.ones((1, 1, 1))],
    ids=["noise", "zeros", "ramp", "one voxel"],
)
@pytest.mark.parametrize("diameter", [None, 12])
def test_empty_stacks_give_nothing(image, diameter):
    result = nucseg.detect(image, spacing=(2, 1, 1), diameter=diameter)
    assert result.count == 0 and result.labels.shape == image.shape and not result.labels.any()


def test_an_empty_stack_with_the_appearance_of_another_gives_nothing():
    appearance = nucseg.estimate(get_organoid()[0], spacing=(3, 1, 1))
    for image in (np.random.default_rng(0).normal(400, 80, (20, 90, 90)), np.zeros((20, 90, 90))):
        assert nucseg.detect(image, spacing=(3, 1, 1), appearance=appearance).count == 0


@given(st.integers(0, 99), st.tuples(*[st.integers(1, 24)] * 3), st.floats(0.1, 30), st.floats(3, 60))
def test_any_shape_spacing_and_diameter_give_consecutive_ids(seed, shape, z_step, diameter):
    image = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), 2).clip(0)
    appearance = nucseg.Appearance("bright", (1.0,), diameter, (1, 99), 0, 0.05, 0.001)
    result = nucseg.detect(image, spacing=(z_step, 1, 1), appearance=appearance, threshold=0)
    assert np.union1d(result.labels, [0]).tolist() == list(range(result.count + 1))
    assert result.labels.shape == shape and ((result.confidence >= 0) & (result.confidence <= 1)).all()


def test_units_gain_polarity_and_channels_change_nothing():
    image = render(draw_balls((16, 50, 80), [(16, 25, 20), (14, 22, 55)], 9, (2, 1, 1)))
    expected = nucseg.segment(image, spacing=(2, 1, 1))
    assert expected.max() == 2
    for other in (image / 65535, image + 30000, 1000 - image):
        np.testing.assert_array_equal(nucseg.segment(other, spacing=(1e-6, 5e-7, 5e-7)), expected)
    channels = np.stack([render(0 * expected, seed=1), image])
    np.testing.assert_array_equal(nucseg.segment(channels, channel_axis=0, spacing=(2, 1, 1)), expected)


def test_a_named_stain():
    truth = draw_balls((16, 50, 80), [(16, 25, 20), (14, 22, 55)], 9, (2, 1, 1))
    density = (render(truth) - 95.0) / 120
    image = (240 * np.exp(-density[..., None] * (0.65, 0.7, 0.29))).clip(0, 255).astype(np.uint8)
    assert compute_f1(truth, image, (2, 1, 1), stain="haematoxylin") == 1


def test_threads_a_stored_appearance_and_a_threshold_change_no_outline():
    image = get_organoid(noise=0.25)[0]
    expected = nucseg.detect(image, spacing=(3, 1, 1), threads=1, threshold=0)
    appearance = nucseg.Appearance.from_dict(json.loads(json.dumps(expected.appearance.to_dict())))
    assert appearance == nucseg.estimate(image, spacing=(3, 1, 1))
    threshold = float(np.median(expected.confidence))
    actual = nucseg.detect(image, spacing=(3, 1, 1), appearance=appearance, threads=3, threshold=threshold)
    np.testing.assert_array_equal(actual.labels, expected.above(threshold).labels)


def test_blocks_agree_with_the_whole():
    image = simulate_organoid((36, 112, 112), diameter=14)[0]
    whole = nucseg.segment(image, spacing=(3, 1, 1))
    assert compute_f1(whole, image, (3, 1, 1), tile=56) >= 0.995


def test_memory_is_as_stated():
    image = np.tile(get_organoid()[0], (2, 3, 3))
    appearance = nucseg.estimate(get_organoid()[0], spacing=(3, 1, 1))
    tracemalloc.start()
    nucseg.segment(image, spacing=(3, 1, 1), appearance=appearance, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= image.size * stacks.get_block_geometry(appearance, (3, 1, 1)).bytes_per_voxel


def test_confidence_tells_true_nuclei_from_false_ones():
    image, truth = get_organoid(noise=0.6, diameter=14, attenuation=0.85)
    result = nucseg.detect(image, spacing=(3, 1, 1), threshold=0, diameter=14)

    def compute_precision(keep):
        f1 = nucseg.evaluate(truth, result.select(keep).labels, distances=False)["f1"]
        return f1 * (truth.max() + keep.sum()) / 2 / keep.sum()

    assert compute_precision(result.confidence < 0.4) < 0.5
    assert compute_precision(result.confidence > 0.8) > 0.8


def test_a_model_of_planes_applies_to_a_stack():
    image, truth = get_organoid()
    model = nucseg.train(image[15], boxes_from_labels(truth[15], 6))
    assert compute_f1(truth, image, (3, 1, 1), model=model) >= 0.9

    # A model whose score network rejects every section rejects every nucleus.
    networks = dict(model.adaptation.networks)
    name = f"score_biases_{len(networks['score_layers']) - 1}"
    networks[name] = networks[name] - 30
    rejecting = replace(model, adaptation=replace(model.adaptation, networks=networks))
    assert nucseg.detect(image, spacing=(3, 1, 1), model=rejecting).count == 0


@pytest.mark.parametrize(
    ("settings", "cause"), [({"preset": "published"}, "plane by plane"), ({"steps": 1}, "method=.convex.")]
)
def test_settings_of_the_papers_methods_are_refused(settings, cause):
    with pytest.raises(nucseg.NucsegError, match=cause):
        nucseg.segment(np.zeros((3, 9, 9), np.uint8), spacing=(1, 1, 1), **settings)
