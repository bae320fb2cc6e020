import numpy as np
import pytest

import nucseg
from nucseg.core import threads
from nucseg.methods.convex import features
from nucseg.ops import chunking, morphology
from nucseg.ops import split_bregman as solver

SPACING = (1.0, 1.0)


@pytest.mark.parametrize(
    "function",
    [
        lambda values: morphology.filter_opening(values, 3, SPACING),
        lambda values: morphology.filter_maximum(values, 4, SPACING),
        lambda values: morphology.compute_distance_transform(values < 2.2, 5, SPACING),
        lambda values: morphology.dilate_labels((values > 2).cumsum(1, np.int32) * (values > 2), values, 3),
        lambda values: solver.solve_local_mask(values, values < 0, SPACING, 4),
    ],
)
def test_banded_result_equals_whole(function, monkeypatch):
    values = np.random.default_rng(0).normal(size=(901, 40)).astype(np.float32)
    whole = function(values)
    monkeypatch.setattr(chunking, "_PIXELS_PER_BAND", 1000)
    np.testing.assert_array_equal(function(values), whole)


def test_chunks_and_threads_do_not_change_the_result(monkeypatch):
    image = nucseg.simulate((700, 300), diameter=12)[0]
    whole = nucseg.detect(image, method="convex", threads=1)
    monkeypatch.setattr(chunking, "_PIXELS_PER_BAND", 1001)
    monkeypatch.setattr(threads, "_VALUES_PER_THREAD", 5000)
    monkeypatch.setattr(features, "_OBJECTS_PER_THREAD", 10)
    chunked = nucseg.detect(image, method="convex", threads=3)
    assert whole.count > 100
    np.testing.assert_array_equal(chunked.labels, whole.labels)
    np.testing.assert_array_equal(chunked.confidence, whole.confidence)
