import csv
import time
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from reference.tracing import round_significant
from scenes import disc_labels, scene

from nucseg import NucsegError, io, train
from nucseg.simulation import boxes_from_labels


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.reader(stream))


@pytest.mark.parametrize(("max_id", "dtype"), [(0, np.uint16), (65535, np.uint16), (70225, np.uint32)])
@pytest.mark.parametrize("shape", [(5, 7), (3, 5, 7), (5, 7, 3)])
def test_labels_keep_ids_axes_and_calibration(tmp_path, shape, max_id, dtype):
    labels = np.linspace(0, max_id, np.prod(shape)).astype(np.int32).reshape(shape)
    calibration = io.Calibration(0.25, 0.5, 2.0 if len(shape) == 3 else None)
    io.write_labels(tmp_path / "x.tif", labels, calibration)
    assert tifffile.imread(tmp_path / "x.tif").dtype == dtype
    assert np.array_equal(io.read_labels(tmp_path / "x.tif"), labels)
    with io.open_image(tmp_path / "x.tif") as file:
        assert (file.scenes[0].axes, file.scenes[0].calibration) == ("ZYX"[-len(shape) :], calibration)


def test_calibration_tags_read_back(tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", scene(), **io.get_calibration_tags(io.Calibration(0.25, 0.5)))
    with io.open_image(tmp_path / "x.tif") as file:
        assert file.scenes[0].calibration == io.Calibration(0.25, 0.5)


def test_colour_coded_and_float_labels_are_read(tmp_path):
    Image.fromarray(np.array([[(0, 0, 0), (255, 0, 0), (0, 9, 0), (255, 0, 0)]], np.uint8)).save(tmp_path / "x.png")
    assert io.read_labels(tmp_path / "x.png").tolist() == [[0, 2, 1, 2]]
    tifffile.imwrite(tmp_path / "x.tif", np.float32([[0, 70000]]))
    assert io.read_labels(tmp_path / "x.tif").tolist() == [[0, 70000]]
    tifffile.imwrite(tmp_path / "x.tif", np.float32([[0, 0.5]]))
    with pytest.raises(NucsegError, match="not a label image"):
        io.read_labels(tmp_path / "x.tif")


@given(st.lists(st.floats(allow_nan=False, allow_subnormal=False) | st.floats(-1e4, 1e4), min_size=1, max_size=50))
def test_numbers_keep_their_digits(values):
    cells = io.table_rows({"value": np.array(values)}).splitlines()
    for value, cell in zip(values, cells, strict=True):
        if 1e-5 <= abs(value) < 1e9:
            assert abs(float(cell) - value) <= abs(round_significant(value) - value) + abs(value) * 1e-15
        elif abs(value) < 1e308:
            assert float(cell) == pytest.approx(value, rel=1e-6, abs=1e-300)


def test_number_formatting():
    columns = {"a": np.array([2**53, -3]), "b": np.float32([0.1, np.nan]), "c": np.array([True, False])}
    assert io.table_rows(columns) == b"9007199254740992,0.1,1\n-3,,0\n"


def test_text_columns_between_numeric_ones():
    columns = {"a": np.array([np.nan, 1]), "b": np.array(["=x", "1+"]), "c": np.arange(2), "d": np.array([0.5, np.nan])}
    assert io.table_rows(columns) == b",'=x,0,0.5\n1,1+,1,\n"


def test_users_text_stays_text(tmp_path):
    names = ["=1+1.tif", "@x", " -2", "<b>.tif", 'a,"b"\nc', "a;=b", "Århus 細胞 [1]/µ 1.TIF", None]
    io.write_table(tmp_path / "x.csv", {"=name": names, "count": [-1, None, 2.5, 0, 0, 0, 0, True]})
    header, *rows = read_rows(tmp_path / "x.csv")
    assert header == ["'=name", "count"]
    assert [row[0] for row in rows] == ["'=1+1.tif", "'@x", "' -2", *names[3:7], ""]
    assert [row[1] for row in rows] == ["-1", "", "2.5", "0", "0", "0", "0", "1"]


@pytest.mark.parametrize("count", [0, 70225])
def test_a_table_has_a_row_for_each_id(tmp_path, count):
    io.write_table(tmp_path / "x.csv", {"id": np.arange(1, count + 1)})
    assert read_rows(tmp_path / "x.csv") == [["id"], *([str(number)] for number in range(1, count + 1))]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "x.csv").write_text("old")
    with pytest.raises(NucsegError, match="equally long"):
        io.write_table(tmp_path / "x.csv", {"a": [1], "b": []})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "write", [io.write_labels, io.write_rois, io.write_geojson, lambda path, ids: io.write_overlay(path, scene(), ids)]
)
def test_writers_give_the_same_bytes_at_any_time_and_path(tmp_path, monkeypatch, write):
    unicode_path = tmp_path / "Århus 細胞 [1]" / "=µ 1.TIF"
    unicode_path.parent.mkdir()
    write(tmp_path / "x", disc_labels())
    monkeypatch.setattr(time, "time", lambda: 2e9)
    write(unicode_path, disc_labels()[::-1])
    write(unicode_path, disc_labels())
    assert unicode_path.read_bytes() == (tmp_path / "x").read_bytes()


