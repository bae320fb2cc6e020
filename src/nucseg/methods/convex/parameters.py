"""The constants of the default steps that depend on the image type."""

from dataclasses import dataclass

from nucseg.core.appearance import Appearance


@dataclass(frozen=True)
class StepParameters:
    """The defaults are for a 2D fluorescence image. Lengths are in diameters.

    Attributes
    ----------
    foreground_sigma : float
        Step 1: the minimum sigma of either phase, as a fraction of their contrast.
    split_level, split_weight : float
        Step 2: the threshold of E1 between the local means, and its lambda.
    min_thickness : float
        Step 2: the distance from its boundary that a component must reach.
    distance_sigma, neck_ratio : float
        Step 2: the smoothing of that distance, and the fraction of its maxima below which a saddle splits them.
    ring_width, ring_mean : float
        Step 3: the width of an object's background ring, and the weight of its mean against the global one.
    ring_sigma : float
        Step 3: the minimum sigma of that ring, in typical contrasts.
    nucleus_sigma : float
        Step 3: the minimum sigma of an object, as a fraction of its contrast.
    """

    foreground_sigma: float = 0.002
    split_level: float = 0.45
    split_weight: float = 110.0
    min_thickness: float = 0.09
    distance_sigma: float = 0.08
    neck_ratio: float = 0.93
    ring_width: float = 0.18
    ring_mean: float = 0.5
    ring_sigma: float = 0.0
    nucleus_sigma: float = 0.3

    @classmethod
    def from_appearance(cls, appearance: Appearance, ndim: int) -> StepParameters:
        if ndim == 3:
            # Out-of-focus light blurs the poles of a nucleus and raises the background.
            return cls(
                split_weight=56.0,
                min_thickness=0.15,
                distance_sigma=0.05,
                neck_ratio=0.85,
                ring_width=0.35,
                ring_mean=0.05,
                ring_sigma=0.09,
                nucleus_sigma=0.6,
            )
        if appearance.tissue:
            # Cytoplasm and stroma are stained too, so not everything above the background is foreground.
            return cls(foreground_sigma=0.5, split_level=0.55)
        return cls()
