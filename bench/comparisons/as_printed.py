"""The papers' own form of each step in which a published preset departs from them, as patches to nucseg."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from nucseg.core.boxes import Box
from nucseg.core.model import ModelData
from nucseg.methods.convex import published
from nucseg.methods.template import alignment, atlas, bank, detection, method, outline, refinement, training
from nucseg.methods.template.detection import Detection
from nucseg.methods.template.examples import Example, crop_example
from nucseg.methods.template.features import Features
from nucseg.ops import energies, registration
from nucseg.ops.split_bregman import Solution, solve_split_bregman
from nucseg.ops.warping import resample_planes
from nucseg_core import ascent

Patch = tuple[object, str, object]  # owner, attribute name, value

_KAPPA = 5e4
_CLUSTER_DISTANCE = 10  # pixels between the borders of two templates
_LARGEST_BOX = 1.7  # in diameters: 178 / 107 pixels on U2OS, and 156 / 91 on NIH3T3

_compute_planes, _compute_cost, _find_detections = (
    Features.compute_planes,
    energies._compute_cost,
    method.find_detections,
)


@dataclass(frozen=True)
class Departure:
    """The `patches` that undo it. With `fits_mu`, mu maximises Dice on the truth of the training images."""

    patches: tuple[Patch, ...] = ()
    fits_mu: bool = False


def find_detections_above_mu(image: np.ndarray, model: ModelData, *arguments: Any) -> list[Detection]:
    return [one for one in _find_detections(image, model, *arguments) if one.score >= model.threshold]


def crop_without_masking(image: np.ndarray, box: Box, *arguments: Any) -> Example:
    """The box alone. Resampling repeats its borders."""
    example = crop_example(image, box, *arguments)
    top, left = corner = np.rint(example.centre - (np.array(box.shape) - 1) / 2).astype(int)
    planes = example.raw_planes[:, top : top + box.shape[0], left : left + box.shape[1]]
    return replace(example, planes=planes, raw_planes=planes, centre=example.centre - corner)


def crop_without_scaling(image: np.ndarray, box: Box, features: Features, box_size: float) -> Example:
    return replace(crop_example(image, box, features, box_size), size=box_size)


def outline_clusters(planes: np.ndarray, detections: list[Detection], model: ModelData, scale: float) -> np.ndarray:
    """Register the templates of close nuclei together, unweighted, in one window and at one brightness."""
    shape, margin = planes.shape[1:], refinement._MARGIN * model.diameter * scale
    half = detection.compute_half_extent(model, scale, margin)
    templates = [refinement._render_template(one, model, scale, half, margin, shape) for one in detections]
    near, labels, max_depth = np.zeros(shape, bool), np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    for window, rendered in templates:
        near[window] |= rendered[-1] > -_CLUSTER_DISTANCE / 2
    clusters = ndimage.label(near)[0][[one.row for one in detections], [one.column for one in detections]]
    for cluster in np.unique(clusters):
        members, estimate = np.flatnonzero(clusters == cluster), np.zeros_like(planes)
        for window, rendered in map(templates.__getitem__, members):
            np.maximum(estimate[:, *window], rendered[:-1], out=estimate[:, *window])
        spans = zip(*(templates[member][0] for member in members), strict=True)
        shared = tuple(slice(min(one.start for one in axis), max(one.stop for one in axis)) for axis in spans)
        flow = np.zeros((2, *shape), np.float32)
        flow[:, *shared] = refinement.register_template(
            planes[:, *shared], estimate[:, *shared] + model.ground[:, None, None], None
        )
        for member in members:
            window, rendered = templates[member]
            depth = resample_planes(rendered[-1:], flow=flow[:, *window])[0]
            deeper = depth > max_depth[window]
            labels[window][deeper], max_depth[window][deeper] = member + 1, depth[deeper]
    for label, (window, _) in enumerate(templates, 1):
        refinement._keep_largest_component(labels[window], label)
    return labels


@dataclass(frozen=True)
class PrintedAscent:
    """The `ascent` kernel for one channel, with the paper's fixed step or its gradient in place of the kernel's."""

    fixed_step: bool = False
    printed_gradient: bool = False
    get_scratch_size: Callable[..., int] = ascent.get_scratch_size

    def ascend(self, *arguments: Any) -> None:
        *problem, flow, taps, iterations, tolerance, scratch = arguments
        kernel = np.concatenate([taps[:0:-1], taps]) / (2 * taps.sum() - taps[0])
        step, (best, gradient) = 0.5, self._evaluate(problem, flow, scratch)
        for _ in range(iterations):
            direction = gradient
            for axis in (1, 2):
                direction = ndimage.correlate1d(direction, kernel, axis, mode="constant")
            trial = flow + direction * (_KAPPA if self.fixed_step else step / max(np.abs(direction).max(), 1e-30))
            objective, trial_gradient = self._evaluate(problem, trial, scratch)
            if (gain := objective - best) > 0:
                flow[:], best, gradient = trial, objective, trial_gradient
            step = min(1.25 * step, 1) if gain > 0 else step / 2
            if step < 0.03 or (gain < tolerance and (gain > 0 or self.fixed_step)):
                return

    def _evaluate(self, problem: list[Any], flow: np.ndarray, scratch: np.ndarray) -> tuple[float, np.ndarray]:
        gradient = np.empty_like(flow)
        objective = ascent.compute_objective(*problem, flow, gradient, scratch)
        if self.printed_gradient:
            moving, (target,), weight, _ = problem
            [warped] = resample_planes(moving, flow=flow)
            gain = np.sum(weight * warped * target) / max(np.sum(weight * warped**2), 1e-30)
            gradient = 2 * gain * weight * (target - gain * warped) * np.array(np.gradient(warped))
        return objective, gradient


def compute_unclipped_cost(values: np.ndarray, regions: np.ndarray | None, terms: np.ndarray, cap: float) -> np.ndarray:
    terms[:, 5:] = -np.inf, np.inf
    return _compute_cost(values, regions, terms, cap)


def solve_with_printed_shrinkage(cost: np.ndarray, start: Solution | None = None, **options: Any) -> Solution:
    """Shrinking by nu weights the perimeter by nu squared."""
    nu = options.pop("penalty")
    return solve_split_bregman(cost / nu**2, start, penalty=1 / nu, **options)


def compute_printed_bayesian_cost(values: np.ndarray, phases: Any, weight: float, *arguments: Any) -> np.ndarray:
    return energies.compute_bayesian_cost(values, phases, -weight, *arguments)


def _return_first(value: Any, *_: Any) -> Any:
    return value


_EVERY_PIXEL: tuple[Patch, ...] = (
    (detection, "_find_peaks", lambda scores, _: scores > 0.7),
    (detection, "_fits_better_than_ramp", lambda *_: True),
)
_WINDOW: Patch = (detection, "_WINDOW", _LARGEST_BOX)
_take_first_view = partial(np.take, indices=0, axis=0)

# Each key is the first cell of a row in the method's page.
DEPARTURES = {
    "template": {
        "Candidates": Departure(_EVERY_PIXEL, fits_mu=True),
        "Window": Departure((_WINDOW,)),
        "Candidates and window": Departure((*_EVERY_PIXEL, _WINDOW), fits_mu=True),
        "Resolution": Departure(((method, "_MIN_SEARCH_DIAMETER", 1000),)),
        "Basis": Departure(((detection, "_RESIDUAL", 0),)),
        "Polarity": Departure(((Features, "compute_planes", lambda *arguments: 255 - _compute_planes(*arguments)),)),
        "Mu": Departure(((method, "find_detections", find_detections_above_mu),)),
        "Padding": Departure(((training, "crop_example", crop_without_masking),)),
        "Sizes": Departure(
            ((training, "crop_example", crop_without_scaling), (bank, "_compute_sizes", lambda _: np.array([0.9, 1.1])))
        ),
        "Start": Departure(((alignment, "find_medoid", _take_first_view), (atlas, "find_medoid", _take_first_view))),
        "Epsilon": Departure(((atlas, "_EPSILON", 1e-6),)),  # 0.01 over the energy of a template, about 10,000
        "Outline": Departure(((outline, "_EDGE_LEVEL", 0.5),)),
        "Step": Departure(((registration, "ascent", PrintedAscent(fixed_step=True)),)),
        "Gradient": Departure(((registration, "ascent", PrintedAscent(printed_gradient=True)),)),
        "Clusters": Departure(((method, "outline_nuclei", outline_clusters),)),
        "Fragments": Departure(((refinement, "_keep_largest_component", _return_first),)),
    },
    "convex": {
        "Sign": Departure(((published, "compute_bayesian_cost", compute_printed_bayesian_cost),)),
        "Shrinkage": Departure(((published, "solve_split_bregman", solve_with_printed_shrinkage),)),
        "Intensity scale": Departure(((published, "_LAMBDAS", (1e4, 1e4 * 255**2, 1e3)),)),
        "Clipping": Departure(((energies, "_compute_cost", compute_unclipped_cost),)),
        "Minimum sigma": Departure(((published, "_MIN_SIGMA", 1e-6),)),
        "Holes": Departure(((published, "fill_holes", _return_first),)),
        "Specks": Departure(((published, "_MIN_AREA", 1e-9),)),
        "Stopping": Departure(((published, "_TOLERANCE", 0), (published, "_MAX_ITERATIONS", 5))),
    },
}
