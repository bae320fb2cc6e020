"""Grouping files into images by their names."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plates import read_rows, read_statuses, write_image
from scenes import scene

from nucseg import NucsegError, io
from nucseg.batch import Options, run
from nucseg.batch.grouping import group_inputs
from nucseg.batch.inputs import Input

GUID = "6B0A1C2D-0000-4E5F-8A9B-0123456789AB"


def group_names(names, **options):
    files = [Input(Path("/in", name), name.rpartition(".")[0]) for name in names]
    return group_inputs(files, Options(**options))[0]


@pytest.mark.parametrize(
    ("template", "name", "well_site", "channels"),
    [
        (f"P_B03_s2_w{{}}{GUID}.tif", "P_B03_s2", ("P", "B03", 2), ("w1", "w2")),
        (f"My_plate_B03_w{{}}{GUID}.tif", "My_plate_B03", ("My_plate", "B03", None), ("w1", "w2")),
        ("P_B03_s12_w{}.TIF", "P_B03_s12", ("P", "B03", 12), ("w1", "w2")),
        ("P_t1_B03_s2_w{}_z1.tif", "P_B03_s2", ("P", "B03", 2), ("w1", "w2")),
        ("r02c03f02p01-ch{}sk1fk1fl1.tiff", "r02c03f02", ("", "B03", 2), ("ch1", "ch2")),
        ("P_B03_T0001F002L01A0{0}Z01C0{0}.tif", "P_B03_F002", ("P", "B03", 2), ("C01", "C02")),
        ("B - 03(fld 2 wv Dye{0} - Dye{0}).tif", "B03_s2", ("", "B03", 2), ("Dye1", "Dye2")),
        ("P_B03f02d{}.TIF", "P_B03f02", ("P", "B03", 2), ("d1", "d2")),
        ("stage_w{0}Dye{0}_s4.TIF", "stage_s4", None, ("Dye1", "Dye2")),
        ("cells_ch0{}.tif", "cells", None, ("ch01", "ch02")),
    ],
)
def test_vendor_names_are_recognised(template, name, well_site, channels):
    [image] = group_names([template.format(2), template.format(1)])
    assert (image.name, image.well_site, image.group.channel_names) == (name, well_site, channels)
    assert image.path.name == template.format(1)


@given(st.permutations(range(12)))
def test_files_are_ordered_by_time_plane_and_channel(order):
    names = [f"r01c01f01p{z:02}-ch{c}sk{t}fk1fl1.tiff" for t in (9, 10) for z in (1, 2, 3) for c in (1, 2)]
    [image] = group_names([names[index] for index in order])
    assert (image.group.shape, [path.name for path in image.paths]) == ((2, 3, 2), names)


def test_metaxpress_directories_are_axes():
    [image] = group_names([f"P/TimePoint_{t}/ZStep_{z}/P_A01_w1.tif" for t in (1, 2) for z in (1, 2, 3)])
    assert (image.name, image.group.shape) == ("P/P_A01", (2, 3, 1))


@pytest.mark.parametrize("thumbnail", [f"P_A01_s1_w1_thumb{GUID}.tif", "P_A01_s1_w1_Thumb.TIF"])
def test_thumbnails_are_skipped(thumbnail):
    assert [image.name for image in group_names([thumbnail, "P_A01_s1_w1.tif"])] == ["P_A01_s1_w1"]


@pytest.mark.parametrize(
    ("template", "channels", "name"),
    [
        ("1-162hr{}2.tif", ("h2ax", "hoe"), "1-162hr2"),
        ("{}_007.png", ("Cy5", "DAPI"), "007"),
        ("H2B-GFP_{}_s1.tif", ("GFP", "Hoechst"), "H2B-GFP_s1"),
    ],
)
def test_channel_words_are_recognised_anywhere(template, channels, name):
    [image] = group_names(map(template.format, channels))
    assert (image.name, image.group.channel_names) == (name, channels)


def test_image_without_a_channel_word_of_the_others_fails():
    images = group_names(["DAPI_1.tif", "GFP_1.tif", "GFP_2.tif"])
    assert [(image.name, "no file for channel DAPI" in image.error) for image in images] == [("1", False), ("2", True)]


def test_channel_suffixes_include_markers_but_not_masks():
    images = group_names([f"{name}_{suffix}.tif" for name in "ab" for suffix in ("DAPI", "GFP", "Ki67", "mask")])
    assert [image.name for image in images] == ["a", "a_mask", "b", "b_mask"]
    assert images[0].group.channel_names == ("DAPI", "GFP", "Ki67")


@pytest.mark.parametrize(
    "names",
    [
        ["img_001.tif", "img_002.tif"],
        ["control_DAPI.tif", "mutant_DAPI.tif"],
        ["control_DAPI.tif", "mutant_GFP.tif"],
        ["GFP_1.tif", "RFP_1.tif"],
        ["DAPI_1.tif", "Hoechst_1.tif"],
        ["DAPI_1.tif", "GFP_2.tif"],
        ["P_A01_s1_w2.tif", "P_A02_s1_w2.tif"],
        ["x_DAPI.czi", "x_GFP.czi"],
        ["x_DAPI.tif", "x_control.tif"],
    ],
)
def test_files_that_form_no_group_keep_their_names(names):
    assert [(image.name, image.group) for image in group_names(names)] == [(name[:-4], None) for name in names]


@pytest.mark.parametrize(
    ("names", "pattern", "name", "channels", "shape"),
    [
        (["E_b3_s1_w1.tif", "E_b3_s1_w2.tif"], "{well}_s{site}_w{channel}", "E_b3_s1", ("w1", "w2"), (1, 1, 2)),
        (["1-162hrh2ax2.tif", "1-162hrhoe2.tif"], "1-162hr{channel}2.tif", "1-162hr2", ("h2ax", "hoe"), (1, 1, 2)),
        (["a_b_nuc.tif", "a_b_red.tif"], "_{channel}", "a_b", ("nuc", "red"), (1, 1, 2)),
        (["x_t10_z1.tif", "x_t10_z2.tif"], "t{time}_z{z}", "x", (), (1, 2, 1)),
        (["x_t1_9am.tif", "x_t2_10am.tif"], "_t{time}_*", "x", (), (2, 1, 1)),
    ],
)
def test_pattern_groups_files(names, pattern, name, channels, shape):
    [image] = group_names(names, pattern=pattern)
    assert (image.name, image.group.channel_names, image.group.shape) == (name, channels, shape)


def test_pattern_none_disables_grouping_and_an_unmatched_pattern_is_refused():
    names = ["x_DAPI.tif", "x_GFP.tif"]
    assert [image.name for image in group_names(names, pattern="none")] == ["x_DAPI", "x_GFP"]
    with pytest.raises(NucsegError, match="matches none"):
        group_names(names, pattern="{well}_w{channel}")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["t000.tif", "t001.tif"], {"in": (2, 1, 1)}),
        (
            ["W1--T09--Z0.tif", "W1--T10--Z0.tif", "W2--T09--Z0.tif", "W2--T10--Z0.tif"],
            {"W1--Z0": (2, 1, 1), "W2--Z0": (2, 1, 1)},
        ),
        (["x_1_DAPI.tif", "x_1_GFP.tif", "x_2_DAPI.tif", "x_2_GFP.tif"], {"x": (2, 1, 2)}),
        (["x_0min.tif", "x_5min.tif", "x_15min.tif"], {"xmin": (3, 1, 1)}),
    ],
)
def test_track_groups_numbered_files(names, expected):
    assert {image.name: image.group.shape for image in group_names(names, track=True)} == expected


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["P_A01_w1.tif", "P_A01_w2.tif", "P_A02_w1.tif"], {}, "no file for channel w2"),
        (["x_1.tif", "x_2.tif", "x_4.tif"], {"track": True}, "no file for time point 3"),
        (["x_DAPI.png", "x_DAPI.tif", "x_GFP.tif"], {}, "x_DAPI.png and x_DAPI.tif have the same channel"),
    ],
)
def test_incomplete_or_ambiguous_group_has_an_error(names, options, message):
    assert message in group_names(names, **options)[-1].error


def test_incomplete_group_fails_by_name_and_a_changed_member_is_detected(tmp_path):
    images, out = tmp_path / "in", tmp_path / "out"
    for name in ("a_DAPI", "a_GFP", "b_DAPI"):
        write_image(images / f"{name}.tif")
    result = run(images, out)
    assert read_statuses(out) == {"a": "ok", "b": "failed"}
    assert "b: its group of files is incomplete: no file for channel GFP" in result.outcomes[1].message
    assert "grouped 3 files into 2 images" in result.notes[0]
    write_image(images / "b_GFP.tif")
    write_image(images / "a_GFP.tif", seed=1)
    assert [item.status for item in run(images, out).outcomes] == ["outdated", "ok"]
    run(images / "b_GFP.tif", out)
    assert (read_statuses(out)["b"], len(read_rows(out / "nuclei.csv"))) == ("outdated", 20)


def test_grouped_files_are_streamed(tmp_path):
    pytest.importorskip("zarr")
    write_image(tmp_path / "in/x_DAPI.tif")
    write_image(tmp_path / "in/x_Cy5.tif", np.full_like(scene(), 7))
    assert run(tmp_path / "in", tmp_path / "out", Options(labels_format="zarr", tile=128)).nuclei == 20
    assert {row["mean_Cy5"] for row in read_rows(tmp_path / "out/x_nuclei.csv")} == {"7"}
    assert io.read_labels(tmp_path / "out/x_labels.ome.zarr").max() == 20
