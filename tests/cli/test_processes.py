"""The command line as a process of its own, and runs beside other threads and processes."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from plates import read_outputs, read_statuses, write_image, write_plate

from nucseg.batch import run

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and fork")


def run_python(script, *arguments, **keywords):
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, **keywords)


@pytest.mark.parametrize(
    ("arguments", "forbidden"),
    [
        (["--help"], {"numpy", "rich"}),
        (["segment", "x.tif", "--out", "out"], {"scipy", "skimage", "numba", "pandas", "rich", "dask", "qtpy"}),
    ],
)
def test_common_commands_avoid_slow_imports(tmp_path, arguments, forbidden):
    write_image(tmp_path / "x.tif")
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from nucseg.cli import main; main()"
    finished = run_python(script, *arguments, cwd=tmp_path)
    assert (finished.returncode, finished.stderr) == (0, "")
    assert not forbidden & set(finished.stdout.splitlines()[-1].split())


@posix
@pytest.mark.parametrize("threads", ["2", "4"], ids=["threads", "processes"])
def test_sigint_prints_one_line_and_rerun_resumes(tmp_path, threads):
    first = write_image(tmp_path / "in/w.tif")
    for index in range(2000):
        os.link(first, first.with_name(f"w{index}.tif"))
    command = [sys.executable, "-m", "nucseg", "segment", "in", "--out", "out", "--threads", threads]

    def restore_sigint():  # A shell that runs the tests in the background has them ignore it.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.setsid()

    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint
    ) as process:
        while process.poll() is None and not (tmp_path / "out/w5_nuclei.csv").exists():
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGINT)
        assert process.stderr.read().splitlines() == ["interrupted: run the same command again to resume"]
    assert process.returncode == 130
    actual = read_statuses(tmp_path / "out")
    assert set(actual.values()) == {"ok", "pending"}
    done = [tmp_path / f"in/{name}.tif" for name, status in actual.items() if status == "ok"]
    result = run([*done, tmp_path / "in/w1999.tif"], tmp_path / "out")
    assert (result.reused, result.counts) == (len(done), {"ok": len(done) + 1})


@posix
def test_run_fork_and_run_again_with_no_home(tmp_path):
    write_plate(tmp_path / "in")
    script = """
import os, nucseg.io
from nucseg.batch import run
run("in", "before", threads=2)
child = os.fork()
run("in", "parent" if child else "child", threads=2)
if child:
    labels = nucseg.io.read_labels("parent/w0_labels.tif")
    assert nucseg.evaluate(labels, labels)["hausdorff"] == 0
os._exit(os.waitpid(child, 0)[1] != 0 if child else 0)
"""
    unwritable = str(
        write_image(tmp_path / "file.tif") / "home"
    )  # Below a file, so that not even root can write there.
    environment = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), unwritable)
    finished = run_python(script, cwd=tmp_path, env=environment, timeout=120)
    assert finished.returncode == 0, finished.stderr
    assert read_outputs(tmp_path / "before") == read_outputs(tmp_path / "parent") == read_outputs(tmp_path / "child")
    assert set(read_statuses(tmp_path / "child").values()) == {"ok"}


def test_worker_processes_write_the_same_files(tmp_path):
    write_plate(tmp_path / "in", 48)
    (tmp_path / "in/bad.tif").touch()
    run(tmp_path / "in", tmp_path / "threads", threads=4)
    workers = set()
    run(
        tmp_path / "in",
        tmp_path / "processes",
        threads=4,
        processes=True,
        progress=lambda state: workers.update(multiprocessing.active_children()),
    )
    assert len(workers) >= 4
    assert read_outputs(tmp_path / "processes") == read_outputs(tmp_path / "threads")


def test_two_runs_on_two_threads(tmp_path):
    write_plate(tmp_path / "in", 4)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda name: run(tmp_path / "in", tmp_path / name), "ab"))
    assert [result.nuclei for result in results] == [80, 80]
    assert read_outputs(tmp_path / "a") == read_outputs(tmp_path / "b")


@posix
@pytest.mark.parametrize("module", ["typer", "numpy", "datetime", "tifffile"])
def test_sigint_during_imports_prints_no_traceback(tmp_path, module):
    write_image(tmp_path / "x.tif")
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, args: event == "import" and args[0] == {module!r} and signal.raise_signal(signal.SIGINT))
from nucseg.cli import main
main()
"""
    finished = run_python(script, "segment", "x.tif", "--out", "out", cwd=tmp_path)
    assert finished.returncode == 130
    assert len(finished.stderr.splitlines()) <= 1
