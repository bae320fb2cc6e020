import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

import nucseg
from nucseg.analysis import link_tables
from nucseg.analysis.tracking.assignment import solve_assignment
from nucseg.metrics import evaluate_tracks
from nucseg.simulation import simulate_time_lapse

WHOLE, HALVES = [(50, 50, 300)], [(50, 42, 150), (50, 58, 150)]


def link_rows(frames, **options):
    """Link frames that are lists of (y, x, area)."""
    tables = [dict(zip(("y", "x", "area_px"), np.reshape(rows, (-1, 3)).T, strict=True)) for rows in frames]
    return link_tables((table | {"id": np.arange(len(table["x"])) + 1} for table in tables), **options)


def list_track_ids(lineage):
    return [ids.tolist() for ids in lineage.track_ids]


@pytest.mark.parametrize(
    "options",
    [
        {"drift": (2, 4), "coverage": 0.35, "gap_rate": 0.02},
        {"shape": (30, 160, 160), "anisotropy": 3, "drift": 2, "diameter": 14, "coverage": 0.08, "frame_count": 8},
    ],
)
def test_links_and_divisions_of_a_simulated_series(options):
    _, truth, parents = simulate_time_lapse(**options)
    rng = np.random.default_rng(0)
    frames = [np.append(0, 1 + rng.permutation(frame.max()))[frame] for frame in truth]
    tracks = nucseg.track(frames, spacing=(3, 1, 1) if truth.ndim == 4 else None)
    scores = evaluate_tracks(truth, parents, tracks.labels, tracks.parents)
    assert min(scores["link_recall"], scores["link_precision"]) >= 0.99
    assert min(scores["division_recall"], scores["division_precision"]) >= 0.9
    np.testing.assert_array_equal(tracks.labels > 0, truth > 0)


def test_a_stage_jump_larger_than_the_spacing_of_nuclei():
    centres = nucseg.measure(nucseg.simulate((300, 300), coverage=0.3)[1])
    rows = np.column_stack([centres["y"], centres["x"], np.full(len(centres["x"]), 400)])
    lineage = link_rows([rows, rows, rows + np.array([45, -70, 0]), rows + np.array([45, -70, 0])])
    assert list_track_ids(lineage) == [list(range(1, len(rows) + 1))] * 4


def test_a_division_starts_two_tracks():
    lineage = link_rows([WHOLE, WHOLE, HALVES, HALVES, HALVES])
    assert list_track_ids(lineage) == [[1], [1], [2, 3], [2, 3], [2, 3]]
    assert lineage.parents == {2: 1, 3: 1}
    assert lineage.get_columns(2)["parent_id"].tolist() == [1, 1]


def test_segmentation_errors_are_not_divisions():
    oversegmented = link_rows([WHOLE, WHOLE, HALVES, WHOLE, WHOLE])
    assert (oversegmented.parents, oversegmented.track_ids[-1].tolist()) == ({}, [1])
    undersegmented = link_rows([HALVES] * 2 + [WHOLE] * 6 + [HALVES] * 3)
    assert (undersegmented.parents, undersegmented.track_ids[-1].tolist()) == ({}, [1, 2])


def test_max_gap_and_max_distance():
    frames = [WHOLE, [], [], WHOLE]
    assert [link_rows(frames, max_gap=gap).track_ids[-1].tolist() for gap in (2, 1, 0)] == [[1], [2], [2]]
    frames = [WHOLE, [(50, 62, 300)]]
    assert [link_rows(frames, max_distance=limit).track_ids[-1].tolist() for limit in (None, 13, 11)] == [[1], [1], [2]]


def test_cell_tracking_challenge_form_splits_gaps():
    table = link_rows([WHOLE, [], WHOLE, HALVES, HALVES]).split_at_gaps().get_track_table()
    assert np.column_stack(list(table.values())).tolist() == [[1, 0, 0, 0], [2, 3, 4, 4], [3, 3, 4, 4], [4, 2, 2, 1]]


