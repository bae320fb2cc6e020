"""Estimate an image's appearance from the evidence of the networks."""

from dataclasses import replace

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.settings import DIAMETER_LIMITS, Settings
from nucseg.methods.learned.hypotheses import Hypothesis, collect_hypotheses
from nucseg.methods.learned.noise import estimate_noise
from nucseg.methods.learned.scale import MIN_RIVAL_PROBABILITY, measure_levels
from nucseg.methods.learned.stains import MIN_STAIN_DENSITY, TISSUE_STAIN
from nucseg.methods.learned.trials import CONFIDENT_TRIAL, Rival, run_trial, select_rival
from nucseg.ops.filtering import apply_log_offset
from nucseg.ops.padding import is_in_constant_rectangle
from nucseg.ops.stain import fit_separating_weights, is_grey, sample_colours

_UNMIXING_OFFSET = 1 / 64  # of the white level, added before the logarithm
_RECTANGLE_STRIDE = 8
_DEFAULT_DIAMETER = 20.0
_SIZE_RANGE = (0.16, 2.2)
_PRIOR_TOLERANCE, _PRIOR_EXPONENT = 1.8, 0.35
_MIN_PROBABILITY = 0.02  # of nuclei; below it, the image is empty
_DOUBTED_PROBABILITY = 0.2  # below it, a trial must be confident
_MARKER_ODDS, _FOCI_VARIATIONS = 0.3, (0.24, 0.32)
MAX_RIVALS = 3
_MIN_SMALLER_PROBABILITY = 0.2
_MAX_SIZE_ERROR = 0.19  # in octaves, as the level perceptron expects it; above it, a trial measures the size


def estimate_appearance(image: np.ndarray, settings: Settings, prior: Appearance | None = None) -> Appearance:
    """Estimate the appearance of a (Y, X, C) image from `to_kernel_pixels`. Values in `settings` take precedence.

    With a `prior`, the nuclei are expected to have its polarity and stain, and about its diameter.
    """
    rivals = find_rivals(image, settings, prior)
    appearance = rivals[0].appearance
    if needs_trial(rivals, settings):
        appearance, estimate = select_rival(image, rivals)
        diameter, diameter_range = _select_sizes(estimate, settings, prior)
        appearance = replace(appearance, diameter=diameter, diameter_range=diameter_range)
    return replace(appearance, noise=estimate_noise(image, appearance.stain, appearance.veil))


def needs_trial(rivals: list[Rival], settings: Settings) -> bool:
    is_doubtful = not settings.diameter and rivals[0].hypothesis.evidence.error > _MAX_SIZE_ERROR
    return rivals[0].appearance.contrast > 0 and (len(rivals) > 1 or is_doubtful)


def find_rivals(image: np.ndarray, settings: Settings, prior: Appearance | None) -> list[Rival]:
    """Return the plausible polarities and sizes in the best mix of channels, the most probable first."""
    colours = sample_colours(image)
    if settings.stain and (image.shape[2] != 3 or settings.polarity == "bright"):
        raise NucsegError(t"{Parameter('stain', settings.stain)} needs a 2D RGB image of dark nuclei")
    log_offset = _UNMIXING_OFFSET * float(max(colours.max(), 0) or 1) if settings.stain else 0.0
    mixes = collect_hypotheses(_blank_saturated_rectangles(image, colours), colours, log_offset, settings, prior)
    probability = max(sum(one.evidence.probability for one in mix) for mix in mixes)

    def build_rival(one: Hypothesis, is_empty: bool = probability < _MIN_PROBABILITY) -> Rival:
        return Rival(one, _build_appearance(one, settings, prior, log_offset, is_grey(colours), is_empty))

    leaders = [build_rival(mix[0]) for mix in mixes]
    best = int(np.argmax([_score_channel(image, one, leaders) for one in leaders])) if len(mixes) > 1 else 0
    first, *others = mixes[best][:MAX_RIVALS]
    is_doubted = (
        leaders[best].appearance.contrast and probability < _DOUBTED_PROBABILITY and not (settings.diameter or prior)
    )
    if is_doubted and run_trial(image, leaders[best]).confidence < CONFIDENT_TRIAL:
        return [build_rival(first, is_empty=True)]
    rivals = [build_rival(one) for one in others if _can_win(one, first)]
    return [leaders[best], *(rival for rival in rivals if rival.appearance.contrast)]


