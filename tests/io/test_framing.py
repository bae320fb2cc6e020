import numpy as np
import pytest
import tifffile
from PIL import Image

from nucseg import NucsegError, io

STACK = np.random.default_rng(0).integers(1, 250, (5, 40, 50), dtype=np.uint8)


@pytest.fixture
def read_frames(tmp_path):
    """Return a function that writes a TIFF, and returns the pixels of its frames and the frames."""

    def read(values, selection=None, **options):
        tifffile.imwrite(tmp_path / "x.tif", values, **options)
        with io.open_image(tmp_path / "x.tif") as file:
            frames = io.frames(file, io.Selection(**selection or {}))
            for frame in frames:
                assert np.array_equal(frame.read()[0], frame.pixels)
            return np.stack([frame.read()[0] for frame in frames]), frames

    return read


def create_ome_options(axes, names=None):
    return {"ome": True, "photometric": "minisblack", "metadata": {"axes": axes, "Channel": {"Name": names or []}}}


@pytest.mark.parametrize("count", [3, 5])
@pytest.mark.parametrize("dialect", [{"imagej": True}, {"ome": True}, {}])
def test_tagged_axes_are_used(read_frames, count, dialect):
    values = STACK[:count]

    def read(axes, /, **selection):
        return read_frames(values, selection, photometric="minisblack", metadata={"axes": axes}, **dialect)

    pixels, (frame,) = read("ZYX")
    assert frame.is_volume and np.array_equal(pixels[0], values) and "axes ZYX" in frame.choice
    pixels, frames = read("TYX")
    assert np.array_equal(pixels, values) and (frames[1].name, frames[1].position) == ("t2", {"time": 2})
    with pytest.raises(NucsegError, match=r"x\.tif: .*channel from 1, 2, 3"):
        read("CYX")
    assert np.array_equal(read("CYX", channel=2)[0][0], values[1])
    assert np.array_equal(read("CYX", axes="tyx")[0], values)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_untagged_axes_are_an_error_until_an_option_names_them(read_frames, count):
    values = STACK[:count]
    with pytest.raises(NucsegError, match=r"axes ZYX for a z-stack, CYX for channels"):
        read_frames(values)
    assert read_frames(values, {"axes": "ZYX"})[1][0].is_volume
    assert np.array_equal(read_frames(values, {"channel": "2"})[0][0], values[1])
    assert np.array_equal(read_frames(values, {"z": "max"})[0][0], values.max(0))
    with pytest.raises(NucsegError, match="does not fit"):
        read_frames(values, {"axes": "YX"})


def test_a_last_axis_of_channels(read_frames):
    values = np.moveaxis(STACK, 0, -1)
    pixels, (frame,) = read_frames(values[..., :3])
    assert frame.is_rgb and frame.channel_names == ("red", "green", "blue")
    assert np.array_equal(pixels[0], values[..., :3])
    for selection in ({"channel": "Blue"}, {"channel": "b"}, {"axes": "YXC", "channel": 3}):
        assert np.array_equal(read_frames(values[..., :3], selection)[0][0], STACK[2])
    with pytest.raises(NucsegError, match="YXC for channels"):
        read_frames(values)
    assert np.array_equal(read_frames(values, {"channel": 5})[0][0], STACK[4])


@pytest.mark.parametrize("alpha", [[], [np.full_like(STACK[0], 255)]])
def test_grey_stored_as_rgb(read_frames, alpha):
    pixels, (frame,) = read_frames(np.dstack([STACK[0]] * 3 + alpha))
    assert np.array_equal(pixels[0], STACK[0]) and frame.channels.shape[-1] == 1
    assert "grey stored as RGB" in frame.choice


def test_color_outside_the_center_window_is_detected(read_frames):
    values = np.zeros((600, 600, 3), np.uint8)
    values[0, 0] = (0, 0, 9)
    assert "channel blue" in read_frames(values)[1][0].choice
    values[-1, -1] = (9, 0, 0)
    assert read_frames(values)[1][0].is_rgb


@pytest.mark.parametrize(
    ("names", "index"),
    [
        (["GFP", "Hoechst 33342", "gH2AX"], 1),
        (["DAPI Class", "nuclear marker", "dapi"], 2),
        (["mCherry-H2B", "EdU", "Brightfield"], 0),
        (["DAPI", "DAPI", "GFP"], 0),
    ],
)
def test_a_nuclear_stain_is_chosen_by_name(read_frames, names, index):
    pixels, (frame,) = read_frames(STACK[:3], **create_ome_options("CYX", names))
    assert np.array_equal(pixels[0], STACK[index]) and names[index] in frame.choice
    assert len(set(frame.channel_names)) == 3


