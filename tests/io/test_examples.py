import json
import pickle

import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from roifile import ImagejRoi, roiwrite
from scenes import disc_labels, scene

from nucseg import NucsegError, NucsegWarning, io

BOXES = [[20, 24, 17, 17], [70, 29, 17, 19]]
CLEAN = "image,x,y,width,height\nx.tif,20,24,17,17\nx.tif,70,29,17,19\n"


@pytest.fixture
def directory(tmp_path):
    io.write_labels(tmp_path / "x.tif", scene(), io.Calibration(0.5, 0.5))
    return tmp_path


def read_boxes_from_text(directory, text, encoding="utf-8", name="x.csv"):
    (directory / name).write_bytes(text.encode(encoding))
    return np.concatenate(io.read_examples(directory / name).boxes).tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace("\n", ";;\r\n").replace("17;", "17,0;"),
        CLEAN.replace(",", "\t").replace("\n", "\r"),
        "My boxes, day 1\n\n" + CLEAN.replace("\n", "\n,,,,\n").replace(",", " , "),
        'sep=,\nHeight,Width,Y,X,Note,Image\n17,17,24,20,"a, b",x.tif\n19,17,29,70,,x.tif',
        "image,x,y,width,height\nx.tif,37,41,-17,-17\nx.tif,70,48,17,-19",
        "image,x1,y1,x2,y2\nx.tif,37,24,20,41\nx.tif,70,29,87,48",
        "image,X (µm),Y (µm),Width (µm),Height (µm)\nx.tif,10,12,8.5,8.5\nx.tif,35,14.5,8.5,9.5",
        "x,y,width,height\n10um,12 µm,17,17px\n70,29,17,19",
        " ,Label,X,BX,BY,Width,Height\n1,x.tif:32-28,1,10,12,8.5,8.5\n2,x.tif,1,35,14.5,8.5,9.5\n3,Mean,1,1,1,1,1",
        " ;BX;BY;Width;Height\n1;10,000;12,000;8,500;8,500\n2;35,000;14,500;8,500;9,500",
        "index,shape-type,vertex-index,axis-0,axis-1\n0,rectangle,0,23.5,19.5\n0,rectangle,1,23.5,36.5\n"
        "0,rectangle,2,40.5,36.5\n0,rectangle,3,40.5,19.5\n1,ellipse,0,28.5,69.5\n1,ellipse,1,28.5,86.5\n"
        "1,ellipse,2,47.5,86.5\n1,ellipse,3,47.5,69.5",
    ],
)
def test_table_dialects_give_identical_boxes(directory, text, encoding):
    assert read_boxes_from_text(directory, text, encoding) == BOXES


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "holds no boxes"),
        ("x.tif,20,24,17,17\nx.tif,300,24,17,17", r"line 3: box 2 \(x=300.*outside x\.tif"),
        ("x.tif,20,24,0,17", "box 1 .* has no area"),
        ("x.tif,20,24,17", "line 2: height is empty"),
        ("x.tif,20,nan,17,17", "y is 'nan', not a number"),
        ("x.tif,20,5,24,17,17", "6 cells"),
        ('x.tif,"1,020",24,17,17', "ambiguous"),
        ("x.tif,20,24,17,17\n,20,24,17,17", "line 3: the image is not named"),
        ("y.tif,20,24,17,17", r"'y\.tif' is not in"),
    ],
)
def test_bad_rows_are_named(directory, rows, message):
    with pytest.raises(NucsegError, match=message):
        read_boxes_from_text(directory, f"image,x,y,width,height\n{rows}")


def test_a_box_may_be_partly_outside(directory):
    assert read_boxes_from_text(directory, "x,y,width,height\n-5,250,17,17") == [[-5, 250, 17, 17]]


def test_a_results_table_whose_unit_is_unclear_is_refused(directory):
    with pytest.raises(NucsegError, match="BX_px or BX_um"):
        read_boxes_from_text(directory, "BX,BY,Width,Height\n10,12,8,8")
    assert read_boxes_from_text(directory, "BX_um,BY,Width,Height\n10,12,8,8") == [[20, 24, 16, 16]]
    io.write_labels(directory / "x.tif", scene())
    for text in ("BX,BY,Width,Height\n10,12,8.5,8.5", "x_um,y_um,width_um,height_um\n10,12,8,8"):
        with pytest.raises(NucsegError, match="pixel_size"):
            read_boxes_from_text(directory, text)


@pytest.mark.parametrize("size", [0.1, 0.325, 0.5, 1, 2, 2.6])
@pytest.mark.parametrize("calibrated", [False, True])
def test_a_results_table_in_either_unit(tmp_path, size, calibrated):
    boxes = np.random.default_rng(0).integers(5, 120, (20, 4))
    values = boxes * (size if calibrated else 1)
    np.savetxt(tmp_path / "Results.csv", values, "%.3f", ",", header="BX,BY,Width,Height", comments="")
    assert np.array_equal(io.read_boxes(tmp_path / "Results.csv", (256, 256), io.Calibration(size, size)), boxes)


@pytest.mark.parametrize("name", ["Århus 細胞 [1]/µ 1.TIF", "=x.tif", "a,b;<b>.tif"])
def test_written_boxes_read_back(directory, name):
    (directory / name).parent.mkdir(exist_ok=True)
    io.write_labels(directory / name, scene(1))
    io.write_boxes(directory / "boxes.csv", {directory / "x.tif": BOXES, directory / name: [[1.5, 2, 30, 40]]})
    examples = io.read_examples(directory / "boxes.csv")
    assert examples.paths == [directory / "x.tif", directory / name] and examples.pixel_sizes == [0.5, None]
    assert [boxes.tolist() for boxes in examples.boxes] == [BOXES, [[1.5, 2, 30, 40]]]
    assert np.array_equal(examples.images[1], scene(1))
    assert io.read_examples(directory / "boxes.csv", directory / "x.tif").boxes[0].tolist() == BOXES


