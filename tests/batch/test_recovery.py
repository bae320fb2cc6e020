"""A run that is killed, interrupted or out of disk loses nothing, and the next one finishes it."""

import errno
import multiprocessing
import random
import shutil
import signal
import sys

import pytest
from plates import read_outputs, read_statuses, run_until_killed, run_with_size_limit, write_plate

from nucseg import NucsegError, io
from nucseg.batch import Options, run
from nucseg.batch.store.manifest import Manifest

ALL_EXPORTS = Options(overlay=True, rois=True, geojson=True, report=True)


@pytest.fixture(scope="module")
def run_in_process():
    if sys.platform == "win32":
        pytest.skip("needs POSIX signals and limits")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["nucseg.batch.runner", "nucseg.batch.report.page", "tifffile", "PIL.Image", "pytest"]
    )

    def call(target, *arguments, **keywords):
        process = context.Process(target=target, args=arguments, kwargs=keywords)
        process.start()
        process.join(120)
        return process.exitcode

    return call


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plate")
    write_plate(directory / "in", 50)
    run(directory / "in", directory / "out", ALL_EXPORTS)
    return directory / "in", read_outputs(directory / "out")


def list_complete_records(out):
    return {name for name, record in Manifest(out).records.items() if record.complete}


def test_repeated_kills_preserve_results(run_in_process, uninterrupted, tmp_path):
    images, expected = uninterrupted
    out, random_steps, finished = tmp_path / "out", random.Random(0), set()
    for _ in range(20):
        step = random_steps.randrange(140)  # An input takes about 30.
        assert run_in_process(run_until_killed, step, images, out, ALL_EXPORTS, threads=2) == -signal.SIGKILL
        visible = {name: content for name, content in read_outputs(out).items() if not name.startswith(".")}
        assert visible == {name: expected[name] for name in visible}
        earlier, finished = finished, list_complete_records(out)
        assert earlier <= finished
    assert len(finished) >= 3
    assert run(images, out, ALL_EXPORTS).reused == len(finished)
    assert read_outputs(out) == expected
    assert sorted(path.name for path in (out / ".nucseg").iterdir()) == ["lock", "manifest.jsonl", "thumbnails"]


def test_killed_overwrite_never_mixes_results(run_in_process, tmp_path):
    images, new = tmp_path / "in", Options(max_area=10)
    write_plate(images, 2)
    run(images, tmp_path / "old", Options(rois=True))
    run(images, tmp_path / "new", new)
    for step in range(3, 60, 5):
        out = shutil.copytree(tmp_path / "old", tmp_path / f"out{step}")
        run_in_process(run_until_killed, step, images, out, new, overwrite=True, threads=1)
        left = {name: content for name, content in read_outputs(out).items() if not name.startswith(".")}
        assert "summary.csv" not in left or left in (read_outputs(tmp_path / "old"), read_outputs(tmp_path / "new"))
        run(images, out, new, overwrite=True)
        assert read_outputs(out) == read_outputs(tmp_path / "new")


@pytest.mark.parametrize("limit", [300, 3000, 9000])
def test_short_write_stops_the_run_without_partial_files(run_in_process, tmp_path, limit):
    """The limits are exceeded by the labels, the table and, after some files, the manifest."""
    write_plate(tmp_path / "in", 12)
    assert run_in_process(run_with_size_limit, limit, tmp_path / "in", tmp_path / "out") == 3
    left = read_outputs(tmp_path / "out")
    run(tmp_path / "in", tmp_path / "out")
    run(tmp_path / "in", tmp_path / "uninterrupted")
    expected = read_outputs(tmp_path / "uninterrupted")
    assert read_outputs(tmp_path / "out") == expected
    assert all(content == expected[name] for name, content in left.items() if name != "summary.csv")


def test_full_disk_stops_the_run_at_once(tmp_path, monkeypatch):
    write_plate(tmp_path / "in", 6)
    written, write_labels = [], io.write_labels

    def write_until_full(*arguments):
        written.append(1)
        if len(written) > 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_labels(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(io, "write_labels", write_until_full)
        with pytest.raises(NucsegError, match="No space left"):
            run(tmp_path / "in", tmp_path / "out", threads=1)
    assert len(written) == 3
    assert list(read_statuses(tmp_path / "out").values()) == ["ok"] * 2 + ["pending"] * 4
    assert run(tmp_path / "in", tmp_path / "out").reused == 2


@pytest.mark.parametrize("overwrite", [False, True])
def test_cancel_keeps_finished_results(tmp_path, overwrite):
    write_plate(tmp_path / "in", 6)
    states = []
    result = run(
        tmp_path / "in",
        tmp_path / "out",
        overwrite=overwrite,
        progress=states.append,
        cancel=lambda: states[-1].done == 2,
    )
    assert result.cancelled
    assert result.counts == {"ok": 2, "pending": 4}
    assert [(state.done, state.total) for state in states if state.done % 1 == 0] == [(0, 6), (1, 6), (2, 6)]
    assert run(tmp_path / "in", tmp_path / "out", overwrite=overwrite).reused == 2
    assert run(tmp_path / "in", tmp_path / "out", overwrite=overwrite).reused == (0 if overwrite else 6)


def test_concurrent_run_on_locked_directory_is_refused(tmp_path):
    write_plate(tmp_path / "in")
    refusals = []

    def start_second_run(state):
        with pytest.raises(NucsegError, match="another nucseg run"):
            run(tmp_path / "in", tmp_path / "out", overwrite=True)
        refusals.append(state.done)

    assert run(tmp_path / "in", tmp_path / "out", progress=start_second_run).counts == {"ok": 3}
    assert refusals == [0, 1, 2, 3]


def test_newer_or_damaged_manifest_raises_error(tmp_path):
    write_plate(tmp_path / "in", 1)
    run(tmp_path / "in", tmp_path / "out")
    manifest = tmp_path / "out/.nucseg/manifest.jsonl"
    text = manifest.read_text()
    for changed, message in ((text.replace('"version": 1', '"version": 2'), "newer"), (text + "[]\n", "damaged")):
        manifest.write_text(changed)
        with pytest.raises(NucsegError, match=message):
            run(tmp_path / "in", tmp_path / "out")
