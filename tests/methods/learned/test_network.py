from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import learned as reference

import nucseg_core
from nucseg.core.threads import use_threads
from nucseg.methods.learned import network
from nucseg.methods.learned.fixed_point import compute_flat_responses
from nucseg.methods.learned.network import Layer, Network

variants = pytest.mark.parametrize("variant", nucseg_core.VARIANTS)
seeds = st.integers(0, 999)
# Rows of kernel size, stride, output channels and skip.
ARCHITECTURES = [
    [(3, 1, 16, -1)],
    [((1, 3), 1, 32, -1), ((1, 3), 1, 16, -1)],
    [(1, 1, 32, -1), (3, 1, 48, -1), (3, 1, 16, -1)],
    [(4, 2, 16, -1), (3, 1, 16, -1), (2, 2, 32, -1), (3, 1, 32, -1), (1, 1, 16, 1)],
    [(6, 4, 16, -1), (3, 2, 32, -1), (1, 1, 16, 0), (1, 1, 16, -1)],
    [(3, 1, 16, -1), (3, 2, 16, -1), (3, 2, 16, -1), *[(3, 1, 16, -1)] * 3,
     (1, 1, 16, 1), (3, 1, 16, -1), (1, 1, 16, 0)],
]  # fmt: skip
DEEP_ARCHITECTURE = [(4, 4, 16, -1), (3, 2, 16, -1), (3, 1, 16, -1), (2, 2, 32, -1), (3, 1, 32, -1), (1, 1, 16, 2)]


def draw_layers(rng, inputs, architecture):
    """Weights that fixed point represents exactly."""
    layers = []
    for size, stride, outputs, skip in architecture:
        shape = *np.broadcast_to(size, 2), inputs, outputs * (4 if skip >= 0 else 1)
        weights = np.rint(1024 * rng.standard_normal(shape, np.float32) / np.sqrt(np.prod(shape[:3]))) / 1024
        layers.append(Layer(weights, np.rint(256 * rng.standard_normal(shape[-1])) / 256, stride, skip))
        inputs = outputs
    return layers


@variants
@settings(max_examples=60)
@given(seeds, st.sampled_from(ARCHITECTURES), st.sampled_from([1, 3, 4, 16]), st.sampled_from([1, 20]))
def test_run_is_exact_in_fixed_point(variant, seed, architecture, plane_count, gain):
    rng = np.random.default_rng(seed)
    model = Network(draw_layers(rng, plane_count, architecture))
    shape = (rng.integers(1, 4), *(model.input_multiple * rng.integers(1, 16, 2)), plane_count)
    planes = (np.rint(256 * gain * rng.standard_normal(shape)) / 256).astype(np.float32)
    with mock.patch.object(network, "convolution", nucseg_core.load("convolution", variant)):
        outputs = model.run(planes)
    np.testing.assert_array_equal(outputs, [reference.run_network(model.layers, one, True) for one in planes])


@variants
@settings(max_examples=40)
@given(seeds, st.sampled_from([*ARCHITECTURES, DEEP_ARCHITECTURE]), st.floats(0, 1))
def test_masked_blocks_give_the_response_to_zeros(variant, seed, architecture, fraction):
    rng = np.random.default_rng(seed)
    model = Network(draw_layers(rng, 4, architecture))
    shape = max(model.input_multiple, 8) * rng.integers(1, 8, 2)
    planes = (np.rint(256 * rng.standard_normal((*shape, 4))) / 256).astype(np.float32)
    mask = (rng.random(shape // 8) < fraction).astype(np.uint8)
    constants = [response / 256 for response in compute_flat_responses(model.layers)]
    with mock.patch.object(network, "convolution", nucseg_core.load("convolution", variant)):
        outputs = model.run(planes, mask=mask)
    np.testing.assert_array_equal(outputs, reference.run_network(model.layers, planes, True, mask, constants))


def test_flat_responses():
    layers = draw_layers(np.random.default_rng(0), 4, ARCHITECTURES[2])
    expected = reference.run_network(layers, np.zeros((9, 9, 4)))[4, 4]
    np.testing.assert_allclose(compute_flat_responses(layers)[-1] / 256, expected, atol=0.02)


@pytest.mark.parametrize("is_grey", [False, True])
def test_fixed_point_is_close_to_the_float_network(is_grey):
    shipped, planes = network.load_network("proposal"), np.random.default_rng(0).normal(0, 0.5, (96, 64, 4))
    planes[..., 2:] *= not is_grey
    expected = reference.run_network(shipped.layers, planes)
    assert np.std(shipped.run(planes.astype(np.float32), is_grey) - expected) < 0.01 * expected.std()


@pytest.mark.parametrize("shape", [(368, 208, 4), (3, 112, 208, 4)])
def test_output_does_not_depend_on_threads(shape):
    planes, results = np.random.default_rng(0).standard_normal(shape, np.float32), set()
    mask = (planes[..., ::8, ::8, 0] > -1).astype(np.uint8)
    for count in (1, 2, 5):
        with use_threads(count):
            results.add(network.load_network("proposal").run(planes, mask=mask).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("architecture", [[(5, 1, 16, -1)], [(3, 1, 8, -1)], [(3, 1, 16, -1), (1, 1, 16, 0)]])
def test_unsupported_layers_are_rejected(architecture):
    with pytest.raises(ValueError, match="is not supported"):
        Network(draw_layers(np.random.default_rng(0), 4, architecture)).run(np.zeros((8, 8, 4), np.float32))


@variants
@given(seeds, st.integers(1, 30), st.integers(1, 80), st.lists(st.sampled_from([1, 7, 16, 48]), min_size=1, max_size=3))
def test_classify(variant, seed, row_count, feature_count, widths):
    rng = np.random.default_rng(seed)
    classifier = Network(draw_layers(rng, feature_count, [(1, 1, width, -1) for width in widths]))
    features = rng.standard_normal((row_count, feature_count), np.float32)
    with mock.patch.object(network, "perceptron", nucseg_core.load("perceptron", variant)):
        outputs = classifier.classify(features)
    np.testing.assert_allclose(outputs, reference.run_network(classifier.layers, features[None])[0], atol=1e-4)
    np.testing.assert_array_equal(classifier.classify(features[-1:]), outputs[-1:])
