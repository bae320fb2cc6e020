"""The command line. Each command imports its dependencies when it runs, so that start-up is fast."""

import sys

_INTERRUPTED = 130


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit: with 0 on success, 1 on an error, 2 on a usage error, 130 on Ctrl-C."""
    try:
        # Imported here, so that Ctrl-C during start-up prints no traceback.
        from nucseg.cli.app import run_command

        status = run_command(arguments)
    except KeyboardInterrupt:
        status = _INTERRUPTED
    sys.exit(status)
