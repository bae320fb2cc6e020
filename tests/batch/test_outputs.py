"""What a run writes for each kind of image and option."""

import json
import warnings
import zipfile

import numpy as np
import pytest
import tifffile
from plates import read_outputs, read_rows, write_calibrated_image, write_image, write_plate
from scenes import CENTRES, disc_labels, render, scene

import nucseg
from nucseg import io
from nucseg.batch import Options, SavedRun, run
from nucseg.batch.series import join_labels
from nucseg.batch.warnings import collect_warnings

EMPTY_IMAGES = {
    "noise": render(np.zeros((256, 256), np.int32)),
    "black": np.zeros((256, 256), np.uint16),
    "white": np.full((256, 256), 65535, np.uint16),
    "ramp": np.add.outer(np.arange(256), np.arange(256)).astype(np.uint16),
}


@pytest.mark.parametrize("name", EMPTY_IMAGES)
def test_empty_image_gives_empty_outputs(tmp_path, name):
    options = Options(overlay=True, rois=True, geojson=True, report=True)
    result = run(write_image(tmp_path / "x.tif", EMPTY_IMAGES[name]), tmp_path / "out", options)
    assert (result.counts, result.nuclei) == ({"ok": 1}, 0)
    assert np.array_equal(tifffile.imread(tmp_path / "out/x_labels.tif"), np.zeros((256, 256)))
    [header] = (tmp_path / "out/x_nuclei.csv").read_text().splitlines()
    assert header.startswith("id,x,y,")


def test_ids_above_16_bits(tmp_path):
    cell = disc_labels((10, 10), [(5, 5)], 3)
    run(write_image(tmp_path / "x.tif", render(np.tile(cell, (265, 265)))), tmp_path / "out")
    assert np.count_nonzero(np.bincount(tifffile.imread(tmp_path / "out/x_labels.tif").ravel())[1:]) == 70225
    ids = np.loadtxt(tmp_path / "out/x_nuclei.csv", delimiter=",", skiprows=1, usecols=0)
    assert np.array_equal(ids, np.arange(1, 70226))


def test_channels_calibration_and_exports(tmp_path):
    stack = np.stack([np.full((256, 256), 7, np.uint16), scene()])
    image = write_calibrated_image(tmp_path / "x.tif", stack, axes="CYX", Labels=["GFP", "DAPI"])
    out = tmp_path / "out"
    run(image, out, Options(diameter="8 µm", rois=True, geojson=True))
    [summary], table = read_rows(out / "summary.csv"), read_rows(out / "x_nuclei.csv")
    assert (summary["count"], summary["diameter_px"], summary["pixel_size_um"]) == ("20", "16", "0.5")
    assert "DAPI" in summary["choice"]
    assert all(float(row["area_um2"]) == int(row["area_px"]) / 4 and row["mean_GFP"] == "7" for row in table)
    with io.open_image(out / "x_labels.tif") as labels, zipfile.ZipFile(out / "x_rois.zip") as rois:
        assert labels.scenes[0].calibration.pixel_size == 0.5
        assert len(rois.namelist()) == 20
    assert len(json.loads((out / "x_nuclei.geojson").read_text())["features"]) == 20


@pytest.mark.parametrize(
    ("options", "count"),
    [({}, 21), ({"exclude_border": True}, 20), ({"min_area": "75um2"}, 5), ({"max_area": 300}, 16)],
)
def test_size_and_border_filters(tmp_path, options, count):
    truth = disc_labels(centres=[*CENTRES, (253, 128)], radii=[12] * 5 + [8] * 16)
    run(
        write_calibrated_image(tmp_path / "x.tif", render(truth)), tmp_path / "out", Options(method="convex", **options)
    )
    assert (
        tifffile.imread(tmp_path / "out/x_labels.tif").max() == len(read_rows(tmp_path / "out/x_nuclei.csv")) == count
    )


def test_micrometres_need_a_pixel_size(tmp_path):
    image = write_image(tmp_path / "x.tif")
    assert "--pixel-size" in run(image, tmp_path / "out", Options(diameter="8um")).outcomes[0].message
    assert run(image, tmp_path / "out", Options(diameter="8um", pixel_size="500nm")).nuclei == 20


