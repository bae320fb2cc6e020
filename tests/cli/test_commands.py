"""demo, train, evaluate, info and gui."""

import importlib.util
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from plates import read_outputs, read_rows, write_calibrated_image, write_image
from scenes import CENTRES, disc_labels, render, scene

import nucseg
from nucseg import io


@pytest.fixture
def boxes(tmp_path):
    write_image(tmp_path / "images/x.tif")
    lines = [f"images/x.tif,{x - 11},{y - 11},23,23" for y, x in CENTRES[:6]]
    (tmp_path / "boxes.csv").write_text("\n".join(["image,x,y,width,height", *lines]))
    return tmp_path / "boxes.csv"


def test_demo_files_work_with_every_command(cli, tmp_path):
    assert cli("demo").status == 0
    assert len(list(Path("demo").glob("*_overlay.png"))) == 6
    assert cli("train", "demo/boxes.csv", "--out", "model.npz").status == 0
    assert cli("segment", "demo/images", "--model", "model.npz", "--out", "results").status == 0
    assert json.loads(cli("evaluate", "demo/labels", "results", "--json").out)["f1"] > 0.85
    assert cli("demo").status == 0
    Path("demo/boxes.csv").write_text("mine")
    assert cli("demo").is_refusal("boxes.csv exists")


def test_train_writes_model_and_images_once(cli, boxes, tmp_path):
    assert "6 nuclei in 1 image" in cli("train", boxes, "--out", "new/m.npz").out
    before = read_outputs(tmp_path / "new")
    assert sorted(before) == ["m.npz", "m_template.png", "m_training.png"]
    assert cli("train", boxes, "--out", "new/m.npz", "--threshold", 0.9).is_refusal("--overwrite")
    assert read_outputs(tmp_path / "new") == before
    assert cli("train", boxes, "--out", "new/m.npz", "--threshold", 0.9, "--overwrite").status == 0
    assert json.loads(cli("info", "new/m.npz", "--json").out)["threshold"] == 0.9
    assert cli("train", boxes, "--out", boxes, "--overwrite").is_refusal("is an input")


@pytest.mark.parametrize(
    "arguments",
    [
        ["images", "--auto"],
        ["labels/x.tif", "--image", "images/x.tif"],
        ["boxes.csv", "--truth", "labels"],
        ["boxes.csv", "--contour", "outline.tif"],
        ["boxes.csv", "--preset", "published"],
    ],
)
def test_every_training_mode_detects_the_nuclei(cli, boxes, tmp_path, arguments):
    write_image(tmp_path / "labels/x.tif", disc_labels())
    write_image(tmp_path / "outline.tif", disc_labels((400, 400), [(200, 200)], 110).astype(np.uint8))
    assert cli("train", *arguments, "--out", "m.npz").status == 0
    assert nucseg.segment(scene(5), model=nucseg.Model.load("m.npz")).max() == 20


@pytest.mark.parametrize(("lines", "cause"), [("", "boxes.csv"), ("images/x.tif,900,9,20,20", "outside")])
def test_invalid_boxes_write_no_model(cli, boxes, lines, cause):
    boxes.write_text("image,x,y,width,height\n" + lines)
    assert cli("train", boxes, "--out", "new/m.npz").is_refusal(cause)
    assert not Path("new").exists()


@pytest.fixture
def label_directories(tmp_path):
    for name, actual in (("a", 20), ("deep/b", 10)):
        write_image(tmp_path / f"truth/{name}.tif", disc_labels())
        write_image(tmp_path / f"result/{name}_labels.tif", disc_labels(centres=CENTRES[:actual]))
    io.write_overlay(tmp_path / "result/a_overlay.png", scene(), disc_labels())


def test_evaluate_gives_each_image_and_the_mean(cli, label_directories):
    status, out, err = cli("evaluate", "truth", "result", "--json", "--csv", "scores.csv")
    figures = json.loads(out)
    assert (status, err) == (0, "")
    assert figures["f1"] == pytest.approx(5 / 6)
    assert figures["images"]["deep/b"] == nucseg.evaluate(disc_labels(), disc_labels(centres=CENTRES[:10]))
    assert [(row["image"], row["missing"]) for row in read_rows(Path("scores.csv"))] == [
        ("a", "0"),
        ("deep/b", "10"),
        ("(mean)", "5"),
    ]
    assert "0.833" in cli("evaluate", "truth", "result").out
    assert cli("evaluate", "truth", "result", "--csv", "scores.csv").is_refusal("--overwrite")


