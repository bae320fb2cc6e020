import os
import subprocess
import sys

import numpy as np
import pytest

import nucseg
import nucseg_core

EVERY_METHOD = """
import sys
import numpy as np
import nucseg, nucseg_core
from nucseg.simulation import boxes_from_labels

assert nucseg_core.VARIANT == sys.argv[1]
found = {}
for stained in (False, True):
    image, truth = nucseg.simulate((301, 333), overlap=0.3, stained=stained, seed=5)
    found[f"auto {stained}"] = nucseg.segment(image)
    for preset in ("default", "published"):
        model = nucseg.train(image, boxes_from_labels(truth, 8), preset=preset)
        found[f"template {preset} {stained}"] = nucseg.segment(image, model=model)
        found[f"convex {preset} {stained}"] = nucseg.segment(image, method="convex", preset=preset)
plane = nucseg.simulate((101, 123), diameter=16, seed=5)[0]
stack = np.multiply.outer(np.hanning(13), plane) + np.random.default_rng(0).normal(0, 20, (13, *plane.shape))
found["volume"] = nucseg.segment(stack, spacing=(2, 1, 1))
np.savez(sys.argv[2], **found)
"""


@pytest.mark.skipif(len(nucseg_core.VARIANTS) == 1, reason="this processor runs only the baseline kernels")
def test_instruction_sets_agree(tmp_path):
    results = []
    for variant in nucseg_core.VARIANTS:
        path = tmp_path / f"{variant}.npz"
        environment = os.environ | {"NUCSEG_KERNELS": variant}
        done = subprocess.run(
            [sys.executable, "-c", EVERY_METHOD, variant, path], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0 and "Exception ignored" not in done.stderr, done.stderr
        with np.load(path) as found:
            results.append(dict(found))
    for name, labels in results[0].items():
        assert labels.max() > 0, name
        for other in results[1:]:
            # The convolution rounds differently with fused multiply-adds, and every method takes its estimate.
            assert nucseg.evaluate(labels, other[name], distances=False)["map"] > 0.98, name
