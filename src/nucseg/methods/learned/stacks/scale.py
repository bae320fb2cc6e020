"""Find the size of a stack's nuclei by segmenting samples of it, beginning with the 2D estimate."""

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.method import MethodContext
from nucseg.methods.learned.adapted_appearance import set_diameter
from nucseg.methods.learned.stacks.candidates import Candidates, find_candidates, get_sizes, get_steps
from nucseg.methods.learned.stacks.proportions import guess_proportions, set_depth
from nucseg.methods.learned.stacks.sections import load_adapted_networks
from nucseg.methods.learned.stacks.trials import Measurement, crop_sample, measure_candidates

_SAMPLE_VOXELS, _TRIAL_VOXELS, _LAYER_VOXELS = 400_000, 30_000, 12_000  # on the working grid
_REVISION_COUNT = 3
_TOLERANCE = 1.5  # between the size assumed and the size found
_MAX_QUALITY_LOSS, _MIN_QUALITY_GAIN = 0.08, 0.12
# A rival diameter, as a factor, and the quality under which it is tried.
_RIVALS = ((3.0, 0.35), (0.55, 0.75))
_CLUSTER_FACTORS, _MIN_CLUSTER_DIAMETER, _MIN_RIVAL_DIAMETER = (1 / 3.5, 1 / 7), 30.0, 5.5
_MIN_CLUSTER_COUNT, _MIN_CLUSTER_QUALITY = 12, 0.55
_MIN_LAYERED_DEPTH, _MIN_LAYERED_CONTACT, _MIN_COUNT_GAIN = 9.0, 0.04, 1.2
_MAX_ELONGATION, _MIN_ELONGATED_COUNT_GAIN = 2.5, 1.7
_THIN_STACK_FRACTION = 0.6


def resolve_clusters(image: np.ndarray, appearance: Appearance, spacing: tuple[float, ...]) -> Appearance:
    """Return `appearance`, with a far smaller diameter if its nuclei are clusters of nuclei, such as organoids."""
    best, best_quality = appearance, _MIN_CLUSTER_QUALITY
    for diameter in np.multiply(_CLUSTER_FACTORS, appearance.diameter):
        if appearance.diameter >= _MIN_CLUSTER_DIAMETER and diameter >= _MIN_RIVAL_DIAMETER:
            measured = _try_appearance(image, guess_proportions(image, set_diameter(appearance, diameter), spacing))
            if measured.nucleus_count >= _MIN_CLUSTER_COUNT and measured.quality > best_quality:
                best, best_quality = set_diameter(appearance, measured.sizes[2]), measured.quality
    return best


def select_appearance(image: np.ndarray, rivals: list[Appearance], spacing: tuple[float, ...]) -> Appearance:
    """Return the one of `rivals` that gives the clearest nuclei."""

    def measure_quality(rival: Appearance) -> float:
        return _try_appearance(image, guess_proportions(image, rival, spacing)).quality if rival.contrast else -1

    return max(rivals, key=measure_quality)


def fit_scale(image: np.ndarray, context: MethodContext) -> tuple[Appearance, Candidates | None]:
    """Return the appearance with all state, and its candidates if the sample was the whole `image`.

    The sample is segmented, and again for each revision of the size that does not make the nuclei more doubtful.
    """
    assert context.spacing
    is_diameter_fixed = bool(context.settings.diameter or load_adapted_networks(context.model))

    def segment_sample(appearance: Appearance) -> tuple[Candidates, Measurement, bool]:
        sample = crop_sample(image, appearance, _SAMPLE_VOXELS)
        candidates = find_candidates(sample, appearance, context.model)
        return candidates, measure_candidates(candidates), sample.shape == image.shape

    appearance = guess_proportions(image, context.appearance, context.spacing)
    best, measured, is_whole = segment_sample(appearance)
    for _ in range(_REVISION_COUNT):
        revised = (
            _adopt_measured_size(appearance, measured, is_diameter_fixed, len(image))
            or (None if is_diameter_fixed else _find_rival(image, appearance, measured, context.spacing))
            or _separate_layers(image, appearance, measured, context.spacing[0])
        )
        if revised is None or (trial := segment_sample(revised))[1].quality < measured.quality - _MAX_QUALITY_LOSS:
            break
        appearance, (best, measured, is_whole) = revised, trial
    return best.appearance, best if is_whole else None


def _adopt_measured_size(
    appearance: Appearance, measured: Measurement, is_diameter_fixed: bool, plane_count: int
) -> Appearance | None:
    """Return `appearance` with the size of the nuclei found, if that needs quite another working grid."""
    sizes, depth = get_sizes(appearance), measured.sizes[0]
    if depth > _THIN_STACK_FRACTION * plane_count:  # the nuclei are cut, so this is only a lower bound
        depth = max(depth, min(sizes[0], 2 * plane_count))
    diameter = sizes[2] * np.sqrt((measured.sizes / sizes)[1:].prod())
    resized = set_depth(appearance if is_diameter_fixed else set_diameter(appearance, diameter), float(depth))
    change = np.abs(np.log(np.divide(get_steps(resized), get_steps(appearance)))).max()
    return resized if change >= np.log(_TOLERANCE) else None


def _find_rival(
    image: np.ndarray, appearance: Appearance, measured: Measurement, spacing: tuple[float, ...]
) -> Appearance | None:
    """Where the nuclei are doubtful, return an appearance with another diameter that gives clearer ones."""
    for factor, max_quality in _RIVALS:
        if measured.quality < max_quality and factor * appearance.diameter >= _MIN_RIVAL_DIAMETER:
            rival = guess_proportions(image, set_diameter(appearance, factor * appearance.diameter), spacing)
            if _try_appearance(image, rival).quality > max(measured.quality + _MIN_QUALITY_GAIN, 0.5):
                return rival
    return None


def _separate_layers(
    image: np.ndarray, appearance: Appearance, measured: Measurement, z_step: float
) -> Appearance | None:
    """Return `appearance` with a smaller depth, if that gives many more nuclei.

    Nuclei that lie on each other look like one long one if the grid is too coarse for the gaps between them.
    """
    depth, sphere_depth = float(get_sizes(appearance)[0]), appearance.diameter / z_step
    if depth >= _MIN_LAYERED_DEPTH and measured.contact > _MIN_LAYERED_CONTACT:
        flatter, gain, margin = set_depth(appearance, depth / 2), _MIN_COUNT_GAIN, 1
    elif depth > _MAX_ELONGATION * sphere_depth:
        flatter, gain, margin = set_depth(appearance, sphere_depth), _MIN_ELONGATED_COUNT_GAIN, 0
    else:
        return None
    sample = crop_sample(image, appearance, _LAYER_VOXELS)
    before, after = (measure_candidates(find_candidates(sample, one)) for one in (appearance, flatter))
    return flatter if after.nucleus_count > gain * before.nucleus_count + margin else None


def _try_appearance(image: np.ndarray, appearance: Appearance) -> Measurement:
    return measure_candidates(find_candidates(crop_sample(image, appearance, _TRIAL_VOXELS), appearance))