def _score_channel(image: np.ndarray, rival: Rival, rivals: list[Rival]) -> float:
    """A marker can show every nucleus too: but less clearly than the counterstain does, with foci, or with its cell."""
    if not rival.appearance.contrast:
        return rival.hypothesis.score
    trial = run_trial(image, rival)
    odds = float(np.interp(trial.variation, _FOCI_VARIATIONS, (1, _MARKER_ODDS)))
    odds *= _MARKER_ODDS if any(rival.hypothesis.is_cell_of(other.hypothesis) for other in rivals) else 1
    return odds * rival.hypothesis.score / (1.002 - trial.confidence)


def _can_win(rival: Hypothesis, leader: Hypothesis) -> bool:
    """Parts of nuclei often pass for nuclei, but groups of them seldom do, so a smaller size needs more evidence."""
    is_smaller = rival.polarity == leader.polarity and rival.evidence.diameter < leader.evidence.diameter
    return rival.probability > leader.odds * (_MIN_SMALLER_PROBABILITY if is_smaller else MIN_RIVAL_PROBABILITY)


def _build_appearance(
    hypothesis: Hypothesis, settings: Settings, prior: Appearance | None, log_offset: float, grey: bool, is_empty: bool
) -> Appearance:
    """Return the appearance under `hypothesis`, without its noise."""
    evidence, polarity, weights, _ = hypothesis
    tissue = polarity == "dark" and len(weights) == 3 and all(weights) and not grey
    stain = weights if polarity == "bright" else tuple(-weight for weight in weights)
    nuclei, surroundings = (apply_log_offset(pixels, log_offset) for pixels in evidence.sample_pixels())
    if tissue and not settings.stain:
        stain = TISSUE_STAIN
        # The papers' methods see one plane and no colour, so they need the most discriminating one.
        needs_one_plane = settings.preset != "default" or settings.method == "convex"
        if needs_one_plane and prior and prior.tissue and len(prior.stain) == 3:
            stain = prior.stain
        elif needs_one_plane and len(surroundings):
            stain = tuple(fit_separating_weights(nuclei.astype(float), surroundings.astype(float)).tolist())
    background, contrast = measure_levels(np.dot(nuclei, stain), np.dot(surroundings, stain))
    if is_empty or (settings.stain and contrast < MIN_STAIN_DENSITY):
        contrast = 0.0
    sizes = _select_sizes(evidence.diameter if contrast else None, settings, prior)
    return Appearance(polarity, stain, *sizes, background, contrast, 0.0, tissue, log_offset)


def _select_sizes(
    estimate: float | None, settings: Settings, prior: Appearance | None
) -> tuple[float, tuple[float, float]]:
    """Return the typical diameter and the range of diameters."""
    diameter = float(settings.diameter or _combine_diameters(estimate, prior))
    return diameter, (diameter * _SIZE_RANGE[0], diameter * _SIZE_RANGE[1])


def _combine_diameters(estimate: float | None, prior: Appearance | None) -> float:
    if prior is None:
        return float(np.clip(estimate or _DEFAULT_DIAMETER, *DIAMETER_LIMITS))
    # Examples measure the size better than the network does, so it only adjusts theirs.
    ratio = np.clip(estimate / prior.diameter if estimate else 1, 1 / _PRIOR_TOLERANCE, _PRIOR_TOLERANCE)
    return prior.diameter * float(ratio) ** _PRIOR_EXPONENT


def _blank_saturated_rectangles(image: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Return `image`, or a copy without the constant rectangles that outshine it and would pass for its nuclei."""
    if image.shape[2] > 1:
        return image
    sample = image[::_RECTANGLE_STRIDE, ::_RECTANGLE_STRIDE, 0]
    point = np.multiply(np.unravel_index(sample.argmax(), sample.shape), _RECTANGLE_STRIDE)
    if not is_in_constant_rectangle(image, point[None].astype(float))[0]:
        return image
    others = colours[colours < image[*point, 0]]
    return np.where(image == image[*point], np.median(others).astype(image.dtype), image) if len(others) else image
