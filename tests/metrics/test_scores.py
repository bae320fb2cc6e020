import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import scores as reference

import nucseg
from nucseg.metrics import evaluate_tracks, match


def make_block_labels(rng, shape, count):
    labels = np.zeros(shape, np.int64)
    for _ in range(count):
        low = rng.integers(0, shape)
        labels[tuple(map(slice, low, low + rng.integers(1, 9, len(shape)), strict=False))] = rng.choice(
            [1, 2, 5, 900, 2**40]
        )
    return labels


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.sampled_from([(14, 17), (1, 20), (5, 7, 8), (1, 9, 9)]), st.integers(0, 6))
def test_scores_equal_the_dense_reference(seed, shape, count):
    rng = np.random.default_rng(seed)
    truth = make_block_labels(rng, shape, count)
    found = np.roll(truth, 1, -1) if seed % 2 else make_block_labels(rng, shape, 4)
    if seed % 3 == 0:
        found = truth * (rng.random(shape) < 0.8)
    expected, scores = reference.compute_scores(truth, found), nucseg.evaluate(truth, found)
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_min_area_drops_found_objects_before_scoring():
    truth = np.array([[1, 1, 1, 0, 2, 0]])
    scores = nucseg.evaluate(truth, truth, min_area=2)
    assert (scores["found_count"], scores["missing"], scores["f1"]) == (1, 1, pytest.approx(2 / 3))


def test_exact_halves_match_once():
    truth, halves = np.array([[7, 7, 0]]), np.array([[1, 2, 0]])
    assert [column.tolist() for column in match(truth, halves)] == [[7], [1], [0.5]]
    assert nucseg.evaluate(halves, truth)["f1"] == pytest.approx(2 / 3)


def test_lists_are_averaged_and_counts_scored():
    truth = np.array([[1, 0, 2, 0, 3, 0, 4]])
    scores = nucseg.evaluate([truth, truth], [truth, truth * (truth < 4)], distances=False)
    assert (scores["count_accuracy"], scores["truth_count"], scores["found_count"]) == (0.875, 4, 3.5)
    assert "nsd" not in scores


def test_memory_is_linear_in_object_count():
    truth = np.arange(1, 90001).reshape(300, 300)
    tracemalloc.start()
    f1 = nucseg.evaluate(truth, truth[::-1], distances=False)["f1"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert f1 == 1
    assert peak < 50e6


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.zeros((4, 5), int), "shape"),
        (np.full((4, 4), 0.5), "integers"),
        (np.full((4, 4), -1), "negative"),
        ([np.zeros((4, 4), int)] * 2, "1 truth images for 2"),
    ],
)
def test_invalid_labels_raise(labels, message):
    with pytest.raises(nucseg.NucsegError, match=message):
        nucseg.evaluate(np.zeros((4, 4), int), labels)


def test_kernels_compile_without_a_cache_directory(monkeypatch):
    from nucseg_core.jit import jit
    from numba.core import caching

    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert jit(lambda value: value + 1)(1) == 2


def test_track_scores_count_links_and_divisions():
    truth = np.array([[[1, 0, 2]], [[1, 0, 2]], [[3, 4, 2]]])
    found = np.array([[[5, 0, 6]], [[5, 0, 7]], [[8, 9, 7]]])
    scores = evaluate_tracks(truth, {3: 1, 4: 1}, found, {8: 5, 9: 5})
    assert (scores["link_recall"], scores["link_precision"], scores["division_recall"]) == (2 / 3, 1, 1)
    assert evaluate_tracks(truth, {3: 1, 4: 1}, found, {8: 7, 9: 7})["division_precision"] == 0
    found[0, 0, 2] = 0
    assert evaluate_tracks(truth, {3: 1, 4: 1}, found, {8: 5, 9: 5})["segmented_link_recall"] == 1
