"""Directories of images to run batches on, and readers of a run's outputs."""

import csv
import itertools
import os
import signal
import sys

import tifffile
from scenes import scene


def write_image(path, image=None, seed=0, **keywords):
    """Write the scene of 20 discs, or `image`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, scene(seed) if image is None else image, **keywords)
    return path


def write_calibrated_image(path, image=None, pixel_size=0.5, **metadata):
    return write_image(path, image, imagej=True, resolution=(1 / pixel_size,) * 2, metadata={"unit": "um", **metadata})


def write_plate(directory, count=3):
    return [write_image(directory / f"w{index}.tif", seed=index) for index in range(count)]


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_statuses(out):
    return {row["name"]: row["status"] for row in read_rows(out / "summary.csv")}


def read_outputs(out):
    """Return every visible output, without the summary's times."""
    files = {
        path.relative_to(out).as_posix(): path.read_bytes()
        for path in out.rglob("*")
        if path.is_file() and ".nucseg" not in path.relative_to(out).parts
    }
    if "summary.csv" in files:
        files["summary.csv"] = [row | {"seconds": ""} for row in read_rows(out / "summary.csv")]
    return files


def run_until_killed(step, *arguments, **keywords):
    """Run a batch, and kill the process just before its `step`th change to the disk."""
    from nucseg.batch import run

    steps = itertools.count()

    def audit_hook(event, details):
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir")) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit_hook)
    run(*arguments, **keywords)


def run_with_size_limit(limit, *arguments):
    """Run a batch in which no file can grow past `limit` bytes, and exit with 3 if it says so in one line."""
    import resource

    from nucseg import NucsegError
    from nucseg.batch import run

    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    try:
        run(*arguments)
    except NucsegError as error:
        os._exit(3 if str(error).startswith("cannot write to") else 4)
