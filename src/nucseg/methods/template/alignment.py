"""Rigid alignment of the examples, by NCC over rotations and flips."""

import numpy as np

from nucseg.methods.template.examples import Example
from nucseg.ops.lowrank import normalize_templates
from nucseg.ops.warping import resample_planes

_SIDE, _BOX_SIZE = 31, 22  # poses are compared in small views
_ANGLES = 48
_OFFSETS = np.arange(_SIDE) - (_SIDE - 1) / 2
_DISC = np.hypot(_OFFSETS[:, None], _OFFSETS) <= _SIDE / 2


def build_rotation(angle: float) -> np.ndarray:
    """The matrix that rotates (row, column) vectors, taking the column axis toward the row axis."""
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def align_examples(examples: list[Example]) -> list[np.ndarray]:
    """For each example, the pose that centres it with its major axis horizontal."""
    shifts = [_compute_moments(example.render(_SIDE, _BOX_SIZE))[0] / _BOX_SIZE for example in examples]

    def build_poses(rotations: list[np.ndarray]) -> list[np.ndarray]:
        return [np.column_stack(parts) for parts in zip(rotations, shifts, strict=True)]

    def render_views(rotations: list[np.ndarray]) -> np.ndarray:
        return np.stack(
            [
                example.render(_SIDE, _BOX_SIZE, pose)
                for example, pose in zip(examples, build_poses(rotations), strict=True)
            ]
        )

    unaligned = render_views([np.eye(2)] * len(examples))
    horizontal = render_views([build_rotation(_compute_moments(view)[1]) for view in unaligned])
    rotations = _find_best_rotations(unaligned, find_medoid(horizontal))
    return build_poses(_find_best_rotations(unaligned, render_views(rotations).mean(0)))


def find_medoid(views: np.ndarray) -> np.ndarray:
    """The view that correlates best with all the others. The paper starts from a random one."""
    units = normalize_templates(views, centre=True, precision=np.float64).reshape(len(views), -1)
    return views[np.argmax(units @ units.mean(0))]


def _compute_moments(view: np.ndarray) -> tuple[np.ndarray, float]:
    """The nucleus's centroid from the view's centre, and the angle of its major axis."""
    coordinates = np.stack(np.meshgrid(_OFFSETS, _OFFSETS, indexing="ij")).reshape(2, -1)
    weight = np.clip(3.5 - 5 * np.hypot(*coordinates) / _BOX_SIZE, 0, 1)
    mass = np.clip(view.mean(0).ravel() - 0.3, 0, 0.4) * weight + 1e-9
    centroid = coordinates @ mass / mass.sum()
    rows, columns = coordinates - centroid[:, None]
    return centroid, float(np.arctan2(2 * (rows * columns) @ mass, (columns**2 - rows**2) @ mass) / 2)


def _find_best_rotations(views: np.ndarray, reference: np.ndarray) -> list[np.ndarray]:
    """Rotating the reference instead of each view scores every pose of every view in one product."""
    rotations = [build_rotation(2 * np.pi * step / _ANGLES) * [flip, 1] for flip in (1, -1) for step in range(_ANGLES)]
    middle = (_SIDE - 1) / 2
    rotated = np.stack(
        [
            resample_planes(reference, np.column_stack([matrix.T, middle - matrix.sum(0) * middle]))
            for matrix in rotations
        ]
    )
    return [rotations[best] for best in np.argmax(_to_unit_vectors(views) @ _to_unit_vectors(rotated).T, axis=1)]


def _to_unit_vectors(views: np.ndarray) -> np.ndarray:
    return normalize_templates(views[:, :, _DISC].reshape(len(views), -1), centre=True, precision=np.float64)
