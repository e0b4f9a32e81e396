"""Showing how far some work has got, on standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from crux_cloud.cli._printable import printable

from ._text import remark


class ShowProgress(Protocol):
    def __call__(self, text: str, done: int = 0, total: int | None = None) -> None: ...


@contextmanager
def progress() -> Iterator[ShowProgress]:
    """Give a function that moves a bar on a terminal. Elsewhere it prints the text, whenever that has changed."""
    is_a_terminal = sys.stderr.isatty()
    columns = (BarColumn(bar_width=20), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
    bar = Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not is_a_terminal, redirect_stdout=False
    )
    task = bar.add_task("", total=None)

    def show(text: str, done: int = 0, total: int | None = None) -> None:
        if not is_a_terminal and printable(text) != bar.tasks[task].description:
            remark(text)
        bar.update(task, description=printable(text), completed=done, total=total)

    if is_a_terminal:
        bar.start()
    try:
        yield show
    finally:
        if is_a_terminal:
            bar.stop()
