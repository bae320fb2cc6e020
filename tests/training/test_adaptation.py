import numpy as np
import pytest
from scenes import CENTRES, disc_labels, render, scene
from scipy import ndimage

import nucseg
from nucseg import NucsegError, Shape
from nucseg.methods.learned.networks import load_networks
from nucseg.training.corrections import apply_corrections

IS_HOLLOW = np.arange(20) % 3 == 1


def make_boxes(indices, class_name="", plane=None):
    return [Shape.from_box(CENTRES[i][1] - 9, CENTRES[i][0] - 9, 19, 19, class_name, plane) for i in indices]


def make_points(indices, class_name=""):
    return [Shape.from_point(*CENTRES[i][::-1], class_name) for i in indices]


def render_two_kinds(seed):
    """Discs, of which every third has a dim centre."""
    holes = disc_labels(centres=np.array(CENTRES)[IS_HOLLOW], radii=3) > 0
    return render(disc_labels(), seed=seed) - np.uint16(45) * holes


def render_relief(seed):
    """Nuclei that are as bright as the background, with a light and a dark side."""
    labels = nucseg.simulate((224, 224), diameter=18, coverage=0.2, seed=seed)[1]
    path = ndimage.gaussian_filter(np.sqrt(ndimage.distance_transform_edt(labels)), 1)
    return 1000 + 100 * sum(np.gradient(path)) + np.random.default_rng(seed).normal(0, 8, labels.shape), labels


def compute_f1(truth, image, model):
    return nucseg.evaluate(truth, nucseg.segment(image, model=model), distances=False)["f1"]


def find_discs(labels):
    return labels[*np.transpose(CENTRES)] > 0


@pytest.fixture(scope="module")
def relief_model():
    image, truth = render_relief(0)
    return nucseg.train(image, nucseg.simulation.boxes_from_labels(truth, 16), threads=2)


@pytest.fixture(scope="module")
def class_model():
    shapes = make_boxes(np.flatnonzero(IS_HOLLOW)[:4], "hollow") + make_boxes([0, 2, 3, 5], "solid")
    return nucseg.train(render_two_kinds(0), shapes=shapes)


def test_learns_an_appearance_that_the_default_fails_on(relief_model):
    image, truth = render_relief(1)
    assert compute_f1(truth, image, None) < 0.5
    assert compute_f1(truth, image, relief_model) > 0.8
    validation = relief_model.validation
    assert validation.is_adapted and validation.after > validation.before + 0.3
    assert f"{validation.before:.2f} before" in str(validation)
    assert not nucseg.segment(np.random.default_rng(0).normal(1000, 8, (200, 200)), model=relief_model).any()


def test_adapted_model_is_saved_whole_and_is_local(relief_model, tmp_path):
    relief_model.save(tmp_path / "model.npz")
    loaded, image = nucseg.Model.load(tmp_path / "model.npz"), np.tile(render_relief(1)[0], (2, 2))
    assert (loaded, loaded.validation) == (relief_model, relief_model.validation)
    expected = nucseg.segment(image, model=relief_model, threads=1)
    np.testing.assert_array_equal(nucseg.segment(image, model=loaded, threads=2), expected)
    assert nucseg.evaluate(expected, nucseg.segment(image, model=loaded, tile=128), distances=False)["f1"] == 1


def test_default_networks_are_kept_where_they_make_no_error():
    model = nucseg.train(scene(), shapes=make_boxes(range(6)))
    assert (model.validation.before, model.validation.is_adapted) == (1, False)
    assert all(np.array_equal(model.networks[name], array) for name, array in load_networks().to_arrays().items())


def test_ignore_marks_remove_their_kind_in_other_images():
    shapes = make_points(np.flatnonzero(IS_HOLLOW), "Ignore*") + make_boxes(np.flatnonzero(~IS_HOLLOW)[:8])
    assert find_discs(nucseg.segment(render_two_kinds(1))).all()
    model = nucseg.train(render_two_kinds(0), shapes=shapes)
    assert (find_discs(nucseg.segment(render_two_kinds(1), model=model)) != IS_HOLLOW).sum() >= 19


def test_truth_makes_the_rest_background():
    truth = disc_labels(centres=np.array(CENTRES)[~IS_HOLLOW])
    model = nucseg.train(render_two_kinds(0), truth=truth)
    assert model.validation.measure == "F1"
    assert compute_f1(truth, render_two_kinds(1), model) > 0.95 > compute_f1(truth, render_two_kinds(1), None)


def test_outlines_move_the_edges():
    outlines = Shape.from_labels(disc_labels(centres=CENTRES[:10], radii=9.5))
    before, after = (nucseg.segment(scene(1), model=model) for model in (None, nucseg.train(scene(), shapes=outlines)))
    assert after.max() == 20
    assert np.count_nonzero(after) > 1.15 * np.count_nonzero(before)


def test_quick_training_does_not_depend_on_threads():
    shapes = make_points([1, 4], "ignore") + make_points([0, 2])
    first, second = (nucseg.train(render_two_kinds(0), shapes=shapes, quick=True, threads=n) for n in (1, 2))
    assert first == second
    assert first.example_indices == (2, 3)


def test_corrections_apply_exactly():
    image, result = scene(), nucseg.detect(scene())
    outline = disc_labels(centres=[(230, 120)], radii=7)
    shapes = [*make_points([0], "ignore"), Shape.from_box(20, 220, 18, 18), *Shape.from_labels(outline)]
    corrected = apply_corrections(image, result, shapes)
    assert corrected.count == corrected.labels.max() == len(np.unique(corrected.labels)) - 1 == 21
    assert find_discs(corrected.labels).tolist() == [False] + [True] * 19
    np.testing.assert_array_equal(corrected.labels == corrected.labels[230, 120], outline > 0)
    assert corrected.confidence[corrected.labels[229, 29] - 1] == 1
    np.testing.assert_array_equal(corrected.labels[50:200] > 0, result.labels[50:200] > 0)


