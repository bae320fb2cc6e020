"""``nucseg evaluate``."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nucseg.batch.messages import format_count
from nucseg.cli import options as common
from nucseg.cli.console import print_error, print_table

_MAIN_METRICS = ("f1", "map", "object_dice", "split", "merged", "added", "missing", "truth_count", "found_count")


def evaluate_labels(
    truth: Annotated[Path, Argument(metavar="TRUTH", help="A label image, or a directory of them.")],
    result: Annotated[
        Path, Argument(metavar="RESULT", help="The same. NAME.* or NAME_labels.* is paired with NAME.*.")
    ],
    min_area: Annotated[int, Option(metavar="PX", min=0, help="Drop smaller nuclei from the result first.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print every metric as JSON.")] = False,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write every metric for each image as a table.")] = None,
    overwrite: common.Overwrite = False,
    threads: common.Threads = None,
) -> None:
    """Score results against true labels."""
    from nucseg.batch.scoring import pair_labels, score_files
    from nucseg.core.threads import use_threads
    from nucseg.io import write_table
    from nucseg.metrics import average_scores

    common.check_replaceable([csv] if csv else [], overwrite)
    pairs, unpaired = pair_labels(truth, result)
    if unpaired:
        print_error(f"warning: no truth for {format_count(len(unpaired), 'result')}, such as {unpaired[0].name}")
    with use_threads(threads):
        scores = score_files(pairs, min_area)
    mean = average_scores(list(scores.values()))
    if csv:
        rows = [*scores.values(), mean]
        csv.parent.mkdir(parents=True, exist_ok=True)
        write_table(csv, {"image": [*scores, "(mean)"]} | {name: [row[name] for row in rows] for name in mean})
    if as_json:
        print(json.dumps(mean | {"images": scores}, indent=2))
        return
    if len(scores) > 1:
        body = [[image, *(_format_metric(name, row[name]) for name in _MAIN_METRICS)] for image, row in scores.items()]
        print_table([["image", *_MAIN_METRICS], *body])
        print(f"\nMean of {len(scores)} images")
    print_table([[name, f"{value:.3f}"] for name, value in mean.items()])


def _format_metric(name: str, value: float) -> str:
    return f"{value:.3f}" if name in _MAIN_METRICS[:3] else f"{value:.0f}"
