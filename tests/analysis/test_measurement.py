import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import disc_labels, scene
from scipy import ndimage
from skimage.measure import regionprops_table

import nucseg
import nucseg_core
from nucseg.analysis import intensities, shapes
from nucseg.core import objects

REFERENCE_COLUMNS = {
    "id": "label", "y": "centroid-0", "x": "centroid-1", "box_y": "bbox-0", "box_x": "bbox-1", "area_px": "area",
    "perimeter_px": "perimeter_crofton", "diameter_px": "equivalent_diameter_area",
    "major_axis_px": "axis_major_length", "minor_axis_px": "axis_minor_length", "eccentricity": "eccentricity",
    "solidity": "solidity", "mean_c1": "intensity_mean", "min_c1": "intensity_min",
    "max_c1": "intensity_max",
}  # fmt: skip


@pytest.mark.parametrize("variant", nucseg_core.VARIANTS)
@given(st.integers(0, 10**6), st.sampled_from(["u1", "u2", ">u2", "i4", "f4", "f8"]), st.sampled_from([1, 10**6]))
def test_columns_equal_scikit_image(variant, seed, dtype, stride):
    rng = np.random.default_rng(seed)
    labels = ndimage.label(ndimage.gaussian_filter(rng.normal(size=(30, 45)), seed % 3) > 0)[0]
    labels = np.where(labels, labels % 7 + 1, 0)
    image = rng.uniform(0, 255, labels.shape).astype(dtype)
    with pytest.MonkeyPatch.context() as patch:
        for module in (intensities, shapes, objects):
            patch.setattr(module, "kernel", nucseg_core.load("measurement", variant))
        table = nucseg.measure(labels * stride, image)
    expected = regionprops_table(
        labels, image.astype(float), {name.split("-")[0] for name in REFERENCE_COLUMNS.values()}
    )
    expected["label"] *= stride
    for column_name, reference_name in REFERENCE_COLUMNS.items():
        np.testing.assert_allclose(table[column_name], expected[reference_name], atol=1e-6, err_msg=column_name)
    values = [image[labels == label].astype(float) for label in table["id"] // stride]
    np.testing.assert_allclose(table["std_c1"], [part.std() for part in values], atol=1e-9)
    np.testing.assert_allclose(table["sum_c1"], [part.sum() for part in values])


def test_anisotropic_pixels_give_physical_sizes():
    y, x = np.ogrid[-50:50, -100:100]
    table = nucseg.measure(np.hypot(y, x / 2) < 40, pixel_size=(1, 0.5))
    assert table["area_um2"] == pytest.approx(np.pi * 40**2, rel=0.01)
    assert table["perimeter_um"] == pytest.approx(np.pi * 80, rel=0.01)
    assert table["major_axis_um"] == pytest.approx(table["minor_axis_um"], rel=0.01)
    assert table["circularity"] > 0.98
    assert table["x_um"] == 50


def test_orientation_is_anticlockwise_from_the_x_axis():
    masks = np.ones((1, 5)), np.eye(5)[::-1], np.ones((5, 1)), np.eye(5)
    assert [nucseg.measure(mask)["orientation_deg"][0] for mask in masks] == [0, 45, 90, -45]


def test_channels_confidence_and_border():
    labels = disc_labels((64, 80), [(0, 30), (30, 30)])
    image = np.stack([labels * 10, labels * 3, labels])
    table = nucseg.measure(labels, image, channel_names=["DAPI", "", "DAPI"], confidence=[0.5, 0.75])
    assert [table[f"mean_{name}"].tolist() for name in ("DAPI", "c2", "DAPI_c3")] == [[10, 20], [3, 6], [1, 2]]
    assert table["on_border"].tolist() == [True, False]
    assert table["confidence"].tolist() == [0.5, 0.75]


def test_missing_pixels_are_ignored_and_large_offsets_keep_precision():
    table = nucseg.measure([[1, 1, 1, 1, 2]], [[np.nan, 1e12 + 1, np.inf, 1e12 + 3, np.nan]])
    np.testing.assert_array_equal(table["mean_c1"], [1e12 + 2, np.nan])
    np.testing.assert_array_equal(table["std_c1"], [1, np.nan])


def test_3d_position_and_volume():
    labels = np.zeros((6, 10, 12), np.uint8)
    labels[1:3, 2:5, 3:7], labels[5, 5, 5] = 4, 9
    table = nucseg.measure(labels, labels * 2.0, spacing=(3, 0.5, 0.5))
    first = {name: column[0] for name, column in table.items()}
    assert (first["z"], first["y"], first["x"], first["box_depth"], first["box_height"]) == (1.5, 3, 4.5, 2, 3)
    assert (first["volume_px"], first["volume_um3"], first["mean_c1"]) == (24, 18, 8)
    assert table["on_border"].tolist() == [False, True]


def test_no_nuclei_give_the_same_columns():
    full = nucseg.measure(disc_labels(), scene(), pixel_size=1, confidence=np.ones(20))
    empty = nucseg.measure(0 * disc_labels(), scene(), pixel_size=1, confidence=[])
    assert [(name, column.dtype, 0) for name, column in full.items()] == [
        (name, column.dtype, len(column)) for name, column in empty.items()
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image": np.zeros((9, 9))}, "does not fit"),
        ({"pixel_size": 0}, "pixel_size"),
        ({"spacing": (1, 1, 1)}, "spacing"),
        ({"confidence": [1]}, "up to 20"),
        ({"image": scene(), "channel_names": ["a", "b"]}, "2 channel names"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(nucseg.NucsegError, match=message):
        nucseg.measure(disc_labels(), **options)


@pytest.mark.parametrize("anisotropy", [1, 3, 8])
@pytest.mark.parametrize("semi_axes", [(30, 30, 30), (22, 45, 45), (45, 25, 25)])
def test_3d_shape_under_anisotropy(anisotropy, semi_axes):
    z, y, x = np.ogrid[-49.3:50:anisotropy, -50:50, -50:50]
    polar, equatorial, _ = semi_axes
    table = nucseg.measure((z / polar) ** 2 + (y**2 + x**2) / equatorial**2 < 1, spacing=(anisotropy / 2, 0.5, 0.5))
    # Thomsen's approximation of an ellipsoid's surface area.
    surface = np.pi * ((2 * (polar * equatorial) ** 1.6 + equatorial**3.2) / 3) ** (1 / 1.6)
    assert table["surface_area_um2"] == pytest.approx(surface, rel=0.04)
    assert table["sphericity"] == pytest.approx(np.pi * (polar * equatorial**2) ** (2 / 3) / surface, abs=0.03)
    lengths = [table[f"{name}_axis_um"][0] for name in ("minor", "intermediate", "major")]
    assert lengths == pytest.approx(sorted(semi_axes), rel=0.04)
