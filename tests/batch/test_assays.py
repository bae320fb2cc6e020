"""From plates, slides and time series to the run-level tables."""

import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from plates import read_outputs, read_rows, write_calibrated_image, write_image, write_plate
from scenes import CENTRES, disc_labels, render, scene

import nucseg
from nucseg import NucsegError, io, simulation
from nucseg.batch import Options, SavedRun, outputs, run, uncertainty
from nucseg.batch.tables.csv_files import concatenate_tables, read_columns

RATIOS = {"A01": 0.5, "A02": 2, "B12": 4}


def get_column(rows, name):
    return np.array([float(row[name] or "nan") for row in rows])


def write_marker_image(path, positive_count, seed=0):
    """Write DAPI with 20 nuclei, and GFP in the first `positive_count` of them."""
    marker = render(
        disc_labels(centres=CENTRES[:positive_count]) if positive_count else np.zeros((256, 256), int), seed=seed + 50
    )
    return write_calibrated_image(path, np.stack([scene(seed), marker]), axes="CYX", Labels=["DAPI", "GFP"])


@pytest.fixture(scope="module")
def plate(tmp_path_factory):
    directory = tmp_path_factory.mktemp("translocation")
    for seed, (well, site) in enumerate((well, site) for well in RATIOS for site in (1, 2)):
        image, _ = simulation.simulate_translocation((256, 256), ratio=RATIOS[well], seed=seed)
        for number, channel in enumerate(image[::-1], 1):
            write_image(directory / f"in/P_{well}_s{site}_w{number}.tif", channel)
    (directory / "map.csv").write_text('Well,Drug,count\na1,"<b>DMSO, 1%",5\nA2,=X,6\n')
    options = Options(ring=3, plate_map=directory / "map.csv", report=True)
    return run(directory / "in", directory / "out", options), directory / "out"


def test_nuclear_channel_is_selected_once(plate):
    result, out = plate
    assert result.estimates.nuclear_channel == SavedRun.load(out).estimates.nuclear_channel == "w2"
    assert {frame.channel_index for item in result.outcomes for frame in item.frames} == {1}
    assert any("w2 was selected" in note for note in result.notes)


def test_wells_have_counts_medians_and_treatments(plate):
    result, out = plate
    wells, nuclei = read_rows(out / "wells.csv"), read_rows(out / "nuclei.csv")
    assert [(row["well"], row["Drug"], row["map_count"]) for row in wells] == [
        ("A01", "<b>DMSO, 1%", "5"),
        ("A02", "'=X", "6"),
        ("B12", "", ""),
    ]
    assert get_column(wells, "median_nuclear_ring_ratio_w1") == pytest.approx(list(RATIOS.values()), rel=0.3)
    assert len(nuclei) == result.nuclei == get_column(wells, "count").sum()
    first = [row for row in nuclei if row["well"] == "A01"]
    assert {(row["name"], row["site"], row["Drug"]) for row in first} == {
        (f"P_A01_s{site}", site, "<b>DMSO, 1%") for site in "12"
    }
    assert float(wells[0]["median_area_px"]) == np.median(get_column(first, "area_px"))
    assert "wells that are not in map.csv: B12" in result.notes


def test_report_has_a_heat_map_with_escaped_values(plate):
    page = plate[0].report.read_text("utf-8")
    assert re.findall(r'data-well="(\w+)"', page) == list(RATIOS)
    assert "<option selected>median_nuclear_ring_ratio_w1<" in page
    assert "<b>DMSO" not in page


def test_plate_map_needs_wells(plate, tmp_path):
    with pytest.raises(NucsegError, match="needs wells"):
        run(write_image(tmp_path / "x.tif"), tmp_path / "out", Options(plate_map=plate[1].parent / "map.csv"))


