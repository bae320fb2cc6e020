"""Mixes of red, green and blue in which stained nuclei are bright."""

type Weights = tuple[float, ...]

STAINS: dict[str, Weights] = {"haematoxylin": (-0.6, -0.1, 0.3), "dab": (0.2, 0.12, -0.68)}
"""Weights of the logarithms of red, green and blue. Each cancels the other stain, as Ruifrok and Johnston give it."""
MIN_STAIN_DENSITY = 0.09
"""The minimum contrast in a named stain: an optical density of 0.1. Real counterstains leak a little less."""

TISSUE_STAIN = (-0.68, -0.32, 0.0)  # nuclear stains absorb red, which eosin transmits
