"""Write outlines.jpg: the default's result, with no settings, on a fluorescent and a stained simulated field."""

from pathlib import Path

import numpy as np
from PIL import Image

import nucseg

_SHAPE, _GAP = (320, 440), 8

if __name__ == "__main__":
    panels = []
    for stained in (False, True):
        image, _ = nucseg.simulate(_SHAPE, coverage=0.3, overlap=0.2, stained=stained, seed=int(stained))
        panels.append(nucseg.io.overlay(image, nucseg.segment(image)))
    montage = np.hstack([panels[0], np.full((len(panels[0]), _GAP, 3), 255, np.uint8), panels[1]])
    Image.fromarray(montage).save(Path(__file__).with_name("outlines.jpg"), quality=90, subsampling=0)
