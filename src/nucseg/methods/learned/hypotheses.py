"""Which channels, polarity and size the scale network has evidence for."""

from operator import attrgetter
from typing import NamedTuple, get_args

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.settings import Polarity, Settings
from nucseg.methods.learned.levels import judge_levels
from nucseg.methods.learned.network import load_network
from nucseg.methods.learned.pyramid import scan_pyramid
from nucseg.methods.learned.scale import MIN_RIVAL_PROBABILITY, Evidence, collect_evidence
from nucseg.methods.learned.stains import STAINS, Weights
from nucseg.ops.stain import is_brightfield, is_grey

_PRIOR_ODDS = 8.0
_MIN_RELATIVE_SCORE = 0.6
_CELL_WIDTH_RATIOS, _MAX_COUNT_RATIO = (1.35, 2.6), 1.6
_BLUE_ODDS = 1.15  # blue is the usual colour of the counterstain


class Hypothesis(NamedTuple):
    """Nuclei of one polarity and size in one mix of channels."""

    evidence: Evidence
    polarity: Polarity
    weights: Weights
    odds: float

    @property
    def probability(self) -> float:
        return self.odds * self.evidence.probability

    @property
    def score(self) -> float:
        """For comparing channels: a counterstain shows more nuclei than a marker, and more clearly than cytoplasm."""
        return self.probability * self.evidence.clarity**8 * self.evidence.count

    def is_cell_of(self, other: Hypothesis) -> bool:
        """Return whether these objects are as many as those of `other`, and as much wider as cells are than nuclei."""
        width_ratio, count_ratio = (
            self.evidence.diameter / other.evidence.diameter,
            self.evidence.count / other.evidence.count,
        )
        return (
            _CELL_WIDTH_RATIOS[0] < width_ratio < _CELL_WIDTH_RATIOS[1]
            and 1 / _MAX_COUNT_RATIO < count_ratio < _MAX_COUNT_RATIO
        )


def collect_hypotheses(
    image: np.ndarray, colours: np.ndarray, log_offset: float, settings: Settings, prior: Appearance | None
) -> list[list[Hypothesis]]:
    """Return, for each plausible mix of channels, its hypotheses by probability. `colours` samples `image`."""
    channel_count = image.shape[2]
    given: Polarity | None = "dark" if settings.stain else settings.polarity

    def test_mix(
        weights: Weights, polarity: Polarity | None, use_colour: bool = False, sign: int = 1
    ) -> list[Hypothesis]:
        mix = [sign * weight for weight in weights]
        scans = scan_pyramid(image, load_network("scale"), mix, log_offset, use_colour, colours)
        verdict = judge_levels(scans, load_network("level"), settings.diameter)
        return _sort_hypotheses(
            [
                Hypothesis(evidence, own, weights, _PRIOR_ODDS if prior and prior.polarity == own else 1)
                for index, own in enumerate(get_args(Polarity)[::sign])
                if polarity in (None, own)
                for evidence in collect_evidence(verdict, index, settings.diameter)
            ]
        )

    mean = (1 / channel_count,) * channel_count
    if settings.stain:
        return [test_mix(tuple(-weight for weight in STAINS[settings.stain]), given)]
    if is_grey(colours):
        # The network knows bright nuclei best. It first sees the image with its longer tail upwards, and the inverse
        # only if the nuclei may then be dark. So an image and its inverse give the same labels.
        sign = 1 if np.sign(colours - colours.mean()).sum() <= 0 else -1
        inverse: Polarity = "dark" if sign > 0 else "bright"
        hypotheses = test_mix(mean, given, sign=sign) if given != inverse else []
        upright = [one for one in hypotheses if one.polarity != inverse]
        if upright and sum(one.probability for one in hypotheses if one.polarity == inverse) < MIN_RIVAL_PROBABILITY:
            return [hypotheses]
        return [_sort_hypotheses(upright + test_mix(mean, inverse, sign=-sign))]
    mixes = []
    if channel_count == 3 and given != "bright":
        transmitted = test_mix(mean, given, use_colour=True)
        mixes.append([one for one in transmitted if one.polarity == "dark"])
        if given or (transmitted[0].polarity == "dark" and is_brightfield(colours)):
            return mixes
    expected = np.argmax(prior.stain) if prior and len(prior.stain) == channel_count and not prior.tissue else None
    for channel, weights in enumerate(np.eye(channel_count).tolist()):
        odds = _PRIOR_ODDS if channel == expected else _BLUE_ODDS if (channel, channel_count) == (2, 3) else 1
        # The holes in a channel of cytoplasm are nuclei too, but a nuclear stain outlines them better.
        mixes.append([one._replace(odds=one.odds * odds) for one in test_mix(tuple(weights), given or "bright")])
    best_score = max(mix[0].score for mix in mixes)
    return [mix for mix in mixes if mix[0].score >= _MIN_RELATIVE_SCORE * best_score]


def _sort_hypotheses(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    return sorted(hypotheses, key=attrgetter("probability"), reverse=True)
