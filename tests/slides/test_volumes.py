import json

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import nucseg
from nucseg import io
from nucseg.core.criteria import Criteria
from nucseg.core.method import BlockGeometry
from nucseg.methods import convex
from nucseg.slides import decoded_copy, job, pyramid, segment_slide
from nucseg.tiling import tile

zarr = pytest.importorskip("zarr")

SPACING = (1.5, 0.5, 0.5)
APPEARANCE = nucseg.Appearance("bright", (1.0,), 10, (5, 20), 0, 100, 1)
OPTIONS = {"settings": nucseg.Settings(method="convex"), "appearance": APPEARANCE, "tile": 66}


class Interrupted(Exception):
    pass


def interrupt_after_three_blocks(done, _):
    if done == 3:
        raise Interrupted


def label_components(pixels, *_):
    labels, count = ndimage.label(pixels[..., 0] > 100)
    return nucseg.Segmentation(labels, np.ones(count, np.float32), APPEARANCE)


@pytest.fixture(autouse=True)
def exact_method(monkeypatch):
    """Replace the method by connected components, which are the same in any block, and make render blocks small."""
    monkeypatch.setattr(tile, "segment_field", label_components)
    monkeypatch.setattr(convex, "estimate_state", lambda _, context: context.appearance)
    geometry = BlockGeometry((4, 12, 12), (1, 4, 4), 10)
    monkeypatch.setattr(convex, "get_block_geometry", lambda *_: geometry)
    monkeypatch.setitem(pyramid.BLOCK_SHAPES, 3, (32, 512, 512))


@pytest.fixture(scope="module")
def volume():
    """Ellipsoids on a lattice, which cross the faces, edges and corners of blocks, under a ramp."""
    rng, volume = np.random.default_rng(0), np.zeros((37, 70, 530), np.uint16)
    volume[1::6, 4::15, 4::15] = rng.integers(200, 900, volume[1::6, 4::15, 4::15].shape)
    z, y, x = np.ogrid[-1:2, -4:5, -4:5]
    volume = ndimage.grey_dilation(volume, footprint=9 * z**2 + y**2 + x**2 <= 17)
    return volume + rng.integers(0, 9, volume.shape, np.uint16) + np.arange(530, dtype=np.uint16) // 10


@pytest.fixture
def ome_tiff(volume, tmp_path):
    metadata = {"axes": "ZYX", "PhysicalSizeZ": 1.5, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5}
    tifffile.imwrite(tmp_path / "in.ome.tif", volume, tile=(32, 32), metadata=metadata)
    return tmp_path / "in.ome.tif"


def label_whole(volume):
    return label_components(volume[..., None]).labels


def test_tiff_labels_table_and_outlines_equal_those_of_the_whole(volume, ome_tiff, tmp_path):
    labels, table, geojson = (tmp_path / name for name in ("labels.tif", "nuclei.csv", "nuclei.geojson"))
    result = segment_slide(ome_tiff, labels, table=table, geojson=geojson, **OPTIONS)
    expected = label_whole(volume)
    assert (result.count, result.tiles) == (expected.max(), 2 * 2 * 9)
    with tifffile.TiffFile(labels) as tiff:
        assert len(tiff.series[0].levels) == 2
        for level, series in enumerate(tiff.series[0].levels):
            np.testing.assert_array_equal(series.asarray(), expected[:, :: 2**level, :: 2**level])
    with io.open_image(labels) as file:
        assert io.frames(file)[0].calibration.spacing == SPACING
    streamed = np.genfromtxt(table, delimiter=",", names=True)
    whole = nucseg.measure(expected, volume, spacing=SPACING, confidence=np.ones(result.count))
    assert len(streamed.dtype.names) == len(whole)
    for name, (whole_name, column) in zip(streamed.dtype.names, whole.items(), strict=True):
        np.testing.assert_allclose(streamed[name], column, rtol=1e-5, atol=1e-4, err_msg=whole_name)
    io.write_geojson(tmp_path / "whole.geojson", expected)
    features, whole_features = (
        sorted((item["properties"]["name"], json.dumps(item["geometry"])) for item in json.loads(text)["features"])
        for text in (geojson.read_bytes(), (tmp_path / "whole.geojson").read_bytes())
    )
    assert features == whole_features


def test_zarr_labels_get_the_axes_and_levels_of_an_ome_zarr_volume(volume, tmp_path):
    group = zarr.create_group(tmp_path / "in.zarr", zarr_format=2)
    series = np.stack([volume[::-1], volume])[:, None]
    datasets = []
    for level in range(2):
        step = 2**level
        group.create_array(str(level), data=series[..., ::step, ::step, ::step], chunks=(1, 1, 40, 64, 256))
        scale = [1, 1, *(size * step for size in SPACING)]
        datasets.append({"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": scale}]})
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": datasets}]
    segment_slide(tmp_path / "in.zarr", tmp_path / "out.zarr", frame=1, **OPTIONS | {"tile": 200})
    labels = zarr.open_group(tmp_path / "out.zarr", mode="r")
    assert labels.attrs["image-label"] == {"version": "0.4"}
    assert (labels.attrs["multiscales"][0]["axes"], labels.attrs["multiscales"][0]["datasets"]) == (axes, datasets)
    assert not labels["0"][0].any()
    np.testing.assert_array_equal(labels["0"][1, 0], label_whole(volume))
    np.testing.assert_array_equal(labels["1"][1, 0], label_whole(volume)[::2, ::2, ::2])


