from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import learned as reference

import nucseg_core
from nucseg.core.threads import use_threads
from nucseg.methods.learned import regions

variants = pytest.mark.parametrize("variant", nucseg_core.VARIANTS)
seeds, sides, half_sides = st.integers(0, 999), st.integers(1, 40), st.integers(1, 9)


def draw_normal(seed, *shape):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


@variants
@given(seeds, sides, sides, st.integers(1, 4), st.integers(2, 50), st.sampled_from([np.uint8, np.uint16, np.float32]))
def test_resample_box(variant, seed, rows, columns, channels, eighths, dtype):
    image = np.random.default_rng(seed).uniform(0, 255, (rows, columns, channels)).astype(dtype)
    expected = reference.resample_box(image, eighths / 8)
    out = np.empty(expected.shape, np.float32)
    nucseg_core.load("resampling", variant).resample_box(image, eighths / 8, out, 0, len(out))
    np.testing.assert_allclose(out, expected, atol=1e-3)


@variants
@given(seeds, sides, sides, st.booleans(), st.integers(0, 7))
def test_normalize(variant, seed, rows, columns, has_colour, padding):
    stain, colours = 9 * draw_normal(seed, rows, columns), draw_normal(seed, rows, columns, 3) if has_colour else None
    planes = np.full((rows + padding, columns + padding, 4), np.nan, np.float32)
    compressed, deviation = np.empty_like(stain), np.empty_like(stain)
    nucseg_core.load("normalization", variant).normalize(stain, colours, 1, 2, compressed, deviation, planes, 0, rows)
    expected, *others = reference.normalize(stain, colours, 1, 2)
    np.testing.assert_allclose(planes, np.pad(expected, [(0, padding), (0, padding), (0, 0)]), atol=1e-3)
    np.testing.assert_allclose([compressed, deviation], others, atol=1e-4)


@given(seeds, st.integers(1, 150), st.integers(1, 9), st.integers(1, 20))
def test_normalized_rows_do_not_depend_on_the_range(seed, rows, columns, cell_count):
    stain, results = draw_normal(seed, rows, columns), []
    for span in rows, 4 * cell_count:
        arrays = np.empty_like(stain), np.empty_like(stain), np.empty((rows + 3, columns, 4), np.float32)
        for start in range(0, rows, span):
            nucseg_core.normalization.normalize(stain, None, 1, 2, *arrays, start, start + span)
        results.append([array.tobytes() for array in arrays])
    assert results[0] == results[1]


@variants
@given(seeds, half_sides, half_sides, st.floats(0.1, 2))
def test_find_fragments(variant, seed, rows, columns, gain):
    outputs = np.rint(256 * gain * draw_normal(seed, rows, columns, 16)) / 256
    labels = np.empty((2 * rows, 2 * columns), np.int32)
    with mock.patch.object(regions, "voting", nucseg_core.load("voting", variant)):
        count = regions.label_fragments(outputs, labels)
    np.testing.assert_array_equal(labels, reference.find_fragments(outputs, regions.MIN_LOGIT))
    assert count == labels.max()


@pytest.mark.parametrize("gain", [0.3, 10])
def test_fragments_do_not_depend_on_threads(gain):
    outputs, results = gain * draw_normal(0, 263, 300, 16), set()
    for thread_count in 1, 2, 4:
        labels = np.empty((525, 599), np.int32)
        with use_threads(thread_count):
            results.add((regions.label_fragments(outputs, labels), labels.tobytes()))
    assert len(results) == 1


