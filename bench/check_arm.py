"""Cross-compile the default method's kernels for 64-bit Arm, and check the compiler's output.

    python bench/check_arm.py [--prefix PREFIX]

Prints each kernel's count of NEON instructions, and fails if a kernel with dense loops has none. Needs Cython and
Debian's gcc-aarch64-linux-gnu. With PREFIX, an Arm environment with this Python version, NumPy and lazy_loader, it
also segments images under Debian's qemu-user, and fails unless the labels equal those of this machine:

    micromamba create -p PREFIX --platform linux-aarch64 -c conda-forge python=3.14
    uv pip install --python-platform aarch64-manylinux_2_28 --target PREFIX/lib/python3.14/site-packages \\
        numpy lazy_loader
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import nucseg
from nucseg.core.threads import map_parallel

ROOT = Path(__file__).resolve().parents[1]
SOURCES = ROOT / "nucseg_core"
TARGET = "aarch64-linux-gnu"
# As in nucseg_core/meson.build.
CYTHON = [sys.executable, "-m", "cython", "-3"]
DIRECTIVES = "boundscheck=False,initializedcheck=False,wraparound=False,cdivision=True"
FLAGS = ["-O3", "-std=c11", "-DNDEBUG", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"]
DENSE_KERNELS = {
    "convolution",
    "filters",
    "normalization",
    "occupancy",
    "painting",
    "perceptron",
    "polar",
    "resampling",
}
# Arithmetic on all lanes of a register; moves do not count.
VECTOR_ARITHMETIC = re.compile(r"\t(f?(?:add|sub|mul|max|min|div|sqrt)\w*|[su]m(?:lal|ull)2?)\tv\d+\.(?:16b|8h|4s|2d)")
PROGRAM = """
import sys, numpy as np, nucseg
with np.load(sys.argv[1]) as images:
    np.savez(sys.argv[2], **{name: nucseg.segment(image) for name, image in images.items()})
"""


def compile_module(directory: Path, kernel: str) -> Path:
    """Return the library of a kernel, of "cpu" or of "cython_runtime"."""
    source, name = directory / f"_{kernel}.c", f"_{kernel}"
    arguments: list[str | Path] = [f"--generate-shared={source}"]
    if kernel != "cython_runtime":
        arguments = ["--module-name", f"nucseg_core.{name}", "-I", SOURCES, SOURCES / f"{kernel}.pyx", "-o", source]
    if kernel not in ("cpu", "cython_runtime"):
        arguments += ["-X", DIRECTIVES, "--shared=nucseg_core._cython_runtime"]
        name += "_baseline"
    subprocess.run([*CYTHON, *arguments], check=True)
    # This interpreter's headers will do, since both targets are little-endian 64-bit Linux.
    config_directory = Path(sysconfig.get_config_h_filename()).parent
    options = [f"-I{config_directory}", f"-I{SOURCES}", f"-DPyInit__{kernel}=PyInit_{name}", "-shared", "-fPIC"]
    subprocess.run([f"{TARGET}-gcc", *FLAGS, *options, source, "-lm", "-o", directory / f"{name}.so"], check=True)
    return directory / f"{name}.so"


def count_vector_instructions(library: Path) -> int:
    return len(VECTOR_ARITHMETIC.findall(subprocess.check_output([f"{TARGET}-objdump", "-d", library], text=True)))


def simulate_images() -> dict[str, np.ndarray]:
    small, large = (nucseg.simulate((side, side), diameter=side / 16)[0] for side in (256, 900))
    density = small[..., None] / np.quantile(small, 0.99)
    return {"small": small, "large": large, "stained": (240 * np.exp(-density * [1, 1.3, 0.5])).astype(np.uint8)}


def segment_on_arm(prefix: Path, directory: Path, images: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    paths = directory / "images.npz", directory / "labels.npz"
    np.savez(paths[0], **images)
    environment = {"PYTHONPATH": os.pathsep.join([str(directory), str(ROOT / "src")]), "PATH": os.environ["PATH"]}
    command = ["qemu-aarch64", "-L", f"/usr/{TARGET}", prefix / "bin" / "python", "-c", PROGRAM, *paths]
    subprocess.run(command, check=True, env=environment, cwd=directory)
    with np.load(paths[1]) as labels:
        return dict(labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--prefix", type=Path, help="an Arm environment in which to run the kernels")
    prefix, images = parser.parse_args().prefix, simulate_images()
    expected = {name: nucseg.segment(image) for name, image in images.items()}
    matches = (re.fullmatch(r"nucseg_core\._(\w+)_(?:baseline|avx2)", name) for name in sys.modules)
    kernels, failures = sorted({match[1] for match in matches if match}), []
    with tempfile.TemporaryDirectory() as name:
        package = shutil.copytree(SOURCES / "python", Path(name, "nucseg_core"))
        libraries = map_parallel(partial(compile_module, package), [*kernels, "cpu", "cython_runtime"])
        for kernel, count in zip(kernels, map(count_vector_instructions, libraries), strict=False):
            print(f"{kernel}: {count} NEON instructions")
            if not count and kernel in DENSE_KERNELS:
                failures.append(f"{kernel} is not vectorised")
        for image_name, labels in (segment_on_arm(prefix.resolve(), Path(name), images) if prefix else {}).items():
            count = np.count_nonzero(labels != expected[image_name])
            print(f"{image_name}: {labels.max()} nuclei, {count} pixels differ")
            if count:
                failures.append(f"the labels of the {image_name} image differ")
    sys.exit("; ".join(failures) or None)


if __name__ == "__main__":
    main()