def test_training_continues_from_the_stored_examples(tmp_path):
    first, second = make_boxes([0, 1], "a") + make_boxes([2, 3], "b"), make_boxes([5, 6, 7])
    nucseg.train(scene(), shapes=first).save(tmp_path / "model.npz")
    stored = nucseg.Model.load(tmp_path / "model.npz")
    assert [(shape.class_name, *shape.box) for shape in stored.get_shapes(scene())] == [
        (shape.class_name, *shape.box) for shape in first
    ]
    assert stored.get_shapes(scene(1)) == []
    continued = nucseg.train(scene(1), shapes=second, model=stored)
    assert continued == nucseg.train([scene(), scene(1)], shapes=[first, second])
    replaced = nucseg.train(scene(), shapes=[], model=continued)
    assert (replaced.example_count, replaced.class_names) == (3, ())


def test_corrections_do_not_replace_stored_truth():
    model = nucseg.train(scene(), shapes=make_points([0]), model=nucseg.train(scene(), truth=disc_labels()))
    assert {example.is_complete for example in model.adaptation.examples} == {True, False}
    assert len(model.get_shapes(scene())) == 1


def test_only_the_surroundings_of_the_shapes_are_stored():
    model = nucseg.train(np.tile(scene(), (6, 6)), shapes=make_boxes([0, 1]))
    assert [max(example.pixels.shape) < 300 for example in model.adaptation.examples] == [True]


def test_classes_are_assigned_and_survive_tiles_and_thresholds(class_model):
    image = render_two_kinds(1)
    result = nucseg.detect(image, model=class_model)
    classes = result.classes[result.labels[*np.transpose(CENTRES)] - 1]
    assert classes.tolist() == np.where(IS_HOLLOW, "hollow", "solid").tolist()
    assert result.class_probability.min() > 0.5
    np.testing.assert_allclose(
        nucseg.detect(image, model=class_model, tile=128).class_probabilities, result.class_probabilities, atol=1e-4
    )
    assert nucseg.detect(np.zeros((64, 64)), model=class_model).classes.shape == (0,)
    with pytest.raises(NucsegError, match="trained on images of 1 channels"):
        nucseg.detect(np.dstack([image] * 3), model=class_model)


def test_classes_use_the_other_channels():
    def render_channels(seed):
        return np.stack([scene(seed), render(disc_labels(), 60 * IS_HOLLOW, seed + 10)])

    model = nucseg.train(
        render_channels(0), shapes=make_points([1, 4, 7], "marked") + make_points([0, 2, 3]), channel_axis=0
    )
    result = nucseg.detect(render_channels(1), model=model, channel_axis=0)
    assert (
        result.classes[result.labels[*np.transpose(CENTRES)] - 1].tolist()
        == np.where(IS_HOLLOW, "marked", "other").tolist()
    )


def test_one_class_alone_is_no_classification():
    with pytest.warns(nucseg.NucsegWarning, match="class 'Nucleus'"):
        assert nucseg.train(scene(), shapes=make_boxes([0, 1], "Nucleus")).class_names == ()


@pytest.mark.parametrize("has_truth", [False, True])
def test_trains_on_a_stack_and_segments_it(has_truth):
    truth = np.stack(
        [disc_labels((104, 160), CENTRES[:3] + CENTRES[5:8], r) * (r > 0) for r in (0, 0, 5, 7, 8, 7, 5, 0, 0)]
    )
    stack = render(truth)
    arguments = {"truth": truth} if has_truth else {"shapes": make_boxes([0, 1], "a", 4) + make_boxes([2], "b", 4)}
    result = nucseg.detect(stack, spacing=(2.5, 1, 1), model=nucseg.train(stack, spacing=(2.5, 1, 1), **arguments))
    assert result.count == 6
    assert has_truth or len(result.classes) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": [Shape.from_point(400, 9)]}, r"point 1 of the image \(x=400, y=9\) lies outside"),
        ({"shapes": [Shape.from_point(np.nan, 9)]}, "not finite"),
        ({"shapes": [Shape.from_polygon([(1, 1), (9, 9)])]}, "3 or more vertices"),
        ({"shapes": [[1, 2, 20, 20]]}, "list of nucseg.Shape"),
        ({"shapes": make_points([0]), "preset": "published"}, "needs boxes or outlines"),
        ({"shapes": make_points([0]), "model": "model.npz"}, "must come from"),
        ({"shapes": make_points([0]), "spacing": (1, 1, 1)}, "on a plane from 0 to 1"),
        ({"boxes": [[1, 2, 20, 20]], "spacing": (1, 1, 1)}, "need planes"),
    ],
)
def test_bad_annotations(options, message):
    with pytest.raises(NucsegError, match=message):
        nucseg.train(np.stack([scene()] * 2) if "spacing" in options else scene(), **options)


def test_one_correction_of_another_size_loses_no_nuclei():
    image = np.pad(scene(), ((0, 100), (0, 0)), constant_values=100)
    image[280:340, 100:160] += 10
    model = nucseg.train(image, shapes=[Shape.from_box(95, 275, 70, 70)], quick=True)
    assert find_discs(nucseg.segment(scene(1), model=model)).all()
