import pickle

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from nucseg import NucsegError, io

VALUES = np.random.default_rng(0).integers(1, 60000, (5, 4, 2, 12, 16), dtype=np.uint16)
EXPECTED = {"A01": ("DMSO", 0), "A02": ("taxol", 1.5), "B01": ("taxol", 1500), "B02": (None, None)}
GRIDS = "Drug,1,2\nA,DMSO,taxol\nB,taxol,\n\nDose,1,2\nA,0,1.5\nB,1500,\n"


def write_group(directory, values, shape, channel_names=(), **options):
    members = values.reshape(np.prod(shape), *values.shape[sum(length > 1 for length in shape) :])
    paths = tuple(directory / f"{index}.tif" for index in range(len(members)))
    for path, member in zip(paths, members, strict=True):
        tifffile.imwrite(path, member, **options)
    return io.FileGroup("field", paths, shape, channel_names)


def read_map(directory, text, encoding="utf-8"):
    (directory / "map.csv").write_bytes(text.encode(encoding))
    return io.read_plate_map(directory / "map.csv")


def test_a_group_is_one_lazy_image(tmp_path):
    group = write_group(
        tmp_path, VALUES, (5, 4, 2), ("GFP", "DAPI"), **io.get_calibration_tags(io.Calibration(0.5, 0.5))
    )
    group.paths[-1].unlink()
    with io.open_image(pickle.loads(pickle.dumps(group))) as file:
        frames = io.frames(file)
        assert file.scenes[0].companions == group.paths[1:]
        assert np.array_equal(frames[3].read()[1], np.moveaxis(VALUES[3], 1, -1))
        assert np.array_equal(frames[1].pixels[2, 3:9], VALUES[1, 2, 1, 3:9])
        with pytest.raises(NucsegError, match=r"39\.tif: no such file"):
            frames[4].read()
    assert (len(frames), frames[0].channel_names, frames[0].calibration.x) == (5, ("GFP", "DAPI"), 0.5)


def test_group_members_may_be_stacks(tmp_path):
    options = {"ome": True, "metadata": {"axes": "ZCYX", "Channel": {"Name": ["DAPI", "GFP"]}}}
    with io.open_image(write_group(tmp_path, VALUES, (5, 1, 1), **options)) as file:
        assert np.array_equal([frame.pixels for frame in io.frames(file)], VALUES[:, :, 0])
    with pytest.raises(NucsegError, match="differ in Z"):
        io.open_image(write_group(tmp_path, VALUES, (1, 5, 1), **options))


def test_group_channels_may_differ_in_format_and_be_tinted(tmp_path):
    gray = (VALUES[0, 0] >> 8).astype(np.uint8)
    Image.fromarray(gray[0][..., None] * np.uint8([0, 1, 1])).convert("RGBA").save(tmp_path / "a.png")
    description = '<MetaData><PlaneInfo><prop id="_IllumSetting_" type="string" value="DAPI"/></PlaneInfo></MetaData>'
    tifffile.imwrite(tmp_path / "b.tif", VALUES[0, 0, 1], description=description, software="MetaSeries", metadata=None)
    with io.open_image(io.FileGroup("x", (tmp_path / "a.png", tmp_path / "b.tif"), (1, 1, 2), ("w1", "w2"))) as file:
        assert file.scenes[0].channels == ("w1", "DAPI")
        assert np.array_equal(file.scenes[0].pixels, [gray[0], VALUES[0, 0, 1]])


@pytest.mark.parametrize("member", [VALUES[0, 0, 0, 1:], VALUES[0, 0, 0] / 3])
def test_a_group_member_of_another_shape_or_type_is_named(tmp_path, member):
    group = write_group(tmp_path, VALUES[0, :, 0], (1, 4, 1))
    tifffile.imwrite(group.paths[2], member)
    with pytest.raises(NucsegError, match=r"field: 2\.tif is .* but 0\.tif is"):
        io.read_image(group)


