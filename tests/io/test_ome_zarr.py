import shutil

import numpy as np
import pytest
from vendor_files import write_ome_zarr

from nucseg import NucsegError, io, simulate
from nucseg.slides import pyramid, segment_slide

zarr = pytest.importorskip("zarr")

VALUES = np.random.default_rng(0).integers(100, 250, (3, 40, 48), dtype=np.uint8)


@pytest.mark.parametrize("version", ["0.4", "0.5", "0.6"])
def test_each_version_gives_pixels_and_calibration(tmp_path, version):
    levels, geometry = [VALUES, VALUES[:, ::2, ::2]], {"scale": [2, 0.5, 0.25], "translation": [0, 7, 9]}
    write_ome_zarr(tmp_path / "x.zarr", levels, "zyx", version=version, **geometry)
    shutil.rmtree(tmp_path / "x.zarr/1")  # Only the full resolution is required.
    with io.open_image(tmp_path / "x.zarr") as file:
        (frame,) = io.frames(file)
        assert np.array_equal(frame.pixels, VALUES) and frame.calibration.spacing == (2, 0.5, 0.25)


@pytest.mark.parametrize(
    ("names", "order"), [((), [0, 1, 2]), (("Channel 0", "Channel 1", "Channel 2"), [0, 1, 2]), ("BGR", [2, 1, 0])]
)
def test_rgb_stored_as_three_channels(tmp_path, names, order):
    write_ome_zarr(tmp_path / "x.zarr", [VALUES[None, order, None]], "tczyx", channel_names=names)
    assert np.array_equal(io.read_image(tmp_path / "x.zarr"), np.moveaxis(VALUES, 0, -1))


@pytest.mark.parametrize(("values", "names"), [(VALUES // 8, ()), (VALUES, ("GFP", "RFP", "Cy5"))])
def test_three_fluorescence_channels_are_not_rgb(tmp_path, values, names):
    write_ome_zarr(tmp_path / "x.zarr", [values], "cyx", channel_names=names)
    with pytest.raises(io.ChannelRequiredError) as error:
        io.read_image(tmp_path / "x.zarr")
    assert error.value.channel_names == (names or ("c1", "c2", "c3")) and str(error.value).startswith("x.zarr: no")


@pytest.mark.parametrize("in_xml", [False, True])
def test_only_the_scan_of_a_bioformats2raw_slide_is_a_scene(tmp_path, in_xml):
    root = zarr.create_group(tmp_path / "x.zarr", zarr_format=2, attributes={"bioformats2raw.layout": 3})
    names = ["", "label image", "macro image"]
    for index, name in enumerate(names):
        write_ome_zarr(tmp_path / "x.zarr" / str(index), [VALUES[index]], "yx", name="" if in_xml else name)
    if in_xml:
        root.create_group("OME", attributes={"series": ["0", "1", "2"]})
        images = "".join(f'<Image Name="{name}"><Pixels/></Image>' for name in names)
        (tmp_path / "x.zarr/OME/METADATA.ome.xml").write_text(f"<OME>{images}</OME>")
    assert np.array_equal(io.read_image(tmp_path / "x.zarr"), VALUES[0])


def test_plate_fields_have_their_well_and_site(tmp_path):
    path = tmp_path / "x.zarr"
    wells = [{"path": "B/3", "rowIndex": 0, "columnIndex": 0}, {"path": "3/11", "rowIndex": 3, "columnIndex": 11}]
    root = zarr.create_group(path, zarr_format=2, attributes={"plate": {"wells": wells}})
    for well, sites in (("B/3", "01"), ("3/11", "2")):
        root.create_group(well, attributes={"well": {"images": [{"path": site} for site in sites]}})
        for site in sites:
            write_ome_zarr(path / well / site, [VALUES[int(site)]], "yx")
    fields = io.list_plate_fields(path)
    assert [(field.well, field.site) for field in fields] == [("B03", 1), ("B03", 2), ("D12", 1)]
    assert np.array_equal([io.read_image(field.path) for field in fields], VALUES)
    with io.open_image(path) as file:
        assert [(frame.well, frame.site) for frame in io.frames(file)] == [field[1:] for field in fields]
    assert io.list_plate_fields(fields[0].path) == io.list_plate_fields(tmp_path / "x.tif") == []
    shutil.rmtree(path / "B/3/1")
    with pytest.raises(NucsegError, match="B/3/1 is missing"):
        io.list_plate_fields(path)


@pytest.mark.parametrize("version", ["0.4", "0.6"])
def test_labels_have_the_geometry_of_their_image(tmp_path, monkeypatch, version):
    monkeypatch.setitem(pyramid.BLOCK_SHAPES, 2, (512, 512))
    image = np.zeros((2, 2, 1, 121, 650), np.uint16)
    image[1, 1, 0] = simulate(image.shape[-2:])[0]
    levels = [image, image[..., :120:3, :648:3], image[..., :120:12, :648:12]]
    geometry = {"scale": [60, 1, 2, 0.5, 0.5], "translation": [0, 0, 4, 100, -30], "channel_names": ["GFP", "DAPI"]}
    write_ome_zarr(tmp_path / "x.zarr", levels, "tczyx", version=version, **geometry)
    count = segment_slide(tmp_path / "x.zarr", tmp_path / "labels.zarr", frame=1).count
    with io.open_image(tmp_path / "x.zarr") as source, io.open_image(tmp_path / "labels.zarr") as labels:
        expected, actual = source.scenes[0].multiscale, labels.scenes[0].multiscale
    assert actual.axes == expected.axes
    assert actual.levels == tuple(level._replace(shape=(2, 1, *level.shape[2:])) for level in expected.levels)
    full, third, twelfth = (zarr.open_array(tmp_path / "labels.zarr" / name)[:] for name in "012")
    assert full[1].max() == count > 10 and not full[0].any()
    assert np.array_equal(third, full[..., 1:120:3, 1:648:3]) and np.array_equal(twelfth, third[..., 1::4, 1::4])
