"""The result of linking: a track id for every nucleus of every frame, and each track's parent."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nucseg.analysis.tables import Table
from nucseg.core.errors import NucsegError
from nucseg.core.objects import Objects

MAX_FRAGMENT_FRAMES = 2  # a daughter that vanishes within this many frames was a segmentation error


@dataclass(frozen=True)
class Lineage:
    """Tracks and divisions, without images.

    Attributes
    ----------
    label_ids, track_ids : list of ndarray
        For each frame, the label and the track id of each row of its table. Track ids are 1..n in order of appearance.
    centroids : list of ndarray
        For each frame, the rows' ([z,] y, x) in pixels.
    parents : dict
        The parent's track id for each track that began in a division. The parent's track ends before that frame.
    """

    label_ids: list[np.ndarray]
    track_ids: list[np.ndarray]
    centroids: list[np.ndarray]
    parents: dict[int, int]

    def get_columns(self, frame: int) -> Table:
        """Return ``track_id`` and ``parent_id`` for the table of `frame`. A parent id of 0 means none."""
        return {"track_id": self.track_ids[frame], "parent_id": self._get_parent_ids(self.track_ids[frame])}

    def relabel_frame(self, frame: int, labels: ArrayLike) -> np.ndarray:
        """Return the label image of `frame` as int32, with each label replaced by its track id."""
        objects = Objects.from_labels(labels)
        order = np.argsort(self.label_ids[frame])
        if not np.array_equal(objects.ids, self.label_ids[frame][order]):
            raise NucsegError(f"the labels of frame {frame} do not have the ids of its table")
        return objects.to_labels(self.track_ids[frame][order])

    def get_track_table(self) -> Table:
        """Return ``track_id``, ``first_frame``, ``last_frame`` and ``parent_id`` of each track."""
        count = max((int(ids.max(initial=0)) for ids in self.track_ids), default=0)
        first, last = np.full((2, count + 1), -1)
        for frame, ids in enumerate(self.track_ids):
            first[ids[first[ids] < 0]], last[ids] = frame, frame
        ids = np.arange(1, count + 1)
        parent_ids = self._get_parent_ids(ids)
        return {"track_id": ids, "first_frame": first[1:], "last_frame": last[1:], "parent_id": parent_ids}

    def get_points(self) -> np.ndarray:
        """Return rows of (track id, frame, [z,] y, x), sorted by the first two, as napari's Tracks layer takes them."""
        frames = np.repeat(np.arange(len(self.track_ids)), [len(ids) for ids in self.track_ids])
        points = np.column_stack([np.concatenate(self.track_ids), frames, np.concatenate(self.centroids)])
        return points[np.argsort(points[:, 0], kind="stable")]

    def split_at_gaps(self) -> Lineage:
        """Return the Cell Tracking Challenge form, in which a track continues after a gap as its own only child."""
        count = len(self.get_track_table()["track_id"])
        current, last_frames = np.arange(count + 1), np.full(count + 1, -1)
        parents, track_ids = {}, []
        for frame, ids in enumerate(self.track_ids):
            for track_id in ids[(last_frames[ids] >= 0) & (last_frames[ids] < frame - 1)].tolist():
                count += 1
                parents[count], current[track_id] = int(current[track_id]), count
            last_frames[ids] = frame
            track_ids.append(current[ids])
        parents |= {child: int(current[parent]) for child, parent in self.parents.items()}
        return Lineage(self.label_ids, track_ids, self.centroids, parents)

    def _get_parent_ids(self, track_ids: np.ndarray) -> np.ndarray:
        return np.array([self.parents.get(track_id, 0) for track_id in track_ids.tolist()], np.int64)
