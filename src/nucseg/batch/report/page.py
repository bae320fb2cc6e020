"""Write the page incrementally. Every text from a file or the user is escaped."""

import base64
import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib import resources
from pathlib import Path
from typing import Any

from nucseg import __version__
from nucseg.batch.config import RunConfig
from nucseg.batch.messages import format_option
from nucseg.batch.options import EXPORTS
from nucseg.batch.outputs import THUMBNAIL_SUFFIX
from nucseg.batch.report.charts import format_number, render_count_plot, render_histogram
from nucseg.batch.report.heat_map import render_heat_map
from nucseg.batch.report.statistics import ImageStatistics, RunStatistics, compute_statistics
from nucseg.batch.result import InputResult
from nucseg.batch.store.output_directory import get_output_path
from nucseg.batch.tables.summary import find_count_jumps, summarize_frames
from nucseg.core.atomic import write_atomically
from nucseg.core.errors import Parameter

MAX_THUMBNAIL_COUNT = 600
_SORT_ORDERS = {"count": ("Fewest", "Most"), "width": ("Smallest", "Largest"), "intensity": ("Dimmest", "Brightest")}


def write_report(
    path: Path, results: Sequence[InputResult], config: RunConfig, wells: Sequence[Mapping[str, Any]] = ()
) -> None:
    """Write the report on `results` and `wells`, from the tables and thumbnails in the directory of `path`."""
    run = compute_statistics(path.parent, [result for result in results if result.status != "part"])
    with write_atomically(path) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace") as page:
        page.writelines(_render_page(path.parent, run, config, wells))


def _render_page(
    directory: Path, run: RunStatistics, config: RunConfig, wells: Sequence[Mapping[str, Any]]
) -> Iterator[str]:
    style, script = (resources.files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{script_hash}'"
    flagged = sorted((image for image in run.images if image.flags), key=lambda image: -image.priority)
    others = [image for image in run.images if not image.flags]
    yield (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>nucseg report</title>\n<style>{style}</style>\n<h1>nucseg report</h1>\n"
    )
    yield _render_totals(run, len(flagged))
    yield f'<div class="charts">{"".join(map(render_histogram, run.histograms))}</div>\n'
    if wells:
        yield render_heat_map(wells, _find_nuclear_channel(run, wells))
    yield _render_settings(run, config)
    orders = "".join(
        f'<option value="{sign}{key}">{label} first</option>'
        for key, labels in _SORT_ORDERS.items()
        for sign, label in zip(("", "-"), labels, strict=True)
    )
    yield (
        '<form hidden><input type="search" placeholder="Find by name or message" aria-label="Find">'
        f'<select aria-label="Order"><option value="order">In order</option>{orders}</select></form>\n'
    )
    shown = [image for image in flagged if image.result.status == "ok"][: MAX_THUMBNAIL_COUNT * 2 // 3]
    stride = math.ceil(len(others) / (MAX_THUMBNAIL_COUNT - len(shown))) or 1
    thumbnail_names = {image.result.name for image in (*shown, *others[::stride])}
    sampling_note = f"To keep this page small, one image in {stride} has a thumbnail." * (stride > 1)
    sections = ("Needs review", flagged, ""), ("Other images" if flagged else "Images", others, sampling_note)
    for title, images, note in sections:
        if images:
            yield f'<section><h2>{title} <small>{len(images):,}</small></h2><p>{note}</p><div class="cards">\n'
            for image in images:
                yield _render_card(image, run.unit, directory if image.result.name in thumbnail_names else None)
            yield "</div><button hidden>Show more</button></section>\n"
    yield f"<script>{script}</script></html>\n"


def _find_nuclear_channel(run: RunStatistics, wells: Sequence[Mapping[str, Any]]) -> str:
    index = next((frame.channel_index for image in run.images for frame in image.result.frames), 0)
    names = [name.removeprefix("median_mean_") for name in max(wells, key=len) if name.startswith("median_mean_")]
    return names[index] if index < len(names) else ""


def _render_totals(run: RunStatistics, flagged_count: int) -> str:
    statuses = Counter(image.result.status for image in run.images)
    class_counts: Counter[str] = Counter()
    for frame in (frame for image in run.images for frame in image.result.frames):
        class_counts.update({name[6:]: int(n) for name, n in frame.statistics.items() if name.startswith("count_")})
    totals = [(sum(image.result.count or 0 for image in run.images), "nuclei", "")]
    totals += [(count, escape(name), "") for name, count in class_counts.items()]
    totals.append((statuses.pop("ok", 0), "images done", ""))
    totals += [(count, status, "error") for status, count in statuses.items()]
    totals.append((flagged_count, "to review", "warning" * (flagged_count > 0)))
    items = "".join(f'<li class="{severity}"><b>{count:,}</b> {label}</li>' for count, label, severity in totals)
    return f'<ul class="totals">{items}</ul>\n'


def _render_settings(run: RunStatistics, config: RunConfig) -> str:
    options = [
        Parameter(name, value) for name, value in config.options.list_non_defaults().items() if name not in EXPORTS
    ]
    selections = Counter(frame.choice for image in run.images for frame in image.result.frames)
    lines = [
        ("Settings", " ".join(map(format_option, options)) or "the defaults"),
        ("Version", f"nucseg {__version__}"),
        ("Model", config.model_digest and f"SHA-256 {config.model_digest}"),
        ("Positive", " ".join(config.estimates.positive)),
        *(("Read as", f"{selection} ({count:,}×)") for selection, count in selections.most_common(5)),
    ]
    return "<dl>" + "".join(f"<dt>{title}</dt><dd>{escape(text)}</dd>" for title, text in lines if text) + "</dl>\n"


def _render_card(image: ImageStatistics, unit: str, directory: Path | None) -> str:
    result = image.result
    details, figures = [], ""
    if result.count:
        details.append(f"{result.count:,} nuclei" + f" in {len(result.frames):,} frames" * (len(result.frames) > 1))
        if image.width > 0:
            details += [f"{format_number(image.width)} {unit}", f"intensity {format_number(image.intensity)}"]
        details += [
            f"{name} {format_number(value)}"
            for name, value in summarize_frames(result.frames).items()
            if name.startswith(("percent_", "h_score", "mean_spot_count")) and value is not None
        ]
    if len(result.frames) > 1 and list(result.frames[0].position) == ["time"]:
        figures += render_count_plot([frame.count for frame in result.frames], find_count_jumps(result.frames))
    if directory and (thumbnail := directory / get_output_path(result.name, THUMBNAIL_SUFFIX)).exists():
        data = base64.b64encode(thumbnail.read_bytes()).decode()
        figures += f'<img loading="lazy" alt="Outlines of the nuclei" src="data:image/jpeg;base64,{data}">'
    sort_keys = "".join(
        f' data-{key}="{value:g}"' for key in _SORT_ORDERS if not math.isnan(value := getattr(image, key))
    )
    severity = "error" if result.status != "ok" else "warning" * bool(image.flags)
    flags = "".join(f"<p class=flag>{escape(flag)}</p>" for flag in image.flags)
    return (
        f'<article class="{severity}"{sort_keys}><h3 title="{escape(result.source)}">{escape(result.name)}</h3>'
        f"<p>{escape(' · '.join(details))}</p>{flags}{figures}</article>\n"
    )
