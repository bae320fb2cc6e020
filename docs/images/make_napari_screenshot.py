"""Write napari.png. On Linux without a screen: xvfb-run -s "-screen 0 1600x1000x24" python THIS_FILE"""

import os
from pathlib import Path

import napari
import numpy as np
from qtpy.QtTest import QTest
from scipy import ndimage

import nucseg


def simulate_field() -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return an image with two kinds of nuclei and with debris, and the boxes (low, high) of each kind."""
    image, truth = nucseg.simulate((440, 290), coverage=0.22, overlap=0.05, seed=3)
    kinds = np.where(truth > 0, truth % 6, -1)
    background, level = np.percentile(image[truth == 0], 50), np.percentile(image[truth > 0], 95)
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=image.shape), 1.2)
    condensed = background + (level - background) * (1.1 + np.tanh(6 * texture) / 2)
    debris = background + 0.5 * (level - background) * ndimage.gaussian_filter((kinds == 1) * 1.0, 2)
    image = np.select([kinds == 0, kinds == 1], [condensed, debris], image).astype(np.float32)
    boxes: dict[str, list[list[tuple[int, int]]]] = {"mitotic": [], "debris": [], "interphase": []}
    for label, (rows, columns) in enumerate(ndimage.find_objects(truth), 1):
        if min(rows.start, columns.start) > 0 and rows.stop < len(truth) and columns.stop < truth.shape[1]:
            list(boxes.values())[min(label % 6, 2)].append([(rows.start, columns.start), (rows.stop, columns.stop)])
    return image, {name: np.array(values) - 0.5 for name, values in boxes.items()}


if __name__ == "__main__":
    os.environ["NAPARI_CONFIG"] = ""
    viewer = napari.Viewer()
    viewer.window.resize(1280, 990)
    _, panel = viewer.window.add_plugin_dock_widget("nucseg")
    tab = panel.training_tab
    panel.tabs.setCurrentIndex(1)
    image, boxes = simulate_field()
    viewer.add_image(image, name="simulated", scale=(0.5, 0.5), units="um")
    for name, count in (("interphase", 12), ("mitotic", 6)):
        tab.class_name.setEditText(name)
        tab.tools["Draw"].click()
        viewer.layers.selection.active.add_rectangles(list(np.random.default_rng(0).permutation(boxes[name])[:count]))
    tab.tools["Reject"].click()
    viewer.layers.selection.active.add(boxes["debris"][::2].mean(1))
    viewer.layers.selection.active.selected_data = set()
    tab.class_name.setEditText("interphase")
    tab.train.click()
    while panel.session.tasks.busy or tab.trainer.is_pending:
        QTest.qWait(100)
    if panel.status_view.level == "error":
        raise RuntimeError(panel.status_view.message.text())
    tab.review.click()
    QTest.qWait(500)
    viewer.reset_view()
    QTest.qWait(500)
    viewer.screenshot(Path(__file__).with_name("napari.png"), canvas_only=False, flash=False)
    viewer.close()
