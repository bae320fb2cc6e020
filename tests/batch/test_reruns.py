"""What a second run keeps, redoes and refuses."""

import errno
import hashlib
import os
import shutil
import zlib

import numpy as np
import pytest
from plates import read_outputs, read_rows, read_statuses, write_image, write_plate

from nucseg import NucsegError
from nucseg.batch import Options, job, run
from nucseg.batch.store import fingerprint


@pytest.fixture
def directories(tmp_path):
    write_plate(tmp_path / "in")
    assert run(tmp_path / "in", tmp_path / "out").counts == {"ok": 3}
    return tmp_path / "in", tmp_path / "out"


def test_only_new_inputs_are_processed(directories):
    images, out = directories
    written = (out / "w0_labels.tif").stat().st_mtime_ns
    write_image(images / "w9.tif")
    os.utime(images / "w1.tif", (1, 1))
    result = run(images, out)
    assert (result.counts, result.reused) == ({"ok": 4}, 3)
    assert (out / "w0_labels.tif").stat().st_mtime_ns == written


def test_other_settings_are_refused_and_change_nothing(directories):
    before = read_outputs(directories[1])
    with pytest.raises(NucsegError, match=r"made with no min_area.*overwrite"):
        run(*directories, Options(min_area=5000))
    assert read_outputs(directories[1]) == before
    assert run(*directories, Options(min_area=5000), overwrite=True).nuclei == 0


def test_changed_input_is_outdated_even_with_its_old_size_and_date(directories):
    images, out = directories
    status, before = (images / "w1.tif").stat(), (out / "w1_labels.tif").read_bytes()
    write_image(images / "w1.tif", np.zeros((256, 256), np.uint16))
    os.utime(images / "w1.tif", ns=(status.st_atime_ns, status.st_mtime_ns))
    run(images, out)
    assert [(row["status"], row["count"]) for row in read_rows(out / "summary.csv")][1] == ("outdated", "")
    assert (out / "w1_labels.tif").read_bytes() == before
    assert run(images / "w1.tif", out, overwrite=True).nuclei == 0
    assert read_statuses(out) == dict.fromkeys(["w0", "w1", "w2"], "ok")


def test_digest_is_the_size_and_crc32_of_all_blocks(tmp_path):
    content = np.random.default_rng(0).bytes(600_000)
    (tmp_path / "file").write_bytes(content)
    assert fingerprint.compute_digest(tmp_path / "file") == f"600000 {zlib.crc32(content):08x}"


@pytest.mark.parametrize("labels_format", ["tif", "zarr"])
def test_copied_directory_with_sha256_digests_is_reused_unless_edited(tmp_path, monkeypatch, labels_format):
    def compute_stored_digest(path):
        if path.is_dir():
            lines = "\n".join(f"{name} {compute_stored_digest(path / name)}" for name in sorted(os.listdir(path)))
            return hashlib.sha256(lines.encode()).hexdigest()
        return hashlib.sha256(path.read_bytes()).hexdigest()

    options = Options(labels_format=labels_format)
    write_plate(tmp_path / "project/in")
    with monkeypatch.context() as patch:
        for module in (fingerprint, job):
            patch.setattr(module, "compute_digest", compute_stored_digest)
        run(tmp_path / "project/in", tmp_path / "project/out", options)
    copy = shutil.copytree(tmp_path / "project", tmp_path / "copy", copy_function=shutil.copy)
    assert run(copy / "in", copy / "out", options).reused == 3

    (copy / "out/w0_nuclei.csv").write_text("my notes")
    write_image(copy / "in/w1.tif", seed=9)
    run(copy / "in", copy / "out", options)
    assert read_statuses(copy / "out") == {"w0": "outdated", "w1": "outdated", "w2": "ok"}
    assert (copy / "out/w0_nuclei.csv").read_text() == "my notes"
    assert not list(copy.glob("out/*_edited*"))


