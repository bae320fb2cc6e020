"""The Typer application, and the formatting of its errors and warnings."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from types import FrameType
from typing import Annotated

import typer

from nucseg import __version__
from nucseg.batch.messages import format_message
from nucseg.cli import demo, evaluate, gui, info, segment, train
from nucseg.cli.console import print_error
from nucseg.core.errors import NucsegError, NucsegWarning

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command("demo")(demo.run_demo)
app.command("segment")(segment.segment_images)
app.command("train")(train.train_model)
app.command("evaluate")(evaluate.evaluate_labels)
app.command("info")(info.print_info)
app.command("gui")(gui.launch_gui)

_interrupts: list[int] = []


@app.callback(invoke_without_command=True)
def _handle_global_options(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Segment and measure cell nuclei in microscopy images."""
    if version or context.invoked_subcommand is None:
        print(f"nucseg {__version__}" if version else context.get_help())
        raise typer.Exit


def run_command(arguments: list[str] | None) -> int:
    """Run the command in `arguments`, or in `sys.argv`, and return the exit status."""
    if arguments is None:
        _configure_process()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", NucsegWarning)
            warnings.showwarning = lambda message, *_, **__: print_error(f"warning: {format_message(message)}")
            return app(args=arguments, prog_name="nucseg", standalone_mode=False) or 0
    except Exception as error:
        # An extension module that is interrupted while it initialises raises ImportError instead.
        if _interrupts or isinstance(error, typer.Abort):
            raise KeyboardInterrupt from None
        if os.environ.get("NUCSEG_TRACEBACK"):
            raise
        print_error(f"error: {_describe_error(error)}")
        return getattr(error, "exit_code", 1)


def _configure_process() -> None:
    # nucseg's own threads use all cores; starting BLAS's would only cost time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Searching newly imported modules for cycles, and again at exit, is a sixth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _handle_interrupt)


def _handle_interrupt(number: int, frame: FrameType | None) -> None:
    _interrupts.append(number)
    raise KeyboardInterrupt


def _describe_error(error: Exception) -> str:
    if isinstance(error, NucsegError):
        return format_message(error)
    if hasattr(error, "format_message"):  # Typer's usage errors, whose class depends on its version.
        return str(error.format_message())
    if isinstance(error, OSError) and error.strerror:
        path = error.filename2 or error.filename
        return f"{path}: {error.strerror}" if path else error.strerror
    if isinstance(error, MemoryError):
        return "out of memory"
    return f"unexpected {type(error).__name__}: {error} (set NUCSEG_TRACEBACK=1 for the traceback)"
