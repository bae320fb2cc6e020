import codecs
import csv
import json
import os
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import nucseg
from nucseg import io
from nucseg.analysis import Annotation
from nucseg.core.criteria import Criteria
from nucseg.simulation import boxes_from_labels, simulate_organoid
from nucseg.slides import decoded_copy, pyramid, segment_slide
from nucseg.tiling import connect, tile

NAMES = ("labels.tif", "nuclei.csv", "nuclei.geojson")


class Interrupted(Exception):
    pass


def make_interrupting_callback(tiles):
    def progress(done, _):
        if done == tiles:
            raise Interrupted

    return progress


@pytest.fixture(scope="module")
def image():
    return nucseg.simulate((601, 1100), diameter=26, overlap=0.2)[0]


@pytest.fixture
def slide(image, tmp_path):
    metadata = {"axes": "CYX", "Channel": {"Name": ["GFP", "DAPI"]}, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(tmp_path / "in.ome.tif", np.stack([image[::-1], image]), tile=(128, 128), metadata=metadata)
    return tmp_path / "in.ome.tif"


def run_slide(slide, directory, **options):
    (slide.parent / directory).mkdir(exist_ok=True)
    labels, table, geojson = (slide.parent / directory / name for name in NAMES)
    result = segment_slide(slide, labels, table=table, geojson=geojson, **{"tile": 300} | options)
    assert sorted(os.listdir(labels.parent)) == sorted(NAMES)
    return result, [path.read_bytes() for path in (labels, table, geojson)]


def assert_text_describes_labels(directory, image, confidence, tolerance=1e-6):
    labels = tifffile.imread(directory / NAMES[0])
    table = nucseg.measure(
        labels, [image[::-1], image], channel_names=["GFP", "DAPI"], pixel_size=0.5, confidence=confidence
    )
    io.write_table(directory / "whole.csv", table)
    io.write_geojson(directory / "whole.geojson", labels, table)
    streamed, whole = (np.genfromtxt(directory / name, delimiter=",", names=True) for name in (NAMES[1], "whole.csv"))
    assert streamed.dtype.names == whole.dtype.names
    fitted = [name for name in table if name.startswith(("background_", "corrected_"))]
    for name in table:  # A tile's own labels decide which pixels are background.
        atol = tolerance * np.abs(whole[name]).max() * (name in fitted)
        np.testing.assert_allclose(streamed[name], whole[name], rtol=0, atol=atol, err_msg=name)
    streamed, whole = (json.loads((directory / name).read_bytes())["features"] for name in (NAMES[2], "whole.geojson"))
    for feature in (*streamed, *whole):
        for name in fitted:
            del feature["properties"]["measurements"][name]
    assert sorted(streamed, key=lambda feature: int(feature["properties"]["name"])) == whole


def test_streamed_files_equal_those_from_memory(slide, image):
    result, _ = run_slide(slide, "out")
    actual = nucseg.detect(image, tile=300)
    assert (result.count, result.appearance, result.tiles) == (actual.count, actual.appearance, 12)
    with tifffile.TiffFile(slide.parent / "out" / NAMES[0]) as tiff:
        assert tiff.is_bigtiff
        assert len(tiff.series[0].levels) == 3
        for level, series in enumerate(tiff.series[0].levels):
            np.testing.assert_array_equal(series.asarray(), actual.labels[:: 2**level, :: 2**level])
    with io.open_image(slide.parent / "out" / NAMES[0]) as file:
        assert file.scenes[0].calibration.pixel_size == 0.5
    assert_text_describes_labels(slide.parent / "out", image, actual.confidence)


def test_table_follows_the_labels_where_tiles_disagree(slide, image, monkeypatch):
    def segment_with_shift(pixels, *arguments, real=tile.segment_field):
        actual = real(pixels, *arguments)
        actual.labels[:] = np.roll(actual.labels, int(pixels.sum()) % 5 - 2, 1) * (np.arange(pixels.shape[1]) > 2)
        return actual

    monkeypatch.setattr(tile, "segment_field", segment_with_shift)
    run_slide(slide, "out", tile=150)
    assert_text_describes_labels(slide.parent / "out", image, nucseg.detect(image, tile=150).confidence, 0.01)


def test_a_models_classes_reach_arrays_tables_and_outlines(slide, image, monkeypatch):
    def classify_by_area(pixels, settings, _, *arguments, real=tile.segment_field):
        result = real(pixels, settings, None, *arguments)
        large = np.where(np.bincount(result.labels.ravel())[1:] > 500, 0.875, 0.25).astype(np.float32)
        return replace(result, class_names=model.class_names, class_probabilities=np.stack([1 - large, large], 1))

    crop, truth = nucseg.simulate((200, 200), diameter=26)
    model = nucseg.train(crop, boxes_from_labels(truth, 5))
    monkeypatch.setattr(nucseg.Model, "class_names", ("small", "large"))
    monkeypatch.setattr(tile, "segment_field", classify_by_area)
    result = nucseg.detect(image, model=model, tile=300, min_area=300)
    expected = np.where(np.bincount(result.labels.ravel())[1:] > 500, "large", "small").tolist()
    assert result.classes.tolist() == expected
    assert set(expected) == {"small", "large"}
    _, (_, table, geojson) = run_slide(slide, "out", model=model, criteria=Criteria(min_area=300))
    rows = list(csv.DictReader(table.decode().splitlines()))
    assert [row["class"] for row in rows] == expected
    assert [float(row["class_probability"]) for row in rows] == result.class_probability.tolist()
    properties = [feature["properties"] for feature in json.loads(geojson)["features"]]
    assert {int(item["name"]): item["classification"]["name"] for item in properties} == dict(enumerate(expected, 1))


def test_background_is_that_of_the_whole_slide_where_tiles_lie_inside_tissue(image, tmp_path):
    image = image.copy()
    image[100:500, 200:900] += 150
    tifffile.imwrite(tmp_path / "in.tif", image)
    run_slide(tmp_path / "in.tif", "out", tile=150, measurement=nucseg.analysis.MeasurementOptions(ring=3))
    streamed = np.genfromtxt(tmp_path / "out" / NAMES[1], delimiter=",", names=True)
    whole = nucseg.measure(tifffile.imread(tmp_path / "out" / NAMES[0]), image, ring=3)
    for name in ("background_c1", "corrected_sum_c1", "ring_mean_c1"):
        np.testing.assert_allclose(streamed[name], whole[name], rtol=1e-3, atol=0.5)


def test_ome_zarr_is_read_by_zarr_and_replaced_whole(slide, image, monkeypatch):
    zarr = pytest.importorskip("zarr")
    monkeypatch.setitem(pyramid.BLOCK_SHAPES, 2, (512, 512))
    path = slide.with_name("labels.ome.zarr")
    segment_slide(slide, path, tile=300)
    mask = np.zeros(image.shape, bool)
    mask[:, 700:] = True
    assert segment_slide(slide, path, tile=300, criteria=Criteria(mask=mask)).tiles == 6
    expected, group = nucseg.segment(image, tile=300, mask=mask), zarr.open_group(path, mode="r")
    datasets = group.attrs["multiscales"][0]["datasets"]
    assert [dataset["coordinateTransformations"][0]["scale"] for dataset in datasets] == [[0.5, 0.5], [1, 1], [2, 2]]
    for level, dataset in enumerate(datasets):
        np.testing.assert_array_equal(group[dataset["path"]][:], expected[:: 2**level, :: 2**level])
    assert sorted(os.listdir(path.parent)) == [slide.name, path.name]


def test_ids_beyond_sixteen_bits(tmp_path, monkeypatch):
    appearance = nucseg.Appearance("bright", (1.0,), 6, (3, 12), 0, 100, 1)

    def segment_by_threshold(pixels, *_):
        labels, count = ndimage.label(pixels[..., 0])
        return nucseg.Segmentation(labels, np.ones(count, np.float32), appearance)

    monkeypatch.setattr(tile, "segment_field", segment_by_threshold)
    y, x = np.ogrid[:2650, :2650]
    tifffile.imwrite(tmp_path / "in.tif", np.uint8(100) * ((y % 10 - 5) ** 2 + (x % 10 - 5) ** 2 <= 9))
    result = segment_slide(tmp_path / "in.tif", tmp_path / "out.tif", table=tmp_path / "out.csv", tile=1024)
    assert result.count == len(np.unique(tifffile.imread(tmp_path / "out.tif")[5::10, 5::10])) == 70225
    assert np.loadtxt(tmp_path / "out.csv", int, delimiter=",", skiprows=1, usecols=0).tolist() == list(range(1, 70226))


def test_compressed_strips_are_decoded_once(image, tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "in.tif", image, compression="zlib", rowsperstrip=7)
    _, expected = run_slide(tmp_path / "in.tif", "direct")
    sizes = []

    def count_reads(pixels, box, real=io.LazyArray.__getitem__):
        values = real(pixels, box)
        sizes.extend([values.size] if pixels.ndim == 3 else [])
        return values

    monkeypatch.setattr(io.LazyArray, "__getitem__", count_reads)
    monkeypatch.setitem(decoded_copy._TYPICAL_WINDOWS, 2, (100, 100))
    monkeypatch.setattr(decoded_copy, "_PART_VALUES", 100_000)
    assert run_slide(tmp_path / "in.tif", "copied")[1] == expected
    assert sum(sizes) == image.size


def test_empty_slide_gives_empty_files(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", np.full((300, 700), 7, np.uint8))
    result, (_, table, geojson) = run_slide(tmp_path / "in.tif", "out")
    assert result.count == tifffile.imread(tmp_path / "out" / NAMES[0]).max() == 0
    assert table.count(b"\n") == 1
    assert json.loads(geojson)["features"] == []


def test_interrupted_slide_resumes_to_the_same_bytes(slide):
    with pytest.raises(Interrupted):
        run_slide(slide, "out", progress=make_interrupting_callback(6))
    assert not any((slide.parent / "out" / name).exists() for name in NAMES)
    tiles = list((slide.parent / "out").rglob("tile-*.npz"))
    tiles[0].write_bytes(tiles[0].read_bytes()[:100])
    result, files = run_slide(slide, "out")
    assert result.resumed_tiles == len(tiles) - 1 >= 5
    assert files == run_slide(slide, "uninterrupted")[1]


@pytest.mark.parametrize("change", ["settings", "input"])
def test_tiles_of_another_run_are_not_reused(slide, change):
    with pytest.raises(Interrupted):
        run_slide(slide, "out", progress=make_interrupting_callback(3))
    if change == "input":
        os.utime(slide, (1, 1))
    settings = nucseg.Settings(diameter=25 if change == "settings" else None)
    assert run_slide(slide, "out", settings=settings)[0].resumed_tiles == 0


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("in.ome.tif", "replace the image"),
        ("x.png", "must end in"),
        ("no/x.tif", "directory"),
        ("mine.zarr", "another type"),
    ],
)
def test_unsafe_outputs_are_refused(slide, name, cause):
    slide.with_name("mine.zarr").mkdir()
    with pytest.raises(nucseg.NucsegError, match=cause):
        segment_slide(slide, slide.parent / name)
    assert sorted(os.listdir(slide.parent)) == [slide.name, "mine.zarr"]


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        connect(cluster.scheduler_address) as client,
    ):
        yield client