def test_channels_by_name_or_number(read_frames):
    options = create_ome_options("CYX", ["488", "Alexa 568", "Alexa 647"])
    for requested, index in (("488", 0), ("alexa 647", 2), ("568", 1), (3, 2), ("2", 1)):
        assert np.array_equal(read_frames(STACK[:3], {"channel": requested}, **options)[0][0], STACK[index])
    for requested in (None, "Alexa", 0, 4, "DAPI", ""):
        with pytest.raises(NucsegError, match=r"1 \(488\), 2 \(Alexa 568\), 3 \(Alexa 647\)"):
            read_frames(STACK[:3], {"channel": requested}, **options)


def test_a_hyperstack_by_volume_projection_and_plane(read_frames):
    values = STACK.reshape(2, 10, 2, 10, 25)
    options = {"imagej": True, "resolution": (2, 2), "metadata": {"axes": "TZCYX", "unit": "um", "spacing": 3}}
    pixels, frames = read_frames(values, {"channel": 2}, **options)
    assert np.array_equal(pixels, values[:, :, 1]) and frames[0].calibration.spacing == (3, 0.5, 0.5)
    for mode, project in (("max", np.max), ("mean", np.mean)):
        assert np.allclose(read_frames(values, {"channel": 2, "z": mode}, **options)[0], project(values[:, :, 1], 1))
    pixels, frames = read_frames(values, {"channel": 1, "z": "planes", "pixel_size": 0.1}, **options)
    assert np.array_equal(pixels, values[:, :, 0].reshape(20, 10, 25))
    assert (frames[11].name, frames[11].calibration) == ("t2_z02", io.Calibration(0.1, 0.1))


def test_scenes_are_frames_but_thumbnails_are_not(tmp_path):
    with tifffile.TiffWriter(tmp_path / "x.tif") as writer:
        writer.write(STACK[0], metadata=None)
        writer.write(STACK[0, ::2, ::2], subfiletype=1, metadata=None)
        writer.write(STACK[1, :30], metadata=None)
    with io.open_image(tmp_path / "x.tif") as file:
        assert [(frame.name, frame.shape) for frame in io.frames(file)] == [("s1", (40, 50)), ("s2", (30, 50))]
    with pytest.raises(NucsegError, match="expected one image"):
        io.read_image(tmp_path / "x.tif")


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_palette_is_applied_unless_it_only_tints(tmp_path, suffix):
    ramp = np.arange(256, dtype=np.uint8)
    shuffled = np.random.default_rng(0).integers(0, 256, (256, 3), dtype=np.uint8)
    cases = [
        (np.outer(ramp, [0, 0, 1]), STACK[0]),
        (np.outer(~ramp, [1, 1, 1]), ~STACK[0]),
        (shuffled, shuffled[STACK[0]]),
    ]
    for palette, expected in cases:
        image = Image.fromarray(STACK[0])
        image.putpalette(palette.astype(np.uint8).tobytes())
        image.save(tmp_path / f"x.{suffix}")
        assert np.array_equal(io.read_image(tmp_path / f"x.{suffix}"), expected)
        assert np.array_equal(io.read_labels(tmp_path / f"x.{suffix}"), STACK[0])


@pytest.mark.parametrize("selection", [{"axes": "ZZYX"}, {"axes": "AB"}, {"z": "top"}, {"pixel_size": 0}])
def test_invalid_selections_are_refused(selection):
    with pytest.raises(NucsegError):
        io.Selection(**selection)


def test_size_spellings_are_parsed():
    for text in ("12um", "12 µm", "12 \u03bcm", " 12,0 Microns", "12000nm", "24", "24 px", 24):
        assert io.parse_length(text).to_pixels(0.5) == pytest.approx(24)
    for text in ("50um2", "50 µm²", "50 um^2", "200"):
        assert io.parse_area(text).to_pixels(0.5) == 200
    assert io.parse_area("1um3").to_pixels(0.5) == 8
    assert {io.parse_pixel_size(text) for text in ("0.5", "0,5 µm/px", "500 nm")} == {0.5}
    for text in ("", "um", "-3", "nan", "12 ms", "12um2", "1,200"):
        with pytest.raises(NucsegError):
            io.parse_length(text)
    with pytest.raises(NucsegError, match="pixel_size"):
        io.parse_length("12um").to_pixels(None)
