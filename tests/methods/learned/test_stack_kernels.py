import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import stacks as reference

import nucseg_core
from nucseg.core.threads import use_threads
from nucseg.methods.learned.stacks import grid, network
from nucseg.methods.learned.stacks.normalize import normalize_stack
from nucseg.methods.learned.stacks.refine import locate_voxels

variants = pytest.mark.parametrize("variant", nucseg_core.VARIANTS)
seeds, shapes = st.integers(0, 999), st.tuples(*[st.integers(1, 7)] * 3)
step_triples = st.tuples(*[st.integers(1, 13).map(lambda quarters: quarters / 4)] * 3)
dtypes = st.sampled_from([np.uint8, np.uint16, np.float32])


def draw_outputs(rng, shape):
    return rng.standard_normal((*((size + 1) // 2 for size in shape), 32), np.float32)


@variants
@given(seeds, shapes, step_triples, st.integers(1, 3), dtypes)
def test_resample_volume(variant, seed, shape, steps, channel_count, dtype):
    rng = np.random.default_rng(seed)
    image, mix = rng.uniform(0, 255, (*shape, channel_count)).astype(dtype), rng.uniform(-1, 1, channel_count)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grid, "volume_resampling", nucseg_core.load("volume_resampling", variant))
        actual = grid.resample_stack(image, steps, mix)
    np.testing.assert_allclose(actual, reference.resample_stack(image, steps, mix), atol=1e-3)


@pytest.mark.parametrize("shape", [(4, 4, 4), (12, 8, 20)])
def test_volume_network(shape, monkeypatch):
    inputs = np.random.default_rng(0).standard_normal((*shape, 2), np.float32)
    with np.load(network.PARAMETER_FILE) as arrays:
        expected = reference.run_network(arrays, "proposal", inputs)
    actual = network.load_stack_networks().proposal.run(inputs)
    np.testing.assert_allclose(actual, expected, atol=0.15)
    monkeypatch.setattr(network, "_VALUES_PER_BATCH", 1)
    with use_threads(3):
        np.testing.assert_array_equal(network.load_stack_networks().proposal.run(inputs), actual)


@given(seeds, shapes, st.floats(0.01, 1000), st.floats(-100, 100))
def test_inputs_are_independent_of_gain_and_offset(seed, shape, gain, offset):
    stain = np.random.default_rng(seed).standard_normal(shape, np.float32)
    actual = normalize_stack((stain + np.float32(offset)) * np.float32(gain), offset * gain, gain)
    np.testing.assert_allclose(actual, normalize_stack(stain, 0, 1), atol=0.01)
    assert all(size % grid.LATTICE == 0 for size in actual.shape[:3])


@variants
@given(seeds, shapes, st.floats(0.05, 1))
def test_find_fragments(variant, seed, shape, gain):
    outputs, labels = gain * draw_outputs(np.random.default_rng(seed), shape), np.empty(shape, np.int32)
    count = nucseg_core.load("volume_voting", variant).find_fragments(outputs, -0.05, labels)
    np.testing.assert_array_equal(labels, reference.find_fragments(outputs, -0.05, shape))
    assert count == labels.max()


@variants
@given(seeds, shapes, st.sampled_from([2, 5, 30]))
def test_sum_regions(variant, seed, shape, label_count):
    rng = np.random.default_rng(seed)
    labels, outputs = rng.integers(0, label_count, shape, np.int32), draw_outputs(rng, shape)
    inputs = rng.standard_normal((*shape, 2), np.float32)
    kernel = nucseg_core.load("volume_moments", variant)
    sums, pairs, contacts = kernel.sum_regions(labels, labels.max(), outputs, inputs)
    expected_sums, expected_contacts = reference.sum_regions(labels, outputs, inputs)
    np.testing.assert_allclose(sums, expected_sums, atol=1e-3)
    assert sorted(map(tuple, pairs)) == sorted(expected_contacts)
    for pair, row in zip(pairs, contacts, strict=True):
        np.testing.assert_allclose(row, expected_contacts[tuple(pair)], atol=1e-3)


@variants
@given(seeds, shapes, step_triples, dtypes)
def test_paint_labels(variant, seed, shape, steps, dtype):
    rng, shape = np.random.default_rng(seed), tuple(size + 3 for size in shape)
    working_shape = tuple(np.ceil(np.divide(shape, steps)).astype(int).tolist())
    candidates = rng.integers(0, 4, working_shape, np.int32)[np.ix_(*(np.arange(size) // 2 for size in working_shape))]
    outputs, image = draw_outputs(rng, working_shape), rng.uniform(0, 9, (*shape, 2)).astype(dtype)
    mix, edges = np.float32([0.7, -0.3]), rng.uniform(0, 2, (4, 3)).astype(np.float32)
    labels, numbers = np.zeros(shape, np.int32), np.int32([0, -1, 0, -1])
    tables = locate_voxels(shape, working_shape, steps)
    kernel = nucseg_core.load("volume_painting", variant)
    kernel.paint_labels(candidates, outputs, *tables, image, mix, edges, 1, 1.5, numbers, labels)
    expected, is_decided = reference.paint_candidates(
        candidates, outputs, steps, image @ mix.astype(float), edges, 1, 1.5
    )
    np.testing.assert_array_equal(labels[is_decided], numbers[expected][is_decided])
    ids, first_voxels = np.unique(labels[labels > 0], return_index=True)
    assert ids.tolist() == list(range(1, labels.max() + 1)) and (np.diff(first_voxels) > 0).all()