def test_workers_segment_every_kind_of_array(client, image, tmp_path):
    import dask.array
    import zarr

    image = image[:400, :500]
    np.save(tmp_path / "image.npy", image)
    stored = zarr.create_array(tmp_path / "image.zarr", data=image, chunks=(128, 128))
    expected = nucseg.segment(image, tile=256)
    lazy = dask.array.from_zarr(stored)
    for array in (image, np.load(tmp_path / "image.npy", mmap_mode="r"), stored, lazy, client.persist(lazy)):
        np.testing.assert_array_equal(nucseg.segment(array, tile=256, client=client), expected)


def test_workers_segment_the_blocks_of_a_dask_volume(client, tmp_path):
    import dask.array

    volume = simulate_organoid((16, 64, 128), diameter=12)[0]
    lazy, options = dask.array.from_array(volume, (8, 64, 64)), {"spacing": (3, 1, 1), "tile": 64}
    assert segment_slide(lazy, tmp_path / "labels.zarr", client=client, **options).tiles == 2
    expected = nucseg.segment(volume, **options)
    assert expected.max() > 10
    np.testing.assert_array_equal(io.read_labels(tmp_path / "labels.zarr"), expected)


def test_worker_error_propagates_unchanged(client, slide):
    with pytest.raises(nucseg.NucsegError, match="needs a model"):
        run_slide(slide, "out", client=client, settings=nucseg.Settings(method="template"))
    assert os.listdir(slide.parent / "out") == []


