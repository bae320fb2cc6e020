from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from viewer.images import simulate_two_kinds

import nucseg
from nucseg import Shape
from nucseg.napari.overrides import apply_overrides

IMAGE, NUCLEI, _ = simulate_two_kinds()


@pytest.fixture(scope="module")
def detected():
    result = nucseg.detect(IMAGE)
    return replace(
        result, class_names=("a", "b"), class_probabilities=np.tile(np.float32([0.8, 0.2]), (result.count, 1))
    )


def create_box(centre, class_name=""):
    return Shape.from_box(*(centre[::-1] - 11), 22, 22, class_name)


def test_marks_that_the_result_follows_change_nothing(detected):
    y, x = np.argwhere(detected.labels == 0)[0]
    shapes = [create_box(NUCLEI[0], "a"), Shape.from_point(*NUCLEI[1, ::-1]), Shape.from_point(x, y, "ignore")]
    result, count = apply_overrides(IMAGE, detected, shapes, 0.5)
    assert count == 0
    for name in ("labels", "confidence", "class_probabilities"):
        assert_array_equal(getattr(result, name), getattr(detected, name))


@pytest.mark.parametrize("plane", [None, 1])
def test_contradicted_marks_drop_keep_and_reclassify_candidates(detected, plane):
    indices = detected.labels[*NUCLEI[:4].T] - 1
    confidence = np.where(np.arange(detected.count) == indices[2], 0.1, detected.confidence)
    labels = detected.labels if plane is None else np.stack([detected.labels] * 2)
    shapes = [
        Shape.from_point(*NUCLEI[0, ::-1], "ignore"),
        create_box(NUCLEI[1], "background"),
        create_box(NUCLEI[2]),
        Shape.from_point(*NUCLEI[3, ::-1], "b"),
    ]
    before = replace(detected, labels=labels, confidence=confidence)
    result, count = apply_overrides(IMAGE, before, [replace(shape, plane=plane) for shape in shapes], 0.5)
    assert count == 4 and result.confidence[indices[:3]].tolist() == [0, 0, 1]
    assert np.flatnonzero(result.classes == "b").tolist() == [indices[3]]
    assert (result.confidence != confidence).sum() == 3


def test_a_boxed_nucleus_without_a_candidate_is_drawn(detected):
    label = detected.labels[*NUCLEI[0]]
    before = detected.select(np.arange(detected.count) != label - 1)
    result, count = apply_overrides(IMAGE, before, [create_box(NUCLEI[0], "b")], 0.5)
    assert count == 1 and nucseg.evaluate(detected.labels, result.labels)["f1"] == 1
    assert result.classes[result.labels[*NUCLEI[0]] - 1] == "b"
