import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import nucseg
from nucseg import simulation
from nucseg.analysis import MeasurementOptions, measure_objects
from nucseg.core.objects import Objects


def draw_discs(shape, discs, spacing=1):
    """Label each (*centre, radius) in turn."""
    positions = np.moveaxis(np.indices(shape), 0, -1) * spacing
    labels = np.zeros(shape, np.int32)
    for label, (*centre, radius) in enumerate(discs, 1):
        labels[np.linalg.norm(positions - centre, axis=-1) <= radius] = label
    return labels


@pytest.mark.parametrize("illumination", ["flat", "ramp", "vignette"])
@pytest.mark.parametrize("cytoplasm_width", [0, 14])
def test_background_follows_illumination_and_ignores_cytoplasm(illumination, cytoplasm_width):
    labels = nucseg.simulate((300, 400), coverage=0.12, diameter=20)[1]
    y, x = np.mgrid[-1:1:300j, -1:1:400j]
    background = 500 + {"flat": 0 * x, "ramp": 120 * x + 40 * y, "vignette": -90 * (x * x + y * y)}[illumination]
    cytoplasm = 300 * (ndimage.distance_transform_edt(labels == 0) <= cytoplasm_width)
    image = background + np.where(labels, 1000, cytoplasm) + np.random.default_rng(0).normal(0, 20, labels.shape)
    table = nucseg.measure(labels, image)
    assert np.abs(table["background_c1"] - nucseg.measure(labels, background)["mean_c1"]).mean() < 5
    assert table["background_noise_c1"] == pytest.approx(20, rel=0.1)
    assert table["corrected_sum_c1"] == pytest.approx(1000 * table["area_px"], rel=0.04)


def test_zero_padding_is_not_background():
    image, labels = nucseg.simulate((200, 200), uneven_light=0, noise=0.01)
    table = nucseg.measure(np.pad(labels, ((0, 0), (0, 60))), np.pad(image, ((0, 0), (0, 60))))
    assert table["background_c1"] == pytest.approx(400, abs=5)


def test_background_is_nan_without_background_pixels():
    table = nucseg.measure(np.ones((8, 8), int), np.ones((8, 8)), ring=2, spots=0, micronuclei=True, positive="c1")
    assert np.isnan([table["background_c1"], table["ring_mean_c1"]]).all()
    assert table["class"].tolist() == [""]


@pytest.mark.parametrize("ratio", [0.7, 4.7])
def test_nuclear_ring_ratio(ratio):
    image, labels = simulation.simulate_translocation(ratio=ratio)
    table = nucseg.measure(labels, image, channel_names=["DNA", "GFP"], ring=4)
    assert np.median(table["nuclear_ring_ratio_GFP"]) == pytest.approx(ratio, rel=0.08)


def test_rings_are_divided_equally_and_exclude_filtered_nuclei():
    labels = draw_discs((50, 70), [(25, 23, 10), (25, 47, 10)])
    table = nucseg.measure(labels, 100 * labels, ring=6)
    assert table["ring_area_px"][0] == table["ring_area_px"][1]
    assert table["ring_mean_c1"].tolist() == [0, 0]
    filtered = nucseg.measure(labels == 2, 100 * labels, ring=6, context_labels=labels)
    assert (filtered["ring_area_px"], filtered["ring_mean_c1"]) == (table["ring_area_px"][1], 0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_count": 0},
        {"min_count": 25},
        {"noise": 0, "diffuse": 0},
        {"spot_sigma": 2.5, "diameter": 90},
        {"shape": (20, 96, 96), "diameter": 36},
    ],
)
def test_spot_counts(options):
    image, labels, counts = simulation.simulate_foci(**{"shape": (256, 256)} | options)
    spacing = (3, 1, 1) if labels.ndim == 3 else None
    table = nucseg.measure(labels, image, channel_names=["DNA", "H2AX"], spots="h2ax", spacing=spacing)
    assert np.abs(table["spot_count_H2AX"] - counts).mean() <= 1


def test_spot_counts_do_not_depend_on_gain_offset_or_missing_pixels():
    image, labels, _ = simulation.simulate_foci((200, 200))
    scaled = image[1] / 65535 + 3
    scaled[0, 0] = np.nan
    first, second = (nucseg.measure(labels, plane, spots=0)["spot_count_c1"] for plane in (image[1], scaled))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("labelled_count", [3, 5, 7])
@pytest.mark.parametrize("ndim", [2, 3])
def test_micronuclei_are_counted_for_their_nucleus_whether_labelled_or_not(labelled_count, ndim):
    nuclei = [(30, 40, 40, 20), (30, 45, 110, 22), (30, 110, 50, 19)]
    micronuclei = [(30, 40, 67, 4), (30, 12, 40, 3.5), (30, 74, 110, 5), (30, 130, 160, 4)]  # the last is too far
    spacing = (2, 1, 1)[-ndim:]
    bodies = draw_discs((30, 150, 180)[-ndim:], [disc[-ndim - 1 :] for disc in nuclei + micronuclei], spacing)
    dna = ndimage.gaussian_filter(1000.0 * (bodies > 0), 0.8) + np.random.default_rng(0).normal(200, 20, bodies.shape)
    labels = bodies * (bodies <= labelled_count)
    table = nucseg.measure(labels, np.stack([0 * dna, dna]), micronuclei=True, spacing=spacing)
    expected = {1: 2, 2: 1, 3: 0} | ({7: 0} if labelled_count == 7 else {})
    assert dict(zip(table["id"], table["micronucleus_count"], strict=True)) == expected


