"""Check the readers on real files: ``python bench/check_formats.py DIRECTORY``.

The directory holds files as microscopes and tools save them, and ``expected.json`` with what each format's reference
reader reports. A check whose files are absent fails. The exit status is the number of failed checks.
"""

import argparse
import json
import shutil
import sys
import tempfile
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from nucseg import NucsegError, NucsegWarning, io

# File name: frame count, shape of the pixels to segment, and a part of the description.
DEFAULT_FRAMES = {
    "nikon_multichannel.nd2": (1, (256, 256), "channel 2 of 4 (DAPI)"),
    "nikon_timelapse.nd2": (53, (64, 64), "axes TYX"),
    "zeiss_4c_5z.czi": (1, (5, 32, 32), "channel 4 of 4 (DAPI)"),
    "zeiss_two_scenes.czi": (2, (2, 251, 251), "scene 1"),
    "ome_cyx_labels.ome.tiff": (1, (2508, 2500), "channel 1 of 5 (DAPI)"),
    "ome_czyx_cells3d.tiff": (1, (60, 66, 85), "(nuclei)"),
    "bioformats2raw_v04.ome.zarr": (1, (6, 263, 263), "z step 3 um"),
    "rgba_grey_content.png": (1, (256, 256), "grey stored as RGB"),
    "palette_colour.png": (1, (10, 10, 3), "RGB colour"),
    "packbits_8bit.tif": (1, (512, 512), "no pixel size"),
    "palette_image.tif": (1, (1040, 1388), "no pixel size"),
    "lzw_rgb.tif": (1, (1440, 1920), "no pixel size"),
}


@contextmanager
def expect_error(text: str) -> Iterator[None]:
    try:
        yield
    except NucsegError as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no error that mentions {text!r}")


def load_expected(directory: Path) -> dict:
    return json.loads((directory / "expected.json").read_text())


def assert_statistics(values: np.ndarray, entry: dict, name: str) -> None:
    assert (values.dtype, values.min(), values.max()) == (entry["dtype"], entry["min"], entry["max"]), name
    assert np.isclose(values.sum(dtype=float), entry["sum"], rtol=1e-12, atol=0), name


def get_expected_pixel_sizes(entry: dict) -> dict[str, float]:
    sizes = entry["pixel_size"] or {}
    if "scale" in sizes:
        scales = zip(entry["axes"].lower(), sizes["scale"], sizes["units"], strict=True)
        return {axis: scale for axis, scale, unit in scales if unit == "micrometer"}
    return {key.removeprefix("PhysicalSize").lower(): size for key, size in sizes.items() if key != "unit"}


