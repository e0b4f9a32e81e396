"""A run's priority: that of its workflow's `priority=`, or else the one that it inherits.

Only the run's worker calls a priority function, so no emit waits for it, and the deployed code decides.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from crux_cloud._store import RunRecord
from crux_cloud._user_code import call_user
from crux_cloud._util import HOUR
from crux_cloud._workflows.declaring import Definition, checked_priority

_OF_A_REPLAY = -HOUR  # A run that an event replay has started lets this much live traffic go first.


def first_priority(run: RunRecord, definition: Definition, inherited: int | None) -> int | None:
    """Return the priority that a new run is stored with. It is None if the run has none, or has yet to get its own."""
    is_a_successor = run.first is not None
    if is_a_successor and inherited is not None:
        return inherited
    if callable(definition.priority):
        return None
    if definition.priority is None and not run.is_replay:
        return inherited
    return _lowered_for_a_replay(run, definition.priority or 0)


def lacks_own_priority(run: RunRecord, definition: Definition) -> bool:
    """A successor never does, since the function was written for the first input of its chain."""
    return definition.priority is not None and run.priority is None and not run.first


def own_priority(run: RunRecord, definition: Definition, read_input: Callable[[], Any]) -> int:
    """Return the priority that the workflow's `priority=` gives the run. Any error of its function is raised."""
    option = definition.priority
    if callable(option):
        given = call_user("priority=", option, definition.typed_input(read_input(), option))
        option = checked_priority(given, f"The priority= function of workflow {definition.name!r} must return")
    return _lowered_for_a_replay(run, option or 0)


def _lowered_for_a_replay(run: RunRecord, priority: int) -> int:
    return priority + _OF_A_REPLAY if run.is_replay else priority
