"""Shapes that users draw on images, and their rasterization."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

NEGATIVE_CLASS = re.compile(r"\s*(ignore\*?|background)\s*(:.*)?", re.IGNORECASE)

type ShapeKind = Literal["box", "outline", "point", "line"]


@dataclass(frozen=True, eq=False)
class Shape:
    """An annotation, in (x, y) pixel coordinates with the first pixel's centre at (0.5, 0.5).

    Attributes
    ----------
    kind : {"box", "outline", "point", "line"}
        A box is an axis-aligned rectangle that bounds an object; an outline follows its edge.
    rings : list of ndarray, shape (n, 2)
        Polygons, filled by the even-odd rule. A point has one ring of one vertex, and a line has none.
    name, class_name : str
        Empty if not given. The class "ignore" or "background" marks what is no nucleus. The name
        of an object of a label image is its label.
    plane, time : int, optional
        From 0. `plane` is z or, if `time` is None, the index in a stack of either kind.
    """

    kind: ShapeKind
    rings: list[np.ndarray]
    name: str = ""
    class_name: str = ""
    plane: int | None = None
    time: int | None = None

    @classmethod
    def from_box(
        cls, x: float, y: float, width: float, height: float, class_name: str = "", plane: int | None = None
    ) -> Shape:
        return cls("box", [create_box_ring(x, y, width, height)], "", class_name, plane)

    @classmethod
    def from_point(cls, x: float, y: float, class_name: str = "", plane: int | None = None) -> Shape:
        return cls("point", [np.array([[x, y]], float)], "", class_name, plane)

    @classmethod
    def from_polygon(cls, vertices: ArrayLike, class_name: str = "", plane: int | None = None) -> Shape:
        """Return the outline through (n, 2) `vertices`, each as (x, y)."""
        return cls("outline", [np.array(vertices, float)], "", class_name, plane)

    @classmethod
    def from_labels(cls, labels: ArrayLike, class_name: str = "", plane: int | None = None) -> list[Shape]:
        """Return the outline of each label of a 2D label image or mask, in order of label."""
        from nucseg.core.outlines import trace_outlines

        outlines = trace_outlines(np.asarray(labels))
        return [
            cls("outline", [ring.astype(float) for ring in outlines.get_rings(index)], str(label), class_name, plane)
            for index, label in enumerate(outlines.ids.tolist())
        ]

    @property
    def box(self) -> np.ndarray:
        """The bounding box: x, y, width and height."""
        vertices = np.concatenate(self.rings)
        return np.concatenate([vertices.min(0), np.ptp(vertices, axis=0)]).astype(float)

    @property
    def is_area(self) -> bool:
        return self.kind in ("box", "outline")

    @property
    def is_nucleus(self) -> bool:
        """False for the classes "ignore", "Ignore*" and "background"."""
        return not NEGATIVE_CLASS.fullmatch(self.class_name)

    def translate(self, x: float, y: float) -> Shape:
        return replace(self, rings=[ring + np.array([x, y]) for ring in self.rings])

    def scale(self, factor: float) -> Shape:
        return replace(self, rings=[ring * factor for ring in self.rings])

    def rasterize(self, top: int, left: int, bottom: int, right: int) -> np.ndarray:
        """Return the mask of the pixels in a window whose centres lie inside the shape."""
        shape = (bottom - top, right - left)
        bounds = rasterize_rings(self.translate(-left, -top).rings, shape).ravel()
        run_lengths = np.diff(bounds, prepend=0, append=shape[0] * shape[1])
        return np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths).reshape(shape)


def create_box_ring(x: float, y: float, width: float, height: float) -> np.ndarray:
    return np.array([(x, y), (x + width, y), (x + width, y + height), (x, y + height)], float)


def rasterize_rings(rings: Sequence[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    """Return the sorted [start, stop) intervals of the flat pixel indices whose centres lie inside `rings`."""
    edges = np.concatenate([np.empty((0, 4)), *(np.hstack([ring, np.roll(ring, -1, 0)]) for ring in rings)])
    first, stop = np.sort(np.floor(edges[:, 1::2] + 0.5).clip(0, shape[0]).astype(np.int64), axis=1).T
    counts = stop - first
    x0, y0, x1, y1 = np.repeat(edges, counts, axis=0).T
    rows = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
    columns = np.floor(x0 + (rows + 0.5 - y0) * (x1 - x0) / (y1 - y0) + 0.5).clip(0, shape[1]).astype(np.int64)
    return np.sort(rows * shape[1] + columns).reshape(-1, 2)