@variants
@given(seeds, half_sides, half_sides)
def test_sum_regions_and_contacts(variant, seed, rows, columns):
    kernel, outputs = nucseg_core.load("moments", variant), draw_normal(seed, rows, columns, 16)
    labels = reference.find_fragments(outputs, -0.5).astype(np.int32)
    (compressed, deviation), planes = draw_normal(seed, 2, *labels.shape), draw_normal(seed, *labels.shape, 4)
    table = np.zeros((labels.max() + 1, len(kernel.region_columns)))
    spans = (1, len(table) // 2 + 1), (len(table) // 2 + 1, len(table))
    parts = [kernel.sum_regions(labels, outputs, compressed, deviation, planes, table, *span) for span in spans]
    np.testing.assert_allclose(
        table[1:], reference.sum_regions(labels, outputs, compressed, deviation, planes), atol=1e-3
    )

    pairs, sums = map(np.concatenate, zip(*parts, strict=True))
    expected = reference.sum_contacts(labels, outputs, compressed)
    assert sorted(map(tuple, pairs.tolist())) == sorted(expected)
    for pair, row in zip(pairs.tolist(), sums, strict=True):
        np.testing.assert_allclose(row, expected[tuple(pair)], atol=1e-3)


@variants
@given(
    seeds, half_sides, half_sides, st.sampled_from([0.4937, 1.3719, 2.0313, 5.1931]), st.integers(1, 4), st.booleans()
)
def test_paint_labels(variant, seed, rows, columns, step, channels, is_native):
    kernel, outputs, shape = (
        nucseg_core.load("painting", variant),
        draw_normal(seed, rows, columns, 16),
        (2 * rows, 2 * columns),
    )
    candidates = np.random.default_rng(seed).integers(4, size=(rows, columns), dtype=np.int32).repeat(2, 0).repeat(2, 1)
    compressed, deviation = np.abs(draw_normal(seed, 2, *shape)) + np.float32(0.2)
    labels, detail_step = np.full([max(int(size * step), 1) for size in shape], -1, np.int32), 1 if is_native else 2.6
    detail = draw_normal(seed, *(int(np.ceil(size / detail_step)) for size in labels.shape), channels)
    weights, edge_logits, numbers = (
        draw_normal(seed + 1, channels),
        draw_normal(seed, 4),
        np.array([0, -1, 0, -1], np.int32),
    )
    arguments, count = (candidates, outputs, compressed, deviation, step), 0
    for start, stop in (0, len(labels) // 2), (len(labels) // 2, len(labels)):
        runs = kernel.trace_runs(
            *arguments, detail, weights, detail_step, 0.5, 2, edge_logits, labels.shape[1], start, stop
        )
        count = kernel.number_candidates(runs, numbers, count)
        kernel.fill_runs(runs, numbers, labels[start:stop])
    signal = (reference.interpolate(detail @ weights, detail_step, labels.shape) - 0.5) / 2
    expected, is_unique = (
        numbers[reference.paint_labels(*arguments, signal, edge_logits)],
        ~np.eye(*labels.shape, dtype=bool),
    )
    np.testing.assert_array_equal(labels[is_unique], expected[is_unique])  # on the diagonal, two candidates can tie
    assert list(dict.fromkeys(labels[labels > 0].tolist())) == list(range(1, labels.max() + 1))


@variants
@given(seeds, st.integers(0, 9), st.integers(0, 9))
def test_copy_label_range(variant, seed, first, count):
    source, labels = np.random.default_rng(seed).integers(-5, 10, (2, 7, 19), np.int32).clip(0)
    expected = np.where((source > first) & (source <= first + count) & (labels == 0), source + 20, labels)
    nucseg_core.load("painting", variant).copy_label_range(source, first, first + count, 20, labels)
    np.testing.assert_array_equal(labels, expected)


@variants
@given(seeds, sides, sides)
def test_find_occupied_blocks(variant, seed, rows, columns):
    compressed, deviation = draw_normal(seed, 2, rows, columns)
    arguments = compressed, 1 + deviation**2, 0.5, 0.9, 0.7
    expected = reference.find_occupied_blocks(*arguments)
    mask = np.full(expected.shape, 7, np.uint8)
    nucseg_core.load("occupancy", variant).find_occupied_blocks(*arguments, mask)
    np.testing.assert_array_equal(mask, expected)
