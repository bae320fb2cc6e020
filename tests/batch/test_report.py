"""The HTML page."""

import re
from html.parser import HTMLParser

import numpy as np
import pytest
from plates import write_image, write_plate
from scenes import CENTRES, disc_labels, render

from nucseg.batch import Options, run
from nucseg.batch.config import RunConfig
from nucseg.batch.report import page
from nucseg.batch.report.statistics import compute_statistics


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.names, self.sources = [], [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        if self.tags[-1:] == ["h3"]:
            self.names.append(text)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    write_plate(directory / "in", 8)
    write_image(directory / "in/x few.tif", render(disc_labels(centres=CENTRES[:4])))
    write_image(directory / "in/y blank.tif", np.zeros((256, 256), np.uint16))
    (directory / 'in/z <i>"&amp;.tif').write_text("no image")
    return run(directory / "in", directory / "out", Options(report=True))


def test_flagged_images_come_first_and_names_are_escaped(result):
    actual = Page(result.report)
    assert actual.names == ['z <i>"&amp;', "y blank", "x few", *(f"w{index}" for index in range(8))]
    assert "i" not in actual.tags
    assert "few nuclei: 0.2× the median" in result.report.read_text("utf-8")


def test_report_is_self_contained(result):
    sources = Page(result.report).sources
    assert len(sources) == 10
    assert all(source.startswith("data:image/jpeg;base64,/9j/") for source in sources)
    assert not re.search(r"https?:|url\(|@import", result.report.read_text("utf-8"))


def test_histograms_count_every_nucleus(result):
    counts, widths, intensities, dna_content = compute_statistics(result.report.parent, result.outcomes).histograms
    assert counts.counts.sum() == 10
    for histogram, middle in ((widths, 16), (intensities, 200), (dna_content, 20000)):
        assert histogram.counts.sum() + histogram.out_of_range_count == result.nuclei == 164
        assert np.average(histogram.edges[:-1], weights=histogram.counts) == pytest.approx(middle, rel=0.15)


def test_long_run_lists_every_image_and_samples_thumbnails(result, monkeypatch):
    monkeypatch.setattr(page, "MAX_THUMBNAIL_COUNT", 6)
    path = result.report.with_name("sample.html")
    page.write_report(path, result.outcomes, RunConfig(Options()))
    assert (len(Page(path).names), len(Page(path).sources)) == (11, 6)
