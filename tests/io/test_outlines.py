import json
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from reference.tracing import list_boundary_edges
from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi, roiread, roiwrite
from scenes import disc_labels

import nucseg_core
from nucseg import NucsegError, io
from nucseg.core.outlines import trace_outlines

IMAGEJ = Path("/usr/share/java/ij.jar")
RANDOM_LABELS = arrays.arrays(
    np.int32, arrays.array_shapes(min_dims=2, max_dims=2, max_side=12), elements=st.integers(0, 2), fill=st.nothing()
)


def create_edge_case_labels():
    """A disc, one pixel, an annulus around a pixel, squares meeting at a corner, and a hole open at a corner."""
    labels = disc_labels((40, 60), [(10, 10)])
    labels[39, 59] = 5
    labels[2:15, 25:38] = 900
    labels[5:12, 28:35] = 0
    labels[8, 31] = 900
    labels[22:26, 2:6] = labels[26:30, 6:10] = 70000
    labels[22:25, 20:23] = 7
    labels[23, 21] = labels[24, 22] = 0
    return labels


def create_random_labels(seed, shape=(30, 30)):
    return np.random.default_rng(seed).choice([0, 1, 5, 900], shape, p=[0.2, 0.55, 0.15, 0.1])


def rasterize_features(features, shape):
    labels = np.zeros(shape, int)
    y, x = np.indices(shape) + 0.5
    for feature in features:
        polygon = shapely.geometry.shape(feature["geometry"])
        assert polygon.is_valid, shapely.is_valid_reason(polygon)
        inside = shapely.contains_xy(polygon, x, y)
        assert polygon.area == inside.sum()
        labels[inside] += int(feature["properties"]["name"])
    return labels


def parse_features(labels, **options):
    return [json.loads(line) for line in io.geojson_features(labels, **options).splitlines()]


@pytest.mark.parametrize("variant", nucseg_core.VARIANTS)
@given(labels=RANDOM_LABELS)
def test_rings_use_each_boundary_edge_once(variant, labels):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nucseg.core.outlines.tracing", nucseg_core.load("tracing", variant))
        outlines = trace_outlines(labels)
    edges = []
    for index, label in enumerate(outlines.ids):
        for ring in outlines.get_rings(index):
            for start, stop in zip(ring, np.roll(ring, -1, 0), strict=True):
                step = np.sign(stop - start)
                edges += [(label, *start + k * step, *start + (k + 1) * step) for k in range(abs(stop - start).sum())]
    assert sorted(edges) == sorted(list_boundary_edges(labels))


@given(RANDOM_LABELS)
def test_polygons_are_valid_and_exact(labels):
    assert np.array_equal(rasterize_features(parse_features(labels), labels.shape), labels)


@pytest.mark.parametrize(
    "labels", [create_edge_case_labels(), create_random_labels(0), create_random_labels(1), np.ones((1, 1), int)]
)
def test_exports_rasterise_back(tmp_path, labels):
    io.write_geojson(tmp_path / "x.geojson", labels)
    io.write_rois(tmp_path / "x.zip", labels)
    features = json.loads((tmp_path / "x.geojson").read_text())["features"]
    assert np.array_equal(rasterize_features(features, labels.shape), labels)
    assert {feature["properties"]["objectType"] for feature in features} == {"detection"}
    for name in ("x.geojson", "x.zip"):
        assert np.array_equal(io.read_region(tmp_path / name, labels.shape), labels > 0)


