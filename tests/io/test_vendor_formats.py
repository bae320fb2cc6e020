from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from vendor_files import write_czi, write_lif

from nucseg import NucsegError, io

pytest.importorskip("czifile")
pytest.importorskip("liffile")

VALUES = np.random.default_rng(0).integers(1, 256, (4, 24, 32), dtype=np.uint8)


def read_scene(path):
    with io.open_image(path) as file:
        return file.scenes[0], file.scenes[0].pixels[...]


def test_czi_mosaics_are_read_by_region_from_threads(tmp_path):
    corners = [(-5, 100), (-5, 126), (15, 100)]
    blocks = [
        {"pixels": VALUES[index] // (c + 1), "Y": y, "X": x, "M": index, "C": c}
        for c in range(2)
        for index, (y, x) in enumerate(corners)
    ]
    write_czi(tmp_path / "x.czi", blocks[::-1], channel_names=["GFP", "DAPI"])
    expected = np.zeros((2, 44, 58), np.uint8)
    for block in blocks:
        expected[block["C"], block["Y"] + 5 :, block["X"] - 100 :][:24, :32] = block["pixels"]
    windows = [..., np.s_[1, 10:30, 20:40], np.s_[:, 30:, 40:], np.s_[0, 3]] * 4
    with io.open_image(tmp_path / "x.czi") as file, ThreadPoolExecutor(4) as pool:
        (scene,) = file.scenes
        for window, values in zip(windows, pool.map(scene.pixels.__getitem__, windows), strict=True):
            assert np.array_equal(values, expected[window])
    assert (scene.axes, scene.channels, scene.calibration.pixel_size) == ("CYX", ("GFP", "DAPI"), 0.5)


def test_czi_rgb_scenes(tmp_path):
    rgb = np.moveaxis(VALUES[:3], 0, -1)
    write_czi(tmp_path / "x.czi", [{"pixels": rgb, "S": 0}, {"pixels": ~rgb, "S": 1, "X": 500}])
    with io.open_image(tmp_path / "x.czi") as file:
        assert np.array_equal([frame.pixels for frame in io.frames(file)], [rgb, ~rgb])


def test_invalid_czi_pixels_do_not_cover_valid_ones(tmp_path):
    mask = np.indices((24, 32)).sum(0) % 3 == 0
    write_czi(tmp_path / "x.czi", [{"pixels": VALUES[0, :, :16]}, {"pixels": VALUES[1], "M": 1, "mask": mask}])
    assert np.array_equal(
        read_scene(tmp_path / "x.czi")[1], np.where(mask, VALUES[1], VALUES[0] * (np.arange(32) < 16))
    )


def test_czi_subblocks_are_resampled_to_their_logical_size(tmp_path):
    stored = [VALUES[0], VALUES[1, ::2, ::2], VALUES[2, ::4], VALUES[3].repeat(2, 0).repeat(2, 1)]
    blocks = [{"pixels": pixels, "size": (24, 32), "C": c} for c, pixels in enumerate(stored)]
    write_czi(tmp_path / "x.czi", [*blocks, {"pixels": VALUES[0, ::2, ::2] * 0, "size": (24, 32), "pyramid": 1}])
    scene, values = read_scene(tmp_path / "x.czi")
    assert np.array_equal(values, [VALUES[0], stored[1].repeat(2, 0).repeat(2, 1), stored[2].repeat(4, 0), VALUES[3]])
    assert not scene.warnings


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"part": 1}, r"more planes are in x\(1\)\.czi"),
        ({"size": (48, 64), "pyramid": 1}, "plane Z=1 is stored only as a pyramid level"),
        ({"Z": 900_000}, "2 of its 900,001 planes"),
        ({"size": (36, 48)}, "plane Z=1 .* do not divide"),
    ],
)
def test_unreadable_czi_planes_are_named(tmp_path, block, message):
    write_czi(tmp_path / "x.czi", [{"pixels": VALUES[0]}, {"pixels": VALUES[1], "Z": 1, **block}])
    with pytest.raises(NucsegError, match=message):
        io.open_image(tmp_path / "x.czi")


