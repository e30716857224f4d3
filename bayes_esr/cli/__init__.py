"""The command line. Nothing numerical is imported until a command runs, so that help is quick."""

import sys
from collections.abc import Sequence

from bayes_esr.cli.commands import app


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs one command and exits: with 0 on success, 1 for bad input, 2 for a malformed command, 130 on Ctrl-C."""
    try:
        app(arguments, prog_name="bayes-esr")
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except ValueError as error:
        _fail(str(error))


def _fail(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(1)
