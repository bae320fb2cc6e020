import json
import sys
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Literal

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scenes import disc_labels, scene

import nucseg
from nucseg.core import settings
from nucseg.core.appearance import MethodState
from nucseg.core.method import get_binned_tile_geometry
from nucseg.ops.components import label_components


@dataclass(frozen=True)
class Levels(MethodState):
    PREFIX = "midrange_"

    level: float
    extremes: tuple[float, ...]


def estimate_state(image, context):
    extremes = float(image.min()), float(image.max())
    return context.appearance.with_state(context.appearance.get_state(Levels) or Levels(sum(extremes) / 2, extremes))


def segment_region(image, context):
    appearance = estimate_state(image, context)
    labels, count = label_components(image[..., 0] > appearance.get_state(Levels).level)
    return nucseg.Segmentation(labels, np.ones(count, np.float32), appearance, context.threshold)


def test_a_registered_method_serves_planes_tiles_and_stacks(monkeypatch):
    package = SimpleNamespace(
        DEFAULT_THRESHOLD=0.25,
        validate_input=lambda *_: None,
        get_tile_geometry=get_binned_tile_geometry,
        estimate_state=estimate_state,
        segment_region=segment_region,
    )
    monkeypatch.setitem(sys.modules, "nucseg.methods.midrange", package)
    monkeypatch.setattr(settings, "MethodName", Literal["auto", "midrange"])
    whole, tiled = (nucseg.detect(scene(), method="midrange", tile=side) for side in (None, 64))
    np.testing.assert_array_equal(whole.labels > 0, disc_labels() > 0)
    np.testing.assert_array_equal(tiled.labels, whole.labels)
    assert (tiled.appearance, tiled.threshold) == (whole.appearance, 0.25)
    assert nucseg.detect(np.stack([scene()] * 3), method="midrange", spacing=(2, 1, 1)).count == 20


@given(st.floats(allow_nan=False), st.lists(st.floats(allow_nan=False), min_size=1, max_size=12))
def test_state_survives_json(level, extremes):
    appearance, state = nucseg.Appearance("bright", (1.0,), 6, (3, 12), 0, 100, 1), Levels(level, tuple(extremes))
    assert appearance.get_state(Levels) is None
    stored = json.dumps(appearance.with_state(state).to_dict())
    assert nucseg.Appearance.from_dict(json.loads(stored)).get_state(Levels) == state