def test_lazy_arrays_are_written_as_ome_zarr(volume, tmp_path):
    dask_array = pytest.importorskip("dask.array")
    channels = np.stack([volume * 0, volume], 1)
    for array, keywords in (
        (zarr.create_array(tmp_path / "in.zarr", data=volume, chunks=(20, 64, 256)), {}),
        (dask_array.from_array(channels, (8, 1, -1, -1)), {"channel_axis": 1, "selection": io.Selection(channel=2)}),
    ):
        segment_slide(array, tmp_path / "out.zarr", spacing=SPACING, **keywords, **OPTIONS | {"tile": 200})
        with io.open_image(tmp_path / "out.zarr") as file:
            (frame,) = io.frames(file)
            assert frame.calibration.spacing == SPACING
            np.testing.assert_array_equal(frame.pixels[...], label_whole(volume))


def test_an_interruption_loses_no_finished_block(volume, ome_tiff, tmp_path):
    with pytest.raises(Interrupted):
        segment_slide(ome_tiff, tmp_path / "out.tif", progress=interrupt_after_three_blocks, **OPTIONS)
    assert segment_slide(ome_tiff, tmp_path / "out.tif", **OPTIONS).resumed_tiles == 3
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), label_whole(volume))


def test_only_the_unchanged_blocks_of_an_array_are_resumed(volume, tmp_path):
    volume, path = volume.copy(), tmp_path / "out.tif"
    with pytest.raises(Interrupted):
        segment_slide(volume, path, spacing=SPACING, progress=interrupt_after_three_blocks, **OPTIONS)
    volume[:4, :12, :12] = 0
    assert segment_slide(volume, path, spacing=SPACING, **OPTIONS).resumed_tiles == 2
    np.testing.assert_array_equal(tifffile.imread(path), label_whole(volume))


def test_planes_that_are_compressed_whole_are_decoded_once(volume, tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "in.tif", volume, compression="zlib", rowsperstrip=70, metadata={"axes": "ZYX"})
    sizes = []

    def count_reads(pixels, box, real=io.LazyArray.__getitem__):
        values = real(pixels, box)
        sizes.extend([values.size] if pixels.ndim == 4 else [])
        return values

    monkeypatch.setattr(io.LazyArray, "__getitem__", count_reads)
    monkeypatch.setitem(decoded_copy._TYPICAL_WINDOWS, 3, (24, 72, 72))
    monkeypatch.setattr(decoded_copy, "_PART_VALUES", 200_000)
    segment_slide(tmp_path / "in.tif", tmp_path / "out.tif", **OPTIONS)
    assert sum(sizes) == volume.size
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), label_whole(volume))


def test_a_plane_mask_skips_blocks_at_every_depth(volume, ome_tiff, tmp_path):
    mask = np.zeros(volume.shape[1:], bool)
    mask[:30, 90:125] = True
    criteria = Criteria(mask=mask, drop_border=True)
    assert segment_slide(ome_tiff, tmp_path / "out.tif", criteria=criteria, **OPTIONS).tiles == 2
    expected = criteria.apply(label_components(volume[..., None])).labels
    assert expected.max() > 5
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), expected)


@pytest.mark.parametrize("ring", [None, 2])
def test_table_follows_the_labels_where_blocks_disagree(volume, tmp_path, monkeypatch, ring):
    def expand_components(pixels, *_):
        result = label_components(pixels)
        size = 7 + 2 * (int(pixels.sum()) % 2)
        result.labels[:] = np.where(result.labels, result.labels, ndimage.grey_dilation(result.labels, (1, size, size)))
        return result

    monkeypatch.setattr(tile, "segment_field", expand_components)
    monkeypatch.setattr(job, "_MAX_WINDOW_PIXELS", 50_000)
    volume, path, table = volume[:, :, :150], tmp_path / "out.tif", tmp_path / "out.csv"
    measurement = nucseg.analysis.MeasurementOptions(ring=ring)
    result = segment_slide(volume, path, table=table, spacing=SPACING, measurement=measurement, **OPTIONS)
    assert result.count == label_whole(volume).max()
    streamed, whole = np.genfromtxt(table, delimiter=",", names=True), nucseg.measure(tifffile.imread(path), volume)
    assert ("ring_area_px" in streamed.dtype.names) == bool(ring)
    for name in ("volume_px", "sum_c1", "box_width"):
        np.testing.assert_array_equal(streamed[name], whole[name])


def test_array_options_are_refused_for_a_file(ome_tiff, tmp_path):
    with pytest.raises(nucseg.NucsegError, match="describe an array"):
        segment_slide(ome_tiff, tmp_path / "out.tif", spacing=SPACING)