def test_zarr_plate_gives_an_input_per_field(tmp_path):
    zarr = pytest.importorskip("zarr")
    root = zarr.open_group(tmp_path / "P.zarr", mode="w", zarr_format=2)
    wells = [{"path": f"B/{column + 2}", "rowIndex": 0, "columnIndex": column} for column in (0, 1)]
    root.attrs["plate"] = {
        "version": "0.4",
        "rows": [{"name": "B"}],
        "columns": [{"name": "2"}, {"name": "3"}],
        "wells": wells,
    }
    axes = [{"name": name, "type": "space"} for name in "yx"]
    datasets = [{"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1]}]}]
    for well in wells:
        root.require_group(well["path"]).attrs["well"] = {"images": [{"path": "0"}, {"path": "1"}]}
        for site in "01":
            field = root.require_group(f"{well['path']}/{site}")
            field.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": datasets}]
            field.create_array("0", data=scene())
    result = run(tmp_path / "P.zarr", tmp_path / "out")
    assert [item.name for item in result.outcomes] == ["P_B02_s1", "P_B02_s2", "P_B03_s1", "P_B03_s2"]
    assert [(row["well"], row["count"]) for row in read_rows(tmp_path / "out/wells.csv")] == [
        ("B02", "40"),
        ("B03", "40"),
    ]


def test_combined_table_has_the_union_of_columns(tmp_path):
    io.write_table(tmp_path / "a.csv", {"id": [1], "x": [2.5], "region": ['a, "b"']})
    io.write_table(tmp_path / "b.csv", {"time": [7], "id": [3], "x": [None]})
    parts = [({"name": "a", "time": 4}, tmp_path / "a.csv"), ({"name": "b,"}, tmp_path / "b.csv")]
    concatenate_tables(tmp_path / "all.csv", parts)
    assert read_rows(tmp_path / "all.csv") == [
        {"name": "a", "id": "1", "x": "2.5", "region": 'a, "b"', "time": "4"},
        {"name": "b,", "id": "3", "x": "", "region": "", "time": "7"},
    ]
    np.testing.assert_array_equal(read_columns(tmp_path / "all.csv", ["x", "time"]), [[2.5, 4], [np.nan, 7]])


def test_positive_threshold_is_set_once_and_kept_for_added_inputs(tmp_path):
    images, out, options = tmp_path / "in", tmp_path / "out", Options(positive=2)
    for seed, (well, count) in enumerate({"A01": 0, "A02": 5, "A03": 20}.items()):
        write_marker_image(images / f"P_{well}.tif", count, seed)
    first = run(images, out, options)
    assert first.estimates.positive[0].startswith("GFP:")
    write_marker_image(images / "P_A04.tif", 10)
    second = run(images, out, options)
    assert (second.estimates, second.reused) == (first.estimates, 3)
    for table in ("summary.csv", "wells.csv"):
        assert get_column(read_rows(out / table), "percent_positive").tolist() == [0, 25, 100, 50]
    assert [row["class"] for row in read_rows(out / "nuclei.csv")].count("positive") == 35


def test_channel_number_with_a_threshold_reaches_the_wells(tmp_path):
    result = run(write_marker_image(tmp_path / "P_A01.tif", 5), tmp_path / "out", Options(positive="2:50"))
    assert result.estimates.positive == ("GFP:50.0",)
    assert read_rows(tmp_path / "out/wells.csv")[0]["percent_positive"] == "25"


@pytest.mark.parametrize("option", ["spots", "positive"])
def test_unknown_channel_is_reported(tmp_path, option):
    image = write_marker_image(tmp_path / "x.tif", 5)
    [result] = run(image, tmp_path / "out", Options(**{option: "RFP:5" if option == "positive" else "RFP"})).outcomes
    assert result.status == "failed"
    assert all(text in result.message for text in (f"--{option}", "RFP", "GFP"))


@pytest.mark.parametrize("labels_format", ["tif", "zarr"])
def test_ihc_classes_and_regions(tmp_path, labels_format):
    image, _, grades = simulation.simulate_ihc((384, 384), positive_fraction=0.4, seed=1)
    path = write_image(tmp_path / "x.tif", image, photometric="rgb")
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [[[x, 0], [x + 128, 0], [x + 128, 384], [x, 384], [x, 0]]]},
            "properties": {"objectType": "annotation", "name": name, "classification": {"name": classification}},
        }
        for x, name, classification in ((0, "left, µ", "Tumor"), (128, "middle", "Tumor"), (256, "right", "Stroma"))
    ]
    (tmp_path / "x.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    options = Options(
        positive="dab", mask=tmp_path / "x.geojson", pixel_size=0.5, geojson=True, overlay=True, rois=True, report=True,
        labels_format=labels_format, tile=192,
    )  # fmt: skip
    result = run(path, tmp_path / "out", options)
    assert result.complete
    [summary], nuclei = read_rows(result.summary), read_rows(tmp_path / "out/nuclei.csv")
    found_grades = np.array([["negative", "1+", "2+", "3+"].index(row["class"]) for row in nuclei])
    assert float(summary["percent_positive"]) == pytest.approx(100 * np.mean(found_grades > 0))
    assert float(summary["h_score"]) == pytest.approx(100 * found_grades.mean())
    assert np.count_nonzero(found_grades) == pytest.approx(np.count_nonzero(grades), rel=0.3)

    regions = {row["region"] or row["classification"]: row for row in read_rows(tmp_path / "out/regions.csv")}
    left_count = np.count_nonzero(get_column(nuclei, "x") < 127.5)
    assert int(regions["left, µ"]["count"]) == left_count == [row["region"] for row in nuclei].count("left, µ")
    assert float(regions["left, µ"]["density_per_mm2"]) == pytest.approx(left_count / (0.064 * 0.192))
    assert int(regions["Tumor"]["count"]) + int(regions["Stroma"]["count"]) == len(nuclei)
    detections = json.loads((tmp_path / "out/x_nuclei.geojson").read_text())["features"]
    assert {item["properties"]["classification"]["name"].lower() for item in detections} == {
        row["class"] for row in nuclei
    }


