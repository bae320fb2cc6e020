import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import assays as reference

import nucseg_core
from nucseg.analysis import rings, spots
from nucseg.core.objects import Objects
from nucseg.io.tables import format_number_rows

pytestmark = pytest.mark.parametrize("variant", nucseg_core.VARIANTS)
SEEDS = st.integers(0, 10**6)


def make_labels(rng, shape, density):
    return (rng.integers(1, 5, shape) * (rng.random(shape) < density)).astype(np.int32)


@given(SEEDS, st.sampled_from([(1, 1), (2, 1), (0.5, 1), (1, 1, 1), (2.5, 1, 1)]), st.sampled_from([1, 2.5, 5]))
def test_rings_equal_the_reference(variant, seed, spacing, width):
    labels = make_labels(np.random.default_rng(seed), (4, 50, 21)[-len(spacing) :], (0.02, 0.2)[seed % 2])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rings, "kernel", nucseg_core.load("assays", variant))
        before = labels.copy()
        pixels, owners = rings.find_rings(labels, Objects.from_labels(labels), width, spacing)
    found = np.zeros_like(labels)
    found.flat[pixels] = owners
    np.testing.assert_array_equal(labels, before)
    np.testing.assert_array_equal(found, reference.label_rings(labels, width, spacing))


@given(SEEDS, st.booleans())
def test_samples_equal_the_reference(variant, seed, use_differences):
    rng = np.random.default_rng(seed)
    labels, values = make_labels(rng, (30, 40), rng.random()), rng.standard_normal((30, 40), np.float32)
    objects = Objects.from_labels(labels)
    samples = np.empty((len(objects), 64), np.float32)
    kernel = nucseg_core.load("assays", variant)
    kernel.sample_objects(values, objects.runs, objects.offsets, objects.areas, use_differences, samples)
    np.testing.assert_allclose(samples, reference.sample_objects(labels, values, 64, use_differences), atol=1e-5)


@given(st.lists(st.floats(-1e300, 1e300) | st.sampled_from([np.nan, np.inf, -np.inf]), min_size=1, max_size=9))
def test_parsed_numbers_equal_those_of_python(variant, numbers):
    kernel, line = nucseg_core.load("tracing", variant), format_number_rows(np.array([numbers]))
    columns = np.empty((len(numbers), 3))
    assert kernel.parse_rows(2 * (b'"a,""\n",' + line), np.arange(-1, len(numbers)), columns) == 2
    np.testing.assert_allclose(columns[:, 1], [float(cell or "nan") for cell in line[:-1].split(b",")], rtol=1e-14)


@given(SEEDS, st.sampled_from([(12, 55), (4, 8, 29), (3, 7)]), st.booleans(), st.sampled_from([1, -1]))
def test_peaks_equal_the_reference(variant, seed, shape, use_curvature, sign):
    rng = np.random.default_rng(seed)
    labels, values = make_labels(rng, shape, 0.7), rng.standard_normal(shape, np.float32)
    objects = Objects.from_labels(labels)
    minima = np.full(len(objects), 0.5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spots, "kernel", nucseg_core.load("assays", variant))
        peaks, heights = spots.find_peaks(objects, values, minima, minima if use_curvature else None, sign)
    response = reference.compute_curvature(sign * values) if use_curvature else sign * values
    assert sorted(peaks[:, 1]) == reference.find_peaks(labels * (sign * values > 0.5), response, 0.5).tolist()
    np.testing.assert_array_equal(objects.ids[peaks[:, 0]], labels.take(peaks[:, 1]))
    np.testing.assert_allclose(heights, response.take(peaks[:, 1]), atol=1e-5)


@given(SEEDS, st.integers(0, 3), st.integers(-3, 3))
def test_intercepts_and_row_offsets_equal_the_reference(variant, seed, row_shift, column_shift):
    kernel = nucseg_core.load("measurement", variant)
    labels = make_labels(np.random.default_rng(seed), (9, 7), 0.8).repeat(3, 1)
    objects = Objects.from_labels(labels)
    counts, row_offsets = np.empty(len(objects), np.int64), np.empty(10, np.int64)
    kernel.count_intercepts(objects.runs, objects.offsets, row_shift, column_shift, counts)
    assert counts.tolist() == reference.count_intercepts(labels, (row_shift, column_shift))
    kernel.count_runs(labels.astype(np.uint8), row_offsets)
    assert np.diff(row_offsets).tolist() == ((np.diff(labels, prepend=0) != 0) & (labels != 0)).sum(1).tolist()