def test_tables_give_the_tracks_of_label_images():
    truth = simulate_time_lapse((96, 96), frame_count=6, gap_rate=0.05)[1]
    lineage = link_tables(map(nucseg.measure, truth))
    np.testing.assert_array_equal(
        [lineage.relabel_frame(*item) for item in enumerate(truth)], nucseg.track(truth).labels
    )
    points = lineage.get_points()
    assert points.shape == (sum(map(len, lineage.track_ids)), 4)
    assert points[:, :2].tolist() == sorted(points[:, :2].tolist())


@given(st.integers(0, 10**6), st.integers(0, 3))
def test_any_series_gives_a_valid_lineage(seed, max_gap):
    rng = np.random.default_rng(seed)
    lineage = link_rows([rng.integers(1, 5, (rng.integers(9), 3)) * (9, 9, 90) for _ in range(10)], max_gap=max_gap)
    for form in (lineage, lineage.split_at_gaps()):
        table = form.get_track_table()
        assert all(len(set(ids)) == len(ids) for ids in list_track_ids(form))
        assert (table["first_frame"] >= 0).all()
        for child, parent in form.parents.items():
            assert table["last_frame"][parent - 1] < table["first_frame"][child - 1]


@given(st.integers(0, 10**6))
def test_reduced_assignment_is_optimal(seed):
    rng = np.random.default_rng(seed)
    candidates = np.array([rng.permutation(25)[:3] for _ in range(20)])
    weights, dense = -(rng.integers(0, 6, candidates.shape) ** 3.0), np.zeros((20, 26))
    np.put_along_axis(dense, candidates, weights, 1)
    links = solve_assignment(candidates, weights, 25)
    assert len(set(links[links >= 0])) == np.sum(links >= 0)
    assert dense[np.arange(20), links].sum() == dense[linear_sum_assignment(dense)].sum()


def test_empty_frames_give_no_tracks():
    tracks = nucseg.track(np.zeros((3, 8, 8), int))
    assert (tracks.labels.any(), tracks.parents) == (False, {})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": np.ones((8, 8), int)}, r"\(T, Y, X\)"),
        ({"labels": []}, "no frames"),
        ({"labels": [np.ones((8, 8), int), np.ones((8, 9), int)]}, "one shape"),
        ({"max_gap": -1}, "max_gap"),
        ({"max_distance": 0}, "max_distance"),
        ({"spacing": (1, 1, 1)}, "spacing"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(nucseg.NucsegError, match=message):
        nucseg.track(**{"labels": np.ones((2, 8, 8), int)} | options)


def test_brightness_decides_between_equally_near_nuclei():
    labels, images = np.zeros((2, 2, 64, 64), int)
    for frame, centres in enumerate([[(22, 32), (42, 32)], [(32, 22), (32, 42)]]):
        for label, (y, x) in enumerate(centres, 1):
            labels[frame, y - 6 : y + 6, x - 6 : x + 6] = label
    for brightness in ([100, 400], [400, 100]):
        images[0], images[1] = np.take([0, 100, 400], labels[0]), np.take([0, *brightness], labels[1])
        tracks = nucseg.track(labels, images)
        assert np.array_equal(tracks.labels == 1, images == 100)
    with pytest.raises(nucseg.NucsegError, match="shape of labels"):
        nucseg.track(labels, images[:1])


def test_transient_fragment_does_not_take_a_daughters_role():
    def make_table(*rows):
        return dict(
            zip(("id", "x", "y", "area_px"), np.array([(i, *row) for i, row in enumerate(rows, 1)]).T, strict=True)
        )

    daughters = (50, 44, 100), (50, 64, 100)
    tables = [make_table((50, 50, 200))] * 5 + [make_table(*daughters, (52, 56, 100))] + [make_table(*daughters)] * 4
    lineage = nucseg.analysis.link_tables(tables)
    assert lineage.parents == dict.fromkeys(lineage.track_ids[-1].tolist(), 1)