def test_a_channel_name_is_refused_for_an_unnamed_channel(tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", VALUES[0, 0, 0])
    with pytest.raises(NucsegError, match="one unnamed channel") as error:
        io.read_image(tmp_path / "x.tif", io.Selection(channel="DAPI"))
    assert [(parameter.name, parameter.value) for parameter in error.value.parameters] == [("channel", "DAPI")]


@given(st.integers(0, 31), st.integers(0, 47))
def test_well_names_round_trip(row, column):
    assert io.parse_well(io.format_well(row, column)) == io.parse_well(f"r{row + 1:02}c{column + 1}") == (row, column)


def test_well_spellings():
    assert {io.normalize_well(text) for text in ("B3", "b03", " B - 03", "B003", "B/3")} == {"B03"}
    assert {io.normalize_well(text) for text in ("", "B0", "3", "B49", "AG1", "A1-A3")} == {None}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "well,Drug,Dose\nA1,DMSO,0\nA02,taxol,1.5\nb01,taxol,1500\n",
        "My plate\r\n\r\nDrug;Well ID;Dose;\r\nDMSO;A1;0;\r\n;;;\r\ntaxol;A2;1,5;\r\ntaxol;B1;1.500;\r\n;B2;NA",
        "Row\tColumn\tDrug\tDose\nA\t1\tDMSO\t0\n1\t2\ttaxol\t1.5\nb\t1.0\ttaxol\t1500\nb\t1\ttaxol\t1500",
        GRIDS,
        "Experiment 7\n;" + GRIDS.replace(",", ";").replace(".", ",").replace("\n", ";;\r\n;") + "a note",
        GRIDS.replace("Drug,1,2", "Drug\n,01,02").replace("Dose", "Dose,,\nWell").lower().replace("dmso", "DMSO"),
    ],
)
def test_plate_map_dialects_give_identical_values(tmp_path, text, encoding):
    plate_map = read_map(tmp_path, text, encoding)
    assert [name.lower() for name in plate_map.columns] == ["drug", "dose"]
    assert {well: tuple(plate_map.get_row(well, "any plate").values()) for well in EXPECTED} == EXPECTED


def test_an_unnamed_grid_is_the_treatment_and_may_hold_letters(tmp_path):
    plate_map = read_map(tmp_path, ",2,3\nB,1,2\nC,A,007\n")
    assert [plate_map.get_row(well)["treatment"] for well in ("B2", "C02", "c3", "A1")] == ["1", "A", "007", None]


def test_a_map_of_several_plates_needs_the_plate(tmp_path):
    plate_map = read_map(tmp_path, "Plate,Well,id\n1,A1,001\n2,A1,002\n")
    assert plate_map.get_row("A01", "2") == {"Plate": "2", "id": "002"}
    with pytest.raises(NucsegError, match="plates 1, 2"):
        plate_map.get_row("A01")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("drug,dose\nx,1", "not a plate map"),
        ("well,dose\n", "no values"),
        ("well,dose\nA1,1\nA01,2", "line 3: well A01 is listed again"),
        ("well,dose\nA1,1\n13,2", "line 3: '13' is not a well"),
        ('well,dose\nA1,"1,000"', "line 2: dose is '1,000', which is ambiguous"),
        ("well,dose,dose\nA1,1,2", "two columns called dose"),
        ("well,dose (µM)\nA1,1", "line 1: .* CSV UTF-8"),
        (",1,2\nA,x,y\nA,x,z", "line 3: the row letter"),
        (",1,2\nA,x,y,z", "line 2: 'z' has no column number"),
        (",1,2\nA,x,y\n,1,2\nA,x,y", "line 1: this grid has no name"),
        (",1,2,,,1,2\nA,x,y,,A,3,4", "column number is repeated"),
    ],
)
def test_invalid_plate_maps_name_the_cause(tmp_path, text, message):
    with pytest.raises(NucsegError, match=message):
        read_map(tmp_path, text, "cp1252")
