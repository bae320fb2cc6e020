"""Scores of tracks against true tracks."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nucseg.metrics.overlap import Overlap


def evaluate_tracks(
    truth: Iterable[ArrayLike], true_parents: Mapping[int, int], labels: Iterable[ArrayLike], parents: Mapping[int, int]
) -> dict[str, float]:
    """Score the links and divisions of a tracked series. Nuclei correspond where their IoU is 0.5 or more.

    Parameters
    ----------
    truth, labels : array_like of int, shape (T, [Z,] Y, X)
        The label is the track id.
    true_parents, parents : dict
        The parent's id for each daughter.

    Returns
    -------
    dict of float
        ``link_recall``, ``link_precision``, ``division_recall`` and ``division_precision``, and the true
        ``link_count`` and ``division_count``. A link joins two consecutive appearances of a track. A division is the
        parent's last nucleus with the first nuclei of its daughters. ``segmented_link_recall`` counts only the links
        whose two nuclei were both segmented, and so scores the linking alone.
    """
    true_tracks, found_tracks = defaultdict[int, list[Hashable]](list), defaultdict[int, list[Hashable]](list)
    for frame, pair in enumerate(zip(truth, labels, strict=True)):
        overlap = Overlap.from_labels(*pair)
        rows = overlap.find_matches(0.5)[0]
        nodes = -overlap.found.ids
        nodes[overlap.found_index[rows]] = overlap.truth.ids[overlap.truth_index[rows]]
        for true_id in overlap.truth.ids.tolist():
            true_tracks[true_id].append((frame, true_id))
        for found_id, node in zip(overlap.found.ids.tolist(), nodes.tolist(), strict=True):
            found_tracks[found_id].append((frame, node))
    events = _list_events(true_tracks, true_parents), _list_events(found_tracks, parents)
    scores = {}
    for name, expected, found in zip(("link", "division"), *events, strict=True):
        for score, total in (("recall", expected), ("precision", found)):
            scores[f"{name}_{score}"] = len(expected & found) / len(total) if total else np.nan
        scores[f"{name}_count"] = len(expected)
    segmented = {node for nodes in found_tracks.values() for node in nodes}
    links = {link for link in events[0][0] if segmented.issuperset(link)}
    return scores | {"segmented_link_recall": len(links & events[1][0]) / len(links) if links else np.nan}


def _list_events(tracks: dict[int, list[Hashable]], parents: Mapping[int, int]) -> tuple[set[Any], set[Any]]:
    """Return the links and the divisions."""
    daughters = defaultdict(set)
    for daughter, parent in parents.items():
        if daughter in tracks and parent in tracks:
            daughters[parent].add(tracks[daughter][0])
    return (
        {link for nodes in tracks.values() for link in itertools.pairwise(nodes)},
        {(tracks[parent][-1], frozenset(nodes)) for parent, nodes in daughters.items() if len(nodes) > 1},
    )
