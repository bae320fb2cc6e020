import numpy as np
import tifffile
from scenes import CENTRES, disc_labels, scene

import nucseg


def write_fields(directory, count):
    for name in ("images", "labels"):
        (directory / name).mkdir()
    for seed in range(count):
        tifffile.imwrite(directory / f"images/field{seed}.tif", scene(seed))
        tifffile.imwrite(directory / f"labels/field{seed}.tif", disc_labels().astype(np.uint16))


def test_trains_on_the_images_that_have_truth_and_prints_the_scores(cli, tmp_path):
    write_fields(tmp_path, 3)
    (tmp_path / "labels/field1.tif").unlink()
    result = cli("train", "images", "--truth", "labels", "--out", "m.npz")
    assert "40 nuclei in 2 images" in result.out
    assert "F1 on 40 examples: 1.00 before training, 1.00 after" in result.out
    assert "no labels for field1.tif" in result.err
    assert "20 nuclei" in cli("train", "images/field0.tif", "--truth", "labels/field0.tif", "--out", "one.npz").out
    assert cli("train", "images", "--out", "none.npz").is_refusal("--truth or --auto")


def test_reads_points_classes_and_marks_and_continues(cli, tmp_path):
    write_fields(tmp_path, 2)
    rows = [f"images/field0.tif,{x},{y},,,{'ab'[index % 2]}" for index, (y, x) in enumerate(CENTRES[:4])]
    header = "image,x,y,width,height,class"
    (tmp_path / "first.csv").write_text("\n".join([header, *rows, "images/field0.tif,9,220,90,30,Ignore*"]))
    (tmp_path / "second.csv").write_text(f"{header}\nimages/field1.tif,18,22,21,21,a")
    output = cli("train", "first.csv", "--out", "m.npz").out
    assert "4 nuclei and 1 mark to ignore in 1 image" in output
    assert "Classes: a, b" in output
    output = cli("train", "second.csv", "--model", "m.npz", "--out", "m.npz", "--overwrite").out
    assert "5 nuclei and 1 mark to ignore in 2 images" in output
    assert len(nucseg.Model.load("m.npz").get_shapes(scene(0))) == 5


def test_trains_on_a_plane_of_a_stack(cli, tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([scene(0), scene(1)]), imagej=True, metadata={"axes": "ZYX"})
    (tmp_path / "stack.csv").write_text("x,y,width,height,plane\n18,22,21,21,2")
    assert cli("train", "stack.csv", "--out", "m.npz").status == 0
    assert [shape.plane for shape in nucseg.Model.load("m.npz").adaptation.examples[0].shapes] == [1]
