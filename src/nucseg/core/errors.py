"""The error and the warning that nucseg raises for invalid input."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from string.templatelib import Template, convert


@dataclass(frozen=True)
class Parameter:
    """A parameter that a message mentions, by its Python `name`, with a suggested or offending `value` if any."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


class _Message(Exception):
    """A one-line message. In a t-string, each `Parameter` is kept apart from the text, also in a nested message."""

    _parts: tuple[str | Parameter, ...] = ()

    def __init__(self, message: Template | object, *arguments: object) -> None:
        if isinstance(message, Template):
            self._parts = tuple(_split_template(message))
            message = self.format_message(str)
        super().__init__(message, *arguments)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The parameters that the message mentions, in order."""
        return tuple(part for part in self._parts if isinstance(part, Parameter))

    def format_message(self, format_parameter: Callable[[Parameter], str]) -> str:
        """Return the message with each parameter as a front end spells it. ``str(error)`` has the Python names."""
        return "".join(part if isinstance(part, str) else format_parameter(part) for part in self._get_parts())

    def _get_parts(self) -> tuple[str | Parameter, ...]:
        return self._parts or (str(self),)


class NucsegError(_Message, ValueError):
    """Input that nucseg cannot use. The message is one line and names the cause."""


class NucsegWarning(_Message, UserWarning):
    """Input that nucseg could use only in part."""


def _split_template(template: Template) -> Iterator[str | Parameter]:
    for part in template:
        if isinstance(part, str):
            yield part
        elif isinstance(part.value, Parameter):
            yield part.value
        elif isinstance(part.value, _Message):
            yield from part.value._get_parts()
        elif isinstance(part.value, Template):
            yield from _split_template(part.value)
        else:
            yield format(convert(part.value, part.conversion), part.format_spec)
