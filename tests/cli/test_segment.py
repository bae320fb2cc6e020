import json
import shlex
from dataclasses import fields

import numpy as np
import pytest
import tifffile
from plates import read_outputs, read_rows, write_calibrated_image, write_image, write_plate
from scenes import scene

import nucseg
from nucseg.batch import Options, SavedRun, command_line
from nucseg.batch.messages import format_flag
from nucseg.simulation import boxes_from_labels


@pytest.fixture(scope="module")
def field():
    image, truth = nucseg.simulate((384, 384), overlap=0.2, seed=3)
    return image, nucseg.train(image, boxes_from_labels(truth, 10))


@pytest.mark.parametrize("method", ["auto", "convex", "template"])
def test_front_ends_give_identical_labels(cli, tmp_path, field, method):
    image, model = field
    model.save(tmp_path / "m.npz")
    write_image(tmp_path / "a.tif", image), write_image(tmp_path / "b.tif", image)
    expected = nucseg.segment(image, method=method, model=model if method == "template" else None)
    assert expected.max() > 20
    method_arguments = ["--model", "m.npz"] if method == "template" else ["--method", method]
    for out, arguments in enumerate((["a.tif", "--threads", 1], ["a.tif", "--threads", 2], ["a.tif", "b.tif"])):
        assert cli("segment", *arguments, *method_arguments, "--out", out).status == 0
        assert np.array_equal(tifffile.imread(f"{out}/a_labels.tif"), expected)


def test_segment_prints_selection_and_estimates(cli, tmp_path):
    write_calibrated_image(tmp_path / "x.tif", np.stack([scene(), scene()]), axes="CYX", Labels=["GFP", "Hoechst"])
    status, out, err = cli("segment", "x.tif", "--out", "out")
    assert (status, err) == (0, "")
    assert all(text in out for text in ("CYX", "Hoechst", "0.5 um/px", "bright nuclei", "px wide", "20 nuclei"))
    assert cli("segment", "x.tif", "--out", "out", "--quiet") == (0, "", "")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.tif"], "absent.tif"),
        (["text.tif"], "text.tif"),
        (["cut.tif"], "cut.tif"),
        (["stack.tif"], "--axes"),
        (["empty"], "no images"),
        ([], "no input"),
        (["x.tif", "--method", "magic"], "magic"),
        (["x.tif", "--diameter", "-3"], "--diameter"),
        (["x.tif", "--threads", "0"], "--threads"),
        (["x.tif", "--colour"], "--colour"),
        (["x.tif", "--model", "text.tif"], "text.tif"),
        (["x.tif", "--mask", "absent.roi"], "absent.roi"),
        (["x.tif", "--settings", "text.tif"], "text.tif"),
    ],
)
def test_errors_are_one_line_and_write_nothing(cli, tmp_path, arguments, cause):
    (tmp_path / "cut.tif").write_bytes(write_image(tmp_path / "x.tif").read_bytes()[:5000])
    write_image(tmp_path / "stack.tif", np.stack([scene()] * 5))
    (tmp_path / "text.tif").write_text("arguments")
    (tmp_path / "empty").mkdir()
    assert cli("segment", *arguments, "--out", "deep/out").is_refusal(cause)
    assert not (tmp_path / "deep").exists()


def test_failed_input_sets_the_exit_status(cli, tmp_path):
    write_plate(tmp_path / "in")
    (tmp_path / "in/bad.tif").touch()
    finished = cli("segment", "in", "--out", "out")
    assert finished.is_refusal("bad.tif")
    assert "60 nuclei in 3 images, 1 failed" in finished.out


def test_settings_repeat_a_run_and_options_override_them(cli, tmp_path):
    write_plate(tmp_path / "in/day1")
    assert cli("segment", "in", "-r", "--out", "a", "--estimate", "plate", "--min-area", 50, "--rois").status == 0
    assert cli("segment", "--settings", "a/settings.json", "--out", "b").status == 0
    assert read_outputs(tmp_path / "a") == read_outputs(tmp_path / "b")

    write_image(tmp_path / "other.tif", 2 * scene())
    assert cli("segment", "other.tif", "--settings", "a", "--out", "c", "--no-rois").status == 0
    assert SavedRun.load("c").plate == SavedRun.load("a").plate
    assert SavedRun.load("c").options == Options(estimate="plate", min_area=50)
    assert cli("segment", "other.tif", "--settings", "a", "--out", "d", "--diameter", 20).status == 0
    assert read_rows(tmp_path / "d/summary.csv")[0]["diameter_px"] == "20"


def test_changed_model_is_detected(cli, tmp_path, field):
    write_image(tmp_path / "x.tif", field[0])
    field[1].save("m.npz")
    assert cli("segment", "x.tif", "--model", "m.npz", "--out", "a").status == 0
    field[1].with_threshold(0.123).save("m.npz")
    assert cli("segment", "--settings", "a", "--out", "b").is_refusal("is not the model")
    assert cli("segment", "x.tif", "--model", "m.npz", "--out", "a").is_refusal("another model")


def test_command_line_round_trips_options(cli, tmp_path):
    image = write_image(tmp_path / "it's $HOME/-x.tif")
    options = Options(method="convex", steps=1, diameter="8um", pixel_size=0.5, channel=1, exclude_border=True)
    assert cli(*shlex.split(command_line([image], "a b", options))[1:]).status == 0
    assert SavedRun.load("a b").options == options


def test_every_option_is_on_the_command_line(cli):
    arguments = cli("segment", "--help").out.replace(",", " ").split()
    assert all(format_flag(field.name) in arguments for field in fields(Options))


def test_grouping_is_printed_once_and_can_be_disabled(cli, tmp_path):
    for channel in ("DAPI", "GFP"):
        write_image(tmp_path / f"in/x_{channel}.tif")
    out = cli("segment", "in", "--out", "a", "--spots", "GFP", "--spots", "1").out
    assert out.count("grouped 2 files into 1 image") == 1
    assert SavedRun.load("a").options.spots == ("GFP", "1")
    assert cli("segment", "in", "--out", "a", "--spots", "GFP").is_refusal("made with --spots GFP --spots 1")
    assert "40 nuclei in 2 images" in cli("segment", "in", "--out", "b", "--pattern", "none").out
    assert json.loads(cli("info", "in", "--json").out)["files"] == ["x_DAPI.tif", "x_GFP.tif"]
