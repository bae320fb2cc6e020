import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import polar as reference
from scipy import ndimage

import nucseg_core

variants = pytest.mark.parametrize("variant", nucseg_core.VARIANTS)
SHAPE = (30, 36)


def get_logits(outputs):
    return outputs[..., :4].reshape(15, 18, 2, 2).transpose(0, 2, 1, 3).reshape(SHAPE)


def draw_regions(kernel, rng):
    """Three ellipses that may touch or be cut by the border, their frames, and random network outputs."""
    labels, (y, x) = np.zeros(SHAPE, np.int32), np.indices(SHAPE)
    for label in (1, 2, 3):
        dy, dx = y - rng.integers(30), x - 12 * label + rng.integers(3, 10)
        labels[np.hypot((dy + rng.normal(0, 0.4) * dx) / rng.uniform(2, 8), dx / rng.uniform(2, 5.5)) < 1] = label
    sums = np.array([[np.sum(term * (labels == at)) for term in (1.0, y, x, y * y, x * y, x * x)] for at in (1, 2, 3)])
    frames = np.empty((3, 5))
    kernel.compute_frames(sums, frames)
    return labels, frames, rng.standard_normal((15, 18, 16), np.float32)


@variants
@given(st.integers(0, 999))
def test_frames_and_rays(variant, seed):
    kernel, rng = nucseg_core.load("polar", variant), np.random.default_rng(seed)
    labels, frames, outputs = draw_regions(kernel, rng)
    np.testing.assert_allclose(frames, [reference.compute_frame(labels == at) for at in (1, 2, 3)], atol=0.01)
    frames[:, :2] += 0.003  # so that no point lies exactly on the image's edge
    planes, confidence = rng.standard_normal((*SHAPE, 4), np.float32), np.float32([0, 0.2, 0.5, 0.9])
    out = np.empty((3, 16, kernel.input_count), np.float32)
    kernel.sample_rays(labels, np.arange(1, 4), frames, planes, outputs, confidence, out)
    for label, frame in enumerate(frames, 1):
        expected = reference.sample_rays(labels, label, frame, planes, get_logits(outputs), confidence)
        np.testing.assert_allclose(out[label - 1], expected, atol=3e-3)


@variants
@given(st.integers(0, 999))
def test_redraw_regions(variant, seed):
    kernel, rng = nucseg_core.load("polar", variant), np.random.default_rng(seed)
    labels, frames, outputs = draw_regions(kernel, rng)
    logits = (rng.uniform(4, 9, (2, 1, 1)) + rng.normal(0, 0.5, (2, 16, 1)) - np.arange(12)).astype(np.float32)
    planes = np.array([reference.interpolate_rays(SHAPE, *one) for one in zip(frames, logits, strict=False)])
    is_fixed, before, (claimed, kept) = labels == 3, get_logits(outputs).copy(), np.zeros((2, 4), np.int32)
    priorities = np.float32([np.inf, -1, 0, np.inf])
    for rows in (0, 13), (13, 30):
        kernel.redraw_regions(
            labels, outputs, np.arange(1, 3), frames[:2], logits, priorities, -0.6, claimed, kept, *rows
        )

    scores = np.where(planes > -0.6, planes + priorities[1:3, None, None], -1e9)
    expected = np.where(is_fixed, 3, (scores.argmax(axis=0) + 1) * (planes > -0.6).any(axis=0))
    assert np.count_nonzero(labels != expected) <= 3
    np.testing.assert_allclose(claimed[1:3], (planes > -0.6).sum(axis=(1, 2)), atol=3)
    np.testing.assert_array_equal(kept[1:3], np.bincount(labels.ravel(), minlength=3)[1:3])
    np.testing.assert_allclose(get_logits(outputs)[labels == 1], planes[0][labels == 1], atol=0.05)
    np.testing.assert_array_equal(get_logits(outputs)[is_fixed], before[is_fixed])


@variants
@given(st.integers(0, 999))
def test_keep_largest_parts(variant, seed):
    kernel, rng = nucseg_core.load("polar", variant), np.random.default_rng(seed)
    labels, frames, outputs = draw_regions(kernel, rng)
    labels *= rng.random(SHAPE) < 0.6
    expected, before = labels.copy(), labels.copy()
    for label in 1, 2:
        parts = ndimage.label(labels == label)[0]
        expected[(parts > 0) & (parts != 1 + np.bincount(parts.ravel(), minlength=2)[1:].argmax())] = 0
    areas = np.bincount(labels.ravel(), minlength=4).astype(np.int32)
    kernel.keep_largest_parts(labels, outputs, np.arange(1, 3), frames[:2], areas)
    np.testing.assert_array_equal(labels, expected)
    np.testing.assert_array_equal(get_logits(outputs) == -2, labels != before)
