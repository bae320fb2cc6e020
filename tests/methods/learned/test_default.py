import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import disc_labels, render

import nucseg
from nucseg.methods.learned import strips
from nucseg.methods.learned.network import PARAMETER_FILE


def compute_f1(truth, labels):
    return nucseg.evaluate(truth, labels, distances=False)["f1"]


@pytest.mark.parametrize(
    "field",
    [
        {"diameter": 6, "coverage": 0.1, "shape": (256, 256)},
        {"diameter": 150, "shape": (1000, 1000)},
        {"noise": 0.4},
        {"size_spread": 0.4},
        {"elongation": 4},
        {"irregularity": 0.2},
        {"texture": 0.5},
        {"uneven_light": 0.8},
        {"coverage": 0.5, "overlap": 0.15},
        {"stained": True},
        {"count": 1},
    ],
)
def test_simulated_fields(field):
    image, truth = nucseg.simulate(**field)
    assert compute_f1(truth, nucseg.segment(image)) >= 0.96


@settings(max_examples=8)
@given(st.integers(0, 999), st.floats(0.05, 0.99))
def test_a_threshold_only_filters(seed, threshold):
    image = nucseg.simulate((200, 200), noise=0.7, overlap=0.4, coverage=0.4, seed=seed)[0]
    filtered, direct = nucseg.detect(image, threshold=0).above(threshold), nucseg.detect(image, threshold=threshold)
    np.testing.assert_array_equal(filtered.labels, direct.labels)
    np.testing.assert_array_equal(filtered.confidence, direct.confidence)
    assert list(dict.fromkeys(direct.labels[direct.labels > 0].tolist())) == list(range(1, direct.count + 1))


def test_a_low_threshold_adds_doubtful_nuclei():
    image = nucseg.simulate(noise=1.0)[0]
    assert nucseg.detect(image, threshold=0.1).count > nucseg.detect(image).count


def test_threads_and_a_given_appearance_change_nothing():
    image = nucseg.simulate((1100, 1100), overlap=0.3)[0]
    found = nucseg.detect(image, threads=1)
    np.testing.assert_array_equal(nucseg.segment(image, threads=3), found.labels)
    np.testing.assert_array_equal(nucseg.segment(image, appearance=found.appearance), found.labels)


def test_a_deep_pair_among_like_nuclei_is_parted():
    centres = [(20 + 40 * row, 20 + 40 * column) for row in range(6) for column in range(8)]
    labels = nucseg.segment(render(disc_labels((290, 320), [*centres, (265, 100), (268, 111)], 10)))
    assert labels.max() == 50
    assert 0 < labels[264, 97] != labels[269, 114] > 0


def test_a_dim_nucleus_between_bright_ones_is_found():
    truth = disc_labels(centres=[(128, 128), (128, 107), (128, 149), (40, 40), (40, 200), (210, 60)], radii=12)
    assert compute_f1(truth, nucseg.segment(render(truth, [120, 200, 200, 200, 200, 200]))) == 1


@pytest.mark.parametrize("diameter", [9, 24])
def test_strips_give_the_nuclei_of_the_whole_image(diameter, monkeypatch):
    image = nucseg.simulate((50 * diameter, 12 * diameter), diameter=diameter)[0]
    whole = nucseg.detect(image)
    monkeypatch.setattr(strips, "MAX_WORKING_PIXELS", 1)
    assert len(strips.plan_strips(image.shape, whole.appearance)) > 2
    joined = nucseg.detect(image, appearance=whole.appearance)
    np.testing.assert_array_equal(joined.labels, whole.labels)
    np.testing.assert_allclose(joined.confidence, whole.confidence, atol=1e-3)


def test_confidence_is_close_to_the_fraction_of_true_nuclei():
    confidences, matches = [], []
    for seed in range(4):
        image, truth = nucseg.simulate(noise=0.6, overlap=0.4, coverage=0.4, seed=seed)
        found = nucseg.detect(image)
        confidences.extend(found.confidence)
        matches.append(compute_f1(truth, found.labels) * (found.count + truth.max()) / 2)
    assert np.mean(confidences) == pytest.approx(sum(matches) / len(confidences), abs=0.1)


def test_the_shipped_parameters_are_small():
    assert PARAMETER_FILE.stat().st_size < 2_000_000
