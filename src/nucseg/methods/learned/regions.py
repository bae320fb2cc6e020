"""Groups of working pixels, described by sums that add up when two groups merge."""

from dataclasses import dataclass

import numpy as np

from nucseg.core.threads import get_thread_count, map_parallel, map_ranges
from nucseg.methods.learned.propose import Proposals
from nucseg_core import merging, moments, voting

MIN_LOGIT = -0.6
_PIXELS_PER_THREAD = 40_000
_PIXELS_PER_BAND = 75_000
_COLUMNS = {name: index for index, name in enumerate(moments.region_columns)}


@dataclass(frozen=True)
class Regions:
    """Regions 1..n; region 0 is the background.

    Attributes
    ----------
    fragments : ndarray of int32, shape (Y, X)
    owners : ndarray of int32
        The region of each fragment.
    sums : ndarray, shape (n + 1, k)
        Over each region, as `moments.region_columns` names them.
    pairs : ndarray of int32, shape (m, 2)
        Adjacent regions, the lower first.
    contacts : ndarray, shape (m, j)
        Sums along each pair's common edge, as `moments.contact_columns` names them.
    """

    fragments: np.ndarray
    owners: np.ndarray
    sums: np.ndarray
    pairs: np.ndarray
    contacts: np.ndarray

    @property
    def areas(self) -> np.ndarray:
        return self.sums[:, 0]

    @property
    def mean_logits(self) -> np.ndarray:
        return self.compute_means("logit")[0]

    @property
    def on_border(self) -> np.ndarray:
        return self.sums[:, _COLUMNS["border"]] > 0

    def compute_means(self, *names: str) -> np.ndarray:
        """Return a row for each of these `moments.region_columns`, with its mean over each region."""
        return self.sums.T[[_COLUMNS[name] for name in names]] / np.maximum(self.areas, 1)

    def to_labels(self, keep: np.ndarray | None = None) -> np.ndarray:
        labels = np.empty_like(self.fragments)
        numbers = self.owners if keep is None else self.owners * keep[self.owners]
        merging.map_labels(self.fragments.ravel(), numbers, labels.ravel())
        return labels

    def merge(self, numbers: np.ndarray, count: int) -> Regions:
        """Return the regions with their new `numbers`, which run from 0 to `count` - 1."""
        sums = np.zeros((count, self.sums.shape[1]))
        pairs, contacts = np.empty(self.pairs.shape, np.int32), np.zeros(self.contacts.shape)
        pair_count = merging.merge_tables(numbers, self.sums, self.pairs, self.contacts, sums, pairs, contacts)
        return Regions(self.fragments, numbers[self.owners], sums, pairs[:pair_count], contacts[:pair_count])


def find_regions(proposals: Proposals) -> Regions:
    """Return one region for each connected set of foreground pixels that vote for one centre."""
    planes, compressed, deviation = proposals.inputs
    fragments = np.empty(compressed.shape, np.int32)
    count = label_fragments(proposals.outputs, fragments)
    sums = np.zeros((count + 1, len(moments.region_columns)))
    arrays = fragments, proposals.outputs, compressed, deviation, planes, sums
    parts = map_ranges(
        lambda start, stop: moments.sum_regions(*arrays, start + 1, stop + 1),
        count,
        _PIXELS_PER_THREAD * count // fragments.size,
    )
    pairs, contacts = map(np.concatenate, zip(*parts, strict=True))
    return Regions(fragments, np.arange(count + 1, dtype=np.int32), sums, pairs, contacts)


def label_fragments(outputs: np.ndarray, fragments: np.ndarray) -> int:
    """Fill `fragments` with the labels of the connected sets of pixels that vote for one centre; return their count."""
    max_band_count = min(fragments.size // _PIXELS_PER_BAND, len(fragments) // voting.min_band_height)
    bands = range(max(min(get_thread_count(), max_band_count), 1))
    votes = voting.Votes(outputs, MIN_LOGIT, fragments, len(bands))
    map_parallel(votes.cast_band, bands)
    votes.smooth()
    map_parallel(votes.label_band, bands)
    count: int = votes.join_bands()
    map_parallel(votes.write_band, bands)
    return count