def test_outlines_and_label_images_find_the_image_beside_them(directory):
    labels = disc_labels()
    io.write_rois(directory / "x_rois.zip", labels)
    io.write_geojson(directory / "x.geojson", labels)
    labels[0, :5] = 21  # a sliver is skipped
    io.write_labels(directory / "x_labels.tif", labels * 900)
    io.write_labels(directory / "x_mask.tif", (labels > 0) * 255)
    found = [io.read_examples(directory / name) for name in ("x_rois.zip", "x.geojson", "x_labels.tif", "x_mask.tif")]
    assert found[0].boxes[0][0].tolist() == BOXES[0] and len(found[0].boxes[0]) == 20
    assert all(sorted(other.boxes[0].tolist()) == sorted(found[0].boxes[0].tolist()) for other in found)
    with pytest.raises(NucsegError, match="give image"):
        io.read_examples((directory / "x_rois.zip").rename(directory / "RoiSet.zip"))
    with pytest.raises(NucsegError, match="not a label image"):
        io.read_examples(directory / "x.tif")
    with pytest.raises(NucsegError, match="its shape"):
        io.read_boxes(directory / "x_labels.tif", (200, 256))


def test_rois_on_a_stack_select_their_plane(tmp_path):
    stack = np.stack([scene(seed) for seed in range(3)])
    io.write_labels(tmp_path / "x.tif", stack)
    io.write_rois(tmp_path / "x.zip", np.stack([disc_labels() * (z == 2) for z in range(3)]))
    with pytest.raises(NucsegError, match="z='max'"):
        io.read_examples(tmp_path / "x.zip")
    assert np.array_equal(io.read_examples(tmp_path / "x.zip", selection=io.Selection(z="planes")).images, stack[2:])
    io.write_rois(tmp_path / "x.zip", disc_labels())
    with pytest.raises(NucsegError, match="does not specify one of them"):
        io.read_examples(tmp_path / "x.zip", selection=io.Selection(z="planes"))


def test_qupath_cells_train_by_their_nucleus_and_restrict_by_their_annotation(directory):
    def create_box_geometry(*bounds):
        return shapely.geometry.mapping(shapely.box(*bounds))

    cell = {"geometry": create_box_geometry(0, 0, 50, 50), "nucleusGeometry": create_box_geometry(20, 24, 37, 41)}
    features = [{**cell, "properties": {"objectType": "cell"}}, {"geometry": create_box_geometry(0, 0, 100, 90)}]
    with pytest.warns(NucsegWarning, match="1 annotations"):
        assert read_boxes_from_text(directory, json.dumps(features), name="x.geojson") == BOXES[:1]
    assert np.asarray(io.read_region(directory / "x.geojson", (256, 256))).sum() == 9000


@given(st.integers(0, 999))
def test_regions_agree_with_shapely_in_any_window(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    polygons = [shapely.MultiPoint(rng.uniform(-20, 80, (6, 2))).convex_hull for _ in range(3)]
    path = tmp_path_factory.mktemp("region") / "x.zip"
    roiwrite(path, [ImagejRoi.frompoints(np.float32(polygon.exterior.coords)) for polygon in polygons])
    y, x = np.indices((50, 60))
    expected = shapely.contains_xy(shapely.union_all(polygons), x + 0.5, y + 0.5)
    region = pickle.loads(pickle.dumps(io.read_region(path, (50, 60))))
    top, left = rng.integers(0, 40, 2)
    assert np.array_equal(region[top:, left : left + 15], expected[top:, left : left + 15])


def test_a_mask_image(tmp_path):
    tifffile.imwrite(tmp_path / "mask.tif", disc_labels().astype(np.uint8), tile=(32, 32))
    region = io.read_region(tmp_path / "mask.tif", (7, 256, 256))
    assert np.array_equal(region[30:90], disc_labels()[30:90] > 0)
    assert (region[32, 28], region[0, 0]) == (True, False)
    with pytest.raises(NucsegError, match="not the image's"):
        io.read_region(tmp_path / "mask.tif", (256, 255))


def test_an_imagej_selection_is_a_region_except_on_a_binary_mask(tmp_path):
    selection = {"ROI": ImagejRoi.frompoints([[0, 0], [10, 0], [10, 10], [0, 10]]).tobytes()}
    mask = (disc_labels() > 0).astype(np.uint8) * 255
    for image, area in ((scene(), 100), (mask, np.count_nonzero(mask))):
        tifffile.imwrite(tmp_path / "x.tif", image, imagej=True, metadata=selection)
        assert np.asarray(io.read_region(tmp_path / "x.tif", image.shape)).sum() == area


def test_only_patches_of_a_slide_are_read(directory, monkeypatch):
    monkeypatch.setattr("nucseg.io.annotations._MAX_FIELD_AREA", 100**2)
    monkeypatch.setattr("nucseg.io.annotations._PATCH_SIZE", 64)
    boxes = [BOXES[0], [170, 165, 20, 18]]
    io.write_boxes(directory / "boxes.csv", {directory / "x.tif": boxes})
    examples = io.read_examples(directory / "boxes.csv")
    for (x, y, width, height), patch, found in zip(boxes, examples.images, examples.boxes, strict=True):
        left, top = found[0, :2].astype(int)
        assert max(patch.shape) <= 100
        assert np.array_equal(patch[top : top + height, left : left + width], scene()[y : y + height, x : x + width])