@pytest.mark.parametrize(
    "convert",
    [np.asarray, lambda a: a / 65535, lambda a: np.dstack([a] * 3).astype(np.uint8), lambda a: a.astype(">u2")],
)
def test_an_overlay_colours_only_the_outlines(tmp_path, convert):
    image, labels = convert(scene()), disc_labels()
    image.flags.writeable = False
    io.write_overlay(tmp_path / "x.png", image, labels)
    rendered = np.asarray(Image.open(tmp_path / "x.png"))
    coloured = np.ptp(rendered, axis=2) > 0
    assert np.array_equal(np.unique(labels[coloured]), np.arange(1, 21))
    assert rendered[(labels > 0) & ~coloured].mean() > rendered[labels == 0].mean() + 90


def test_overlays_of_subsampled_and_nan_images():
    assert io.overlay(scene(), disc_labels(), longest=100).shape == (86, 86, 3)
    assert not io.overlay(np.full((4, 4), np.nan), np.zeros((4, 4), int)).any()
    with pytest.raises(NucsegError, match="do not fit"):
        io.overlay(scene()[1:], disc_labels())


def test_overlays_are_colored_by_class_above_a_legend():
    labels, ids = disc_labels(), np.arange(1, 21)
    rendered = io.overlay(scene(), labels, columns={"id": ids, "class": np.where(ids % 2, "positive", "negative")})
    for color, expected in (((255, 0, 0), ids[::2]), ((0, 170, 255), ids[1::2])):
        matches = (rendered == color).all(2)
        assert np.array_equal(np.unique(labels[matches[:256]]), expected) and matches[256:].any()


def test_overlays_are_readable_at_any_size():
    labels = np.zeros((100, 4200), np.int32)
    labels[20:80, 100:160] = 1
    assert np.count_nonzero(io.overlay(labels * 0, labels).any(2)) == 60**2 - 54**2
    assert io.overlay(labels[:, :200], labels[:, :200], min_size=512).shape == (300, 600, 3)
    assert not io.overlay(labels * 0, labels, 42).any()
    marked = io.overlay(np.zeros((200, 4200)), labels.repeat(2, 0) * 0, 42, columns={"id": [1], "x": [130], "y": [50]})
    assert np.argwhere(marked.any(2)).tolist() == [[0, 1]]


@pytest.mark.parametrize("modes", [0, 8])
def test_the_training_overview_shows_crops_outline_and_modes(tmp_path, modes):
    mask = disc_labels((40, 40), [(20, 20)], 12) > 0
    red, blue = np.zeros((2, 40, 40, 3), np.float32)
    red[..., 0] = blue[..., 2] = 1
    previews = SimpleNamespace(crops=[red] * 12, mean=mask * 0.5, mask=mask, modes=[[blue] * 5] * modes)
    io.write_training_picture(tmp_path / "x.png", SimpleNamespace(pictures=lambda: previews))
    rendered = np.asarray(Image.open(tmp_path / "x.png"))
    crops, mode_area, outline = ((rendered == rgb).all(2).sum() for rgb in ((255, 0, 0), (0, 0, 255), (255, 225, 0)))
    assert crops / 96**2 == pytest.approx(12, rel=0.1)
    assert mode_area / 96**2 == pytest.approx(5 * min(modes, 6), rel=0.1)
    assert outline > 300


def test_the_overview_of_a_trained_model_has_an_outline():
    rendered = io.training_picture(train(scene(), boxes_from_labels(disc_labels(), 4)))
    assert (rendered == (255, 225, 0)).all(2).sum() > 300


@pytest.mark.parametrize(("name", "cell"), [("name", "Aarhus"), ("name", "Århus"), ("mean_µ", "x")])
def test_only_a_table_with_non_ascii_text_has_a_byte_order_mark(tmp_path, name, cell):
    io.write_table(tmp_path / "x.csv", {name: [cell]})
    text = f"{name}\n{cell}\n"
    assert (tmp_path / "x.csv").read_bytes() == text.encode("ascii" if text.isascii() else "utf-8-sig")