def test_unlabelled_nuclei_and_noise_are_not_micronuclei():
    image, labels = nucseg.simulate((256, 256), diameter=30)
    assert nucseg.measure(labels * (labels % 3 > 0), image, micronuclei=True)["micronucleus_count"].sum() == 0


@pytest.mark.parametrize(("dtype", "white_level"), [(np.uint8, 255), (np.uint16, 4095), (float, 1)])
def test_optical_densities_invert_the_stain_mixture(dtype, white_level):
    labels = draw_discs((40, 80), [(20, 20, 9), (20, 60, 9)])
    vectors = np.array([[0.65, 0.70, 0.29], [0.27, 0.57, 0.78]])
    densities = np.array([[0, 0], [0.5, 0], [0.2, 0.7]]) @ (vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    table = nucseg.measure(labels, (white_level * 10 ** -densities[labels]).astype(dtype), positive="DAB")
    assert table["od_haematoxylin"] == pytest.approx([0.5, 0.2], abs=0.01)
    assert table["od_dab"] == pytest.approx([0, 0.7], abs=0.01)
    assert table["class"].tolist() == ["negative", "3+"]


@pytest.mark.parametrize("fraction", [0, 0.07, 0.6, 1])
def test_percent_positive_and_h_score(fraction):
    image, labels, grades = simulation.simulate_ihc((256, 256), positive_fraction=fraction)
    summary = nucseg.summarize(nucseg.measure(labels, image), positive="dab")
    assert summary["percent_positive"] == pytest.approx(100 * np.mean(grades > 0))
    assert summary["h_score"] == pytest.approx(100 * grades.mean(), abs=5)


@pytest.mark.parametrize("shape", [(256, 256), (20, 128, 128)])
def test_a_window_gives_the_rows_of_the_whole_image(shape):
    image, labels, _ = simulation.simulate_foci(shape, diameter=24, max_count=3, anisotropy=2)
    expected = nucseg.measure(labels, image, ring=3)
    objects = Objects.from_labels(labels)
    rows = np.flatnonzero((objects.boxes[0][:, -2:] >= 50).all(1) & (objects.boxes[0][:, 0] >= 2))
    origin = (1, 26, 26)[-len(shape) :]
    window = tuple(slice(start, None) for start in origin)
    channels = np.moveaxis(image, 0, -1)[window]
    table = measure_objects(
        objects.take(rows), channels, MeasurementOptions(ring=3), origin=origin, context_labels=labels[window]
    )
    assert len(rows) > 2
    for name in ("x", "mean_c2", "on_border"):
        np.testing.assert_array_equal(table[name], expected[name][rows])
    assert table["ring_mean_c2"] + table["background_c2"] == pytest.approx(
        (expected["ring_mean_c2"] + expected["background_c2"])[rows], rel=0.01
    )


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::nucseg.NucsegWarning")
@settings(max_examples=60)
@given(
    st.integers(0, 10**6),
    st.lists(st.integers(1, 24), min_size=2, max_size=3),
    st.sampled_from(["?", "u1", ">u2", "i2", "i8", "f2", "f8"]),
)
def test_any_image_gives_a_rectangular_table(seed, shape, dtype):
    rng = np.random.default_rng(seed)
    labels = ndimage.label(ndimage.gaussian_filter(rng.normal(size=shape), 1) > rng.normal(0, 0.3))[0]
    image = (
        rng.integers(0, rng.choice([1, 2, 200]), (*shape, 3)) + rng.choice([0, 50]) * (labels > 0)[..., None]
    ).astype(dtype)
    if image.dtype.kind == "f":
        image[rng.random(shape) < rng.choice([0, 0.1, 1])] = rng.choice([np.nan, np.inf])
    options = {"ring": 3, "spots": 0, "micronuclei": True, "positive": "c2", "brightfield": (None, True)[seed % 2]}
    table = nucseg.measure(labels, image, channel_axis=-1, **options)
    assert {len(column) for column in table.values()} == {nucseg.summarize(table)["count"][0]}
    assert (table["spot_count_c1"] >= 0).all()


def test_no_nuclei_give_every_assay_column():
    image, labels, _ = simulation.simulate_ihc((96, 96))
    options = {"ring": 2, "spots": 0, "micronuclei": True, "positive": ["dab", "c1:5"]}
    assert list(nucseg.measure(0 * labels, image, **options)) == list(nucseg.measure(labels, image, **options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ring": 0}, "ring must be"),
        ({"ring": 4, "image": None}, "needs an image"),
        ({"spots": "GFP"}, "the channels are c1"),
        ({"spots": 1}, "spots=1 is not a channel"),
        ({"positive": "dab"}, "bright-field RGB"),
        ({"positive": "GFP"}, "the channels are c1"),
        ({"positive": "c1:3,2,1"}, "increasing"),
        ({"positive": "area_px"}, "needs a threshold"),
        ({"context_labels": np.ones((2, 2))}, "context_labels has shape"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(nucseg.NucsegError, match=message):
        nucseg.measure(**{"labels": np.eye(9), "image": np.eye(9)} | options)