def test_changed_mask_marks_image_outdated(tmp_path):
    image, mask = write_image(tmp_path / "x.tif"), write_image(tmp_path / "mask.tif", np.ones((256, 256), np.uint8))
    assert run(image, tmp_path / "out", Options(mask=mask)).nuclei == 20
    write_image(mask, np.tri(256, dtype=np.uint8))
    assert "mask has changed" in run(image, tmp_path / "out", Options(mask=mask)).outcomes[0].message


def test_another_file_of_the_same_name_does_not_inherit_results(directories, tmp_path):
    [result] = run(write_image(tmp_path / "other/w0.tif", seed=9), directories[1]).outcomes
    assert result.status == "outdated"
    assert str(directories[0] / "w0.tif") in result.message


def test_missing_outputs_are_rewritten_and_edited_ones_kept(directories):
    images, out = directories
    expected = read_outputs(out)
    (out / "w0_labels.tif").unlink()
    (out / "w1_nuclei.csv").write_bytes(b"")
    assert run(images, out).reused == 1
    assert read_outputs(out) == expected
    (out / "w2_nuclei.csv").write_text("my notes")
    assert run(images, out, Options(overlay=True)).counts == {"ok": 2, "outdated": 1}
    assert (out / "w2_nuclei.csv").read_text() == "my notes"


def test_exports_can_be_added_and_are_removed_with_their_labels(directories):
    out = directories[1]
    run(*directories, Options(overlay=True, report=True))
    run(*directories, Options(rois=True))
    assert {"w0_overlay.png", "w0_rois.zip", "report.html"} <= read_outputs(out).keys()
    run(*directories, Options(max_area=10), overwrite=True)
    assert not {"w0_overlay.png", "w0_rois.zip", "report.html"} & read_outputs(out).keys()


def test_results_left_from_other_settings_are_listed_as_outdated(directories):
    images, out = directories
    run(images / "w1.tif", out, Options(max_area=10), overwrite=True)
    assert read_statuses(out) == {"w0": "outdated", "w1": "ok", "w2": "outdated"}
    assert run(images, out, Options(max_area=10)).counts == {"ok": 1, "outdated": 2}


def test_failed_overwrite_keeps_results(directories):
    before = read_outputs(directories[1])
    assert run(*directories, Options(channel="7"), overwrite=True).counts == {"failed": 3}
    assert read_outputs(directories[1]) == before


@pytest.mark.parametrize("whole_project", [True, False])
def test_moved_files_are_still_current(directories, tmp_path, whole_project):
    images = shutil.copytree(directories[0], tmp_path / "moved/in")
    out = shutil.copytree(directories[1], tmp_path / "moved/out") if whole_project else directories[1]
    shutil.rmtree(directories[0])
    assert run(images, out).reused == 3


@pytest.mark.parametrize("name", ["w0_labels.tif", "w0_overlay.png", "summary.csv", "settings.json"])
def test_foreign_file_is_replaced_only_with_overwrite(tmp_path, name):
    images, out = write_plate(tmp_path / "in", 2), tmp_path / "out"
    out.mkdir()
    (out / name).write_text("mine")
    if name.startswith("w0"):
        assert run(images, out, Options(overlay=True)).counts == {"ok": 1, "failed": 1}
        assert not (out / "w0_nuclei.csv").exists()
    else:
        with pytest.raises(NucsegError, match=name):
            run(images, out)
        assert [path.name for path in out.iterdir()] == [name]
    assert (out / name).read_text() == "mine"
    assert run(images, out, Options(overlay=True), overwrite=True).counts == {"ok": 2}


def test_edited_summary_is_kept(directories):
    for number in (1, 2):
        (directories[1] / "summary.csv").write_text(f"my notes {number}")
        assert f"summary_edited{number}.csv" in run(*directories).notes[0]
    assert not run(*directories).notes
    assert [path.read_text() for path in sorted(directories[1].glob("*_edited*"))] == ["my notes 1", "my notes 2"]
    assert len(read_statuses(directories[1])) == 3


