"""Segment, correct with the mouse, and see the retrained result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from viewer.images import simulate_two_kinds, write_calibrated_tiff

import nucseg
from nucseg import io
from nucseg.io.classes import get_class_color

IMAGE, NUCLEI, BRIGHT_OBJECTS = simulate_two_kinds()


@pytest.fixture
def segmented(driver):
    layer = driver.viewer.add_image(IMAGE, name="cells")
    driver.panel.tabs.setCurrentWidget(driver.panel.tabs.widget(1))
    assert driver.segment()[*BRIGHT_OBJECTS.T].all()
    return layer


def describe_examples(shapes):
    return sorted((shape.kind, shape.class_name, shape.plane, *shape.box.round(2).tolist()) for shape in shapes)


def test_rejected_objects_disappear_and_return_when_their_points_are_deleted(driver, segmented):
    default = driver.labels.data.copy()
    points = driver.select_tool("Reject")
    driver.click_on_image(segmented, *BRIGHT_OBJECTS[:4])
    driver.wait_until_idle()
    labels, model = driver.labels.data, driver.panel.session.model
    assert not labels[*BRIGHT_OBJECTS[:4].T].any() and (labels[*NUCLEI.T] > 0).mean() > 0.8
    assert (labels[*BRIGHT_OBJECTS[4:].T] > 0).mean() < 0.6  # the model generalises
    assert len(model.get_shapes(IMAGE)) == 4
    assert driver.viewer.layers.selection.active is points and driver.training.tools["Reject"].isChecked()

    canvas = driver.viewer.screenshot(flash=False).astype(int)
    assert (np.abs(canvas[..., :3] - (255, 48, 48)).max(2) < 10).sum() > 3 * 20  # the red crosses are visible

    points.remove(list(range(4)))
    driver.wait_until_idle()
    assert_array_equal(driver.labels.data, default)


def test_the_tools_record_kind_and_class_and_drop_stray_clicks(driver, segmented):
    driver.training.automatic.setChecked(False)
    driver.select_tool("Reject")
    driver.click_on_image(segmented, NUCLEI[0], (-15, 100))
    driver.select_tool("Click")
    driver.type_text(driver.training.class_name.lineEdit(), "a <b>")
    driver.click_on_image(segmented, NUCLEI[0] + 3)  # replaces the rejection
    driver.select_tool("Draw")
    driver.click_on_image(segmented, (100, 100))
    driver.drag_on_image(segmented, NUCLEI[1] - 10, NUCLEI[1] + 10)
    driver.select_tool("Outline")
    ring = np.exp(2j * np.pi * np.arange(12) / 12)
    driver.trace_on_image(segmented, NUCLEI[2] + 10 * np.column_stack([ring.imag, ring.real]))
    driver.wait_until_idle()

    shapes = driver.get_examples()
    assert [(shape.kind, shape.class_name) for shape in shapes] == [
        (kind, "a <b>") for kind in ("box", "outline", "point")
    ]
    centres = [shape.box[1::-1] + shape.box[:1:-1] / 2 - 0.5 for shape in shapes]
    assert_allclose(centres, [NUCLEI[1], NUCLEI[2], NUCLEI[0] + 3], atol=1.5)
    assert driver.panel.session.model is None


def test_brush_edits_become_examples_and_are_kept(driver, segmented):
    edited = driver.labels
    edited.fill(BRIGHT_OBJECTS[0], 0)
    edited.brush_size = 22
    edited.paint(NUCLEI[0], int(edited.data[*NUCLEI[0]]))
    before = edited.data.copy()
    driver.click(driver.training.train)
    shapes = driver.panel.session.model.get_shapes(IMAGE)
    (rejected,) = (shape for shape in shapes if not shape.is_nucleus)
    masks = [shape.rasterize(0, 0, *IMAGE.shape) for shape in shapes if shape.is_nucleus]
    assert rejected.rasterize(0, 0, *IMAGE.shape)[*BRIGHT_OBJECTS[0]]
    assert any(np.array_equal(mask, before == before[*NUCLEI[0]]) for mask in masks)
    assert_array_equal(driver.labels.data == driver.labels.data[*NUCLEI[0]], before == before[*NUCLEI[0]])
    assert edited in driver.viewer.layers and edited is not driver.labels
    assert_array_equal(edited.data, before)


def test_classes_are_coloured_counted_and_exported_as_in_a_batch(driver, tmp_path):
    path = write_calibrated_tiff(tmp_path / "cells.tif", IMAGE)
    layer = driver.open_files(path)
    for name, centres in (("<dim>", NUCLEI), ("bright", BRIGHT_OBJECTS)):
        driver.training.class_name.setEditText(name)
        driver.select_tool("Click")
        driver.click_on_image(layer, *centres[:5])
    driver.click(driver.training.train)

    labels, table = driver.labels, driver.labels.features.set_index("id")
    for name, centres in (("<dim>", NUCLEI), ("bright", BRIGHT_OBJECTS)):
        ids = labels.data[*centres.T]
        assert (table["class"].reindex(ids) == name).mean() > 0.8
        assert_allclose(255 * labels.get_color(ids[0])[:3], get_class_color(name, list(table)), atol=1)
    assert f"&lt;dim&gt;&nbsp;{(table['class'] == '<dim>').sum()}" in driver.result.legend.text()

    driver.click(driver.training.save_model, ask_save_path=tmp_path / "model.npz")
    driver.click(driver.result.export, ask_directory=tmp_path / "out")
    nucseg.batch.run(path, tmp_path / "batch", nucseg.batch.Options(model=tmp_path / "model.npz", geojson=True))
    for name in ("cells_nuclei.csv", "cells_nuclei.geojson"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "batch" / name).read_bytes()

    labels.paint(NUCLEI[0] + 4, 500)
    driver.qtbot.waitUntil(lambda: 500 in set(labels.features["id"]))
    assert list(labels.features["class"]) == [*table["class"], ""]


def test_work_continues_from_a_saved_model(driver, segmented, tmp_path):
    driver.training.automatic.setChecked(False)
    driver.add_boxes([(*(centre[::-1] - 11), 22, 22) for centre in NUCLEI[:3]])
    driver.select_tool("Reject").add(BRIGHT_OBJECTS[:2])
    driver.click(driver.training.train)
    expected = describe_examples(driver.get_examples())
    driver.click(driver.training.save_model, ask_save_path=tmp_path / "model.npz")
    driver.tear_down()

    driver.open_panel()
    driver.click(driver.training.load_model, ask_open_path=tmp_path / "model.npz")
    other, _, other_objects = simulate_two_kinds(1)
    driver.viewer.add_image(other)
    driver.segment()
    driver.select_tool("Reject").add(other_objects[0])
    driver.wait_until_idle()
    model = driver.panel.session.model
    assert len(model.get_shapes(other)) == 1 and describe_examples(model.get_shapes(IMAGE)) == expected

    driver.viewer.layers.clear()
    driver.viewer.add_image(IMAGE.copy(), name="renamed")
    driver.segment()
    assert describe_examples(driver.get_examples()) == expected
    driver.click(driver.training.discard_model, ask_confirmation=False)
    assert driver.panel.session.model is model
    driver.click(driver.training.discard_model, ask_confirmation=True)
    assert_array_equal(driver.labels.data, nucseg.segment(IMAGE))


def test_review_offers_objects_in_order_of_uncertainty(driver, segmented):
    driver.training.automatic.setChecked(False)
    view, candidates = driver.training.review_view, nucseg.detect(IMAGE, threshold=0)
    driver.set_threshold(0.9)
    expected = 1 + np.argsort(np.abs(candidates.confidence - 0.9), kind="stable")
    driver.click(driver.training.review)
    offered = []
    for button in (view.accept, view.skip, view.reject, view.skip):
        offered.append(candidates.labels[*np.rint(driver.viewer.scene.camera.center[-2:]).astype(int)])
        driver.click(button)
    assert offered == expected[:4].tolist()
    marked = [(shape.class_name, candidates.labels[*shape.box[1::-1].astype(int)]) for shape in driver.get_examples()]
    assert marked == [("", offered[0]), ("ignore", offered[2])]
    driver.viewer.layers.clear()
    assert view.isHidden()


def test_corrections_on_one_plane_retrain_a_stack(driver, tmp_path):
    profile = np.exp(-(np.linspace(-2, 2, 9) ** 4))[:, None, None]
    stack = (profile * IMAGE + (1 - profile) * np.median(IMAGE)).astype(np.float32)
    layer = driver.open_files(path := write_calibrated_tiff(tmp_path / "stack.tif", stack, "ZYX", spacing=1.5))
    assert driver.segment()[4, *BRIGHT_OBJECTS[:4].T].all()
    driver.viewer.dims.current_step = (4, 0, 0)
    driver.select_tool("Reject")
    driver.training.automatic.setChecked(False)
    driver.click_on_image(layer, *((4, *centre) for centre in BRIGHT_OBJECTS[:3]))
    driver.training.automatic.setChecked(True)
    driver.click_on_image(layer, (4, *BRIGHT_OBJECTS[3]))
    driver.wait_until_idle()
    labels, model = driver.labels.data, driver.panel.session.model
    assert not labels[:, *BRIGHT_OBJECTS[:4].T].any() and (labels[4, *NUCLEI.T] > 0).mean() > 0.8
    assert nucseg.segment(stack, spacing=(1.5, 0.5, 0.5), model=model)[labels > 0].all()

    driver.click(driver.training.save_examples, ask_save_path=tmp_path / "points.csv")
    (annotated,) = io.read_annotations(tmp_path / "points.csv")
    assert annotated.path == path and {shape.plane for shape in annotated.shapes} == {4}
    driver.viewer.layers.remove("stack points")
    driver.viewer.dims.current_step = (0, 0, 0)
    driver.click(driver.training.load_examples, ask_open_path=tmp_path / "points.csv")
    assert describe_examples(driver.get_examples()) == describe_examples(annotated.shapes)
    driver.click(driver.training.review)
    assert driver.viewer.dims.current_step[0] == driver.training.review_view.offered[1].shapes[0].plane