@pytest.mark.parametrize("labels_format", ["tif", "zarr"])
def test_micronuclei_are_counted_with_their_nucleus(tmp_path, labels_format):
    centres = [(y, x) for y in (45, 125, 205) for x in (45, 125, 205)]
    truth = disc_labels(centres=[*centres, (45, 71), (151, 125)], radii=[16] * 9 + [4] * 2)
    options = Options(micronuclei=True, min_area=200, labels_format=labels_format, tile=128)
    result = run(write_image(tmp_path / "x.tif", render(truth)), tmp_path / "out", options)
    nuclei = read_rows(tmp_path / "out/x_nuclei.csv")
    assert [int(row["id"]) for row in nuclei] == list(range(1, 10))
    assert io.read_labels(next((tmp_path / "out").glob("x_labels*"))).max() == 9
    assert read_rows(result.summary)[0]["micronucleus_count"] == "2"


def test_rings_and_spots_of_a_streamed_image_equal_those_in_memory(tmp_path):
    image, _, counts = simulation.simulate_foci((384, 384), max_count=8, seed=2)
    path = write_calibrated_image(tmp_path / "x.tif", image, axes="CYX", Labels=["DAPI", "H2AX"])
    tables = []
    for labels_format in ("tif", "zarr"):
        result = run(
            path, tmp_path / labels_format, Options(spots="h2ax", ring="2um", labels_format=labels_format, tile=160)
        )
        assert float(read_rows(result.summary)[0]["mean_spot_count_H2AX"]) == pytest.approx(counts.mean(), abs=1)
        tables.append(read_rows(tmp_path / labels_format / "x_nuclei.csv"))
    np.testing.assert_array_equal(*(get_column(table, "ring_area_px") for table in tables))


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    directory = tmp_path_factory.mktemp("series")
    for time in range(6):
        centres = [(y + time, x + 2 * time) for y, x in CENTRES[(time == 2) :]]  # The first nucleus has a gap.
        write_image(directory / f"in/cells_{time}.tif", render(disc_labels(centres=centres), seed=time))
    options = Options(track=True, ctc=True, overlay=True)
    assert run(directory / "in", directory / "out", options).complete
    return directory / "in", directory / "out", options


