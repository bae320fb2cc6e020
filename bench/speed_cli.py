"""The command line as whole processes: start-up, one file, and a directory of 200.

Run it from a regular install. An editable one checks the build at every import, which these times would include.
"""

import itertools
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from datasets import list_images
from timing import Row, call_in_new_process, get_peak_megabytes, measure_times

import nucseg
from nucseg.io import read_image

FILE_COUNT = 200
NUCSEG = [sys.executable, "-m", "nucseg"]

PIPELINE_SCRIPT = """
import sys
import numpy as np, tifffile
from PIL import Image
sys.path.insert(0, sys.argv[1])
import peers
tifffile.imwrite(sys.argv[3], peers.segment_with_skimage(np.array(Image.open(sys.argv[2])), peers.DIAMETERS["u2os"]))
"""


def run_command(command: Sequence[object]) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, env=environment).stdout


def measure_peak_memory(command: Sequence[object]) -> float:
    """Megabytes. Call this in a process that has had no other child."""
    run_command(command)
    return get_peak_megabytes(resource.RUSAGE_CHILDREN)


def measure_start_up() -> Iterator[Row]:
    commands = [[sys.executable, "-c", "import numpy"], [sys.executable, "-c", "import nucseg"], [*NUCSEG, "--help"]]
    numpy, package, help_seconds = measure_times(
        [lambda command=command: run_command(command) for command in commands], 9
    )
    yield Row("import nucseg", package, "import numpy", numpy, 2)
    yield Row("nucseg --help", help_seconds, "import numpy", numpy, 3)


def measure_rows(data_directory: Path) -> Iterator[Row]:
    yield from measure_start_up()
    images = list_images(data_directory, "u2os")
    with tempfile.TemporaryDirectory() as name:
        scratch_directory, run_numbers = Path(name), itertools.count()

        def build_command(source: Path) -> list[object]:
            return [*NUCSEG, "segment", source, "--out", scratch_directory / f"out{next(run_numbers)}"]

        script = [
            sys.executable,
            "-c",
            PIPELINE_SCRIPT,
            Path(__file__).parent,
            images[0],
            scratch_directory / "peer.tif",
        ]
        seconds, peer_seconds = measure_times(
            [lambda: run_command(build_command(images[0])), lambda: run_command(script)], 7
        )
        peaks = [call_in_new_process(measure_peak_memory, command) for command in (build_command(images[0]), script)]
        memory = "{:.0f} MB against {:.0f} MB".format(*peaks)
        yield Row(
            "nucseg segment, one u2os file, whole process", seconds, "scikit-image script", peer_seconds, 0.6, memory
        )

        directory = scratch_directory / "plate"
        directory.mkdir()
        for index, image in zip(range(FILE_COUNT), itertools.cycle(images)):
            shutil.copyfile(image, directory / f"{index}{image.suffix}")

        def decode_and_segment() -> None:
            for path in directory.iterdir():
                nucseg.segment(read_image(path))

        seconds, peer_seconds = measure_times([lambda: run_command(build_command(directory)), decode_and_segment], 3)
        memory = f"{call_in_new_process(measure_peak_memory, build_command(directory)):.0f} MB"
        yield Row(
            f"nucseg segment, {FILE_COUNT} u2os files, whole process",
            seconds,
            "decode and segment",
            peer_seconds,
            1.3,
            memory,
        )
