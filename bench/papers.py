"""Rebuild the papers' comparisons in docs/papers.md, which says what DATA must hold.

    python bench/papers.py DATA [default] [published] [baselines] [--write]

Only the named groups of methods are run: by default, nucseg's two. The others keep their figures from
comparisons/results.json. This needs the `bench` dependency group.
"""

import argparse
import json
import platform
from pathlib import Path

from comparisons import methods, tables
from comparisons.methods import COUNTED_SET, OUTLINED_SETS, PEERS, ROWS
from comparisons.plot import write_plot
from comparisons.runs import Method, create_process_pool, get_processor_name, run_method
from datasets import list_images
from pages import BENCHMARKS_PAGE, create_parser, write_sections

import nucseg

GROUPS = ("default", "published", "baselines")
PAGE = BENCHMARKS_PAGE.with_name("papers.md")
RESULTS = Path(__file__).with_name("comparisons") / "results.json"


def main() -> None:
    options = parse_options()
    paths = {name: list_images(options.data, name) for name in (*OUTLINED_SETS, COUNTED_SET)}
    assignments, results = assign_images(paths), json.loads(RESULTS.read_text(encoding="utf-8"))
    with create_process_pool(options.jobs) as pool:
        futures = {
            method.format_key(name): pool.submit(run_method, method, images)
            for (name, method), images in assignments.items()
            if method.group in (options.groups or GROUPS[:2])
        }
        for key, future in futures.items():
            results[key] = {measure: round(float(value), 5) for measure, value in future.result().items()}
            print(key, flush=True)

    runs = {(name, method): results[method.format_key(name)] for name, method in assignments}
    sections = {
        "conditions": (
            "The figures come from {} U2OS, {} NIH3T3 and {} BBBC004 images, ".format(*map(len, paths.values()))
            + f"with nucseg {nucseg.__version__} and Python {platform.python_version()}\n"
            + f"on {platform.system()} and this processor: {get_processor_name()}."
        ),
        "chen-1": tables.format_chen_table_1(runs),
        "chen-2": tables.format_chen_table_2(runs),
        "bergeest-1": tables.format_bergeest_table_1(runs),
        "steps": tables.format_step_table(runs),
        "times": tables.format_time_table(runs),
    }
    print(*sections.values(), sep="\n\n")
    if options.write:
        lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(results[key])}" for key in sorted(results))
        RESULTS.write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")
        write_sections(PAGE, sections)
        write_plot(PAGE.parent / "images" / "accuracy-time.png", runs)


def parse_options() -> argparse.Namespace:
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path, help="the directory of data sets")
    parser.add_argument("groups", nargs="*", choices=GROUPS, help="the methods to run")
    parser.add_argument("--jobs", type=int, help="parallel processes; by default one per core")
    options = parser.parse_intermixed_args()
    required = [f"{name}/{part}" for name in OUTLINED_SETS for part in ("images", "labels", "boxes.csv")]
    required += [f"{COUNTED_SET}/images", f"{COUNTED_SET}/boxes.csv"]
    if missing := [name for name in required if not (options.data / name).exists()]:
        parser.error(f"{options.data} lacks {', '.join(missing)}; docs/papers.md shows the layout")
    return options


def assign_images(paths: dict[str, list[Path]]) -> dict[tuple[str, Method], list[Path]]:
    """The images that each method gets of each set."""
    assignments = {}
    for row, group in ROWS.items():
        names = [*OUTLINED_SETS, *([COUNTED_SET] if row in tables.list_counting_rows() else [])]
        assignments |= {(name, method): paths[name] for method in group for name in names}
    assignments |= {("u2os", method): paths["u2os"][:1] for method in (methods.FULL_LEVEL_SET, methods.FULL_NON_CONVEX)}
    assignments |= {(name, method): paths[name] for method in PEERS.values() for name in OUTLINED_SETS}
    return assignments


if __name__ == "__main__":
    main()
