"""Histograms and count plots as inline SVG."""

import math
from collections.abc import Sequence
from html import escape

from nucseg.batch.report.statistics import Histogram

_LEFT, _TOP, _WIDTH, _HEIGHT = 52, 8, 290, 130
_BASELINE = _TOP + _HEIGHT


def format_number(value: float) -> str:
    if math.isnan(value):
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def render_histogram(histogram: Histogram) -> str:
    counts, edges = histogram.counts.tolist(), histogram.edges.tolist()
    max_count, bin_width = max(max(counts), 1), _WIDTH / len(counts)
    elements = [f'<path d="M{_LEFT} {_TOP}V{_BASELINE}h{_WIDTH}"/>']
    for index, count in enumerate(counts):
        if count:
            height = max(_HEIGHT * count / max_count, 1)
            elements.append(
                f'<rect x="{_LEFT + index * bin_width + 0.5:.1f}" y="{_BASELINE - height:.1f}" '
                f'width="{bin_width - 1:.1f}" height="{height:.1f}">'
                f"<title>{edges[index]:g} to {edges[index + 1]:g}: {count:,}</title></rect>"
            )
    tick_step = next(step for step in (1, 2, 5, 10, 20) if len(counts) <= 6 * step)
    for index, edge in enumerate(edges):
        if round(edge / (edges[1] - edges[0])) % tick_step == 0:
            x = f"{_LEFT + index * bin_width:.1f}"
            elements.append(
                f'<path d="M{x} {_BASELINE}v4"/><text x="{x}" y="{_BASELINE + 17}" text-anchor="middle">{edge:g}</text>'
            )
    for count, y in ((max_count, _TOP + 4), (0, _BASELINE)):
        elements.append(f'<text x="{_LEFT - 5}" y="{y}" text-anchor="end">{count:,}</text>')
    note = f"<small>{histogram.out_of_range_count:,} out of range</small>" * (histogram.out_of_range_count > 0)
    title = escape(histogram.title)
    return (
        f"<figure><figcaption>{title} {note}</figcaption>"
        f'<svg viewBox="0 0 360 162" role="img" aria-label="{title}">{"".join(elements)}</svg></figure>'
    )


def render_count_plot(counts: Sequence[int], jumps: Sequence[bool | None]) -> str:
    """Return the count in each frame as a line, with a marker on each jump."""
    max_count = max(max(counts), 1)
    points = [(4 + 292 * index / (len(counts) - 1), 46 - 42 * count / max_count) for index, count in enumerate(counts)]
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    markers = "".join(
        f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3"/>' for (x, y), jump in zip(points, jumps, strict=True) if jump
    )
    title = f"Nuclei per frame: {min(counts):,} to {max(counts):,}"
    return (
        f'<small>{title}</small><svg viewBox="0 0 300 50" role="img" aria-label="{title}">'
        f'<path d="M4 46h292"/><polyline points="{line}"/>{markers}</svg>'
    )