@pytest.mark.parametrize("pair", [("truth/a.tif", "result"), ("truth", "result/a_labels.tif"), ("truth/a.tif",) * 2])
def test_evaluate_takes_single_files(cli, label_directories, pair):
    assert json.loads(cli("evaluate", *pair, "--json").out)["f1"] == 1
    assert json.loads(cli("evaluate", *pair, "--json", "--min-area", 500).out)["f1"] == 0


def test_evaluate_reports_missing_result_or_shape_mismatch(cli, label_directories, tmp_path):
    write_image(tmp_path / "truth/c.tif", disc_labels())
    assert cli("evaluate", "truth", "result").is_refusal("c.tif")
    write_image(tmp_path / "result/c.tif", disc_labels((100, 100)))
    assert cli("evaluate", "truth", "result").is_refusal("c.tif")


def test_info_shows_metadata_and_ambiguities(cli, tmp_path):
    write_calibrated_image(tmp_path / "x.tif", np.stack([scene()] * 2), axes="CYX", Labels=["GFP", "RFP"])
    status, out, _ = cli("info", "x.tif")
    assert status == 0
    assert all(text in out for text in ("CYX", "2 x 256 x 256", "uint16", "2 RFP", "0.5 um/px", "--channel"))
    assert json.loads(cli("info", "x.tif", "--channel", "rfp", "--json").out)["frames"] == 1
    assert cli("info", "absent.tif").is_refusal("absent.tif")


def test_gui_launches_or_gives_the_install_command(cli, tmp_path, monkeypatch):
    opened = []
    monkeypatch.setitem(sys.modules, "nucseg.napari", SimpleNamespace(launch=opened.append))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert cli("gui").is_refusal('pip install ".[napari]"')
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name)
    assert cli("gui").status == cli("gui", write_image(tmp_path / "x.tif")).status == 0
    assert opened == [None, tmp_path / "x.tif"]


@pytest.mark.parametrize(("axes", "truth_axes"), [("TYX", "TYX"), ("TYX", "ZYX"), ("TYX", None), ("ZYX", "ZYX")])
def test_evaluate_scores_a_series_frame_by_frame(cli, tmp_path, axes, truth_axes):
    truth = np.stack([disc_labels(), disc_labels(centres=CENTRES[10:])]).astype(np.uint16)
    write_image(tmp_path / "x.tif", render(truth), imagej=True, metadata={"axes": axes})
    write_image(
        tmp_path / "truth/x.tif", truth, **{"imagej": True, "metadata": {"axes": truth_axes}} if truth_axes else {}
    )
    assert cli("segment", "x.tif", "--z", "planes", "--out", "out").status == 0
    images = json.loads(cli("evaluate", "truth", "out", "--json").out)["images"]
    actual = {name: (row["f1"], row["found_count"]) for name, row in images.items()}
    assert actual == {f"x {axes[0].lower()}1": (1, 20), f"x {axes[0].lower()}2": (1, 10)}
    write_image(tmp_path / "truth/x.tif", truth[0])
    assert cli("evaluate", "truth", "out").is_refusal("1 against 2")


def test_evaluate_refuses_intensity_image_as_labels(cli, tmp_path):
    assert cli("evaluate", write_image(tmp_path / "t.tif", disc_labels()), write_image(tmp_path / "x.tif")).is_refusal(
        "x.tif: this looks"
    )


def test_info_accepts_directory_and_model(cli, boxes, tmp_path):
    write_image(tmp_path / "in/a.tif")
    write_image(tmp_path / "in/b.tif")
    assert cli("info", "in").out.count("read as") == 2
    assert "m.npz" in cli("train", boxes, "--out", "m").out
    assert "nucseg model" in cli("info", "m.npz").out


@pytest.mark.parametrize("option", [("--steps", 1), ("--preset", "published")])
def test_option_that_the_method_would_ignore_is_refused(cli, tmp_path, option):
    image = write_image(tmp_path / "x.tif")
    assert cli("segment", image, "--out", "a", *option).is_refusal("--method convex")
    assert cli("segment", image, "--out", "a", *option, "--method", "convex").status == 0
    assert cli("segment", "--settings", "a/settings.json", "--out", "b", "--method", "auto").status == 0