def test_mask_directory(tmp_path):
    write_plate(tmp_path / "in")
    for name, height in (("w0.tif", 60), ("W1_mask.tif", 110)):
        write_image(tmp_path / "masks" / name, (np.indices((256, 256))[0] < height).astype(np.uint8))
    outcomes = run(tmp_path / "in", tmp_path / "out", Options(mask=tmp_path / "masks")).outcomes
    assert [result.count for result in outcomes] == [5, 10, None]
    assert "no mask named w2" in outcomes[2].message


def test_time_series_is_segmented_per_frame(tmp_path):
    series = np.stack([scene(), EMPTY_IMAGES["black"], render(disc_labels(centres=CENTRES[:7]))])
    run(write_image(tmp_path / "x.tif", series, imagej=True, metadata={"axes": "TYX"}), tmp_path / "out")
    assert [(row["count"], row["frames"]) for row in read_rows(tmp_path / "out/summary.csv")] == [("27", "3")]
    assert [(row["time"], row["count"]) for row in read_rows(tmp_path / "out/frames.csv")] == [
        ("1", "20"),
        ("2", "0"),
        ("3", "7"),
    ]
    with tifffile.TiffFile(tmp_path / "out/x_labels.tif") as file:
        assert file.series[0].axes == "TYX"
        assert np.array_equal(file.asarray(), nucseg.segment(series, series=True))
    table = read_rows(tmp_path / "out/x_nuclei.csv")
    assert [(row["time"], row["id"]) for row in table[19:21]] == [("1", "20"), ("3", "1")]


@pytest.mark.parametrize("z", ["3d", "planes"])
def test_each_scene_gets_one_calibrated_hyperstack(tmp_path, z):
    stacks = np.zeros((2, 4, 64, 64), np.int32)
    stacks[1, 1:3] = disc_labels((64, 64), [(30, 30)])
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 3.0}
    with tifffile.TiffWriter(tmp_path / "x.ome.tif", ome=True) as file:
        for truth in (stacks, stacks[::-1]):
            file.write(render(truth), photometric="minisblack", metadata={"axes": "TZYX", **sizes})
    run(tmp_path / "x.ome.tif", tmp_path / "out", Options(z=z, report=True))
    for name, truth in (("s1", stacks), ("s2", stacks[::-1])):
        with io.open_image(tmp_path / f"out/x_{name}_labels.tif") as file:
            [actual] = file.scenes
            assert (actual.axes, actual.calibration.pixel_size) == ("TZYX", 0.5)
            assert np.array_equal(actual.pixels[:, :, 30, 30], truth[:, :, 30, 30])
    positions = [(row["time"], row.get("plane")) for row in read_rows(tmp_path / "out/x_s1_nuclei.csv")]
    assert positions == ([("2", None)] if z == "3d" else [("2", "2"), ("2", "3")])


def test_series_is_32_bit_if_one_frame_needs_it(tmp_path):
    planes = [np.ones((300, 300), np.int32), np.arange(90000).reshape(300, 300)]
    files = [tmp_path / "1.tif", tmp_path / "2.tif"]
    for path, plane in zip(files, planes, strict=True):
        io.write_labels(path, plane)
    with io.open_image(write_image(tmp_path / "x.tif", np.zeros((2, 300, 300), np.uint8))) as file:
        join_labels(tmp_path / "joined.tif", files, io.frames(file, io.Selection(axes="TYX")), 89999)
    assert np.array_equal(tifffile.imread(tmp_path / "joined.tif"), planes)


def test_stack_in_3d_projected_or_by_planes(tmp_path):
    z, y, x = np.ogrid[:12, :64, :96]
    spheres = sum((2 * (z - 6)) ** 2 + (y - 32) ** 2 + (x - middle) ** 2 <= 81 for middle in (25, 70))
    image = write_calibrated_image(tmp_path / "x.tif", render(spheres), axes="ZYX", spacing=1.0)
    assert run(image, tmp_path / "3d", Options(report=True, min_area="100um3")).nuclei == 2
    volumes = [float(row["volume_um3"]) for row in read_rows(tmp_path / "3d/x_nuclei.csv")]
    assert volumes == pytest.approx([4 / 3 * np.pi * 4.5**3] * 2, rel=0.2)
    assert "um3" in run(image, tmp_path / "area", Options(min_area="10um2")).outcomes[0].message
    second_image = write_calibrated_image(tmp_path / "y.tif", render(spheres, seed=1), axes="ZYX", spacing=1.0)
    assert run([image, second_image], tmp_path / "plate", Options(estimate="plate")).nuclei == 4
    assert run(image, tmp_path / "max", Options(z="max")).nuclei == 2
    assert len(run(image, tmp_path / "planes", Options(z="planes")).outcomes[0].frames) == 12


