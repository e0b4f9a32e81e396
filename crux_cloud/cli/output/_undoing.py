"""What a run has left behind, in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crux_cloud.operations import UndoReport

_STEPS_NAMED = 10


def left_behind(undo: UndoReport) -> list[str]:
    """Return a line for each of the report's lists that isn't empty."""
    lists = {
        "Undos that failed": undo.get("failed"),
        "May have taken effect, and no undo covers them": undo.get("uncertain"),
        "Not undone until the run is cancelled": undo.get("pending"),
        "Children whose work stays, since their invoke has no undo=": undo.get("kept"),
    }
    return [f"{meaning}: {_first_names(steps)}" for meaning, steps in lists.items() if steps]


def what_a_cancel_does(undos: Sequence[str], children: int) -> str:
    effects = []
    if undos:
        effects.append(f"undoes {_first_names(undos)}")
    if children:
        effects.append("cancels 1 child" if children == 1 else f"cancels {children:,} children")
    return f"A cancel {' and '.join(effects) or 'has nothing left to undo'}."


def _first_names(names: Sequence[str]) -> str:
    text = ", ".join(names[:_STEPS_NAMED])
    if len(names) > _STEPS_NAMED:
        text += f" and {len(names) - _STEPS_NAMED:,} more"
    return text
