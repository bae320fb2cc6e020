"""Rings, spots, micronuclei, classes, tracks and plates, with the results of a batch."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from viewer.images import write_calibrated_tiff

import nucseg
from nucseg import batch, simulation
from nucseg.analysis import CLASS_COLORS


def assert_export_equals_batch(driver, path, **options):
    driver.click(driver.result.export, ask_directory=path.parent / "panel")
    batch.run(path, path.parent / "batch", batch.Options(rois=True, geojson=True, **options))
    exported = sorted((path.parent / "panel").iterdir())
    assert len(exported) >= 4
    for file in exported:
        assert file.read_bytes() == (path.parent / "batch" / file.name).read_bytes(), file.name


def test_ring_spots_and_classes_equal_those_of_a_batch(driver, tmp_path):
    image, _, _ = simulation.simulate_foci((256, 256), max_count=6)
    path = write_calibrated_tiff(tmp_path / "foci.tif", image, "CYX")
    driver.open_files(path)
    driver.select_item(driver.image.channel, "1")
    driver.segment()
    driver.type_text(driver.measurement.ring, "2um")
    driver.measurement.spots.setCurrentIndex(2)
    driver.type_text(driver.measurement.positive.lineEdit(), "1; 2:5")
    assert not driver.result.outdated.isHidden()
    driver.click(driver.measurement.measure)
    assert driver.result.outdated.isHidden()
    assert {"nuclear_ring_ratio_c2", "spot_count_c2", "class_c1", "class_c2"} <= set(driver.labels.features)
    assert f"c2 {driver.labels.features['spot_count_c2'].mean():.3g}" in driver.result.statistics.text()
    assert_export_equals_batch(driver, path, channel="1", ring="2um", spots="2", positive=("1", "2:5"))


def test_dab_classes_colour_the_labels(driver):
    image, _, _ = simulation.simulate_ihc((256, 256), positive_fraction=0.5)
    driver.viewer.add_image(image, rgb=True)
    driver.segment()
    original_colours = driver.labels.colormap.colors.copy()
    driver.measurement.positive.setCurrentIndex(1)
    driver.click(driver.measurement.measure)
    table = nucseg.measure(driver.labels.data, image, positive="dab")
    assert len(set(table["class"])) > 1
    assert_array_equal(driver.labels.features["class"], table["class"])
    colours = [driver.labels.get_color(label)[:3] * 255 for label in table["id"]]
    assert_allclose(colours, [CLASS_COLORS[name] for name in table["class"]], atol=1)
    assert f"H-score {nucseg.summarize(table, positive='dab')['h_score'][0]:.0f}" in driver.result.statistics.text()

    driver.measurement.positive.setCurrentIndex(0)
    driver.click(driver.measurement.measure)
    assert_array_equal(driver.labels.colormap.colors, original_colours)


def test_measuring_keeps_edits_and_an_invalid_option_keeps_the_result(driver, tmp_path):
    image, _ = nucseg.simulate((192, 192), count=4, diameter=30, size_spread=0)
    driver.viewer.add_image(image, name="cells")
    nucleus_count = driver.segment().max()
    nucleus = driver.labels.features.query("not on_border").iloc[0]
    driver.labels.brush_size = 6
    driver.labels.paint((nucleus["y"], nucleus["x"] + (22 if nucleus["x"] < 96 else -22)), 77)
    edited = driver.labels.data.copy()

    driver.type_text(driver.measurement.spots.lineEdit(), "GFP")
    driver.click(driver.measurement.measure, error="Spots “GFP”")
    driver.measurement.spots.setEditText("")
    driver.measurement.micronuclei.click()
    driver.click(driver.measurement.measure)
    assert_array_equal(driver.labels.data, edited)
    assert len(driver.labels.features) == nucleus_count
    assert driver.labels.features["micronucleus_count"].sum() == 1
    driver.click(driver.result.export, ask_directory=tmp_path)
    assert_array_equal(tifffile.imread(tmp_path / "cells_labels.tif"), np.where(edited == 77, 0, edited))


@pytest.mark.parametrize("axes", ["TYX", "TCYX"])
def test_tracking_adds_a_tracks_layer_that_follows_edits(driver, tmp_path, axes):
    images, _, _ = simulation.simulate_time_lapse((192, 192), frame_count=5)
    path = write_calibrated_tiff(tmp_path / "series.tif", np.stack([images] * 2, 1) if "C" in axes else images, axes)
    driver.open_files(path)
    driver.measurement.track.click()
    expected = nucseg.track(driver.segment().reshape(images.shape))
    tracks = driver.viewer.layers["series tracks"]
    assert_allclose(tracks.data[:, [0, 1, -2, -1]], expected.lineage.get_points())
    assert tracks.graph == {child: [parent] for child, parent in expected.parents.items()}
    assert_allclose(tracks.scale, driver.labels.scale)
    assert_export_equals_batch(driver, path, track=True, channel="1")

    point_count = len(tracks.data)
    driver.labels.data = np.where(driver.labels.data == 1, 0, driver.labels.data)
    driver.qtbot.waitUntil(lambda: len(tracks.data) == point_count - len(images))
    driver.measurement.track.click()
    driver.click(driver.measurement.measure)
    assert tracks not in driver.viewer.layers


def test_a_plate_of_channel_files_runs_from_the_batch_tab(driver, tmp_path):
    (tmp_path / "plate").mkdir()
    for well, ratio in (("A01", 0.5), ("A02", 4)):
        image, _ = simulation.simulate_translocation((192, 192), ratio=ratio)
        for channel, plane in enumerate(image, 1):
            tifffile.imwrite(tmp_path / f"plate/{well}-{channel}.tif", plane)
    (tmp_path / "map.csv").write_text("well,dose\nA01,0\nA02,10\n")
    driver.batch.images.setText(str(tmp_path / "plate"))
    driver.batch.out.setText(str(tmp_path / "out"))
    driver.batch.pattern.setText("{well}-{channel}")
    layer = driver.open_files(tmp_path / "plate/A02-1.tif", tmp_path / "plate/A02-2.tif")
    assert layer.name == "A02"
    assert_array_equal(layer.data, image)
    driver.batch.channel.setText("1")
    driver.batch.plate_map.setText(str(tmp_path / "map.csv"))
    driver.measurement.ring.setText("4")
    driver.batch.ctc.click()
    driver.click(driver.batch.run, error="Cell Tracking Challenge exports tracks: set Track")
    driver.batch.ctc.click()
    driver.click(driver.batch.run)
    wells = driver.read_rows(tmp_path / "out/wells.csv")
    column = max(name for name in wells[0] if "nuclear_ring_ratio" in name)
    assert [(row["dose"], float(row[column]) > 2) for row in wells] == [("0", False), ("10", True)]
