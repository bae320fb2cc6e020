"""Run one task at a time off the GUI thread, with progress and cancellation."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from qtpy.QtCore import QObject, Signal

from nucseg.batch.warnings import collect_warnings
from nucseg.core.errors import NucsegError
from nucseg.napari.messages import format_error, format_parameter

CancelMode = Literal["discard", "request", "never"]


class Cancelled(BaseException):
    """Unwinds the function of a discarded task."""


@dataclass(eq=False)
class Task:
    """The handle that a task function receives. Call it with the completed fraction."""

    on_finished: Callable[[Any], str | None]
    cancel: CancelMode
    on_progress: Callable[[Task, float], None]
    stop: threading.Event = field(default_factory=threading.Event)

    def __call__(self, fraction: float) -> None:
        if self.cancel == "discard" and self.stop.is_set():
            raise Cancelled
        self.on_progress(self, fraction)


class TaskRunner(QObject):
    """`progress_changed` carries a fraction; `message_posted` a text and "info", "warning" or "error"."""

    busy_changed = Signal(bool)
    progress_changed = Signal(float)
    message_posted = Signal(str, str)
    _progress_reported = Signal(object, float)
    _finished = Signal(object, object, object, object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.current: Task | None = None
        self._pending_warnings: list[str] = []
        self._progress_reported.connect(self._update_progress)
        self._finished.connect(self._finish)

    @property
    def busy(self) -> bool:
        return self.current is not None

    def start(
        self,
        title: str,
        function: Callable[[Task], Any],
        on_finished: Callable[[Any], str | None],
        cancel: CancelMode = "discard",
    ) -> None:
        """Run `function` on a thread, pass its result to `on_finished` on this one, and post the returned message.

        Parameters
        ----------
        cancel : {"discard", "request", "never"}
            Whether cancelling discards the task immediately, or sets `Task.stop` and waits for it, or is not offered.
        """
        if self.busy:
            raise NucsegError("wait for the running task, or cancel it")
        task = self.current = Task(on_finished, cancel, self._progress_reported.emit)
        if cancel != "never":
            self.destroyed.connect(task.stop.set)
        self.busy_changed.emit(True)
        self.message_posted.emit(f"{title}…", "info")
        threading.Thread(target=self._run, args=(task, function), name="nucseg").start()

    def cancel(self) -> None:
        if self.current is None or self.current.cancel == "never":
            return
        self.current.stop.set()
        if self.current.cancel == "request":
            self.message_posted.emit("Stopping…", "info")
            return
        self.current, self._pending_warnings = None, []
        self.busy_changed.emit(False)
        self.message_posted.emit("Cancelled", "info")

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Post an exception from the block as an error message."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, NucsegError | OSError | MemoryError):
                logging.getLogger("nucseg").exception("unexpected error")
            self.message_posted.emit(format_error(error), "error")

    def _run(self, task: Task, function: Callable[[Task], Any]) -> None:
        result, exception = None, None
        with collect_warnings(format_parameter) as warnings:
            try:
                result = function(task)
            except Cancelled:
                return
            except Exception as error:
                exception = error
        with suppress(RuntimeError):  # the panel was closed
            self._finished.emit(task, result, exception, warnings)

    def _update_progress(self, task: Task, fraction: float) -> None:
        if task is self.current:
            self.progress_changed.emit(fraction)

    def _finish(self, task: Task, result: Any, exception: Exception | None, warnings: list[str]) -> None:
        if task is not self.current:
            return
        self.current = None
        with self.report_errors():
            if exception is not None:
                raise exception
            self.message_posted.emit("", "info")
            message = task.on_finished(result)
            # A task that starts another leaves its warnings for that one to show.
            self._pending_warnings += warnings
            if not self.busy:
                lines, self._pending_warnings = list(dict.fromkeys(self._pending_warnings))[:5], []
                if message or lines:
                    text = "\n".join(filter(None, [message, *lines]))
                    self.message_posted.emit(text, "warning" if lines else "info")
        self.busy_changed.emit(self.busy)
