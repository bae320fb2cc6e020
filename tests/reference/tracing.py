"""Reference implementations of outline tracing and number formatting."""

import math

import numpy as np


def list_boundary_edges(labels):
    """Return every (label, x0, y0, x1, y1) of a pixel's side that has another label beyond it, running clockwise."""
    padded = np.pad(labels, 1)
    edges = set()
    for y, x in np.argwhere(labels).tolist():
        corners = [(x, y), (x + 1, y), (x + 1, y + 1), (x, y + 1), (x, y)]
        for side, (dy, dx) in enumerate([(-1, 0), (0, 1), (1, 0), (0, -1)]):
            if padded[y + 1 + dy, x + 1 + dx] != labels[y, x]:
                edges.add((int(labels[y, x]), *corners[side], *corners[side + 1]))
    return edges


def round_significant(value):
    """Round `value` to 4 decimals or 7 significant digits, whichever is more."""
    return round(value, max(4, 6 - math.floor(math.log10(abs(value))))) if value else 0.0
