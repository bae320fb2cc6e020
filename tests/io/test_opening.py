import struct
import subprocess
import sys
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis.extra import numpy as arrays
from PIL import Image
from scenes import scene

from nucseg import NucsegError, io

VALUES = np.random.default_rng(0).integers(0, 60000, (2, 3, 70, 90), dtype=np.uint16)


def read_stored_pixels(path):
    with io.open_image(path) as file:
        return file.scenes[0].pixels[...]


def read_calibration(path):
    with io.open_image(path) as file:
        return file.scenes[0].calibration


@given(arrays.basic_indices(VALUES.shape))
def test_lazy_arrays_index_like_numpy(key):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nucseg.io.lazy._MAX_STRIDED_SIZE", 500)
        assert np.array_equal(io.LazyArray(VALUES.shape, np.uint16, VALUES.__getitem__, "x")[key], VALUES[key])


@pytest.mark.parametrize("photometric", ["minisblack", "planar", "rgb"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">", "bigtiff": True},
        {"compression": "lzw", "predictor": True, "rowsperstrip": 16},
        {"compression": "packbits", "byteorder": ">"},
        {"tile": (32, 16)},
        {"tile": (16, 32), "compression": "zstd", "ome": True},
        {"tile": (2, 16, 16), "volumetric": True, "compression": "zlib"},
    ],
)
def test_regions_of_every_tiff_layout_from_threads(tmp_path, options, photometric):
    values = np.moveaxis(VALUES, 1, -1) if photometric == "rgb" else VALUES
    if photometric == "planar":
        options, photometric = {**options, "planarconfig": "separate"}, "rgb"
        values = values.swapaxes(0, 1) if "volumetric" in options else values
    tifffile.imwrite(tmp_path / "x.tif", values, photometric=photometric, **options)
    random = np.random.default_rng(1)
    windows = [tuple(slice(*sorted(random.choice(n + 1, 2, replace=False))) for n in values.shape) for _ in range(20)]
    with io.open_image(tmp_path / "x.tif") as file, ThreadPoolExecutor(4) as pool:
        pixels = file.scenes[0].pixels
        for window, region in zip([..., *windows], pool.map(pixels.__getitem__, [..., *windows]), strict=True):
            assert np.array_equal(region, values[window]) and region.dtype == np.uint16


@pytest.mark.parametrize("tiled", [False, True])
def test_a_huge_slide_is_read_by_region(tmp_path, tiled):
    shape, path = (100_000, 100_000), tmp_path / "slide.tif"
    if tiled:
        tile = zlib.compress(bytes([7]) * 1024**2)
        tiles = (tile if index == 98 * 50 + 50 else b"" for index in range(98**2))
        tifffile.imwrite(path, tiles, shape=shape, dtype=np.uint8, tile=(1024, 1024), compression="zlib")
    elif sys.platform == "linux":  # where the file is sparse
        tifffile.memmap(path, shape=shape, dtype=np.uint8, bigtiff=True)[51200:51300, 51200:51300] = 7
    else:
        pytest.skip("the file would take 10 GB")
    tracemalloc.start()
    with io.open_image(path) as file:
        (frame,) = io.frames(file)
        assert frame.pixels[50300:51300, 50300:51300].sum() == 7 * 100**2
        with pytest.raises(NucsegError, match=r"slide\.tif: 100000 x 100000 .* limit"):
            frame.read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    path.unlink()


@pytest.mark.parametrize("side", [30_000, 3_000_000])
@pytest.mark.parametrize("kind", ["raw", "zlib", "tiled", "png", "jpeg"])
def test_an_oversized_header_is_refused_before_allocating(tmp_path, kind, side):
    path = tmp_path / "oversized"
    if kind == "png":
        data = imagecodecs.png_encode(scene())
        path.write_bytes(data[:16] + struct.pack(">II", side, side) + data[24:])
    elif kind == "jpeg":
        data = imagecodecs.jpeg8_encode(scene().astype(np.uint8))
        offset = data.index(b"\xff\xc0") + 5
        path.write_bytes(data[:offset] + struct.pack(">HH", *[min(side, 65000)] * 2) + data[offset + 4 :])
    else:
        options = {"raw": {}, "zlib": {"compression": "zlib"}, "tiled": {"tile": (32, 32)}}[kind]
        tifffile.imwrite(path, scene(), metadata=None, **options)
        with tifffile.TiffFile(path, mode="r+") as tiff:
            for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                if name in tiff.pages.first.tags:
                    tiff.pages.first.tags[name].overwrite(side)
    with pytest.raises(NucsegError, match=r"oversized: .*(limit|hold)"):
        io.open_image(path)


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"imagej": True}, {"ome": True}])
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("fraction", [0.001, 0.3, 0.52, 0.9])
def test_a_truncated_stack_is_refused(tmp_path, options, compression, fraction):
    path = tmp_path / "cut.tif"
    tifffile.imwrite(path, VALUES.reshape(6, 70, 90), compression=compression, **options)
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * fraction)])
    with pytest.raises(NucsegError, match=r"cut\.tif: the file is damaged"):
        read_stored_pixels(path)


@pytest.mark.parametrize(("content", "cause"), [(None, "no such file"), (b"", "empty"), (b"hello", "not a TIFF")])
def test_other_files_are_refused_by_name(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "x.tif").write_bytes(content)
    with pytest.raises(NucsegError, match=rf"x\.tif: .*{cause}"):
        io.open_image(tmp_path / "x.tif")


