"""Time nucseg against its peers, and its kernels against their bounds. Run nothing else meanwhile.

    python bench/speed.py DATA [TABLE ...] [--networks PYTHON] [--write]

The table "targets" has the headline figures. Rows for napari need a display: on Linux without one, use xvfb-run.
"""

import importlib
from pathlib import Path

from pages import create_parser, report_table
from timing import ROW_HEADER

TABLES = ("targets", "kernels", "scaling", "convex", "template", "tables", "files", "cli", "napari")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path, help="the directory of data sets")
    parser.add_argument("tables", nargs="*", choices=TABLES, help="by default, all")
    parser.add_argument("--networks", type=Path, metavar="PYTHON", help="an interpreter with StarDist and Cellpose")
    arguments = parser.parse_intermixed_args()
    for name in arguments.tables or TABLES:
        options = {"networks_python": arguments.networks} if name == "targets" else {}
        rows = importlib.import_module(f"speed_{name}").measure_rows(arguments.data, **options)
        report_table(f"speed-{name}", [ROW_HEADER, *(row.format_cells() for row in rows)], arguments.write)


if __name__ == "__main__":
    main()
