from typing import NamedTuple

import pytest

from nucseg.cli import main


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    def is_refusal(self, cause):
        """One line that names the cause, and a non-zero exit."""
        return self.status != 0 and len(self.err.splitlines()) == 1 and cause in self.err


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in arguments])
        return CommandResult(stop.value.code, *capsys.readouterr())

    return call
