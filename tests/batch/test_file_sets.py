"""Images that span several TIFF files are counted once, and whole."""

import json
import struct

import numpy as np
import pytest
import tifffile
from plates import read_rows, read_statuses
from scenes import scene

from nucseg import NucsegError, io
from nucseg.batch import Options, run

BLANK = np.full((256, 256), 7, np.uint16)


def make_ome_xml(body, file=None):
    identity = f' UUID="urn:uuid:{file}"' * bool(file)
    return f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"{identity}>{body}</OME>'


def make_image_xml(files):
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0"><UUID FileName="{file}.ome.tif">urn:uuid:{file}</UUID></TiffData>'
        for c, file in enumerate(files)
    )
    channels = "".join(f'<Channel Name="{name}"/>' for name in ["GFP", "DAPI"][-len(files) :])
    return (
        '<Image><Pixels DimensionOrder="XYCZT" Type="uint16" PhysicalSizeX="0.5" SizeX="256" SizeY="256" '
        f'SizeC="{len(files)}" SizeZ="1" SizeT="1">{channels}{planes}</Pixels></Image>'
    )


def write_ome_set(directory, master=None):
    """Two wells with a file for each channel. With a `master`, only that file has the metadata."""
    directory.mkdir(exist_ok=True)
    whole = make_image_xml(["a0", "a1"]) + make_image_xml(["b0", "b1"])
    for file in ("a0", "a1", "b0", "b1"):
        body = whole if master in (None, f"{file}.ome.tif") else f'<BinaryOnly MetadataFile="{master}"/>'
        pixels = scene(ord(file[0])) if file.endswith("1") else BLANK
        tifffile.imwrite(directory / f"{file}.ome.tif", pixels, description=make_ome_xml(body, file), metadata=None)
    if master and master.endswith(".ome"):
        (directory / master).write_text(make_ome_xml(whole, "set"))
    return directory


@pytest.mark.parametrize("master", [None, "a0.ome.tif", "b1.ome.tif", "set.companion.ome"])
def test_ome_file_set_is_counted_once(tmp_path, master):
    images = write_ome_set(tmp_path / "in", master)
    for reused in (0, 2):
        result = run(images, tmp_path / "out", Options(report=True))
        assert (result.complete, result.nuclei, result.reused) == (True, 40, reused)
        assert read_statuses(tmp_path / "out") == {"a0": "ok", "a1": "part", "b0": "ok", "b1": "part"}
    summary = read_rows(result.summary)
    assert (summary[2]["pixel_size_um"], summary[3]["message"]) == ("0.5", "its planes are counted with b0.ome.tif")
    assert np.array_equal(io.read_image(images / "b0.ome.tif"), scene(ord("b")))


def test_incomplete_ome_file_set_fails(tmp_path):
    images = write_ome_set(tmp_path / "in")
    (images / "a1.ome.tif").unlink()
    (images / "b0.ome.tif").unlink()
    first, second = run(images, tmp_path / "out").outcomes
    assert (first.status, second.status) == ("failed", "failed")
    assert "a1.ome.tif" in first.message
    assert "b0.ome.tif" in second.message


def test_changed_companion_file_marks_image_outdated(tmp_path):
    images = write_ome_set(tmp_path / "in")
    run(images, tmp_path / "out")
    tifffile.memmap(images / "a1.ome.tif", page=0)[:] = 0
    outcomes = run(images, tmp_path / "out").outcomes
    assert [result.status for result in outcomes] == ["outdated", "part", "ok", "part"]
    assert "a1.ome.tif has changed" in outcomes[0].message


def test_copied_ome_metadata_reads_own_pixels(tmp_path):
    tifffile.imwrite(tmp_path / "x.ome.tif", BLANK, description=make_ome_xml(make_image_xml(["x"])), metadata=None)
    tifffile.imwrite(tmp_path / "y.ome.tif", scene(), description=make_ome_xml(make_image_xml(["x"])), metadata=None)
    assert np.array_equal(io.read_image(tmp_path / "y.ome.tif"), scene())
    tifffile.imwrite(
        tmp_path / "z.ome.tif", scene(), description=make_ome_xml(make_image_xml(["x", "y"])), metadata=None
    )
    with pytest.raises(NucsegError, match="other names"):
        io.open_image(tmp_path / "z.ome.tif")


def write_micro_manager(path, planes):
    """A stack of `planes`, by (channel, z, time, position), laid out as Micro-Manager does."""
    summary = {"MicroManagerVersion": "2.0", "Prefix": "x", "Frames": 2, "Positions": 2, "Channels": 2}
    summary = json.dumps(summary | {"ChNames": ["GFP", "DAPI"]}).encode().ljust(200)
    note = json.dumps({"PixelSizeUm": 0.325}).encode().ljust(32)
    step, index_at = 162 + BLANK.nbytes + len(note), 40 + len(summary)
    starts = [index_at + 8 + 20 * len(planes) + step * number for number in range(len(planes))]
    data = struct.pack("<2sH9I", b"II", 42, starts[0], 54773648, index_at, 0, 0, 0, 0, 2355492, len(summary)) + summary
    data += struct.pack("<2I", 3453623, len(planes))
    data += b"".join(struct.pack("<5I", *position, start) for position, start in zip(planes, starts, strict=True))
    for plane, start, following in zip(planes.values(), starts, [*starts[1:], 0], strict=True):
        numbers = {256: 256, 257: 256, 258: 16, 259: 1, 262: 1, 273: start + 162, 274: 1, 277: 1, 278: 256}
        numbers |= {279: plane.nbytes, 284: 1, 296: 3}
        data += struct.pack("<H", 13) + b"".join(struct.pack("<HHII", tag, 4, 1, n) for tag, n in numbers.items())
        data += struct.pack("<HHIII", 51123, 2, len(note), start + 162 + plane.nbytes, following)
        data += plane.astype("<u2").tobytes() + note
    path.write_bytes(data + bytes(200))


def test_each_position_of_a_micro_manager_set_is_counted_once(tmp_path):
    for name, position, times in (("Pos0", 0, [0, 1]), ("Pos1", 1, [0]), ("Pos1_1", 1, [1])):
        planes = {(c, 0, t, position): scene(2 * position + t) if c else BLANK for t in times for c in range(2)}
        write_micro_manager(tmp_path / f"x_MMStack_{name}.ome.tif", planes)
    result = run(tmp_path, tmp_path / "out")
    assert sorted((result.status, result.count) for result in result.outcomes) == [("ok", 40)] * 2 + [("part", None)]
    with io.open_image(tmp_path / "x_MMStack_Pos1.ome.tif") as file:
        last = io.frames(file)[-1]
        assert last.choice == "axes TCYX, channel 2 of 2 (DAPI) by its name, 0.325 um/px"
        assert np.array_equal(last.pixels[...], scene(3))
    cut = tmp_path / "x_MMStack_Pos0.ome.tif"
    (tmp_path / "x_MMStack_Pos1.ome.tif").write_bytes(b"a whole position does not depend on this file")
    assert run(cut, tmp_path / "alone").nuclei == 40
    cut.write_bytes(cut.read_bytes()[: -BLANK.nbytes])
    assert "missing" in run(cut, tmp_path / "cut").outcomes[0].message
