"""Which files a run takes, and what it calls their outputs."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from plates import read_outputs, read_rows, read_statuses, write_image, write_plate
from scenes import scene

from nucseg import NucsegError, io
from nucseg.batch import Options, run
from nucseg.batch.inputs import Input, collect_inputs
from nucseg.batch.names import assign_names, fold_name


@pytest.mark.parametrize("listed", [False, True])
def test_colliding_names_get_distinct_outputs(tmp_path, listed):
    images = tmp_path / "in"
    paths = [
        write_image(images / name, seed=seed) for seed, name in enumerate(["a/x.tif", "b/x.tif", "x.1.tif", "x.tif"])
    ]
    Image.fromarray(scene(7)).save(images / "x.png")
    before = read_outputs(images)
    images.chmod(0o555)
    run([*paths, images / "x.png"] if listed else images, tmp_path / "out", recursive=not listed)
    images.chmod(0o755)
    assert read_statuses(tmp_path / "out") == dict.fromkeys(["a/x", "b/x", "x.1", "x_tif", "x_png"], "ok")
    assert len({path.read_bytes() for path in (tmp_path / "out").rglob("*_nuclei.csv")}) == 5
    assert read_outputs(images) == before


@given(
    st.lists(
        st.tuples(*map(st.sampled_from, (["/a", "/A", "/a/b"], ["x", "X", "x_tif", "x_2"], [".tif", ".png"]))),
        unique=True,
    )
)
def test_names_are_distinct_and_stable_when_inputs_are_added(parts):
    inputs = [Input(Path(directory, stem + suffix), stem) for directory, stem, suffix in parts]
    first = assign_names(inputs[::2], {})
    names = assign_names(inputs, {image.path: name for image, name in zip(inputs[::2], first, strict=True)})
    assert names[::2] == first
    assert len(set(map(fold_name, names))) == len(inputs)
    assert not any(Path(name).is_absolute() or ".." in name for name in names)


@pytest.mark.parametrize("out", [".", "results"])
def test_outputs_are_never_read_as_inputs(tmp_path, out):
    write_plate(tmp_path, 2)
    write_image(tmp_path / "day2/w0.tif")
    for _ in range(2):
        result = run(tmp_path, tmp_path / out, Options(overlay=True), recursive=True)
        assert result.counts == {"ok": 3}
    assert result.reused == 3
    assert len(collect_inputs([tmp_path], recursive=True)[0]) == 3
    assert len(collect_inputs(tmp_path.rglob("*.tif"))[0]) == 3


def test_output_never_replaces_an_input(tmp_path):
    write_image(tmp_path / "x.tif")
    truth = write_image(tmp_path / "x_labels.tif").read_bytes()
    assert "would replace an input" in run(tmp_path, tmp_path, overwrite=True).outcomes[0].message
    assert (tmp_path / "x_labels.tif").read_bytes() == truth


def test_frame_and_a_file_of_the_same_name_do_not_share_outputs(tmp_path):
    write_image(tmp_path / "in/x.tif", np.stack([scene(), scene()]), imagej=True, metadata={"axes": "TYX"})
    write_image(tmp_path / "in/x_t1.tif", np.zeros((64, 64), np.uint8))
    result = run(tmp_path / "in", tmp_path / "out", Options(overlay=True), threads=1, overwrite=True)
    assert [(one.name, one.count) for one in result.outcomes] == [("x", 40), ("x_t1_tif", 0)]
    assert io.read_image(tmp_path / "out/x_t1_overlay.png").shape == (256, 256, 3)


def test_special_characters_in_names_are_preserved(tmp_path):
    images = tmp_path / "Århus 細胞 [1]"
    names = ["µ 1", "=SUM(A1)", "-a & b's"]
    for name in names:
        write_image(images / f"{name}.TIF")
    out = tmp_path / "ud [2] 出"
    assert run(images, out).nuclei == 60
    assert all(io.read_labels(out / f"{name}_labels.tif").max() == 20 for name in names)
    assert set(read_statuses(out)) == {"µ 1", "'=SUM(A1)", "'-a & b's"}
    assert run(images, out).reused == 3


def test_invalid_file_does_not_stop_the_run(tmp_path):
    images, out = tmp_path / "in", tmp_path / "out"
    good = write_image(images / "a.tif").read_bytes()
    write_image(images / "blank.tif", np.zeros((256, 256), np.uint16))
    (images / "cut.tif").write_bytes(good[: len(good) // 2])
    (images / "._x.tif").write_bytes(b"\0\5\26\7")
    write_image(images / "z.tif")
    run(images, out)
    summary = read_rows(out / "summary.csv")
    assert [(row["status"], row["count"]) for row in summary] == [
        ("ok", "20"),
        ("ok", "0"),
        ("failed", ""),
        ("ok", "20"),
    ]
    assert "truncated" in summary[2]["message"]
    assert not list(out.glob("cut*"))
    (images / "cut.tif").write_bytes(good)
    result = run(images, out)
    assert (result.counts, result.reused) == ({"ok": 4}, 3)


def test_skipped_files_are_reported(tmp_path):
    write_plate(tmp_path, 1)
    write_plate(tmp_path / "more", 1)
    (tmp_path / "x.bmp").touch()
    images, notes = collect_inputs([tmp_path])
    assert len(images) == 1
    assert "--recursive" in notes[0]
    assert "x.bmp" in notes[1]
    with pytest.raises(NucsegError, match=r"no images.*masks"):
        collect_inputs([tmp_path / "more"], mask=tmp_path / "more/w0.tif")


@pytest.mark.parametrize(
    "text",
    [
        "in/w1.tif\nin/w0.tif",
        '\ufeff# day 1\r\n\r\n"in\\w1.tif" \r\nin/w0.tif;;\r\nin/w1.tif\r\n',
        "Plate 7\n\nWell;File Name\nA2;in/w1.tif\n;\nA1;in/w0.tif\n",
        "image,x,y\nin/w1.tif,1,2\nin/w1.tif,3,4\nin/w0.tif,5,6\n",
    ],
)
def test_list_file_variants_are_parsed(tmp_path, text):
    paths = write_plate(tmp_path / "in", 2)
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert [image.path for image in collect_inputs([tmp_path / "list.csv"])[0]] == paths[::-1]


def test_listed_file_that_is_missing_gets_a_row(tmp_path):
    write_plate(tmp_path, 1)
    (tmp_path / "list.txt").write_text("w0.tif\ngone.tif\n")
    run(tmp_path / "list.txt", tmp_path / "out")
    assert read_statuses(tmp_path / "out") == {"w0": "ok", "gone": "failed"}


def test_training_and_napari_outputs_are_not_inputs(tmp_path):
    for name in ("x.tif", "x_labels.tif", "x_nuclei.csv", "m.npz", "m_training.png", "m_template.png", "y_labels.tif"):
        (tmp_path / name).touch()
    assert [image.path.name for image in collect_inputs([tmp_path])[0]] == ["x.tif", "y_labels.tif"]


def test_legacy_encoded_list_raises_error(tmp_path):
    write_image(tmp_path / "Århus.tif")
    (tmp_path / "list.csv").write_text("file\nÅrhus.tif\n", encoding="cp1252")
    with pytest.raises(NucsegError, match="CSV UTF-8"):
        collect_inputs([tmp_path / "list.csv"])
