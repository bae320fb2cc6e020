"""Colour, channels, time, z and transforms."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from viewer.images import simulate_image, write_calibrated_tiff

import nucseg
from nucseg import batch, io


def create_spheres():
    z, y, x = np.ogrid[:14, :64, :96]
    inside = sum((2 * (z - 7)) ** 2 + (y - 30) ** 2 + (x - centre) ** 2 < 81 for centre in (24, 68))
    return (100 + 200 * inside + np.random.default_rng(0).normal(0, 3, inside.shape)).astype(np.uint16)


def test_colour_is_used_whole_or_by_channel_under_any_transform(driver):
    image, _ = simulate_image(stained=True)
    affine = [[1, 0.1, 5], [0, 1, -3], [0, 0, 1]]
    layer = driver.viewer.add_image(image, rgb=True, scale=(2, 3), rotate=30, shear=[0.2], affine=affine)
    assert_array_equal(driver.segment(), nucseg.segment(image))
    driver.select_item(driver.image.channel, "green")
    layer.translate = (4, 9)
    assert_array_equal(driver.segment(), nucseg.segment(image[..., 1]))
    assert_allclose(driver.labels.data_to_world((50, 70)), layer.data_to_world((50, 70)))


@pytest.mark.parametrize("reader", ["nucseg", "napari"])
def test_a_files_axes_channels_and_pixel_size_are_used(driver, tmp_path, reader):
    pixels = np.array([[simulate_image(5)[0], simulate_image(time)[0]] for time in range(3)])
    sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}
    path = tmp_path / "film.ome.tif"
    tifffile.imwrite(path, pixels, metadata={"axes": "TCYX", "Channel": {"Name": ["GFP", "DAPI"]}, **sizes})
    driver.open_files(path) if reader == "nucseg" else driver.viewer.open(path)
    driver.viewer.layers[0].name = "film"
    batch.run(path, tmp_path / "batch", batch.Options(rois=True, geojson=True))
    expected = tifffile.imread(tmp_path / "batch" / "film_labels.tif")
    assert_array_equal(driver.segment()[:, 0], expected)
    table = driver.labels.features
    assert_allclose(table["area_um2"], table["area_px"] / 16)
    assert {"time", "mean_GFP", "mean_DAPI"} <= set(table)

    y, x = np.argwhere(expected[2] == 1)[0]
    for channel in range(2):
        driver.viewer.dims.current_step = (2, channel, 0, 0)
        assert driver.labels.get_value(driver.viewer.layers[0].data_to_world((2, channel, y, x)), world=True) == 1
    assert driver.result.count.text() == f"{expected[2].max()} nuclei"
    assert set(driver.labels.features.query("index > 0")["time"]) == {3}
    driver.click(driver.result.export, ask_directory=tmp_path / "out")
    written = {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    assert written == {file.name: file.read_bytes() for file in (tmp_path / "batch").glob("film_*")}


def test_untagged_axes_are_asked_for(driver):
    stack = np.stack([simulate_image(seed)[0] for seed in range(2)])
    driver.viewer.add_image(stack)
    driver.segment(error="choose its Axes")
    driver.select_item(driver.image.axes, "TYX")
    for labels, plane in zip(driver.segment(), stack, strict=True):  # the frames share one diameter
        assert nucseg.evaluate(nucseg.segment(plane), labels)["f1"] > 0.9
    driver.select_item(driver.image.axes, "CYX")
    driver.segment()
    assert "check Channel" in driver.message
    driver.select_item(driver.image.channel, "2")
    assert driver.viewer.dims.current_step[0] == 1
    assert_array_equal(driver.segment(), nucseg.segment(stack[1]))

    driver.viewer.add_image(np.moveaxis(stack, 0, -1))
    driver.select_item(driver.image.axes, "YXC")
    assert_array_equal(driver.segment()[..., 0], nucseg.segment(stack[0]))
    assert driver.viewer.dims.displayed == (0, 1)


def test_a_stack_in_3d_projected_and_by_plane(driver, tmp_path):
    stack = create_spheres()
    driver.open_files(write_calibrated_tiff(tmp_path / "stack.tif", stack, "ZYX", spacing=1.0))
    assert_array_equal(driver.segment(), nucseg.segment(stack, spacing=(1, 0.5, 0.5)))
    assert_allclose(driver.labels.features["volume_um3"], [4 / 3 * np.pi * 4.5**3] * 2, rtol=0.2)
    driver.click(driver.result.export, ask_directory=tmp_path)
    assert_array_equal(io.read_labels(tmp_path / "stack_labels.tif"), driver.labels.data)
    driver.select_item(driver.image.z, "planes")
    assert_array_equal(driver.segment(), [nucseg.segment(plane) for plane in stack])
    driver.select_item(driver.image.z, "max")
    assert_array_equal(driver.segment(), nucseg.segment(stack.max(0)))


def test_lazy_and_multiscale_layers_and_a_typed_pixel_size(driver, tmp_path, monkeypatch):
    image, _ = simulate_image()
    driver.viewer.add_image([image, image[::2, ::2]], multiscale=True)
    driver.type_text(driver.image.pixel_size, "2")
    assert_array_equal(driver.segment(), nucseg.segment(image))
    assert_allclose(driver.labels.features["area_um2"], 4 * driver.labels.features["area_px"])

    monkeypatch.setattr("nucseg.napari.reader._MAX_EAGER_BYTES", 0)
    layer = driver.open_files(write_calibrated_tiff(tmp_path / "film.tif", np.stack([image, image]), "TYX"))
    assert isinstance(layer.data, io.LazyArray)
    assert_array_equal(driver.segment()[1], nucseg.segment(image))
