import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from nucseg import NucsegError, io

VALUES = np.random.default_rng(0).integers(1, 250, (4, 64, 80), dtype=np.uint8)
RGB = np.moveaxis(VALUES[:3], 0, -1).copy()


def read_scenes(path):
    with io.open_image(path) as file:
        return [(scene, scene.pixels[...]) for scene in file.scenes]


@pytest.mark.parametrize("compression", [None, "lzw", "packbits", "zlib", "zstd", "jpeg", "jpeg2000"])
@pytest.mark.parametrize("layout", [{"rowsperstrip": 64}, {"rowsperstrip": 16}, {"tile": (32, 32)}])
@pytest.mark.parametrize(("page", "fraction"), [(0, 0.5), (1, 0.9), (1, 0)])
def test_short_byte_counts_are_refused(tmp_path, compression, layout, page, fraction):
    tifffile.imwrite(tmp_path / "x.tif", VALUES[:2], compression=compression, metadata=None, **layout)
    with tifffile.TiffFile(tmp_path / "x.tif", mode="r+") as tiff:
        tag = tiff.pages[page].tags["TileByteCounts" if "tile" in layout else "StripByteCounts"]
        tag.overwrite((int(tag.value[0] * fraction), *tag.value[1:]))
    with pytest.raises(NucsegError, match=r"x\.tif: the file is damaged"):
        read_scenes(tmp_path / "x.tif")


