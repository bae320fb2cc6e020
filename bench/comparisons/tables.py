"""The comparisons as Markdown tables."""

from collections.abc import Callable, Iterable

from pages import format_table

from comparisons import methods, printed
from comparisons.methods import COUNTED_SET, OUTLINED_SETS, ROWS
from comparisons.runs import Method, Run

Runs = dict[tuple[str, Method], Run]

# Heading, then measure, factor and decimals.
_CHEN_COLUMNS = {
    "RI, %": ("ri", 100, 0),
    "JI": ("ji", 1, 2),
    "Hausdorff": ("hausdorff", 1, 1),
    "NSD × 10": ("nsd", 10, 2),
    "Split": ("split", 1, 2),
    "Merged": ("merged", 1, 2),
    "Added": ("added", 1, 2),
    "Missing": ("missing", 1, 2),
}
_BERGEEST_COLUMNS = {
    "Dice": ("object_dice", 1, 2),
    "NSD": ("nsd", 1, 2),
    "Hausdorff": ("hausdorff", 1, 1),
    "FP": ("added", 1, 1),
    "FN": ("missing", 1, 1),
}
_STEP_COLUMNS = {"F1": ("f1", 1, 3), "mAP": ("map", 1, 3), "Merged": ("merged", 1, 2), "Added": ("added", 1, 2)}


def list_counting_rows() -> list[str]:
    return [*printed.CHEN_1, "Convex, 3 steps", "Default method"]


def format_chen_table_1(runs: Runs) -> str:
    def format_cells(method: Method) -> list[str]:
        return [f"{runs[COUNTED_SET, method][prefix]:.1f}" for prefix in printed.OVERLAPS]

    return _merge_with_printed(printed.OVERLAPS.values(), list_counting_rows(), printed.CHEN_1, format_cells)


def format_chen_table_2(runs: Runs) -> str:
    rows = [*printed.CHEN_2, "Convex, 3 steps", "Default method"]
    return _merge_with_printed(
        _CHEN_COLUMNS, rows, printed.CHEN_2, lambda method: _format_set_pairs(runs, method, _CHEN_COLUMNS)
    )


def format_bergeest_table_1(runs: Runs) -> str:
    def format_cells(method: Method) -> list[str]:
        return _format_set_pairs(runs, method, _BERGEEST_COLUMNS, "filtered_")

    rows = [*printed.BERGEEST_1, "Template matching", "Default method"]
    return _merge_with_printed(_BERGEEST_COLUMNS, rows, printed.BERGEEST_1, format_cells)


def format_step_table(runs: Runs) -> str:
    rows = [
        [
            f"`{method.variant}`",
            str(method.steps),
            *_format_set_pairs(runs, method, _STEP_COLUMNS),
            " / ".join(_format_duration(runs[name, method]["seconds"]) for name in OUTLINED_SETS),
        ]
        for method in (methods.ONE_STEP_PUBLISHED, methods.CONVEX_PUBLISHED, methods.ONE_STEP, methods.CONVEX)
    ]
    return format_table([["Preset", "Steps", *_STEP_COLUMNS, "Time"], *rows])


def format_time_table(runs: Runs) -> str:
    def get_image_seconds(method: Method) -> float:
        return runs["u2os", method]["seconds"]

    def get_training_seconds(method: Method) -> float:
        return runs["u2os", method]["training_seconds"]

    paper = printed.SECONDS
    seconds = {
        "Template matching: training on 20 boxes": (
            paper["training"],
            get_training_seconds(methods.TEMPLATE_PUBLISHED),
            get_training_seconds(methods.TEMPLATE),
            None,
        ),
        "Template matching: one image": (
            paper["template"],
            get_image_seconds(methods.TEMPLATE_PUBLISHED),
            get_image_seconds(methods.TEMPLATE),
            None,
        ),
        "The same, detecting at half resolution": (
            paper["template at half resolution"],
            get_image_seconds(methods.TEMPLATE_HALF),
            None,
            None,
        ),
        "Convex: step one": (
            paper["convex step one"],
            get_image_seconds(methods.ONE_STEP_PUBLISHED),
            get_image_seconds(methods.ONE_STEP),
            None,
        ),
        "Convex: all three steps": (
            None,
            get_image_seconds(methods.CONVEX_PUBLISHED),
            get_image_seconds(methods.CONVEX),
            None,
        ),
        "Chan-Vese level set": (paper["level set"], None, None, get_image_seconds(methods.FULL_LEVEL_SET)),
        "Non-convex E2, 400 iterations": (paper["non-convex"], None, None, get_image_seconds(methods.FULL_NON_CONVEX)),
    }
    rows = [[task, *(_format_duration(time) if time else "" for time in row)] for task, row in seconds.items()]
    return format_table([["Work", "Printed", "nucseg, `published`", "nucseg, default", "Baseline"], *rows])


def _merge_with_printed(
    headings: Iterable[str], names: list[str], printed_rows: dict[str, str], format_cells: Callable[[Method], list[str]]
) -> str:
    rows = []
    for name in names:
        group = [[_format_source(method), *format_cells(method)] for method in ROWS.get(name, [])]
        if name in printed_rows:
            source = "*printed*" if group else "*printed only*"
            group.insert(0, [source, *(cell.replace("/", " / ") for cell in printed_rows[name].split())])
        rows += [[name if index == 0 else "", *row] for index, row in enumerate(group)]
    return format_table([["Method", "Figures", *headings], *rows])


def _format_source(method: Method) -> str:
    if method.family == "baseline":
        return "run here, binned" if method.binned else "run here"
    return "**nucseg, default**" if method.variant == "default" else f"nucseg, `{method.variant}`"


def _format_set_pairs(
    runs: Runs, method: Method, columns: dict[str, tuple[str, int, int]], prefix: str = ""
) -> list[str]:
    return [
        " / ".join(f"{factor * runs[name, method][prefix + measure]:.{decimals}f}" for name in OUTLINED_SETS)
        for measure, factor, decimals in columns.values()
    ]


def _format_duration(seconds: float) -> str:
    for unit, length in (("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= length:
            return f"{round(seconds / length, 1):g} {unit}"
    return f"{1000 * seconds:.0f} ms"
