import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import disc_labels, scene

import nucseg
from nucseg.core.objects import Objects
from nucseg.methods.learned.ensemble import MirroredNetwork
from nucseg.methods.learned.network import Layer, load_network
from nucseg.training.backpropagation import ForwardPass, minimize_loss
from nucseg.training.crops import CropSource, draw_batch
from nucseg.training.loss import compute_output_gradient

# Kernel rows and columns, inputs, outputs, stride and skip: every kind of layer.
LAYOUT = [(4, 4, 4, 3, 2, -1), (3, 3, 3, 5, 2, -1), (1, 3, 5, 5, 1, -1), (2, 2, 5, 2, 2, -1), (1, 1, 2, 20, 1, 2),
          (3, 3, 5, 4, 1, -1), (1, 1, 4, 12, 1, 0), (1, 1, 3, 2, 1, -1)]  # fmt: skip


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 3), st.integers(1, 2))
def test_gradients_equal_finite_differences(seed, count, blocks):
    rng = np.random.default_rng(seed)
    layers = [Layer(rng.normal(0, 0.4, row[:4]), rng.normal(0.2, 0.1, row[3]), *row[4:]) for row in LAYOUT]
    inputs = rng.standard_normal((count, 8 * blocks, 16, 4))
    forward = ForwardPass(layers, inputs)
    output_gradient = rng.standard_normal(forward.outputs.shape)
    for position, gradient in enumerate(forward.compute_gradients(output_gradient.copy())):
        index, name = position // 2, ("weights", "biases")[position % 2]
        change, changed = 1e-8 * rng.standard_normal(gradient.shape), list(layers)
        changed[index] = layers[index]._replace(**{name: getattr(layers[index], name) + change})
        expected = ((ForwardPass(changed, inputs).outputs - forward.outputs) * output_gradient).sum()
        assert (gradient * change).sum() == pytest.approx(expected, rel=1e-3, abs=1e-11)


def test_forward_pass_equals_the_kernel():
    network, planes = load_network("proposal"), np.random.default_rng(0).normal(0, 0.5, (2, 32, 48, 4)).astype("f4")
    assert np.abs(ForwardPass(network.layers, planes).outputs - network.run(planes)).mean() < 0.05


@pytest.mark.parametrize(("decay", "minimum", "maximum"), [(0, 0, 0.01), (0.9, 0.5, 1)])
def test_optimizer_fits_unless_the_decay_holds_it(decay, minimum, maximum):
    inputs = np.random.default_rng(0).normal(3, 1, (1, 1, 50, 4)).astype("f4")
    initial, targets = [Layer(np.ones((1, 1, 4, 1), "f4"), np.zeros(1, "f4"), 1, -1)], inputs @ [[1], [-1], [2], [2]]

    def run_batch(layers, _):
        forward = ForwardPass(layers, inputs)
        return forward, forward.outputs - targets

    fitted = minimize_loss(initial, run_batch, 200, 0.05, decay)
    before, after = (np.square(run_batch(layers, 0)[1]).mean() for layers in (initial, fitted))
    assert minimum <= after / before < maximum
    assert (initial[0].weights == 1).all()


def draw_disc_batch(known, replay):
    image, labels = scene()[..., None], disc_labels()
    weights = np.full(labels.shape, known), np.full(labels.shape, replay)
    source = CropSource.from_image(image, nucseg.estimate(image), labels, *weights, Objects.from_labels(labels).centres)
    return draw_batch([source], np.ones(1), 4, 48, np.random.default_rng(0))


def test_targets_of_rotated_crops_agree_with_the_default_network():
    batch = draw_disc_batch(1, 0)
    outputs = load_network("proposal").run(batch.planes)
    is_core = ((batch.coverage > 0.99) & (batch.known > 0.99))[:, ::2, ::2]
    assert (outputs[..., 0][is_core] > 0).mean() > 0.95
    for axis, channel in enumerate((4, 8)):
        assert np.median(np.abs(4 * outputs[..., channel] - batch.offsets[axis, :, ::2, ::2])[is_core]) < 0.7


def test_replay_has_no_gradient_at_the_teacher():
    batch = draw_disc_batch(0, 1)
    teacher = load_network("proposal").run(batch.planes)
    assert not compute_output_gradient(teacher, teacher, batch).any()
    assert (compute_output_gradient(teacher + 0.1, teacher, batch).sum(axis=(0, 1, 2)) > 0).all()


def test_mirrored_network_commutes_with_rotation():
    network = MirroredNetwork(load_network("proposal").layers)
    planes = draw_disc_batch(1, 0).planes[0, :40]
    outputs, rotated = network.run(planes), network.run(np.ascontiguousarray(np.rot90(planes)))

    def to_pixels(values, channel):
        return (
            values[..., channel : channel + 4]
            .reshape(*values.shape[:2], 2, 2)
            .swapaxes(1, 2)
            .reshape(2 * len(values), -1)
        )

    for channel, source, sign in ((0, 0, 1), (4, 8, -1), (8, 4, 1)):
        np.testing.assert_allclose(to_pixels(rotated, channel), sign * np.rot90(to_pixels(outputs, source)), atol=1e-4)
