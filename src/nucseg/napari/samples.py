"""The images under File > Open Sample."""

from nucseg.napari.reader import LayerData
from nucseg.simulation import simulate

_TRANSFORM = {"scale": (0.5, 0.5), "units": "um"}


def load_fluorescent_sample() -> list[LayerData]:
    image, _ = simulate(coverage=0.2, overlap=0.15)
    return [(image, {"name": "fluorescent", **_TRANSFORM}, "image")]


def load_stained_sample() -> list[LayerData]:
    image, _ = simulate(coverage=0.2, overlap=0.15, stained=True, seed=1)
    return [(image, {"name": "stained", "rgb": True, **_TRANSFORM}, "image")]
