"""Time the bare network of StarDist 2D or of Cellpose on one image, and print the result as JSON.

    PYTHON bench/networks.py {stardist,cellpose} HEIGHT WIDTH

PYTHON is that of a separate environment with ``stardist tensorflow-cpu cellpose``; nucseg is not needed there.
The weights are random, which gives the right time and no accuracy. Normalisation and post-processing are left out.
``bench/speed.py --networks PYTHON`` runs this.
"""

import argparse
import contextlib
import importlib.metadata
import json
import sys
from collections.abc import Callable

import numpy as np
from timing import get_peak_megabytes, measure_time, time_call


def prepare_stardist(image: np.ndarray) -> Callable[[], object]:
    """The default U-Net with 32 rays on a grid of 2, compiled once, since Keras's `predict` adds a fixed overhead."""
    import tensorflow as tf
    from stardist.models import Config2D, StarDist2D

    network = StarDist2D(Config2D(n_rays=32, grid=(2, 2)), basedir=None).keras_model
    batch = np.pad(image, [(0, -size % 16) for size in image.shape])[None, ..., None]
    forward = tf.function(lambda inputs: network([inputs], training=False))
    return lambda: [output.numpy() for output in forward(batch)]


def prepare_cellpose(image: np.ndarray) -> Callable[[], object]:
    """Cellpose-SAM in float32: its default, bfloat16, is many times slower on a CPU without instructions for it."""
    from cellpose.core import run_net
    from cellpose.vit import CPSAM

    network = CPSAM().eval()
    return lambda: run_net(network, image[None, ..., None], bsize=256)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("package", choices=["stardist", "cellpose"])
    parser.add_argument("shape", type=int, nargs=2)
    arguments = parser.parse_args()
    image = np.random.default_rng(0).random(arguments.shape, np.float32)
    with contextlib.redirect_stdout(sys.stderr):
        # One call of Cellpose takes so long that warming it up changes nothing.
        is_stardist = arguments.package == "stardist"
        seconds = measure_time(prepare_stardist(image)) if is_stardist else time_call(prepare_cellpose(image))[1]
    version = importlib.metadata.version(arguments.package)
    print(json.dumps({"seconds": seconds, "megabytes": get_peak_megabytes(), "version": version}))


if __name__ == "__main__":
    main()