@pytest.mark.parametrize(("dtype", "predictor"), [("u2", None), ("u2", 2), ("f4", 3)])
def test_a_valid_stream_of_too_few_pixels_is_refused(tmp_path, dtype, predictor):
    options = {"compression": "zlib", "predictor": predictor, "rowsperstrip": 64}
    strips = iter([zlib.compress(VALUES[0, :40].astype(dtype).tobytes())])
    tifffile.imwrite(tmp_path / "x.tif", strips, shape=(64, 80), dtype=dtype, **options)
    with pytest.raises(NucsegError, match="shorter than its pixels"):
        io.read_image(tmp_path / "x.tif")
    tifffile.imwrite(tmp_path / "x.tif", np.zeros((70, 80), dtype), **options)
    assert not io.read_image(tmp_path / "x.tif").any()


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (VALUES[0] > 100, {"compression": "zlib"}),
        (VALUES[0, :, :77] % 16, {"bitspersample": 4, "tile": (48, 48)}),
        (VALUES[0] / 7, {"compression": "lzw", "predictor": True, "byteorder": ">"}),
        (VALUES[0].astype(np.int16) - 99, {"compression": "lzma", "predictor": True, "byteorder": ">"}),
    ],
)
def test_packed_and_predicted_samples(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "x.tif", values, **options)
    np.testing.assert_array_equal(io.read_image(tmp_path / "x.tif"), values, strict=True)


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_zeroed_jpeg_data_is_refused(tmp_path, suffix):
    path = tmp_path / f"x.{suffix}"
    for image in (RGB * 0, RGB):
        Image.fromarray(image).save(
            path, quality=95, **{"compression": "jpeg"} if suffix == "tif" else {"optimize": True}
        )
        assert np.array_equal(read_scenes(path)[0][1], Image.open(path))
    data = np.fromfile(path, np.uint8)
    data[len(data) * 3 // 8 : len(data) * 5 // 8] = 0
    data.tofile(path)
    with pytest.raises(NucsegError, match="the file is damaged"):
        io.read_image(path)


@pytest.mark.parametrize(("suffix", "mode"), [("jpg", "L"), ("jpg", "CMYK"), ("png", "P")])
def test_the_pixel_limit_of_pillow_does_not_apply(tmp_path, monkeypatch, suffix, mode):
    image = Image.fromarray(RGB // 16 + np.uint8([200, 100, 20])).convert(mode)
    image.save(tmp_path / f"x.{suffix}", quality=100)
    expected = np.asarray(image.convert("L" if mode == "L" else "RGB"), int)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert np.abs(io.read_image(tmp_path / f"x.{suffix}") - expected).max() <= 4


@pytest.mark.parametrize("bit_depth", [1, 2, 4])
@pytest.mark.parametrize("color_type", [0, 3])
def test_packed_png_labels_keep_their_ids(tmp_path, bit_depth, color_type):
    labels = VALUES[0] % 2**bit_depth
    rows = np.packbits(np.unpackbits(labels[..., None], axis=2)[..., -bit_depth:].reshape(64, -1), axis=1)
    chunks = [b"IHDR" + struct.pack(">IIBB3x", 80, 64, bit_depth, color_type)]
    chunks += [b"PLTE" + RGB[0, : 2**bit_depth].tobytes(), b"tRNS\0"] if color_type else []
    chunks += [b"IDAT" + zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes()), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    (tmp_path / "x.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    assert np.array_equal(io.read_labels(tmp_path / "x.png"), labels)


@pytest.mark.parametrize("nodata", [0, 255])
def test_sparse_tiles_have_the_nodata_value(tmp_path, nodata):
    tiles = iter([imagecodecs.zlib_encode(VALUES[0, :32, :32].tobytes()), b""])
    options = {"tile": (32, 32), "compression": "zlib", "extratags": [(42113, "s", 0, str(nodata), True)]}
    tifffile.imwrite(tmp_path / "x.tif", tiles, shape=(32, 64), dtype="u1", **options)
    assert np.array_equal(
        io.read_image(tmp_path / "x.tif"), np.hstack([VALUES[0, :32, :32], np.full((32, 32), nodata)])
    )


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ({"cf": 0, "c0": -32768.0, "c1": 1.0}, np.int16([[100, -32668]])),
        ({"cf": 0, "c0": -16434.0, "c1": 0.5}, np.float32([[0, -16384]])),
        ({"cf": 1, "c0": 1.0, "c1": 0.0, "c2": 0.25}, np.float32([[16434**2 + 1, 2501]])),
        ({"cf": 5, "c0": 2.0, "c1": 1.0}, np.float32([[65736, 200]])),
        ({"cf": 20}, np.uint16([[32868, 100]])),
    ],
)
def test_imagej_calibration_functions_are_applied(tmp_path, function, expected):
    tifffile.imwrite(tmp_path / "x.tif", np.uint16([[32868, 100]]), imagej=True, metadata=function)
    np.testing.assert_array_equal(io.read_image(tmp_path / "x.tif"), expected, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": {"PhysicalSizeX": 500000, "PhysicalSizeXUnit": "pm"}},
        {"ome": True, "metadata": {"PhysicalSizeX": 0.5 / 25400, "PhysicalSizeXUnit": "in"}},
        {"resolution": (50800, 50800), "resolutionunit": "inch"},
        {"resolution": (50800, 50800), "imagej": True, "metadata": {"unit": "inches"}},
        {"resolution": ((1, 500000),) * 2, "imagej": True, "metadata": {"unit": "pm"}},
        {"resolution": (50800, 50800), "resolutionunit": "inch", "imagej": True, "metadata": {"unit": "micron"}},
        {"resolution": (2, 2), "resolutionunit": "inch", "imagej": True, "metadata": {"unit": "micron"}},
    ],
)
def test_inches_and_picometres(tmp_path, options):
    tifffile.imwrite(tmp_path / "x.tif", VALUES[0], **options)
    assert read_scenes(tmp_path / "x.tif")[0][0].calibration.pixel_size == pytest.approx(0.5)