def test_tracks_are_the_labels_and_are_exported(series):
    out = series[1]
    labels, nuclei = tifffile.imread(out / "cells_labels.tif"), read_rows(out / "cells_nuclei.csv")
    assert len(labels) == 6
    assert sorted(np.bincount(get_column(nuclei, "track_id").astype(int))[1:]) == [5] + [6] * 19
    for row in nuclei:
        assert labels[int(row["time"]) - 1, round(float(row["y"])), round(float(row["x"]))] == int(row["track_id"])
        assert (row["id"], row["parent_id"]) == (row["track_id"], "0")
    masks = [tifffile.imread(out / f"cells_ctc/mask{time:03}.tif") for time in range(6)]
    tracks = np.loadtxt(out / "cells_ctc/res_track.txt", int)
    assert len(tracks) == 21
    for label, first, last, _ in tracks:
        assert [time for time, mask in enumerate(masks) if label in mask] == list(range(first, last + 1))


@pytest.mark.parametrize("track", [True, False])
def test_interrupted_series_resumes_from_its_finished_frames(series, tmp_path, monkeypatch, track):
    images, options = series[0], series[2] if track else Options(pattern="_{time}")
    calls, states = [], []

    def count_calls(*arguments, **keywords):
        calls.append(1)
        return nucseg.detect(*arguments, **keywords)

    monkeypatch.setattr(outputs, "detect", count_calls)
    out = tmp_path / "out"
    assert run(images, out, options, threads=1, progress=states.append, cancel=lambda: states[-1].done >= 0.5).cancelled
    assert run(images, out, options).complete
    assert len(calls) == 6
    assert not any((out / ".nucseg/tiles").iterdir())
    run(images, tmp_path / "uninterrupted", options)
    assert read_outputs(out) == read_outputs(tmp_path / "uninterrupted")


def test_numbered_series_files_are_tracked_separately_and_jumps_are_flagged(tmp_path):
    frames = np.stack([scene(), scene(1), render(disc_labels(centres=CENTRES[:7]))])
    for number in (1, 2):
        write_image(tmp_path / f"in/series{number}.tif", frames, imagej=True, metadata={"axes": "TYX"})
    result = run(tmp_path / "in", tmp_path / "out", Options(track=True, report=True))
    assert [item.name for item in result.outcomes] == ["series1", "series2"]
    assert [row["count_jump"] for row in read_rows(tmp_path / "out/frames.csv")] == ["0", "0", "1"] * 2
    assert "the count jumps at t3 (7)" in result.report.read_text("utf-8")


def test_track_needs_a_time_series(tmp_path):
    [result] = run(write_image(tmp_path / "x.tif"), tmp_path / "out", Options(track=True)).outcomes
    assert "--track needs a time series" in result.message


@pytest.mark.parametrize(("limit", "flag"), [(0.0, "0"), (1.01, "1")])
def test_uncertain_images_are_flagged(tmp_path, monkeypatch, limit, flag):
    monkeypatch.setattr(uncertainty, "MIN_MEAN_CONFIDENCE", limit)
    result = run(write_plate(tmp_path / "in", 1), tmp_path / "out", Options(report=True))
    [summary] = read_rows(result.summary)
    confidence = get_column(read_rows(tmp_path / "out/w0_nuclei.csv"), "confidence")
    assert (summary["uncertain"], float(summary["mean_confidence"])) == (
        flag,
        pytest.approx(confidence.mean(), abs=1e-4),
    )
    assert ("the model is uncertain" in result.report.read_text("utf-8")) == (flag == "1")


def test_grouped_planes_and_time_points_are_tracked_in_3d(tmp_path):
    z, y, x = np.ogrid[:10, :48, :96]
    for time in (1, 2, 3):
        spheres = sum((2 * (z - 5)) ** 2 + (y - 24) ** 2 + (x - centre - 2 * time) ** 2 <= 64 for centre in (20, 65))
        for number, plane in enumerate(render(spheres, seed=time), 1):
            write_image(tmp_path / f"in/r02c03f01p{number:02}-ch1sk{time}fk1fl1.tiff", plane)
    assert run(tmp_path / "in", tmp_path / "out", Options(track=True, pixel_size=0.5, z_step=1, report=True)).complete
    labels = tifffile.imread(tmp_path / "out/r02c03f01_labels.tif")
    assert labels.shape == (3, 10, 48, 96)
    assert sorted(labels[:, 5, 24, [24, 69]].T.tolist()) == [[1, 1, 1], [2, 2, 2]]
    wells = read_rows(tmp_path / "out/wells.csv")
    assert [(row["well"], row["time"], row["count"]) for row in wells] == [("B03", time, "2") for time in "123"]


