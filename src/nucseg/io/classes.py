"""The classes of nuclei in exports, and their colours."""

import colorsys
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nucseg.core.errors import NucsegError

# Visible on grayscale fluorescence, and on pink and purple stains.
DISTINCT_COLORS = ((255, 225, 0), (0, 230, 255), (60, 255, 60), (255, 130, 0), (0, 255, 170))


def get_class_names(columns: Mapping[str, Any] | None) -> dict[int, str]:
    """Return the class of each classified id. Text columns "class_A" and "class_B" give "A positive: B negative"."""
    if not columns:
        return {}
    if "id" not in columns:
        raise NucsegError('the table of nuclei needs an "id" column')
    parts = [
        [f"{name[6:]} {value}".strip() if value else "" for value in values.tolist()]
        for name, column in columns.items()
        if name.partition("_")[0] == "class" and (values := np.asarray(column)).dtype.kind in "OUT"
    ]
    rows = zip(np.asarray(columns["id"]).tolist(), *parts, strict=True) if parts else ()
    return {int(label): ": ".join(filter(None, names)) for label, *names in rows if any(names)}


def get_class_color(name: str, columns: Iterable[str] | None = None) -> tuple[int, int, int]:
    """Return QuPath's colour for an intensity class, and a saturated colour for any other.

    The classes of a model, which have ``probability_NAME`` among the table's `columns`, get widely spaced hues.
    """
    from nucseg.analysis.classes import CLASS_COLORS, PROBABILITY_PREFIX

    if name.lower() in CLASS_COLORS:
        return CLASS_COLORS[name.lower()]
    names = [
        column.removeprefix(PROBABILITY_PREFIX) for column in columns or () if column.startswith(PROBABILITY_PREFIX)
    ]
    hue = 0.14 + 0.382 * names.index(name) if name in names else zlib.crc32(name.encode(errors="replace")) / 2**32
    red, green, blue = colorsys.hsv_to_rgb(hue % 1, 1, 255)
    return round(red), round(green), round(blue)