def write_ome_set(directory, frame_count=2, binary_only=False):
    """Write a.ome.tif and b.ome.tif, with one time point each."""
    parts = "".join(
        f'<TiffData FirstT="{t}" IFD="0"><UUID FileName="{name}.ome.tif">urn:uuid:{name}</UUID></TiffData>'
        for t, name in enumerate("ab")
    )
    image = (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" SizeX="80" SizeY="64" '
        f'SizeZ="1" SizeC="1" SizeT="{frame_count}">{parts}</Pixels></Image>'
    )
    document = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{}">{}</OME>'
    (directory / "set.companion.ome").write_text(document.format("urn:uuid:set", image))
    content = '<BinaryOnly MetadataFile="set.companion.ome" UUID="urn:uuid:set"/>' if binary_only else image
    for name, plane in zip("ab", VALUES, strict=False):
        description = document.format(f"urn:uuid:{name}", content)
        tifffile.imwrite(directory / f"{name}.ome.tif", plane, description=description, metadata=None)


@pytest.mark.parametrize(("opened", "missing"), [("a", "b.ome.tif"), ("b", "a.ome.tif"), ("a", "set.companion.ome")])
def test_a_missing_file_of_an_ome_set_is_named(tmp_path, opened, missing):
    write_ome_set(tmp_path, binary_only="companion" in missing)
    ((scene, values),) = read_scenes(tmp_path / "a.ome.tif")
    assert np.array_equal(values, VALUES[:2]) and [path.name for path in scene.companions] == ["b.ome.tif"]
    (tmp_path / missing).unlink()
    with pytest.raises(NucsegError, match=f"{missing} of its OME-TIFF set is missing"):
        io.open_image(tmp_path / f"{opened}.ome.tif")


@pytest.mark.parametrize("frame_count", [3, 900_000, 10**10])
def test_missing_planes_are_refused_on_opening(tmp_path, frame_count):
    write_ome_set(tmp_path, frame_count)
    with pytest.raises(NucsegError, match="planes"):
        io.open_image(tmp_path / "a.ome.tif")
    tracemalloc.start()
    with pytest.raises(NucsegError):
        io.open_image(tmp_path / "a.ome.tif")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


@pytest.mark.parametrize(
    "names", [("label", "scan", "macro"), ("x.svs [label image]", "x.svs [0]", "x.svs - Thumbnail"), ("#1", "#2", "#3")]
)
def test_only_the_scan_of_a_slide_is_a_scene(tmp_path, names):
    with tifffile.TiffWriter(tmp_path / "x.ome.tif") as writer:
        writer.write(RGB[:40, :40], metadata={"Name": names[0]})
        writer.write(RGB, metadata={"Name": names[1], "PhysicalSizeX": 0.5})
        writer.write(RGB[:20], metadata={"Name": names[2]})
    assert np.array_equal(io.read_image(tmp_path / "x.ome.tif"), RGB)


def test_series_of_one_acquisition_are_all_scenes(tmp_path):
    with tifffile.TiffWriter(tmp_path / "x.ome.tif") as writer:
        for name, image in (("tissue overview", RGB), ("double label", RGB[:20]), ("map2", RGB[:9])):
            writer.write(image, metadata={"Name": name, "PhysicalSizeX": 0.5})
    assert len(read_scenes(tmp_path / "x.ome.tif")) == 3


def test_qptiff_channels_are_named_by_their_biomarker(tmp_path):
    with tifffile.TiffWriter(tmp_path / "x.qptiff") as writer:
        for plane, (name, marker) in zip(
            VALUES, [("Opal 520", "CD3 &amp; 8"), ("Cy5", "DAPI"), ("AF", "")], strict=False
        ):
            description = (
                '<?xml version="1.0" encoding="utf-16"?><PerkinElmer-QPI-ImageDescription>'
                f"<Filter><Name>filter</Name></Filter><Name>{name}</Name><Biomarker>{marker}</Biomarker>"
                "</PerkinElmer-QPI-ImageDescription>"
            )
            writer.write(plane, description=description, software="PerkinElmer-QPI", metadata=None)
    assert read_scenes(tmp_path / "x.qptiff")[0][0].channels == ("CD3 & 8", "DAPI", "AF")
