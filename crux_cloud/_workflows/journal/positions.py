"""A step's position: its address in the journal, which also says in which branch it is."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from itertools import takewhile

MAIN = ""
CANCEL_ON = "z."  # A branch that sorts after every step, so that it is always in the tail.
UNDOS = "y"
_TASKS = "t"  # In the place of a group's position: starting a task is no step, and has no record.
_DIGITS = 4


def branch_of(position: str) -> str:
    return position[:-_DIGITS]


def branch_below(position: str, number: int) -> str:
    return f"{position}.{number:0{_DIGITS}x}."


def task_below(branch: str, number: int) -> str:
    return branch_below(branch + _TASKS, number)


def all_tasks_below(branch: str) -> str:
    return f"{branch}{_TASKS}."


def body_of(position: str) -> str:
    """The branch whose code holds that step: its own, or the one that started its task."""
    return re.sub(rf"({_TASKS}\.\w+\.)+$", "", branch_of(position))


def is_in_a_task(position: str) -> bool:
    return _TASKS in position.split(".")


def undo_branch(position: str) -> str:
    """Each undo is a branch of its own, so that its place doesn't depend on the others."""
    return f"{UNDOS}.{position.replace('.', '-')}."


def is_undo(position: str) -> bool:
    return position.startswith(f"{UNDOS}.")


def certainly_before(positions: Collection[str]) -> Callable[[str], bool]:
    """Return a test of whether the journal's shape shows that a step ended before any of these steps was reached."""
    first, last = min(positions).split("."), max(positions).split(".")
    common = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))))
    # The parts at even places number steps, and those at odd places number branches, which run side by side.
    anchor = first[: common + 1]
    if not all(len(part) == _DIGITS for part in last[common : common + 1]):
        anchor = first[:common]  # Tasks, undos and `cancel_on` go on beside their branch's own steps.

    def is_before(position: str) -> bool:
        for at, (own, other) in enumerate(zip(position.split("."), anchor, strict=False)):
            if own != other:
                return at % 2 == 0 and len(other) == _DIGITS and own < other
        return False

    return is_before


def branch_number(group: str, position: str) -> int:
    """Which branch of the group at that position another position is in."""
    return int(position[len(group) + 1 :][:_DIGITS], 16)


def position_at(branch: str, number: int) -> str:
    return f"{branch}{number:0{_DIGITS}x}"


def step_number(position: str) -> int:
    """Return the step's number within its branch, counted from 1."""
    return int(position[-_DIGITS:], 16)
