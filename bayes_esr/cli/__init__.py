"""The command line. Nothing numerical is imported until a command runs, so that help is quick."""

import atexit
import gc
import sys
import warnings
from collections.abc import Sequence

from bayes_esr.cli.commands import app
from bayes_esr.machine import exit_if_busy


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit: with 0 on success, 1 for bad input, 2 for a malformed command, 130 on Ctrl-C."""
    atexit.register(gc.freeze)  # Python's last search for cycles would spend tenths of a second on what the exit frees.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _warn
            app(arguments, prog_name="bayes-esr")
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except ValueError as error:
        _fail(str(error))
    finally:
        exit_if_busy()


def _warn(message: Warning | str, *_: object, **__: object) -> None:
    """Print a warning on one line, without the place in the code that raised it."""
    print("Warning:", *str(message).split(), file=sys.stderr)


def _fail(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(1)
