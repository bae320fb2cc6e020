import numpy as np
import pytest
from scenes import disc_labels, render

import nucseg
from nucseg.metrics import match
from nucseg.simulation import boxes_from_labels, simulate_organoid
from nucseg.tiling import plan, tile


def make_seam_scene():
    """Discs on seams and corners of 128 px tiles; dense, sparse and blank quadrants; all under a ramp."""
    dense = [(y, x) for y in range(14, 240, 23) for x in range(14, 240, 23)]
    centres = [*dense, (256, 256), (128, 256), (256, 128), (128, 384), (127, 420), (384, 128), (300, 127), (511, 128)]
    truth = disc_labels((512, 512), centres)
    return render(truth) + np.arange(512, dtype=np.uint16) // 12, truth


@pytest.fixture(scope="module", params=["auto", "convex", "template"])
def seams(request):
    image, truth = make_seam_scene()
    options = {"method": request.param}
    if request.param == "template":
        options["model"] = nucseg.train(image, boxes_from_labels(truth, 8))
    return image, truth, options, nucseg.detect(image, **options)


@pytest.mark.parametrize("side", [128, 201, 2000])
def test_tiles_find_the_same_nuclei_as_the_whole(seams, side):
    image, truth, options, whole = seams
    tiled = nucseg.detect(image, tile=side, **options)
    assert tiled.count == whole.count == truth.max()
    assert len(match(whole.labels, tiled.labels, 0.95)[0]) == whole.count
    assert (tiled.appearance, tiled.threshold) == (whole.appearance, whole.threshold)


def test_ids_are_in_raster_order_and_keep_their_confidence(seams):
    image, _, options, whole = seams
    tiled = nucseg.detect(image, tile=128, **options)
    ids, first_pixels = np.unique(tiled.labels, return_index=True)
    assert ids.tolist() == list(range(tiled.count + 1))
    assert (np.diff(first_pixels[1:]) > 0).all()
    tiled_ids, whole_ids, _ = match(tiled.labels, whole.labels)
    np.testing.assert_allclose(tiled.confidence[tiled_ids - 1], whole.confidence[whole_ids - 1], atol=0.05)


def test_threads_and_kinds_of_array_change_nothing(tmp_path):
    zarr, dask_array = pytest.importorskip("zarr"), pytest.importorskip("dask.array")
    image = nucseg.simulate((300, 340), stained=True)[0]
    expected = nucseg.segment(image, tile=160, threads=1)
    assert expected.max() > 20
    np.save(tmp_path / "image.npy", image)
    for array, axis in (
        (image, None),
        (np.load(tmp_path / "image.npy", mmap_mode="r"), None),
        (zarr.array(np.moveaxis(image, -1, 0), chunks=(1, 100, 100)), 0),
        (dask_array.from_array(np.moveaxis(image, -1, 1), chunks=90), -2),
    ):
        np.testing.assert_array_equal(nucseg.segment(array, channel_axis=axis, tile=160, threads=3), expected)


def test_a_large_image_is_read_in_parts_and_its_background_is_skipped(monkeypatch):
    truth = disc_labels((3000, 3000), [(700, 2047), (2560, 512), (2590, 540)])
    image, reads, segmented = render(truth), [], []

    class Lazy:
        shape, dtype = image.shape, image.dtype

        def __getitem__(self, window):
            reads.append(image[window].size)
            return image[window]

    def count_pixels(pixels, *arguments, real=tile.segment_field):
        segmented.append(pixels.size)
        return real(pixels, *arguments)

    monkeypatch.setattr(plan, "LARGE_PIXELS", 2000**2)
    monkeypatch.setattr(tile, "segment_field", count_pixels)
    assert nucseg.evaluate(truth, nucseg.segment(Lazy()), distances=False)["f1"] == 1
    assert max(reads) < 0.6 * image.size
    assert sum(segmented) < 0.2 * image.size


def test_masks_and_limits_apply_to_the_whole_image():
    image, _ = make_seam_scene()
    mask = np.zeros(image.shape, bool)
    mask[250:, :200] = True
    whole, tiled = (nucseg.segment(image, mask=mask, drop_border=True, tile=side) for side in (None, 128))
    assert whole.max() == tiled.max() == 3
    assert nucseg.evaluate(whole, tiled)["f1"] == 1
    assert nucseg.segment(image, mask=mask & False, tile=128).max() == 0


def test_missing_pixels_give_a_warning_even_where_a_tile_has_no_other():
    image, truth = make_seam_scene()
    image = image.astype(float)
    image[280:, 280:] = np.nan
    with pytest.warns(nucseg.NucsegWarning, match=f"{232 * 232} pixels"):
        assert nucseg.segment(image, tile=128).max() == truth.max()


def test_an_image_with_no_finite_pixel_is_refused():
    with pytest.raises(nucseg.NucsegError, match="every pixel"):
        nucseg.segment(np.full((100, 100), np.nan), tile=64)


def test_progress_counts_tiles_and_cancels():
    image, calls = make_seam_scene()[0], []
    nucseg.segment(image, tile=256, progress=lambda *call: calls.append(call))
    assert calls[-4:] == [(1, 4), (2, 4), (3, 4), (4, 4)]
    with pytest.raises(ZeroDivisionError):
        nucseg.segment(image, tile=256, progress=lambda done, _: 1 / (done - 2))


@pytest.mark.parametrize("method", ["auto", "convex"])
def test_blocks_find_the_same_nuclei_as_the_whole_volume(method):
    volume, totals = simulate_organoid((40, 110, 110), diameter=12)[0], []
    options = {"spacing": (3, 1, 1), "method": method}
    whole = nucseg.detect(volume, **options)
    tiled = nucseg.detect(volume, tile=60, progress=lambda _, total: totals.append(total), **options)
    assert totals[-1] == 8
    assert whole.count > 100
    assert 2 * len(match(whole.labels, tiled.labels)[0]) >= 0.995 * (whole.count + tiled.count)
    assert (np.diff(np.unique(tiled.labels, return_index=True)[1][1:]) > 0).all()
