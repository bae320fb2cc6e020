"""Messages, tables and the progress bar."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager


def sanitize_text(text: str) -> str:
    """Return `text` on one line, without the control characters that a file's name or metadata may hold."""
    return "".join(character if character.isprintable() or character == "\u200d" else " " for character in text)


def print_error(message: str) -> None:
    """Print one line to standard error."""
    print(sanitize_text(message), file=sys.stderr)


def print_line(message: str) -> None:
    """Print one line to standard output."""
    print(sanitize_text(message))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print the first column left-aligned, and the others right-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        print_line("  ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:], strict=False)]))


@contextmanager
def show_progress_bar(title: str, visible: bool = True) -> Iterator[Callable[[float, int], None]]:
    """Yield a function of (done, total) that updates a progress bar, if standard error is a terminal."""
    if not (visible and sys.stderr.isatty()):
        yield lambda done, total: None
        return
    from rich import progress
    from rich.console import Console

    columns = (title, progress.BarColumn(), progress.TaskProgressColumn(), progress.MofNCompleteColumn())
    with progress.Progress(
        *columns,
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
