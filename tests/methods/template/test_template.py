import numpy as np
import pytest
from scenes import disc_labels, render, scene

import nucseg
from nucseg import NucsegError
from nucseg.methods.template.method import find_detections
from nucseg.simulation import boxes_from_labels

PRESETS = ["default", "published", "published-half"]
BOXES = boxes_from_labels(disc_labels(), 4)


@pytest.fixture(scope="module", params=PRESETS)
def model(request):
    return nucseg.train(scene(), BOXES, preset=request.param, pixel_size=0.5)


def compute_f1(truth, labels):
    return nucseg.evaluate(truth, labels, distances=False)["f1"]


def test_finds_the_unboxed_nuclei_too(model):
    result = nucseg.detect(scene(1), model=model)
    assert nucseg.evaluate(disc_labels(), result.labels)["map"] > 0.7
    assert (result.count, result.threshold, result.labels.dtype) == (20, model.threshold, np.int32)
    assert (np.diff(np.unique(result.labels, return_index=True)[1]) > 0).all()


@pytest.mark.parametrize("factor", [2, 3])
def test_adapts_to_the_pixel_size(model, factor):
    truth = np.kron(disc_labels()[:110, :110], np.ones((factor, factor), int))
    result = nucseg.detect(render(truth), model=model, pixel_size=0.5 / factor)
    assert compute_f1(truth, result.labels) == 1
    assert result.appearance.diameter == pytest.approx(16 * factor, rel=0.1)


@pytest.mark.parametrize("offset", [(0, 0), (1, 2), (3, 1)])
def test_large_nuclei_are_located_to_the_pixel_despite_the_binned_search(offset):
    model = nucseg.train(scene(), BOXES, preset="published")
    centre = np.add(offset, 120)
    image = render(disc_labels(centres=[centre], radii=56))
    appearance = nucseg.estimate(image, model=model, diameter=112)
    best = find_detections(image[..., None], model, appearance, "published")[0]
    assert np.abs(centre - (best.row, best.column)).max() <= 1
    assert best.score > 0.95


def test_an_absurd_pixel_size_is_an_error(model):
    with pytest.raises(NucsegError, match="check pixel_size"):
        nucseg.segment(scene(), model=model, pixel_size=352.8)


@pytest.mark.parametrize(
    "image",
    [
        render(np.zeros((128, 128), int)),
        np.zeros((128, 128)),
        np.full((128, 128), 65535, np.uint16),
        np.indices((128, 128)).sum(0),
        render(np.zeros((128, 128), int)) * (np.arange(128) > 64),
        render(np.zeros((10, 10), int)),
        render(np.zeros((1, 50), int)),
    ],
    ids=["noise", "zeros", "saturated", "ramp", "step", "tiny", "line"],
)
def test_empty_images_give_no_nuclei(model, image):
    assert not nucseg.segment(image, model=model).any()


def test_gain_offset_and_dynamic_range(model):
    assert compute_f1(disc_labels(), nucseg.segment(scene().astype(np.float32) / 65535 + 1, model=model)) == 1
    assert (
        compute_f1(disc_labels(), nucseg.segment(render(disc_labels(), np.geomspace(30, 3000, 20)), model=model)) == 1
    )


def test_touching_and_border_nuclei_stay_distinct(model):
    truth = disc_labels((96, 128), [(30, 30), (30, 46), (43, 38), (0, 90), (95, 127), (70, 80)])
    assert compute_f1(truth, nucseg.segment(render(truth), model=model)) == 1


def test_threshold_only_filters(model):
    image, _ = nucseg.simulate((128, 128), diameter=16, overlap=0.3)
    unfiltered = nucseg.detect(image, model=model, threshold=0)
    level = float(np.median(unfiltered.confidence))
    np.testing.assert_array_equal(unfiltered.above(level).labels, nucseg.segment(image, model=model, threshold=level))


def test_threads_and_tiles_change_nothing(model):
    whole = nucseg.segment(scene(), model=model, threads=1)
    np.testing.assert_array_equal(whole, nucseg.segment(scene(), model=model, threads=2))
    assert compute_f1(whole, nucseg.segment(scene(), model=model, tile=128)) == 1


def test_registration_fits_shapes_that_the_bank_lacks():
    model = nucseg.train(scene(), BOXES, preset="published")
    rows, columns = np.indices((64, 64)) - 32
    truth = (np.hypot(rows / 6.5, columns / 10.5) <= 1).astype(int)
    result = nucseg.segment(render(truth), model=model) > 0
    assert (result & (truth > 0)).sum() / (result | (truth > 0)).sum() > 0.88


@pytest.mark.parametrize("separate", [False, True])
def test_stained_tissue(separate):
    image, truth = nucseg.simulate((192, 192), diameter=18, stained=True)
    model = nucseg.train(image, boxes_from_labels(truth, 8), preset="published", separate_stain=separate)
    assert (model.appearance.polarity, model.pictures().mean.ndim) == ("dark", 2 if separate else 3)
    assert compute_f1(truth, nucseg.segment(image, model=model)) > 0.85


def test_any_number_of_channels():
    image = np.stack([scene(0), 500 - scene(1), scene(2) // 2, render(0 * disc_labels()), scene(3)])
    model = nucseg.train(image, BOXES, channel_axis=0, preset="published")
    assert compute_f1(disc_labels(), nucseg.segment(image, model=model, channel_axis=0)) == 1
    with pytest.raises(NucsegError, match="matches 5 channels, but the image has 1"):
        nucseg.segment(scene(), model=model)


def test_a_path_is_not_a_model():
    with pytest.raises(NucsegError, match=r"Model\.load"):
        nucseg.segment(scene(), model="model.npz")