@pytest.mark.parametrize(
    ("extra", "library", "start"), [("czi", "czifile", b"ZISRAWFILE"), ("nd2", "nd2", b"\xda\xce\xbe\x0a")]
)
def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch, extra, library, start):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"nucseg.io.formats.{extra}", raising=False)
    (tmp_path / "x").write_bytes(start)
    with pytest.raises(NucsegError, match=rf'pip install "\.\[{extra}\]"'):
        io.open_image(tmp_path / "x")


def test_unicode_paths_and_suffixes(tmp_path):
    path = tmp_path / "Århus 細胞 [1]" / "µ 1.TIF"
    path.parent.mkdir()
    io.write_labels(path, scene())
    assert io.is_image(path) and np.array_equal(io.read_image(path), scene())
    assert not any(map(io.is_image, ("._x.tif", "x.csv", path.parent)))
    assert [io.get_image_stem(name) for name in ("x.OME.tiff", "x.1.tif", "x.ome.zarr")] == ["x", "x.1", "x"]


def test_reading_tiff_and_png_imports_no_heavy_modules(tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", scene())
    Image.fromarray(scene()).save(tmp_path / "x.png")
    script = "import sys; from nucseg import io; [io.read_image(p) for p in sys.argv[1:]]; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, *tmp_path.iterdir()], text=True).split()
    assert not {"scipy", "skimage", "PIL", "zarr", "roifile", "pandas"} & set(loaded)


@pytest.mark.parametrize("samples", [1, 2, 3, 4])
def test_png_keeps_16_bits(tmp_path, samples):
    values = VALUES.reshape(70, 90, 6)[..., :samples].squeeze().copy()
    (tmp_path / "x.png").write_bytes(imagecodecs.png_encode(values))
    assert np.array_equal(read_stored_pixels(tmp_path / "x.png"), values)


def test_png_with_one_bit_or_a_transparent_colour(tmp_path):
    Image.fromarray(scene() > 150).save(tmp_path / "x.png")
    assert np.array_equal(read_stored_pixels(tmp_path / "x.png") > 0, scene() > 150)
    Image.fromarray(scene().astype(np.uint8)).save(tmp_path / "x.png", transparency=100)
    assert np.array_equal(read_stored_pixels(tmp_path / "x.png"), scene())


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"resolution": (72, 72), "resolutionunit": "inch"}, None),
        ({"resolution": (118.11, 118.11), "resolutionunit": "centimeter"}, None),
        ({"resolution": (72, 72), "imagej": True, "metadata": {"unit": "inch"}}, None),
        ({"resolution": (2, 2), "imagej": True, "metadata": {"unit": "pixel"}}, None),
        ({"resolution": (20000, 20000), "resolutionunit": "centimeter"}, 0.5),
        ({"resolution": (0.002, 0.002), "imagej": True, "metadata": {"unit": "nm"}}, 0.5),
        ({"resolution": (2, 2), "imagej": True, "metadata": {"unit": "microns"}}, 0.5),
        ({"ome": True, "metadata": {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm"}}, 0.5),
    ],
)
def test_pixel_sizes(tmp_path, options, size):
    tifffile.imwrite(tmp_path / "x.tif", scene(), **options)
    assert read_calibration(tmp_path / "x.tif").pixel_size == pytest.approx(size)


def test_a_z_step_with_no_unit_still_gives_a_relative_spacing(tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", VALUES[0], imagej=True, metadata={"axes": "ZYX", "spacing": 6})
    calibration = read_calibration(tmp_path / "x.tif")
    assert (calibration.spacing, calibration.relative_spacing) == (None, (6, 1, 1))


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_an_ome_zarr_plate_has_a_scene_for_each_field(tmp_path, version):
    zarr = pytest.importorskip("zarr")

    def attributes(**values):
        return {"ome": {"version": version, **values}} if version == "0.5" else values

    plate = attributes(plate={"wells": [{"path": "A/1"}, {"path": "B/2"}]})
    root = zarr.create_group(tmp_path / "x.zarr", zarr_format=2 if version == "0.4" else 3, attributes=plate)
    pyramid = {
        "axes": [{"name": "c", "type": "channel"}, *({"name": name, "unit": "nanometer"} for name in "yx")],
        "datasets": [{"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 250, 250]}]}],
        "coordinateTransformations": [{"type": "scale", "scale": [1, 2, 2]}],
    }
    image = attributes(multiscales=[pyramid], omero={"channels": [{"label": n} for n in ("GFP", "Hoechst", "RFP")]})
    for well, values in zip(("A/1", "B/2"), VALUES, strict=True):
        group = root.create_group(well, attributes=attributes(well={"images": [{"path": "0"}]}))
        group.create_group("0", attributes=image).create_array("0", data=values, chunks=(1, 32, 32))
    with io.open_image(tmp_path / "x.zarr") as file:
        second = io.frames(file)[1]
        assert np.array_equal(second.pixels[10:50, 20:], VALUES[1, 1, 10:50, 20:])
    assert "B/2/0" in second.choice and second.calibration.pixel_size == 0.5


def test_imagej_metadata_in_micrometres_with_tags_in_centimetres(tmp_path):
    tags = io.get_calibration_tags(io.Calibration(0.5, 0.5))
    tifffile.imwrite(tmp_path / "x.tif", VALUES[0, 0], description="ImageJ=1.51\nunit=um\n", metadata=None, **tags)
    assert read_calibration(tmp_path / "x.tif").pixel_size == pytest.approx(0.5)


def test_72_dpi_is_no_calibration_in_ome_metadata_either(tmp_path):
    tifffile.imwrite(tmp_path / "x.ome.tif", VALUES[0, 0], metadata={"PhysicalSizeX": 352.778})
    assert read_calibration(tmp_path / "x.ome.tif").pixel_size is None
