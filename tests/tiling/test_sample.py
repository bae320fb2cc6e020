import numpy as np
import pytest

import nucseg
from nucseg.methods import convex
from nucseg.tiling import plan, sample


class SparseSlide:
    """A slide of 6,000 x 6,000 pixels that is blank but for specks of dust and one piece of tissue."""

    shape, dtype = (6000, 6000, 3), np.dtype(np.uint8)

    def __init__(self, tissue):
        self.pixels = np.full(self.shape, 243, np.uint8)
        self.pixels[::3, ::5] = 244
        for y, x in np.random.default_rng(0).integers(0, 5990, (60, 2)):
            self.pixels[y : y + 6, x : x + 6] = 40
        self.pixels[4300 : 4300 + len(tissue), 700 : 700 + len(tissue)] = tissue

    def __getitem__(self, window):
        return self.pixels[window]


def test_the_sample_finds_tissue_on_an_empty_slide():
    appearance = nucseg.estimate(SparseSlide(nucseg.simulate((900, 900), stained=True, diameter=26)[0]))
    assert appearance.polarity == "dark"
    assert appearance.diameter == pytest.approx(26, rel=0.25)


def test_a_dense_slide_is_hardly_read():
    field, read = nucseg.simulate((1024, 1024), diameter=20)[0], []

    class RepeatingSlide:
        shape, dtype = (100_000, 100_000), field.dtype

        def __getitem__(self, window):
            crop = field[np.ix_(*(np.arange(span.start, span.stop) % 1024 for span in window))]
            read.append(crop.size)
            return crop

    assert nucseg.estimate(RepeatingSlide()).diameter == pytest.approx(20, rel=0.25)
    assert sum(read) < 30e6
    with pytest.raises(nucseg.NucsegError, match="segment_slide"):
        nucseg.segment(RepeatingSlide())


def test_a_plate_gets_one_appearance_despite_empty_wells():
    wells = [nucseg.simulate((300, 400), count=count, diameter=20, seed=count) for count in (0, 0, 40, 0, 25)]
    appearance = nucseg.estimate([image for image, _ in wells] + [wells[2][0][:30, :30]])
    assert [nucseg.segment(image, appearance=appearance).max() for image, _ in wells] == [0, 0, 40, 0, 25]


def test_a_plate_of_dissimilar_images_is_refused():
    with pytest.raises(nucseg.NucsegError, match="1 of uint16 and 3 of uint8"):
        nucseg.estimate([nucseg.simulate((64, 64), stained=stained)[0] for stained in (False, True)])


def test_the_sample_of_a_large_volume_is_one_window_with_nuclei(monkeypatch):
    z, y, x = np.ogrid[-48:48, -240:240, -240:240]
    volume = np.random.default_rng(0).integers(100, 120, (96, 480, 480), np.uint16)
    is_nucleus = (3 * (z - 30)) ** 2 + (y - 110) ** 2 + (x + 170) ** 2 < 10**2
    volume[is_nucleus] = 1000
    samples = []

    def record_sample(pixels, context):
        samples.append(pixels)
        return context.appearance

    monkeypatch.setattr(convex, "estimate_state", record_sample)
    monkeypatch.setattr(plan, "LARGE_PIXELS", 10**6)
    monkeypatch.setattr(sample, "_VOLUME_SAMPLE_DEPTH", 32)
    monkeypatch.setattr(sample, "_VOLUME_SAMPLE_VOXELS", 32 * 200**2)
    nucseg.estimate(volume, spacing=(3, 1, 1), method="convex", diameter=20, polarity="bright")
    assert [pixels.shape for pixels in samples] == [(32, 200, 200, 1)]
    assert np.count_nonzero(samples[0] == 1000) == is_nucleus.sum()
