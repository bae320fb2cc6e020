import importlib

import numpy as np
import pytest
from scipy import ndimage

from nucseg import NucsegError, ops
from nucseg.ops.warping import invert_flow, resample_planes


def make_texture(shape=(96, 112)):
    return ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 3)


def make_wave_flow(shape=(96, 112), amplitude=4.0):
    rows, columns = np.indices(shape)
    return amplitude * np.stack([np.sin(columns / 25), np.cos(rows / 20)])


def test_warp_agrees_with_map_coordinates():
    image, flow = make_texture((700, 640)), make_wave_flow((700, 640))
    expected = ndimage.map_coordinates(image, np.indices(image.shape) + flow, order=1, mode="nearest")
    np.testing.assert_allclose(ops.warp(image, flow, threads=2), expected, atol=1e-5)


def test_warp_keeps_the_channel_axis_and_float32():
    image = np.stack([make_texture(), -make_texture()], -1).astype(np.float32)
    warped = ops.warp(image, make_wave_flow(), channel_axis=-1)
    assert warped.dtype == np.float32
    np.testing.assert_array_equal(warped[..., 1], ops.warp(image[..., 1], make_wave_flow()))


def test_inverse_undoes_a_flow():
    flow = make_wave_flow().astype(np.float32)
    inverse = invert_flow(flow)
    assert np.abs(inverse + resample_planes(flow, flow=inverse)).max() < 0.02


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (-300, 30000)])
def test_register_recovers_a_known_flow(gain, offset):
    moving = make_texture()
    flow = ops.register(gain * ops.warp(moving, make_wave_flow()) + offset, moving, sigma=4)
    assert np.hypot(*(flow - make_wave_flow()))[10:-10, 10:-10].mean() < 0.3


def test_pixels_without_weight_do_not_count():
    moving, weight = make_texture(), np.ones((96, 112))
    reference = ops.warp(moving, make_wave_flow(amplitude=2))
    reference[:, 71:], weight[:, 71:] = 1000, 0
    flow = ops.register(reference, moving, sigma=4, weight=weight)
    assert np.hypot(*(flow - make_wave_flow(amplitude=2)))[10:-10, 10:60].mean() < 0.3


@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (40, 40)])
def test_flat_images_do_not_move(shape):
    assert not ops.register(np.ones(shape), np.ones(shape)).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.warp(np.ones((4, 5)), np.ones((2, 5, 4))), "flow must have shape"),
        (lambda: ops.warp(np.ones((4, 5)), np.full((2, 4, 5), np.inf)), "infinite"),
        (lambda: ops.register(np.ones((4, 5)), np.ones((5, 4))), "differ in shape"),
        (lambda: ops.register(np.ones((4, 5)), np.ones((4, 5)), sigma=0), "sigma"),
        (lambda: ops.register(np.ones((4, 5)), np.ones((4, 5)), levels=1.5), "levels"),
        (lambda: ops.register(np.ones((4, 5)), np.ones((4, 5)), weight=np.zeros((4, 5))), "weight"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(NucsegError, match=message):
        call()


def test_a_submodule_does_not_hide_the_function_of_its_name():
    module = importlib.import_module("nucseg.ops.chan_vese")
    assert ops.chan_vese is module.chan_vese
    assert all(callable(getattr(ops, name)) for name in dir(ops))
