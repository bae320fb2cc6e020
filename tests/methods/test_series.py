"""The appearance that the frames of a time series share."""

import numpy as np
import pytest

import nucseg
from nucseg.core.settings import Settings
from nucseg.methods.series import estimate_series


def simulate_frames(diameters):
    return [nucseg.simulate((192, 192), count=6, diameter=diameter)[0][..., None] for diameter in diameters]


def list_appearances(frames):
    series = estimate_series(frames.__getitem__, len(frames), Settings())
    return [series.adapt_to_frame(index, frame) for index, frame in enumerate(frames)]


def test_deviating_frames_are_outvoted():
    frames = simulate_frames([30, 30, 10, 30, 30, 30])
    frames[4] = frames[4].max() - frames[4]
    [(polarity, diameter)] = {(item.polarity, item.diameter) for item in list_appearances(frames)}
    assert (polarity, diameter) == ("bright", pytest.approx(30, rel=0.2))


def test_steady_change_in_size_is_followed():
    diameters = np.geomspace(40, 14, 6)
    assert [item.diameter for item in list_appearances(simulate_frames(diameters))] == pytest.approx(diameters, rel=0.2)


def test_empty_series_has_no_appearance():
    frames = np.random.default_rng(0).normal(100, 5, (3, 128, 128, 1))
    assert estimate_series(frames.__getitem__, 3, Settings()) is None


def test_segment_takes_a_series_with_channels():
    nuclei, truth = nucseg.simulate((160, 160), count=8)
    frames = np.array([[nuclei * 0 + 100, nuclei * gain] for gain in (1, 0.5, 0.25)])
    results = nucseg.detect(frames, series=True, channel_axis=0)
    assert [(result.count, result.channel) for result in results] == [(truth.max(), 1)] * 3
    assert len({result.appearance.diameter for result in results}) == 1
