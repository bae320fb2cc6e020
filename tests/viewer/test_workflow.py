"""From an image to a batch, with the labels that Python and the command line give."""

import shlex
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from viewer.images import simulate_image, write_calibrated_tiff

import nucseg
from nucseg import batch, io
from nucseg.simulation import boxes_from_labels


@pytest.mark.parametrize("pixel_size", [None, 0.325])
def test_box_train_segment_slide_export(driver, tmp_path, pixel_size):
    image, truth = simulate_image()
    boxes = boxes_from_labels(truth, 8)
    transform = {"scale": (pixel_size,) * 2, "translate": (40, -7), "units": "um"} if pixel_size else {}
    layer = driver.viewer.add_image(image, name="a/b", **transform)
    driver.add_boxes(boxes)
    driver.click(driver.training.train)

    model = nucseg.train(image, boxes, pixel_size=pixel_size)
    assert driver.panel.session.model.digest == model.digest
    assert driver.training.view.crops.count() == 8
    assert_array_equal(driver.segment(), nucseg.segment(image, model=model, pixel_size=pixel_size))
    assert_allclose(driver.labels.extent.world, layer.extent.world)
    strict = int(100 * np.median(driver.labels.features["confidence"])) / 100  # rounded down to a slider step
    for threshold in (0.05, strict):
        expected = nucseg.detect(image, model=model, pixel_size=pixel_size, threshold=threshold)
        assert_array_equal(driver.set_threshold(threshold), expected.labels)

    driver.click(driver.result.export, ask_directory=tmp_path)
    assert_array_equal(io.read_labels(tmp_path / "a_b_labels.tif"), expected.labels)
    read_rows = driver.read_rows(tmp_path / "a_b_nuclei.csv")
    assert len(read_rows) == len(zipfile.ZipFile(tmp_path / "a_b_rois.zip").namelist()) == expected.count > 0
    if pixel_size:
        assert float(read_rows[0]["area_um2"]) == pytest.approx((expected.labels == 1).sum() * pixel_size**2, rel=1e-4)

    driver.click(driver.training.save_model, ask_save_path=tmp_path / "model.npz")
    saved = nucseg.Model.load(tmp_path / "model.npz")
    assert_array_equal(nucseg.segment(image, model=saved, pixel_size=pixel_size), expected.labels)
    driver.set_threshold(0)
    driver.click(driver.training.load_model, ask_open_path=tmp_path / "model.npz")
    result = driver.panel.session.result  # boxed nuclei under the saved threshold are kept
    assert result.threshold == strict and driver.labels.data.max() == expected.count + result.override_count
    assert driver.labels.data[expected.labels > 0].all()


@pytest.mark.parametrize("method", ["auto", "convex"])
def test_the_slider_matches_detection_without_detecting_again(driver, monkeypatch, method):
    image, _ = simulate_image()
    driver.viewer.add_image(image)
    driver.select_item(driver.segmentation.method, method)
    expected = nucseg.detect(image, method=method)
    assert_array_equal(driver.segment(), expected.labels)
    assert driver.panel.session.result.threshold == expected.threshold
    assert driver.result.count.text() == f"{expected.count} nuclei"
    assert f"{expected.appearance.diameter:.0f} px" in driver.result.estimates.text()

    monkeypatch.setattr("nucseg.napari.result.detect", None)
    counts = set()
    for threshold in (0, 0.3, 1, 0.9):
        stricter = nucseg.detect(image, method=method, threshold=threshold)
        assert_array_equal(driver.set_threshold(threshold), stricter.labels)
        for name, column in nucseg.measure(stricter.labels, image, confidence=stricter.confidence).items():
            assert_allclose(driver.labels.features[name], column, err_msg=name)
        counts.add(stricter.count)
    assert len(counts) > 1
    driver.click(driver.result.reset)
    assert_array_equal(driver.labels.data, expected.labels)


def test_diameter_and_polarity_can_be_given(driver):
    image, _ = simulate_image()
    driver.viewer.add_image(image, scale=(500, 500), units="nm")
    driver.type_text(driver.segmentation.diameter, "7um")
    driver.select_item(driver.segmentation.polarity, "dark")
    assert_array_equal(driver.segment(), nucseg.segment(image, diameter=14, polarity="dark"))
    assert driver.result.outdated.isHidden()
    driver.type_text(driver.image.pixel_size, "1")
    assert not driver.result.outdated.isHidden()
    driver.type_text(driver.segmentation.diameter, "wide")
    driver.segment(error="Diameter: expected a length")


def test_exports_are_the_files_of_a_batch_and_overwrite_only_after_confirmation(driver, tmp_path):
    path = write_calibrated_tiff(tmp_path / "Århus 細胞 [1].tif", simulate_image()[0])
    batch.run(path, tmp_path / "batch", batch.Options(rois=True, geojson=True))
    driver.open_files(path)
    driver.segment()
    driver.click(driver.result.export, ask_directory=tmp_path / "out")
    driver.set_threshold(1)
    driver.click(driver.result.export, ask_confirmation=False)
    written = list((tmp_path / "out").iterdir())
    assert len(written) == 4
    for file in written:
        assert file.read_bytes() == (tmp_path / "batch" / file.name).read_bytes()
    driver.click(driver.result.export, ask_confirmation=True)
    assert_array_equal(io.read_labels(tmp_path / "out" / f"{path.stem}_labels.tif"), driver.labels.data)


def test_a_batch_and_the_copied_command_give_the_displayed_labels(driver, tmp_path, qapp):
    (plate := tmp_path / "my plate").mkdir()
    for seed in range(2):
        write_calibrated_tiff(plate / f"{seed}.tif", np.stack([simulate_image(5)[0], simulate_image(seed)[0]]), "CYX")
    driver.open_files(plate / "1.tif")
    driver.select_item(driver.image.channel, "2")
    driver.click(driver.training.propose)
    driver.click(driver.training.train)
    displayed = driver.set_threshold(0.8)

    driver.batch.images.setText(str(plate))
    driver.batch.out.setText(str(tmp_path / "command"))
    driver.click(driver.batch.copy)
    arguments = shlex.split(qapp.clipboard().text(), posix=sys.platform != "win32")
    subprocess.run([sys.executable, "-m", *(word.strip("'") for word in arguments)], check=True, capture_output=True)
    (plate / "broken.tif").write_bytes(b"II*\0")
    driver.batch.out.setText(str(tmp_path / "panel"))
    driver.click(driver.batch.run)
    assert "in 2 images" in driver.message and "1 image failed" in driver.message
    for out in ("command", "panel"):
        assert_array_equal(io.read_labels(tmp_path / out / "1_labels.tif"), displayed)

    driver.set_threshold(0.3)
    driver.click(driver.batch.run, error="Overwrite")


def test_the_samples_can_be_segmented(driver):
    for key in ("fluorescent", "stained"):
        (layer,) = driver.viewer.open_sample("nucseg", key)
        assert_array_equal(driver.segment(), nucseg.segment(layer.data))
        assert len(driver.labels.features["area_um2"]) > 50
