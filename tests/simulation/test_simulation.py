import numpy as np
import pytest
from scipy import ndimage

import nucseg
from nucseg.simulation import boxes_from_labels, simulate_organoid, simulate_time_lapse


def test_seed_determines_the_image():
    first, repeated, other = (nucseg.simulate((128, 160), seed=seed) for seed in (1, 1, 2))
    assert all(map(np.array_equal, first, repeated, strict=False))
    assert not np.array_equal(first[1], other[1])


@pytest.mark.parametrize("overlap", [0, 0.5, 0.9])
def test_count_and_overlap(overlap):
    _, labels = nucseg.simulate((300, 300), count=70, diameter=20, overlap=overlap)
    assert np.unique(labels).tolist() == list(range(71))
    component_count = ndimage.label(labels > 0, np.ones((3, 3)))[1]
    assert component_count < 65 if overlap else component_count == 70


def test_size_coverage_and_contrast():
    image, labels = nucseg.simulate(diameter=30, coverage=0.25)
    assert np.median(nucseg.measure(labels)["diameter_px"]) == pytest.approx(30, rel=0.08)
    assert np.mean(labels > 0) == pytest.approx(0.25, rel=0.15)
    assert image[labels > 0].mean() > 3 * image[labels == 0].mean()


def test_stained_nuclei_are_dark():
    image, labels = nucseg.simulate((128, 128), stained=True)
    assert (image.shape, image.dtype) == ((128, 128, 3), np.uint8)
    assert image[labels > 0].mean() < 0.6 * image[labels == 0].mean()


def test_boxes_contain_whole_nuclei():
    _, labels = nucseg.simulate()
    boxes = boxes_from_labels(labels, 12)
    assert boxes.shape == (12, 4)
    for x, y, width, height in boxes:
        label = labels[y + height // 2, x + width // 2]
        assert np.sum(labels[y : y + height, x : x + width] == label) == np.sum(labels == label)


@pytest.mark.parametrize(("options", "message"), [({"count": 500}, "fit"), ({"noise": -1}, "noise")])
def test_invalid_arguments_raise(options, message):
    with pytest.raises(nucseg.NucsegError, match=message):
        nucseg.simulate((64, 64), **options)


@pytest.mark.parametrize("anisotropy", [1, 8])
def test_organoid_is_packed_and_fades_with_depth(anisotropy):
    image, labels = simulate_organoid((80 // anisotropy, 72, 72), anisotropy=anisotropy, diameter=16)
    table = nucseg.measure(labels, image, spacing=(anisotropy, 1, 1))
    assert table["id"].tolist() == list(range(1, labels.max() + 1))
    assert np.median(table["diameter_um"]) == pytest.approx(16, rel=0.1)
    assert ndimage.label(labels > 0)[1] < 0.3 * labels.max()
    assert np.corrcoef(table["z"], table["mean_c1"])[0, 1] < -0.5


def test_time_lapse_parents_end_where_daughters_begin():
    _, labels, parents = simulate_time_lapse((128, 128), frame_count=8, division_rate=0.1)
    assert len(parents) > 4
    for daughter, parent in parents.items():
        daughter_frames, parent_frames = (np.flatnonzero((labels == i).any((1, 2))) for i in (daughter, parent))
        assert daughter_frames[0] == parent_frames[-1] + 1
