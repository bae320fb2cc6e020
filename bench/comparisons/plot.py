"""Accuracy against time, for every method and peer."""

from pathlib import Path

from matplotlib.figure import Figure

from comparisons.methods import OUTLINED_SETS, PEERS, ROWS
from comparisons.runs import Method
from comparisons.tables import Runs

_MARKERS = dict(zip([*ROWS, *PEERS], "s<>PXD^h*op", strict=True))
_COLOURS = {
    "default": "#0072b2",
    "published": "#009e73",
    "published-half": "#8fd3bd",
    "peer": "#d55e00",
    "baseline": "#707070",
}


def write_plot(path: Path, runs: Runs) -> None:
    named = [(name, method) for name, group in ROWS.items() for method in group] + list(PEERS.items())
    named.sort(key=lambda pair: list(_COLOURS).index(_get_colour_key(pair[1])))
    figure = Figure(figsize=(10.5, 4.4), layout="constrained")
    panels = figure.subplots(1, len(OUTLINED_SETS), sharex=True)
    for panel, (set_name, title) in zip(panels, OUTLINED_SETS.items(), strict=True):
        for name, method in named:
            if run := runs.get((set_name, method)):
                size = 13 if _MARKERS[name] == "*" else 7
                style = {
                    "color": _COLOURS[_get_colour_key(method)],
                    "markersize": size,
                    "label": _format_label(name, method),
                }
                panel.plot(run["seconds"], run["f1"], _MARKERS[name], **style)
        panel.set(title=title, xscale="log", xlabel="CPU seconds for one image", ylabel="F1")
        panel.xaxis.set_major_formatter("{x:g}")
        panel.grid(color="#e6e6e6")
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False, fontsize=9)
    figure.savefig(path, dpi=90, metadata={"Software": None})


def _get_colour_key(method: Method) -> str:
    return method.family if method.family in _COLOURS else method.variant


def _format_label(name: str, method: Method) -> str:
    if method.family in _COLOURS:
        return f"{name}, binned" if method.binned else name
    return f"nucseg: {name.lower()}" + ("" if method.variant == "default" else f", {method.variant}")
