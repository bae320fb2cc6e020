import json

import numpy as np
import pytest
import shapely
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from roifile import ROI_TYPE, ImagejRoi, roiwrite

from nucseg import NucsegError, NucsegWarning, io

STACK = np.random.default_rng(0).integers(0, 255, (2, 3, 60, 80), dtype=np.uint8)


@pytest.fixture
def directory(tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", STACK[0, 0])
    return tmp_path


def summarize_shapes(path, **options):
    images = io.read_annotations(path, **options)
    return [(s.kind, s.class_name, s.is_nucleus, s.box.tolist()) for image in images for s in image.shapes]


def create_feature(geometry, object_type="annotation", class_name=None, name=None, **plane):
    properties = {"objectType": object_type, "name": name, "classification": class_name and {"name": class_name}}
    geometry = shapely.geometry.mapping(geometry) | ({"plane": plane} if plane else {})
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def test_a_table_keeps_classes_and_points(directory):
    rows = "1,2,10,12,mitotic\n20,2,10,12,Ignore\n30.5,40,,,\n40,2,10,12, background\n50,2,9,9,"
    (directory / "x.csv").write_text(f"x,y,width,height,Class\n{rows}")
    assert summarize_shapes(directory / "x.csv") == [
        ("box", "mitotic", True, [1, 2, 10, 12]),
        ("box", "Ignore", False, [20, 2, 10, 12]),
        ("point", "", True, [30.5, 40, 0, 0]),
        ("box", "background", False, [40, 2, 10, 12]),
        ("box", "", True, [50, 2, 9, 9]),
    ]
    with pytest.warns(NucsegWarning, match="1 points"):
        assert io.read_examples(directory / "x.csv").boxes[0][:, 0].tolist() == [1, 50]
    io.write_annotations(
        directory / "copy.csv", {directory / "x.tif": io.read_annotations(directory / "x.csv")[0].shapes}
    )
    assert summarize_shapes(directory / "copy.csv") == summarize_shapes(directory / "x.csv")
    (directory / "x.csv").write_text("x,y,width,height,class\n1,2,10,12,ignore")
    with pytest.raises(NucsegError, match="all its annotations are of class ignore"):
        io.read_examples(directory / "x.csv")


@pytest.mark.parametrize("text", ["image,x,y,z\nx.tif,7.5,4.5,2", "index,axis-0,axis-1,axis-2\n0,2,4,7"])
def test_points_in_a_volume_keep_their_plane(tmp_path, text):
    io.write_labels(tmp_path / "x.tif", STACK[0])
    (tmp_path / "x.csv").write_text(text)
    (image,) = io.read_annotations(tmp_path / "x.csv")
    assert image.is_volume and np.array_equal(image.image, STACK[0])
    assert [(shape.kind, shape.plane, shape.box.tolist()) for shape in image.shapes] == [("point", 2, [7.5, 4.5, 0, 0])]


def test_imagej_groups_and_names_are_classes(directory):
    box = {"roitype": ROI_TYPE.RECT, "left": 2, "top": 3, "right": 12, "bottom": 15}
    points = ImagejRoi.frompoints([[5, 6], [7, 8]], name="points")
    points.roitype = ROI_TYPE.POINT
    oval = ImagejRoi(**box | {"roitype": ROI_TYPE.OVAL}, name="Ignore-1")
    roiwrite(directory / "x.zip", [ImagejRoi(**box, group=3, name="a"), oval, points])
    assert summarize_shapes(directory / "x.zip") == [
        ("box", "group 3", True, [2, 3, 10, 12]),
        ("outline", "Ignore", False, [2, 3, 10, 12]),
        ("point", "", True, [5.5, 6.5, 0, 0]),
        ("point", "", True, [7.5, 8.5, 0, 0]),
    ]


@pytest.mark.parametrize("object_type", ["annotation", "detection"])
def test_qupath_classes_are_kept_and_tiles_and_cores_are_not(directory, object_type):
    features = [
        create_feature(shapely.Polygon([(0, 0), (9, 0), (0, 9)]), object_type, "Tumor"),
        create_feature(shapely.box(20, 20, 30, 30), class_name="Ignore*"),
        *(create_feature(shapely.box(0, 0, 50, 50), other) for other in ("tile", "tmaCore")),
    ]
    (directory / "x.geojson").write_text(json.dumps(features))
    expected = [("outline", "Tumor", True, [0, 0, 9, 9]), ("box", "Ignore*", False, [20, 20, 10, 10])]
    assert summarize_shapes(directory / "x.geojson") == expected
    assert io.read_boxes(directory / "x.geojson", (60, 80)).tolist() == [[0, 0, 9, 9]]


def test_annotated_regions_have_unique_names_and_exclude_ignored_areas(directory):
    features = [
        create_feature(shapely.box(0, 0, 10, 10), class_name="Tumor", name="core"),
        create_feature(shapely.box(5, 5, 30, 30), class_name="Ignore*"),
        create_feature(shapely.box(40, 0, 50, 10), class_name="Stroma"),
        create_feature(shapely.box(0, 0, 80, 60), "tmaCore"),
    ]
    (directory / "x.geojson").write_text(json.dumps(features))
    regions = io.read_annotated_regions(directory / "x.geojson")
    assert [(region.name, region.classification) for region in regions] == [("core", "Tumor"), ("region #2", "Stroma")]
    assert np.sum(io.read_region(directory / "x.geojson", (60, 80))) == 175
    assert io.read_annotated_regions(directory / "x.tif") == []


def test_a_qupath_object_without_a_plane_is_on_the_first(tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", STACK, imagej=True, metadata={"axes": "TZYX"})
    box = shapely.box(0, 0, 9, 9)
    (tmp_path / "x.geojson").write_text(json.dumps([create_feature(box), create_feature(box, z=2, t=1)]))
    examples = io.read_examples(tmp_path / "x.geojson", selection=io.Selection(z="planes"))
    assert np.array_equal(examples.images, [STACK[0, 0], STACK[1, 2]])


@pytest.mark.parametrize("suffix", ["geojson", "zip"])
@pytest.mark.parametrize("axes", ["TZYX", "TYX", "ZYX"])
def test_exports_are_read_back_on_their_frame(tmp_path, suffix, axes):
    tifffile.imwrite(tmp_path / "x.tif", STACK if len(axes) == 4 else STACK[1], imagej=True, metadata={"axes": axes})
    selection = io.Selection(z="planes")
    with io.open_image(tmp_path / "x.tif") as file:
        position = io.frames(file, selection)[-2].position
    write = io.write_geojson if suffix == "geojson" else io.write_rois
    write(tmp_path / f"x.{suffix}", np.ones((9, 9), int), position=position)
    assert np.array_equal(io.read_examples(tmp_path / f"x.{suffix}", selection=selection).images, [STACK[1, 1]])


@given(arrays.arrays(np.uint8, (2, 5, 6), elements=st.sampled_from([0, 3, 9])).filter(lambda a: {3, 9} <= set(a.flat)))
def test_outlines_of_a_label_image_rasterize_to_it(tmp_path_factory, labels):
    directory = tmp_path_factory.mktemp("labels")
    io.write_labels(directory / "x.tif", STACK[0, :2, :5, :6])
    io.write_labels(directory / "x_labels.tif", labels)
    drawn = np.zeros_like(labels)
    for shape in io.read_annotations(directory / "x_labels.tif")[0].shapes:
        drawn[shape.plane, shape.rasterize(0, 0, 5, 6)] += int(shape.name)
    assert np.array_equal(drawn, labels)


def test_a_table_past_the_limit_is_refused_before_its_cells_are_parsed(directory):
    (directory / "x.csv").write_text("x,y,width,height\n" + "not,a,number,here\n" * 10_001)
    with pytest.raises(NucsegError, match="more rows than the limit of 10,000"):
        io.read_examples(directory / "x.csv")
