"""Printing tables, and the table of runs that several commands have."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from crux_cloud.cli._printable import printable

from ._text import moment, remark
from ._undoing import left_behind

if TYPE_CHECKING:
    from crux_cloud.operations import RunDetails, RunRow

_STATUS_COLOURS = {
    "completed": "green",
    "ok": "green",
    "failed": "red",
    "uncertain": "red",
    "unsure": "yellow",
    "waiting": "yellow",
    "running": "cyan",
}
_COLUMN_GAP = 2
_NARROWEST_LAST_COLUMN = 30
_UNLIMITED_WIDTH = 100_000


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    """Print the rows or, if there are none, remark `empty`.

    Only the last column wraps, and only on a terminal, so an id in any other can always be copied whole.
    """
    cells = [[printable("" if cell is None else str(cell)) for cell in row] for row in rows]
    if not cells:
        if empty:
            remark(empty)
        return
    console = Console()
    # With too little room to wrap in, whole lines that the terminal folds are easier to read.
    if not console.is_terminal or console.width < _width_before_last_column(headers, cells) + _NARROWEST_LAST_COLUMN:
        console.size = (_UNLIMITED_WIDTH, console.height)
    with console.capture() as rendered:
        console.print(_grid(headers, cells))
    click.echo("\n".join(line.rstrip() for line in rendered.get().splitlines()))


def _grid(headers: Sequence[str], cells: list[list[str]]) -> Table:
    grid = Table(*headers, box=None, pad_edge=False)
    for column in grid.columns[:-1]:
        column.no_wrap = True
    grid.columns[-1].overflow = "fold"
    for row in cells:
        grid.add_row(*(_coloured(header, cell) for header, cell in zip(headers, row, strict=True)))
    return grid


def _coloured(header: str, cell: str) -> Text:
    return Text(cell, _STATUS_COLOURS.get(cell, "") if header == "STATUS" else "")


def _width_before_last_column(headers: Sequence[str], cells: list[list[str]]) -> int:
    columns = list(zip(headers, *cells, strict=True))
    return sum(max(map(cell_len, column)) + _COLUMN_GAP for column in columns[:-1])


def run_table(runs: Iterable[RunRow], empty: str = "") -> None:
    rows = (
        [run["id"], run["workflow"], run_status(run), moment(run["created_at"]), run["key"], _reason(run)]
        for run in runs
    )
    table(["RUN", "WORKFLOW", "STATUS", "CREATED", "KEY", "REASON"], rows, empty)


def run_status(run: RunRow | RunDetails) -> str:
    return f"{run['status']} (stopping)" if run["stopping"] else run["status"]


def _reason(run: RunRow) -> str:
    parts = [run["reason"]] if run["reason"] else []
    if run["pinned_to"]:
        parts.append(f"pinned to build {run['pinned_to']}")
    if run["undo"]:
        parts += left_behind(run["undo"])
    return " | ".join(parts)
