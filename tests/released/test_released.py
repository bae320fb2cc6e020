"""The models and output directories that version 0.1.0 stored, with their paths made relative."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from plates import read_outputs, read_rows

import nucseg
from nucseg import io
from nucseg.batch import SavedRun, run
from nucseg.batch.store.manifest import Manifest
from nucseg.cli import main

RUNS = ["default_results", "plate_results", "convex_results", "model_results", "published_results"]


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parent, tmp_path / "stored")


def compute_f1(expected, actual):
    return nucseg.evaluate(io.read_labels(expected), actual, distances=False)["f1"]


@pytest.mark.parametrize(("name", "results"), [("default", "model_results"), ("published", "published_results")])
def test_model_opens_and_gives_the_stored_nuclei(stored, name, results):
    model = nucseg.Model.load(stored / f"{name}.npz")
    assert model.digest == SavedRun.load(stored / results).model_digest
    labels = nucseg.segment(io.read_image(stored / "images/field2.tif"), model=model)
    assert compute_f1(stored / results / "field2_labels.tif", labels) == 1


def test_statistics_of_the_previous_default_method_are_ignored(stored):
    appearance = SavedRun.load(stored / "plate_results").plate.appearance
    assert "auto_radius" in appearance.reference
    image = io.read_image(stored / "images/field2.tif")
    expected = nucseg.segment(image, appearance=replace(appearance, reference={}))
    assert expected.any()
    np.testing.assert_array_equal(nucseg.segment(image, appearance=appearance), expected)


@pytest.mark.parametrize("name", RUNS)
def test_settings_repeat_the_run(stored, tmp_path, name):
    with pytest.raises(SystemExit, match="0"):
        main(["segment", "--settings", str(stored / name), "--out", str(tmp_path / "out")])
    saved, repeated = SavedRun.load(stored / name), SavedRun.load(tmp_path / "out")
    assert (repeated.options, repeated.plate) == (saved.options, saved.plate)
    assert saved.options.pattern == "none"
    for field in ("field1", "field2"):
        labels = io.read_labels(tmp_path / f"out/{field}_labels.tif")
        assert compute_f1(stored / name / f"{field}_labels.tif", labels) >= (0.9 if name in RUNS[:2] else 1)
    for table in ("summary.csv", "field1_nuclei.csv"):
        assert read_rows(stored / name / table)[0].keys() <= read_rows(tmp_path / "out" / table)[0].keys()


@pytest.mark.parametrize("name", RUNS)
def test_new_results_are_never_mixed_with_stored_ones(stored, name):
    out, saved = stored / name, SavedRun.load(stored / name)
    assert [record.frames[0].count for record in Manifest(out).records.values()] == [16, 16]
    before = read_outputs(out)
    shutil.copy(stored / "images/field1.tif", stored / "images/field3.tif")
    with pytest.raises(nucseg.NucsegError, match=r"results made with .*nucseg.*overwrite"):
        run(saved.inputs, out, saved.options)
    assert read_outputs(out) == before

    run(stored / "images/field3.tif", out, saved.options, overwrite=True)
    statuses = {row["name"]: row["status"] for row in read_rows(out / "summary.csv")}
    assert statuses == {"field1": "outdated", "field2": "outdated", "field3": "ok"}
    assert run(saved.inputs, out, saved.options, overwrite=True).counts == {"ok": 3}
