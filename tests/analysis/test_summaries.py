import tracemalloc

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import nucseg
from nucseg.analysis import Annotation, PositiveRule, RegionSummary, TableSummary, classify_nuclei, resolve_thresholds


def make_table(is_positive, negative_level=30, seed=0):
    rng, count = np.random.default_rng(seed), len(is_positive)
    values = np.where(is_positive, 1200, negative_level) * rng.lognormal(0, 0.3, count) + rng.normal(0, 2, count)
    return {
        "corrected_mean_GFP": values,
        "background_GFP": np.full(count, 400),
        "background_noise_GFP": np.full(count, 20),
    }


@given(
    st.sampled_from([0, 0.01, 0.2, 0.6, 0.99, 1]),
    st.sampled_from([1, 40, 500]),
    st.sampled_from([0, 30]),
    st.integers(0, 99),
)
def test_automatic_threshold_at_any_fraction(fraction, count, negative_level, seed):
    is_positive = np.arange(count) < round(fraction * count)
    classes = classify_nuclei(make_table(is_positive, negative_level, seed), "gfp")["class"]
    assert np.mean((classes == "positive") == is_positive) >= 0.97


def test_two_dna_contents_are_both_positive():
    table = make_table(np.ones(2000, bool))
    table["corrected_mean_GFP"] = np.repeat([900, 1800], 1000) * np.random.default_rng(0).lognormal(0, 0.05, 2000)
    assert (classify_nuclei(table, "GFP")["class"] == "positive").all()


def test_controls_in_other_tables_set_the_threshold():
    negative, positive = (make_table(np.full(300, value), negative_level=250) for value in (False, True))
    with pytest.warns(nucseg.NucsegWarning, match="one population"):
        resolve_thresholds("GFP", [negative])
    rules = resolve_thresholds("GFP", iter([negative, positive]))
    percentages = [nucseg.summarize(table, positive=rules)["percent_positive"][0] for table in (negative, positive)]
    assert percentages == pytest.approx([0, 100], abs=2)


@pytest.mark.parametrize(
    ("text", "channel", "thresholds"),
    [("GFP", "GFP", ()), ("GFP:1e2", "GFP", (100,)), ("DAB", "DAB", (0.2, 0.4, 0.6)), ("Ch1:GFP", "Ch1:GFP", ())],
)
def test_rules_parse_and_round_trip(text, channel, thresholds):
    rule = PositiveRule.parse(text)
    assert (rule.channel, rule.thresholds) == (channel, thresholds)
    assert PositiveRule.parse(str(rule)) == rule


def test_summary_by_well():
    table = {
        "well": ["B02", "A01", "B02", "B02"], "od_dab": [0.2, 0.1, 0.65, np.nan], "area_px": [10, 20, 30, 70],
        "spot_count_c2": [1, 2, 3, 8], "micronucleus_count": [0, 0, 2, 0],
    }  # fmt: skip
    summary = {name: column.tolist() for name, column in nucseg.summarize(table, "well", positive="dab").items()}
    expected = {
        "well": ["B02", "A01"], "count": [3, 1], "percent_positive": [100, 0], "h_score": [200, 0],
        "median_area_px": [30, 20], "mean_spot_count_c2": [4, 2], "percent_micronucleated": [100 / 3, 0],
    }  # fmt: skip
    assert {name: summary[name] for name in expected} == expected


def test_summary_memory_is_bounded():
    summary = TableSummary("area_px:1500000")
    tracemalloc.start()
    for start in range(0, 2_000_000, 5000):
        summary.add({"area_px": np.arange(start, start + 5000)})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    row = summary.to_row()
    assert peak < 6e6
    assert (row["count"], row["percent_positive"]) == (2_000_000, 25)
    assert row["median_area_px"] == pytest.approx(1e6, rel=0.02)


def make_square(x, y, side):
    return np.array([(x, y), (x + side, y), (x + side, y + side), (x, y + side)], float)


def test_regions_with_holes_overlaps_and_clipping():
    annotations = [
        Annotation("core", "Tumor", [make_square(0, 0, 40), make_square(10, 10, 10)]),
        Annotation("", "Tumor", [make_square(30, 30, 20)]),
        Annotation("margin", "", [make_square(90, 90, 50)]),
    ]
    table = {"x": np.array([5, 15, 35, 45, 70]), "od_dab": np.array([0.5, 0.5, 0, 0, 0])}
    table["y"] = table["x"]
    regions = RegionSummary(annotations, (100, 100), pixel_size=10, rules="dab")
    for rows in (slice(2), slice(2, None)):
        regions.add({name: column[rows] for name, column in table.items()})
    result = regions.to_table()
    assert result["level"].tolist() == ["region"] * 3 + ["class"]
    assert (result["area_px"].tolist(), result["count"].tolist()) == ([1500, 400, 100, 1800], [2, 2, 0, 3])
    assert result["density_per_mm2"] == pytest.approx([2 / 0.15, 2 / 0.04, 0, 3 / 0.18])
    assert result["percent_positive"] == pytest.approx([50, 0, np.nan, 100 / 3], nan_ok=True)
    assert regions.get_region_names(table).tolist() == ["core", "", "region 2", "region 2", ""]


@given(st.integers(0, 10**6))
def test_region_membership_equals_shapely(seed):
    rng = np.random.default_rng(seed)
    angles = np.sort(rng.uniform(0, 2 * np.pi, 12))
    ring = 15 + rng.uniform(3, 25, (12, 1)) * np.stack([np.cos(angles), np.sin(angles)], 1)
    y, x = np.indices((30, 35)).reshape(2, -1)
    names = RegionSummary([Annotation("a", "", [ring])], (30, 35)).get_region_names({"x": x, "y": y})
    np.testing.assert_array_equal(names == "a", shapely.contains_xy(shapely.Polygon(ring), x + 0.5, y + 0.5))