def test_thumbnail_window_may_cut_classified_nuclei(tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "_OVERLAY_WINDOW_WIDTH", 90)  # It ends within the neighbours of the middle nucleus.
    monkeypatch.setattr(outputs, "_THUMBNAIL_WIDTH", 45)
    options = Options(positive="GFP:50", labels_format="zarr", report=True)
    result = run(write_marker_image(tmp_path / "x.tif", 5), tmp_path / "out", options)
    assert result.complete
    assert result.report.read_text("utf-8").count("<img") == 1


def test_frames_of_a_series_share_their_appearance_and_follow_bleaching(tmp_path):
    image, truth = nucseg.simulate((192, 192), count=12)
    noise = np.random.default_rng(0).normal(500, 10, (7, *image.shape))
    frames = noise + np.reshape([1, 0.6, 0.35, 0, 0.2, 0.12, 0.07], (-1, 1, 1)) * (image - np.median(image))
    write_calibrated_image(tmp_path / "series.tif", frames.clip(0).astype(np.uint16), axes="TYX")
    frames = run(tmp_path / "series.tif", tmp_path / "out").outcomes[0].frames
    assert [frame.count for frame in frames] == [truth.max()] * 3 + [0] + [truth.max()] * 3
    assert len({frame.diameter_px for frame in frames}) == 1
    assert frames[-1].contrast < 0.15 * frames[0].contrast


@pytest.mark.parametrize("positive", [(), "GFP"])
def test_classes_of_a_model_reach_every_output(tmp_path, monkeypatch, positive):
    names = ("<b>left, 1", "right")

    def detect_with_classes(*arguments, **keywords):
        result = nucseg.detect(*arguments, **keywords | {"model": None})
        left = np.where(result.centroids[:, 1] < 100, 0.9, 0.2)
        return replace(result, class_names=names, class_probabilities=np.column_stack([left, 1 - left]))

    monkeypatch.setattr(outputs, "detect", detect_with_classes)
    monkeypatch.setattr(outputs.FrameProcessor, "_has_classes", True)
    write_marker_image(tmp_path / "in/P_A01.tif", 5)
    run(tmp_path / "in", tmp_path, Options(positive=positive, geojson=True, report=True, overlay=True))
    nuclei = read_rows(tmp_path / "nuclei.csv")
    is_left = get_column(nuclei, "x") < 100
    assert [row["class"] for row in nuclei] == [names[not left] for left in is_left]
    assert get_column(nuclei, "class_probability") == pytest.approx(np.where(is_left, 0.9, 0.8))
    for table in ("summary.csv", "wells.csv"):
        [row] = read_rows(tmp_path / table)
        assert (int(row[f"count_{names[0]}"]), float(row["percent_right"])) == (is_left.sum(), 100 * np.mean(~is_left))
        assert row.get("count_positive_GFP") == ("5" if positive else None)
    features = json.loads((tmp_path / "P_A01_nuclei.geojson").read_text())["features"]
    classes = [feature["properties"]["classification"] for feature in features]
    assert [item.get("name") or item["names"][0] for item in classes] == [row["class"] for row in nuclei]
    page = (tmp_path / "report.html").read_text()
    assert f"<b>{is_left.sum()}</b> &lt;b&gt;left, 1" in page and "<b>left" not in page


def test_combined_table_keeps_a_line_break_in_a_cell(tmp_path):
    nucseg.io.write_table(tmp_path / "a.csv", {"label": [1], "region": ["upper\nedge"]})
    nucseg.io.write_table(tmp_path / "b.csv", {"region": ["lower\nedge"], "label": [2]})
    concatenate_tables(tmp_path / "all.csv", [({"name": name}, tmp_path / f"{name}.csv") for name in "ab"])
    with (tmp_path / "all.csv").open(newline="") as file:
        assert list(csv.reader(file))[1:] == [["a", "1", "upper\nedge"], ["b", "2", "lower\nedge"]]
