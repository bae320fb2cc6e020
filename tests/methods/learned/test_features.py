from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import features as reference

import nucseg_core
from nucseg.core.errors import NucsegError
from nucseg.methods.learned import features, select
from nucseg.methods.learned.normalize import normalize_stain
from nucseg.methods.learned.propose import Proposals
from nucseg.methods.learned.regions import find_regions

variants = pytest.mark.parametrize("variant", nucseg_core.VARIANTS)
seeds = st.integers(0, 999)


def draw_regions(seed):
    rng = np.random.default_rng(seed)
    inputs = normalize_stain(rng.random((22, 30), np.float32), rng.random((22, 30, 3), np.float32), 0, 1, 2)
    return find_regions(Proposals(1, 0.7 * rng.standard_normal((11, 15, 16), np.float32), inputs))


@variants
@given(seeds)
def test_features(variant, seed):
    regions = draw_regions(seed)
    with mock.patch.object(features, "description", nucseg_core.load("description", variant)):
        population = features.measure_population(regions)
        rows, (pairs, pair_rows) = (
            describe(regions, population) for describe in (features.describe_regions, features.describe_pairs)
        )
    np.testing.assert_allclose(population, reference.measure_population(regions), atol=1e-5)
    np.testing.assert_allclose(rows, reference.describe_regions(regions, population), atol=1e-4)
    expected_pairs, expected_rows = reference.describe_pairs(regions, population)
    np.testing.assert_array_equal(pairs, expected_pairs)
    np.testing.assert_allclose(pair_rows, expected_rows, atol=1e-4)


def test_a_population_of_the_wrong_length_is_rejected():
    with pytest.raises(NucsegError, match="3 learned_moments"):
        features.describe_regions(draw_regions(0), np.ones(3))


@given(seeds, st.floats(-2, 2))
def test_merge_pairs(seed, mean):
    regions = draw_regions(seed)
    pairs, _ = features.describe_pairs(regions, features.measure_population(regions))
    log_odds = np.random.default_rng(seed).normal(mean, 1, len(pairs))
    merged = select.merge_pairs(regions, pairs, log_odds)
    numbers, sums, contacts = reference.merge_pairs(regions, pairs, log_odds, select.MAX_FRAGMENT_AREA)
    np.testing.assert_array_equal(merged.to_labels(), numbers[regions.fragments])
    np.testing.assert_allclose(merged.sums, sums, atol=1e-9)
    assert sorted(map(tuple, merged.pairs.tolist())) == sorted(contacts)
    for pair, row in zip(merged.pairs.tolist(), merged.contacts, strict=True):
        np.testing.assert_allclose(row, contacts[tuple(pair)], atol=1e-9)


@variants
@given(seeds)
def test_cut_regions(variant, seed):
    rng = np.random.default_rng(seed)
    labels, new_labels = rng.integers(4, size=(9, 13), dtype=np.int32), np.array([0, 4, 0, 5], np.int32)
    lines = rng.normal([4, 6, 0, 0], 1, (4, 4))
    distances = ((np.dstack(np.indices(labels.shape)) - lines[labels, :2]) * lines[labels, 2:]).sum(axis=2)
    expected = np.where((distances > 1e-3) & (new_labels[labels] > 0), new_labels[labels], labels)
    nucseg_core.load("merging", variant).cut_regions(labels, new_labels, lines)
    np.testing.assert_array_equal(labels, expected)