def test_killing_a_worker_changes_nothing_and_the_client_reads_no_pixels(client, slide, monkeypatch):
    import psutil

    _, expected = run_slide(slide, "local", tile=150)
    worker_pids = list(client.run(os.getpid).values())[:1]

    def kill_midway(done, _):
        if done == 10:
            psutil.Process(worker_pids.pop()).kill()

    monkeypatch.setattr(io.LazyArray, "__getitem__", None)
    assert run_slide(slide, "cluster", tile=150, client=client, progress=kill_midway)[1] == expected
    assert not worker_pids


@pytest.mark.parametrize("name", ["Tumör", 'upper\n"edge"', "upper\redge"])
def test_table_keeps_region_names_with_accents_or_line_breaks(image, tmp_path, name):
    annotation = Annotation(name, "", [np.array([(0, 0), (300, 0), (300, 200), (0, 200)], float)])
    path = tmp_path / "nuclei.csv"
    result = segment_slide(image[:200, :300], tmp_path / "labels.tif", table=path, annotations=[annotation], tile=150)
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [(int(row["id"]), row["region"]) for row in csv.DictReader(file)]
    assert result.count > 0
    assert rows == [(number, name) for number in range(1, result.count + 1)]
    assert path.read_bytes().startswith(codecs.BOM_UTF8) != name.isascii()
