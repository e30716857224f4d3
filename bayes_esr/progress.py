"""A progress bar on standard error, or nothing."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any


class Progress(AbstractContextManager["Progress"]):
    """One bar, which each stage takes over in turn. It is gone once the work is done."""

    def __init__(self, shown: bool = False) -> None:
        self._bar: Any = None
        if shown:
            from rich import progress
            from rich.console import Console

            columns = (*progress.Progress.get_default_columns()[:3], progress.TimeElapsedColumn())
            console = Console(stderr=True, force_jupyter=False)
            self._bar = progress.Progress(*columns, console=console, transient=True, redirect_stdout=False)

    def stage(self, description: str, total: int | None = None) -> Callable[[int], None]:
        """Start a stage, and return the function that advances it."""
        if self._bar is None:
            return lambda _: None
        self._bar.start()
        for task in self._bar.task_ids:
            self._bar.remove_task(task)
        task = self._bar.add_task(description, total=total)
        return lambda amount: self._bar.advance(task, amount)

    def say(self, message: str) -> None:
        """Print a line that stays after the bar is gone."""
        if self._bar is not None:
            self._bar.console.print(message, markup=False, highlight=False, soft_wrap=True)

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()
