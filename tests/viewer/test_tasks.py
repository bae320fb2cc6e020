"""Background tasks, cancellation and error messages."""

import threading

import numpy as np
import pytest
from viewer.images import simulate_image, write_calibrated_tiff

import nucseg


@pytest.fixture
def detection_event(monkeypatch):
    """Blocks detection until the event is set."""
    event = threading.Event()

    def detect_after_event(*arguments, **keywords):
        assert threading.current_thread() is not threading.main_thread()
        event.wait(30)
        return nucseg.detect(*arguments, **keywords)

    for module in ("nucseg.napari.result", "nucseg.batch.outputs"):
        monkeypatch.setattr(f"{module}.detect", detect_after_event)
    yield event
    event.set()


def wait_for_threads(driver):
    driver.qtbot.waitUntil(lambda: all(thread.name != "nucseg" for thread in threading.enumerate()), timeout=30_000)
    driver.qtbot.wait(10)


def test_cancel_enables_the_panel_immediately_and_adds_nothing(driver, detection_event):
    driver.viewer.add_image(simulate_image()[0])
    driver.segmentation.segment.click()
    driver.qtbot.waitUntil(driver.panel.status_view.progress.isVisible)
    assert not driver.segmentation.segment.isEnabled()
    driver.panel.status_view.cancel.click()
    assert driver.segmentation.segment.isEnabled() and driver.message == "Cancelled"
    detection_event.set()
    wait_for_threads(driver)
    assert len(driver.viewer.layers) == 1


def test_a_cancelled_batch_resumes(driver, detection_event, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(4):
        write_calibrated_tiff(tmp_path / f"in/{number}.tif", simulate_image()[0])
    driver.batch.images.setText(str(tmp_path / "in"))
    driver.batch.out.setText(str(tmp_path / "out"))
    driver.batch.run.click()
    driver.panel.status_view.cancel.click()
    detection_event.set()
    driver.wait_until_idle()
    assert "press Run to resume" in driver.message
    driver.click(driver.batch.run)
    assert "in 4 images" in driver.message


def test_the_image_or_the_panel_may_be_closed_during_a_task(driver, detection_event):
    driver.viewer.add_image(simulate_image()[0])
    driver.segmentation.segment.click()
    driver.viewer.layers.clear()
    detection_event.set()
    driver.wait_until_idle()
    assert not driver.viewer.layers

    detection_event.clear()
    driver.viewer.add_image(simulate_image()[0])
    driver.segmentation.segment.click()
    driver.close_panel()
    driver.open_panel()
    detection_event.set()
    wait_for_threads(driver)
    assert driver.segment().max() > 0 and len(driver.viewer.layers) == 2


def test_bad_input_gives_error_messages(driver, tmp_path):
    driver.segment(error="open an image first")
    (invalid_path := tmp_path / "b.tif").write_text("junk")
    driver.open_files(invalid_path, error="b.tif: this is not a TIFF")
    driver.click(driver.training.load_model, error="b.tif", ask_open_path=invalid_path)

    image = simulate_image()[0].astype(np.float32)
    image[5, 5] = np.nan
    driver.viewer.add_image(image)
    assert driver.segment().max() > 0
    assert "NaN" in driver.message
    driver.click(driver.result.export, error="cannot read or write", ask_directory=invalid_path / "out")
    driver.select_item(driver.segmentation.method, "model")
    driver.segment(error="no model yet")

    driver.select_item(driver.segmentation.method, "auto")
    driver.viewer.add_image(np.zeros((40, 40), np.uint8), name="blank")
    assert driver.segment().max() == 0
    driver.click(driver.result.export, ask_directory=tmp_path)
    assert driver.read_rows(tmp_path / "blank_nuclei.csv") == []