def test_warnings_are_attributed_to_their_input(tmp_path):
    for index in range(6):
        image = scene().astype(np.float32)
        image[0, :index] = np.nan
        write_image(tmp_path / f"in/w{index}.tif", image)
    messages = [result.message for result in run(tmp_path / "in", tmp_path / "out", threads=3).outcomes]
    assert [message.partition(" ")[0] for message in messages] == ["", "1", "2", "3", "4", "5"]


def test_collecting_warnings_can_nest():
    with collect_warnings() as outer:
        with collect_warnings() as inner:
            warnings.warn("first", nucseg.NucsegWarning, 1)
        warnings.warn("second", nucseg.NucsegWarning, 1)
    assert (inner, outer) == (["first"], ["second"])


def test_plate_shares_one_estimate_which_is_saved(tmp_path):
    images, out = tmp_path / "in", tmp_path / "out"
    for index, radius in enumerate((7, 8, 10)):
        write_image(images / f"w{index}.tif", render(disc_labels(radii=radius)))
    first = run(images, out, Options(estimate="plate"))
    assert first.nuclei == 60
    assert len({(row["diameter_px"], row["contrast"]) for row in read_rows(out / "summary.csv")}) == 1
    assert SavedRun.load(out).plate == first.plate

    write_image(images / "late.tif", render(disc_labels(radii=9)))
    write_calibrated_image(images / "other_lens.tif")
    second = run(images, out, Options(estimate="plate"))
    assert (second.plate, second.reused, second.counts) == (first.plate, 3, {"ok": 4, "failed": 1})


def test_large_frames_are_streamed_with_the_same_exports(tmp_path):
    truth = np.zeros((4100, 4100), np.int32)
    truth[1900:2156, 1900:2156] = disc_labels()
    write_image(
        tmp_path / "in/slide.tif", (20 + 100 * (truth > 0)).astype(np.uint8), tile=(256, 256), compression="zlib"
    )
    write_image(tmp_path / "in/small.tif")
    states = []
    result = run(
        tmp_path / "in", tmp_path / "out", Options(rois=True, report=True, diameter=16), progress=states.append
    )
    assert [result.count for result in result.outcomes] == [20, 20]
    assert any(1 < state.done < 2 for state in states)
    with tifffile.TiffFile(tmp_path / "out/slide_labels.tif") as file:
        assert file.pages[0].is_tiled
    with zipfile.ZipFile(tmp_path / "out/slide_rois.zip") as rois:
        assert len(rois.namelist()) == 20
    assert result.report.read_text().count("<img") == 2


def test_cancelled_slide_keeps_its_finished_tiles(tmp_path):
    pytest.importorskip("zarr")
    image = write_image(tmp_path / "x.tif", np.tile(scene(), (2, 2)))
    options, states = Options(labels_format="zarr", tile=128), []
    assert run(image, tmp_path / "out", options, progress=states.append, cancel=lambda: states[-1].done > 0.3).cancelled
    assert any(path.is_file() for path in (tmp_path / "out/.nucseg/tiles").rglob("*"))
    assert run(image, tmp_path / "out", options).nuclei == 80
    assert not any(path.is_file() for path in (tmp_path / "out/.nucseg/tiles").rglob("*"))


def test_zarr_labels(tmp_path):
    pytest.importorskip("zarr")
    image, options = write_image(tmp_path / "x.tif"), Options(labels_format="zarr", overlay=True)
    for overwrite, reused in ((False, 0), (False, 1), (True, 0)):
        result = run(image, tmp_path / "out", options, overwrite=overwrite)
        assert (result.nuclei, result.reused) == (20, reused)
    assert nucseg.evaluate(disc_labels(), io.read_labels(tmp_path / "out/x_labels.ome.zarr"))["f1"] == 1


def test_dask_workers_write_the_same_files(tmp_path):
    distributed = pytest.importorskip("distributed")
    write_plate(tmp_path / "in", 5)
    (tmp_path / "in/bad.tif").write_text("no image")
    options = Options(geojson=True, estimate="plate")
    run(tmp_path / "in", tmp_path / "local", options)
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        result = run(tmp_path / "in", tmp_path / "spread", options, scheduler=cluster.scheduler_address)
    assert result.counts == {"ok": 5, "failed": 1}
    assert read_outputs(tmp_path / "spread") == read_outputs(tmp_path / "local")