@pytest.mark.skipif(not (IMAGEJ.exists() and shutil.which("javac")), reason="needs libij-java and a JDK")
def test_imagej_reads_the_same_pixels(tmp_path):
    wide = np.zeros((4, 70000), int)
    wide[1:3, 100:103], wide[0:2, 32760:32790], wide[1:4, 40000:40003], wide[2:, 69990:] = 1, 2, 3, 4
    stack = np.stack([create_random_labels(2), create_random_labels(3)])
    cases = {
        "hard": create_edge_case_labels(),
        "random": create_random_labels(0),
        "wide": wide,
        "tall": wide.T,
        "stack": stack,
    }
    for name, labels in cases.items():
        io.write_rois(tmp_path / f"{name}.zip", labels)
    for name in ("hard", "stack"):
        io.write_labels(tmp_path / f"{name}.tif", cases[name], io.Calibration(0.25, 0.5, 3.0))
    spline = ImagejRoi.frompoints([[20, 20], [70, 12], [85, 60], [50, 45], [25, 80]], name="spline")
    spline.roitype, spline.options = ROI_TYPE.POLYGON, ROI_OPTIONS.SPLINE_FIT
    bounds = {"left": 10, "top": 20, "right": 80, "bottom": 50}
    rounded = ImagejRoi(roitype=ROI_TYPE.RECT, rounded_rect_arc_size=40, name="rounded", **bounds)
    for roi in (spline, rounded):
        roiwrite(tmp_path / f"{roi.name}.zip", [roi])
    program = ["java", "-Djava.awt.headless=true", "-cp", IMAGEJ, Path(__file__).with_name("Rasterize.java")]
    output = subprocess.run([*program, *tmp_path.iterdir()], capture_output=True, text=True, check=True).stdout
    found = defaultdict(list)
    for line in output.splitlines():
        path, name, numbers = line.split("\t")
        found[Path(path).name].append((name, np.array(numbers.split(), float)))

    for name, labels in cases.items():
        drawn = np.zeros(labels.shape, int).reshape(-1, *labels.shape[-2:])
        for roi, numbers in found[f"{name}.zip"]:
            z, y, x = numbers.astype(int).reshape(-1, 3).T
            drawn[np.maximum(z - 1, 0), y, x] += int(roi.split("-")[0])
        assert np.array_equal(drawn.reshape(labels.shape), labels), name
    for name in ("spline", "rounded"):
        expected = np.zeros((100, 100), bool)
        expected[*found[f"{name}.zip"][0][1].astype(int).reshape(-1, 3).T[1:]] = True
        assert (io.read_region(tmp_path / f"{name}.zip", (100, 100)) != expected).sum() < 0.005 * expected.sum(), name
    assert [(n, list(values)) for n, values in found["hard.tif"]] == [("1", [0.25, 0.5, 1, cases["hard"].sum()])]
    assert [(n, list(values)) for n, values in found["stack.tif"]] == [("2", [0.25, 0.5, 3, stack.sum()])]


def test_concatenated_tiles_equal_the_whole_image(tmp_path):
    labels = disc_labels()
    io.write_geojson(tmp_path / "whole.geojson", labels)
    lower = np.maximum(labels[104:, 10:] - 10, 0)
    pieces = [io.geojson_features(labels[:104]), b"", io.geojson_features(lower, (104, 10), np.arange(11, 21))]
    io.write_geojson_pieces(tmp_path / "pieces.geojson", iter(pieces))
    assert (tmp_path / "pieces.geojson").read_bytes() == (tmp_path / "whole.geojson").read_bytes()
    assert len(parse_features(lower, ids=[0] * 9 + [3])) == 1


def test_measurements_follow_the_id_and_stay_json():
    columns = {"id": [900, 5], 'mean "%d"': [1.5, 2], "odd": [np.inf, 3], "note": ["a", "b"]}
    properties = [feature["properties"] for feature in parse_features(np.array([[5, 900]]), columns=columns)]
    assert [item["measurements"] for item in properties] == [{'mean "%d"': 2, "odd": 3}, {'mean "%d"': 1.5}]


def test_classes_become_qupath_classifications():
    labels, columns = np.array([[1, 2, 3]]), {"id": [1, 2, 3], "class": ["positive", "2+", ""]}
    classes = [feature["properties"].get("classification") for feature in parse_features(labels, columns=columns)]
    assert classes == [{"name": "Positive", "color": [200, 50, 50]}, {"name": "2+", "color": [225, 150, 50]}, None]
    columns = {"id": [1], "class_A": ["positive"], 'class_"B"': ["negative"], "class_probability": [0.5]}
    properties = parse_features(labels, columns=columns)[0]["properties"]
    assert properties["classification"]["names"] == ["A positive", '"B" negative']
    assert properties["measurements"] == {"class_probability": 0.5}


def test_rois_of_a_series_have_positions_and_class_colors(tmp_path):
    columns = {"id": [1], "class": ["positive"]}
    io.write_roi_series(tmp_path / "x.zip", [(np.ones((1, 2, 2), int), columns, {"time": time}) for time in (1, 2)])
    rois = [(roi.name, roi.t_position, roi.z_position, roi.stroke_color) for roi in roiread(tmp_path / "x.zip")]
    assert rois == [(f"1-t{time}-z1", time, 1, bytes([255, 200, 50, 50])) for time in (1, 2)]


def test_a_volume_gives_a_polygon_for_each_plane():
    features = parse_features(np.array([[[0, 0]], [[1, 0]], [[1, 1]]]))
    assert [feature["geometry"]["plane"]["z"] for feature in features] == [1, 2]


def test_no_labels_give_empty_exports(tmp_path):
    io.write_geojson(tmp_path / "x.geojson", np.zeros((4, 4), int), {"id": np.empty(0, int), "area": np.empty(0)})
    io.write_rois(tmp_path / "x.zip", np.zeros((4, 4), int))
    assert json.loads((tmp_path / "x.geojson").read_text())["features"] == []


@pytest.mark.parametrize("labels", [np.ones((2, 2)), np.array([[-1]]), np.array([[2**31]]), np.ones(3, int)])
def test_other_arrays_are_refused(tmp_path, labels):
    with pytest.raises(NucsegError, match="labels must be"):
        io.write_rois(tmp_path / "x.zip", labels)
    assert not list(tmp_path.iterdir())