def test_redoing_one_file_keeps_the_failures_of_others_in_the_summary(directories):
    images, out = directories
    (images / "bad.tif").write_bytes(b"")
    run(images, out)
    for _ in range(2):
        assert run(images / "w1.tif", out, overwrite=True).complete
        assert read_statuses(out) == {"bad": "failed", "w0": "ok", "w1": "ok", "w2": "ok"}
    (images / "bad.tif").unlink()
    run(images, out)
    assert "bad" not in read_statuses(out)


def test_redoing_one_file_keeps_the_estimates_and_the_inputs_of_its_plate(tmp_path):
    images, out, options = write_plate(tmp_path / "in"), tmp_path / "out", Options(estimate="plate")
    run(tmp_path / "in", out, options)
    before = (out / "settings.json").read_bytes()
    write_image(images[1], seed=7)
    run(images[1], out, options, overwrite=True)
    assert read_statuses(out) == dict.fromkeys(["w0", "w1", "w2"], "ok")
    assert (out / "settings.json").read_bytes() == before
    run(tmp_path / "in", out, options, overwrite=True)
    assert (out / "settings.json").read_bytes() != before


def test_renamed_input_is_counted_once(directories):
    images, out = directories
    (images / "w1.tif").rename(images / "w9.tif")
    result = run(images, out, Options(report=True))
    assert result.complete
    assert "marked missing" in result.notes[0]
    counts = {row["name"]: (row["status"], row["count"]) for row in read_rows(out / "summary.csv")}
    assert counts == {"w1": ("missing", "")} | dict.fromkeys(["w0", "w2", "w9"], ("ok", "20"))
    assert len(read_rows(out / "nuclei.csv")) == 60
    assert "<b>60</b> nuclei" in result.report.read_text("utf-8")


def test_moved_inputs_are_not_missing_in_a_partial_rerun(directories, tmp_path):
    images, out = directories[0].rename(tmp_path / "moved"), directories[1]
    run(images, out)
    run(images / "w1.tif", out)
    assert set(read_statuses(out).values()) == {"ok"}


def test_results_from_another_mask_are_outdated(tmp_path):
    images, out = write_plate(tmp_path / "in"), tmp_path / "out"
    whole = write_image(tmp_path / "all.tif", np.ones((256, 256), np.uint8))
    half = write_image(tmp_path / "half.tif", np.tri(256, dtype=np.uint8))
    run(images[:2], out, Options(mask=whole))
    assert "marked outdated" in run(images[2], out, Options(mask=half)).notes[0]
    assert read_statuses(out) == {"w0": "outdated", "w1": "outdated", "w2": "ok"}
    assert {row["name"] for row in read_rows(out / "nuclei.csv")} == {"w2"}


def lock_file(monkeypatch, path):
    """As on Windows, where a file that is open in Excel cannot be renamed, replaced or removed."""
    for function in (os.replace, os.rename, os.unlink):

        def call_unless_locked(*paths, original=function, **keywords):
            if str(path) in map(str, paths):
                raise PermissionError(errno.EACCES, "The file is being used by another process", str(path))
            return original(*paths, **keywords)

        monkeypatch.setattr(os, function.__name__, call_unless_locked)


def test_locked_output_fails_its_input_and_keeps_its_files(directories, monkeypatch):
    images, out = directories
    before = read_outputs(out)
    with monkeypatch.context() as patch:
        lock_file(patch, out / "w1_nuclei.csv")
        result = run(images, out, overwrite=True)
    assert result.counts == {"ok": 2, "failed": 1}
    assert "w1_nuclei.csv" in result.outcomes[1].message
    assert all(read_outputs(out)[name] == before[name] for name in ("w1_labels.tif", "w1_nuclei.csv"))
    assert run(images, out).reused == 3
    assert read_outputs(out) == before


@pytest.mark.parametrize("name", ["summary.csv", "nuclei.csv"])
def test_locked_run_table_stops_the_run_and_changes_nothing(directories, monkeypatch, name):
    before = read_outputs(directories[1])
    write_image(directories[0] / "w9.tif")
    lock_file(monkeypatch, directories[1] / name)
    with pytest.raises(NucsegError, match=f"cannot replace .*{name}"):
        run(*directories)
    assert read_outputs(directories[1]) == before
