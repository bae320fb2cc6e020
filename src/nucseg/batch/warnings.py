"""Collect the warnings of one input while other threads process other inputs."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from nucseg.core.errors import NucsegWarning, Parameter

# The warnings module's state is process-wide, so the first thread to enter sets it and the last to leave restores it.
_lock = threading.Lock()
_exit_stack = ExitStack()
_handlers: dict[int, Callable[[NucsegWarning], None]] = {}


@contextmanager
def collect_warnings(format_parameter: Callable[[Parameter], str] = str) -> Iterator[list[str]]:
    """Collect the text of each `NucsegWarning` that this thread raises in the block. Others are shown as usual."""
    messages: list[str] = []
    thread = threading.get_ident()
    with _lock:
        if not _handlers:
            _exit_stack.enter_context(warnings.catch_warnings())
            _install_hook()
        outer = _handlers.get(thread)
        _handlers[thread] = lambda warning: messages.append(warning.format_message(format_parameter))
    try:
        yield messages
    finally:
        with _lock:
            del _handlers[thread]
            if outer is not None:
                _handlers[thread] = outer
            if not _handlers:
                _exit_stack.close()


def _install_hook() -> None:
    previous_hook = warnings.showwarning

    def show_warning(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        handler = _handlers.get(threading.get_ident())
        if handler is not None and isinstance(message, NucsegWarning):
            handler(message)
        else:
            previous_hook(message, *arguments, **keywords)

    warnings.simplefilter("always", NucsegWarning)
    warnings.showwarning = show_warning