def test_each_file_of_a_multi_file_czi_is_refused_but_a_copy_is_not(tmp_path):
    write_czi(tmp_path / "x.czi", [{"pixels": VALUES[0]}])
    write_czi(tmp_path / "x(1).czi", [{"pixels": VALUES[0]}])
    assert np.array_equal(io.read_image(tmp_path / "x.czi"), VALUES[0])
    write_czi(tmp_path / "x(1).czi", [{"pixels": VALUES[1], "Z": 1, "part": 1}], file_part=1)
    for name in ("x.czi", "x(1).czi"):
        with pytest.raises(NucsegError, match="multi-file CZI"):
            io.open_image(tmp_path / name)


def test_czi_planes_that_were_not_acquired_are_reported(tmp_path):
    write_czi(tmp_path / "x.czi", [{"pixels": VALUES[0], "C": c, "Z": z} for c, z in ((0, 0), (0, 1), (1, 0))])
    scene, values = read_scene(tmp_path / "x.czi")
    assert "1 of its 4 planes" in scene.warnings[0] and values.any((2, 3)).tolist() == [[True, True], [True, False]]


@pytest.mark.parametrize("padding", [0, 1, 3])
@pytest.mark.parametrize("tags", [(3, 2, 1), (1, 2, 3), (0,)])
def test_lif_rows_may_be_padded(tmp_path, padding, tags):
    expected = np.moveaxis(VALUES[: len(tags), :, :31], 0, -1)
    rows = np.pad((expected[..., ::-1] if tags[0] == 3 else expected).reshape(24, -1), ((0, 0), (0, padding)))
    dimensions = [(1, 31, len(tags)), (2, 24, rows.shape[1])]
    write_lif(tmp_path / "x.lif", rows.tobytes(), [(tag, offset) for offset, tag in enumerate(tags)], dimensions)
    assert np.array_equal(io.read_image(tmp_path / "x.lif"), expected.squeeze())
    write_lif(tmp_path / "x.lif", rows[:-1].tobytes(), [(tag, offset) for offset, tag in enumerate(tags)], dimensions)
    with pytest.raises(NucsegError, match=r"x\.lif: the file is damaged"):
        io.read_image(tmp_path / "x.lif")


def test_lif_channels_of_a_sequential_scan_are_named_by_their_active_detectors(tmp_path):
    def create_setting(active):
        dyes = {1: "Leica/DAPI", 2: "Leica/ALEXA 488", 3: "Leica/Cy5"}
        items = (
            f'<MultiBand Channel="{channel}" DyeName="{dye}"/>'
            f'<Detector Channel="{channel}" IsActive="{int(channel in active)}"/>'
            for channel, dye in dyes.items()
        )
        return f"<ATLConfocalSettingDefinition>{''.join(items)}</ATLConfocalSettingDefinition>"

    attachment = (
        f'<Attachment Name="HardwareSetting">{create_setting([1, 2, 3])}<LDM_Block_Sequential>'
        f"<LDM_Block_Sequential_List>{create_setting([2, 3])}{create_setting([1])}</LDM_Block_Sequential_List>"
        "</LDM_Block_Sequential></Attachment>"
    )
    channels = [(0, index * VALUES[0].size) for index in range(3)]
    write_lif(tmp_path / "x.lif", VALUES[:3].tobytes(), channels, [(1, 32, 1), (2, 24, 32)], attachment)
    scene, _ = read_scene(tmp_path / "x.lif")
    assert scene.channels == ("ALEXA 488", "Cy5", "DAPI") and scene.calibration.pixel_size == pytest.approx(0.5)
    assert np.array_equal(io.read_image(tmp_path / "x.lif"), VALUES[2])
