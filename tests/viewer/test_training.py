import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from viewer.images import simulate_image, write_calibrated_tiff

import nucseg
from nucseg import io
from nucseg.simulation import boxes_from_labels


def get_collected_boxes(driver):
    return [[shape.box for shape in item.shapes] for _, item in driver.training.editor.collect_examples()]


def test_a_box_dragged_with_the_mouse_lands_on_its_pixels(driver):
    layer = driver.viewer.add_image(simulate_image()[0], scale=(0.25, 0.25), translate=(30, 5), units="um")
    driver.click(driver.training.train, error="no examples yet")
    driver.select_tool("Draw")
    driver.drag_on_image(layer, (39.5, 99.5), (69.5, 119.5))
    assert_allclose(get_collected_boxes(driver), [[[100, 40, 20, 30]]], atol=1)


def test_a_wrong_proposal_is_found_by_its_crop_and_deleted(driver):
    from qtpy.QtCore import Qt

    driver.viewer.add_image(simulate_image()[0])
    driver.panel.tabs.setCurrentIndex(1)
    driver.click(driver.training.propose)
    driver.click(driver.training.propose)
    (proposed,) = get_collected_boxes(driver)
    assert len(proposed) == 20
    driver.training.automatic.setChecked(False)
    driver.click(driver.training.train)
    crops = driver.training.view.crops
    driver.qtbot.mouseClick(
        crops.viewport(), Qt.MouseButton.LeftButton, pos=crops.visualItemRect(crops.item(2)).center()
    )
    driver.qtbot.keyClick(crops, Qt.Key.Key_Delete)
    assert_array_equal(get_collected_boxes(driver), [np.delete(proposed, 2, axis=0)])


def test_a_redrawn_outline_is_refined(driver):
    image, truth = simulate_image()
    driver.viewer.add_image(image)
    driver.panel.tabs.setCurrentIndex(1)
    driver.add_boxes(boxes_from_labels(truth, 6))
    driver.click(driver.training.train)
    before, canvas, strokes = driver.panel.session.model, driver.training.view.outline, []
    canvas.drawn.connect(strokes.append)
    ring = np.exp(2j * np.pi * np.arange(12) / 12)
    circle = np.column_stack([ring.imag, ring.real]) * canvas.width()
    driver.drag(canvas, canvas.width() / 2 + 0.07 * circle)
    driver.wait_until_idle()
    assert_allclose(strokes[0].mean(0), (len(before.depth) - 1) / 2, atol=0.5)
    refined = before.with_contour(strokes[0])
    assert driver.panel.session.model.digest == refined.digest != before.digest
    assert_array_equal(driver.labels.data, nucseg.segment(image, model=refined))
    driver.drag(canvas, 12 + 0.05 * circle)
    driver.wait_until_idle(error="must")


def test_boxes_on_several_images_are_saved_and_come_back_with_their_images(driver, tmp_path):
    sizes, boxes = (0.5, 0.25), [boxes_from_labels(simulate_image(seed)[1], 4) for seed in range(2)]
    for seed, size in enumerate(sizes):
        driver.open_files(write_calibrated_tiff(tmp_path / f"{seed}.tif", simulate_image(seed)[0], pixel_size=size))
        driver.add_boxes(boxes[seed])
    driver.select_item(driver.image.image, driver.viewer.layers["0"])
    assert [layer.name for layer in driver.viewer.layers if layer.visible and "boxes" not in layer.name] == ["0"]
    driver.click(driver.training.save_examples, ask_save_path=tmp_path / "boxes.csv")
    assert_array_equal(io.read_examples(tmp_path / "boxes.csv").boxes, boxes)

    driver.viewer.layers.clear()
    driver.click(driver.training.load_examples, ask_open_path=tmp_path / "boxes.csv")
    driver.click(driver.training.train)
    model = nucseg.train([simulate_image(0)[0], simulate_image(1)[0]], boxes, pixel_size=sizes)
    assert driver.panel.session.model.digest == model.digest


def test_boxes_keep_their_time_point(driver, tmp_path):
    driver.open_files(
        write_calibrated_tiff(tmp_path / "film.tif", np.stack([simulate_image(seed)[0] for seed in range(3)]), "TYX")
    )
    boxes = boxes_from_labels(simulate_image(2)[1], 4)
    driver.add_boxes(boxes, leading=(2,))
    driver.click(driver.training.save_examples, ask_save_path=tmp_path / "boxes.csv")
    assert_array_equal(io.read_examples(tmp_path / "boxes.csv").images, [simulate_image(2)[0]])
    driver.viewer.layers.remove("film boxes")
    driver.click(driver.training.load_examples, ask_open_path=tmp_path / "boxes.csv")
    driver.click(driver.training.train)
    assert driver.panel.session.model.digest == nucseg.train(simulate_image(2)[0], boxes, pixel_size=0.5).digest


def test_the_users_own_shapes_layer_is_used_and_an_outside_box_is_named(driver):
    driver.viewer.add_image(simulate_image()[0], name="cells", scale=(2, 2), translate=(10, 0))
    shapes = driver.viewer.add_shapes([np.array([[49, 19], [89, 79]])], shape_type="rectangle")
    assert_array_equal(get_collected_boxes(driver), [[[10, 20, 30, 20]]])
    shapes.add_rectangles(np.array([[900, 900], [940, 940]]))
    driver.click(driver.training.train, error="box 2 of cells")