def check_pixels_and_metadata(directory: Path, scratch: Path) -> None:
    images = {name: entry for name, entry in load_expected(directory).items() if io.is_image(directory / name)}
    assert images
    for name, entry in images.items():
        with io.open_image(directory / name) as file:
            entries = entry.get("images") or [entry] * len(entry.get("scenes_yx", [0]))
            for scene, expected in zip(file.scenes, entries, strict=True):
                values = np.asarray(scene.pixels)
                if "scenes_yx" in expected:
                    sizes = zip(expected["axes"], expected["shape"], strict=True)
                    assert scene.sizes == {axis: size for axis, size in sizes if size > 1}, name
                    if scene is file.scenes[0]:
                        assert_statistics(values[(0,) * (values.ndim - 2)], expected["first_plane"], name)
                else:
                    assert (scene.axes, list(scene.shape)) == (expected["axes"], expected["shape"]), name
                    assert_statistics(values, expected, name)
                window = tuple(slice(length // 3, length // 2 + 1) for length in scene.shape)
                assert np.array_equal(scene.pixels[window], values[window]), name
                assert list(scene.channels) == expected.get("channels", list(scene.channels)), name
                if "pixel_size" in expected:
                    pixel_sizes = get_expected_pixel_sizes(expected)
                    for axis in {*pixel_sizes, "x"} & set(scene.axes.lower()):
                        assert np.isclose(getattr(scene.calibration, axis) or 0, pixel_sizes.get(axis, 0)), name


def check_default_frames(directory: Path, scratch: Path) -> None:
    for name, (count, shape, description) in DEFAULT_FRAMES.items():
        with io.open_image(directory / name) as file:
            frames = io.frames(file)
            assert (len(frames), frames[-1].read()[0].shape) == (count, shape), name
            assert description in frames[0].choice, name


def check_xz_scenes_are_reported(directory: Path, scratch: Path) -> None:
    with io.open_image(directory / "leica_xz.lif") as file:
        (frame,) = io.frames(file, io.Selection(channel="TRITC"))
        assert np.array_equal(frame.pixels, file.scenes[1].pixels[:, 1].transpose(1, 0, 2))
    assert [line.partition(" holds no XY")[0] for line in frame.warnings] == ["scene 1 (xzt)", "scene 3 (xz)"]


def check_truncated_files_are_refused(directory: Path, scratch: Path) -> None:
    for path in filter(Path.is_file, filter(io.is_image, directory.iterdir())):
        data = path.read_bytes()
        (scratch / path.name).write_bytes(data[: len(data) * 6 // 10])
        with expect_error(path.name), io.open_image(scratch / path.name) as file:
            for scene in file.scenes:
                np.asarray(scene.pixels)


def check_corrupt_jpeg_is_refused(directory: Path, scratch: Path) -> None:
    data = np.fromfile(directory / "camera_colour.jpg", np.uint8)
    data[len(data) * 3 // 8 : len(data) * 5 // 8] = 0
    data.tofile(scratch / "zeroed.jpg")
    with expect_error("zeroed.jpg: the file is damaged"):
        io.read_image(scratch / "zeroed.jpg")


def check_missing_nd2_frames_are_refused(directory: Path, scratch: Path) -> None:
    for damage in ("unlisted", "beyond the end", "zeroed header", "black pixels"):
        data = bytearray((directory / "nikon_timelapse.nd2").read_bytes())
        key = b"ImageDataSeq|17!"
        entry = data.rindex(key) + len(key)
        start = int.from_bytes(data[entry : entry + 8], "little")
        if damage == "unlisted":
            data[entry - len(key)] = ord("X")
        elif damage == "beyond the end":
            data[entry : entry + 8] = len(data).to_bytes(8, "little")
        else:
            first, stop = start + 4096 * (damage == "black pixels"), start + 4096 + 64 * 64 * 2
            data[first:stop] = bytes(stop - first)
        (scratch / "x.nd2").write_bytes(data)
        with io.open_image(scratch / "x.nd2") as file:
            frames = io.frames(file)
            assert frames[16].pixels[...].any()
            if damage == "black pixels":
                assert not frames[17].pixels[...].any()
            else:
                with expect_error("frame 18 of 53 is missing"):
                    frames[17].read()


def check_imagej_exports_agree(directory: Path, scratch: Path) -> None:
    image, generated = directory / "imagej_yx_calibrated.tif", directory / "generated"
    boxes = [io.read_examples(path, image).boxes[0] for path in generated.iterdir()]
    assert len(boxes) == 4 and len(boxes[0]) == 17 and boxes[0][0].tolist() == [66, 0, 24, 5]
    assert all(np.array_equal(other, boxes[0]) for other in boxes)
    assert io.read_examples(generated / "Results_calibrated.csv").paths[0].samefile(image)
    labels = io.read_labels(generated / "count_mask.tif")
    assert np.array_equal(io.read_region(generated / "RoiSet.zip", labels.shape), labels > 0)


def check_annotation_files(directory: Path, scratch: Path) -> None:
    counts = {"qupath_annotations.geojson": 6, "qupath_cells.geojson": 121, "napari_shapes.csv": 1}
    assert {name: len(io.read_boxes(directory / name, (9999, 9999))) for name in counts} == counts
    regions = io.read_annotated_regions(directory / "qupath_annotations.geojson")
    assert {region.classification for region in regions} == {"class_1", "class_2"}
    for name, entry in load_expected(directory).items():
        if name.endswith(".roi") and set(entry["types"]) & {"POINT", "LINE"}:
            with expect_error("only points or lines"):
                io.read_boxes(directory / name, (999, 999))
        elif name.endswith(".roi"):
            ((x, y, width, height),) = io.read_boxes(directory / name, (999, 999))
            assert np.allclose([x, y, x + width, y + height], entry["first_ltrb"], atol=0.6), name
    with expect_error("Bounding rectangle"):
        io.read_boxes(directory / "imagej_results_semicolon_no_bbox.csv", (999, 999))
    with expect_error("only points or lines"):
        io.read_boxes(directory / "napari_points.csv", (999, 999))
    renamed = shutil.copy(directory / "imagej_with_overlay_rois.tif", scratch / "µ 1.TIF")
    assert io.read_examples(renamed).boxes[0][0].tolist() == [4, 28, 12, 10]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    warnings.simplefilter("ignore", NucsegWarning)
    failure_count = 0
    for name, check in globals().copy().items():
        if name.startswith("check_"):
            with tempfile.TemporaryDirectory() as scratch:
                try:
                    check(directory, Path(scratch))
                    print(f"ok      {name}")
                except Exception:
                    failure_count += 1
                    print(f"FAILED  {name}\n{traceback.format_exc()}")
    return failure_count


if __name__ == "__main__":
    sys.exit(main())
