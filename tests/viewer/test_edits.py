"""Nothing that the user paints is lost."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from viewer.images import simulate_image

import nucseg
from nucseg import io


@pytest.fixture
def edited(driver):
    """Labels with the most confident nucleus erased, the least confident one enlarged, and a new one, 500, drawn."""
    driver.viewer.add_image(simulate_image()[0], name="cells")
    driver.segment()
    layer, table = driver.labels, driver.labels.features.sort_values("confidence")
    layer.data[layer.data == table["id"].iloc[-1]] = 0
    layer.brush_size = 24
    layer.paint((table["y"].iloc[0], table["x"].iloc[0]), int(table["id"].iloc[0]))
    layer.brush_size = 9
    layer.paint((100, 100), 500)
    return layer


def test_edits_are_counted_exported_and_undone(driver, edited, tmp_path):
    driver.qtbot.waitUntil(lambda: "edited" in driver.result.count.text())
    assert_array_equal(edited.features["id"], np.unique(edited.data)[1:])
    driver.click(driver.result.export, ask_directory=tmp_path)
    assert_array_equal(io.read_labels(tmp_path / "cells_labels.tif"), edited.data)
    *detected, drawn = driver.read_rows(tmp_path / "cells_nuclei.csv")
    assert (drawn["id"], drawn["confidence"], int(drawn["area_px"])) == ("500", "", (edited.data == 500).sum())
    assert sum(row["confidence"] != "" for row in detected) > len(detected) / 2
    edited.undo()
    driver.qtbot.waitUntil(lambda: 500 not in set(edited.features["id"]))


def test_a_painted_layer_cannot_be_deleted_by_accident_until_it_is_exported(driver, edited, tmp_path):
    driver.viewer.layers.remove_selected()
    assert edited in driver.viewer.layers
    driver.click(driver.result.export, ask_directory=tmp_path)
    driver.viewer.layers.remove_selected()
    assert edited not in driver.viewer.layers


def test_the_threshold_affects_only_unedited_nuclei(driver, edited):
    before, unedited = edited.data.copy(), nucseg.segment(simulate_image()[0])
    changed = before != unedited
    counts = []
    for threshold in (1, 0, 0.5):
        assert_array_equal(driver.set_threshold(threshold)[changed], before[changed])
        counts.append(len(edited.features))
    assert counts[0] < counts[2] <= counts[1]
    assert nucseg.evaluate(before, edited.data)["f1"] == 1
    assert_array_equal(edited.data > 0, before > 0)


def test_segmenting_again_keeps_an_edited_layer_even_in_a_new_panel(driver, edited, tmp_path):
    before = edited.data.copy()
    driver.close_panel()
    driver.open_panel()
    assert_array_equal(driver.segment(), nucseg.segment(simulate_image()[0]))
    assert edited.name in driver.message
    driver.segment()
    assert len(driver.viewer.layers) == 3
    driver.viewer.layers.selection.active = edited
    driver.click(driver.result.export, ask_directory=tmp_path)
    assert_array_equal(io.read_labels(tmp_path / "cells_labels.tif"), before)


def test_a_replaced_array_and_a_duplicate_are_edits_too(driver, tmp_path):
    driver.viewer.add_image(simulate_image()[0], name="cells")
    replaced = np.where(driver.segment() > 3, 0, driver.labels.data)
    driver.labels.data = replaced.copy()
    assert_array_equal(driver.set_threshold(0.51), replaced)
    driver.viewer.add_labels(replaced * 2)
    driver.click(driver.result.export, ask_directory=tmp_path)
    assert_array_equal(io.read_labels(tmp_path / "cells_labels.tif"), replaced * 2)


def test_the_brush_and_the_polygon_tool_work_with_the_mouse(driver):
    driver.viewer.add_image(simulate_image()[0])
    driver.segment()
    layer = driver.labels
    layer.mode, layer.selected_label, layer.brush_size = "paint", 500, 8
    driver.drag_on_image(layer, (50, 50), (50, 90))
    assert (layer.data[50, 52:88] == 500).all()

    layer.mode, layer.selected_label = "polygon", 600
    for vertex in ((100, 100), (100, 160), (160, 160), (100, 100)):
        driver.drag_on_image(layer, vertex, vertex)
    layer._overlays["polygon"].add_polygon_to_labels(layer)
    assert layer.data[115, 145] == 600
