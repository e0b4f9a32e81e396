"""Checking an exported run against the code at hand, with nothing executed."""

from __future__ import annotations

from typing import Any, NoReturn

from crux_cloud._errors import RunError
from crux_cloud._store import RunRecord, open_export
from crux_cloud._types import Failure, RunStatus
from crux_cloud._workflows.journal import STATUS_OF, Failed, Journal, Suspended
from crux_cloud._workflows.lease import Code, Lease
from crux_cloud._workflows.registry import Workflows

from .fit_check import replay_recorded
from .undoing import UndoFinder


def replay_export(workflows: Workflows, export: dict[str, Any]) -> RunStatus:
    """Return the status that the run would have under this code. Raises `RunError` if the code doesn't fit it."""
    store, run, steps = open_export(export)
    if run.erased_by:
        raise RunError(f"Run {run.id} can't be replayed: its data has been erased.", code="erased", run_id=run.id)
    definition = workflows.definitions.get(run.workflow)
    if definition is None:
        raise RunError(f"The code has no workflow named {run.workflow!r}.", code="unknown_workflow", run_id=run.id)
    journal = Journal.of_records(run, steps)

    lease = Lease(store, run, journal, code=Code(workflows.code_id))
    outcome = replay_recorded(workflows.bus, lease, definition).outcome
    if isinstance(outcome, Failed) and not _is_its_own_failure(run, outcome):
        _refuse(run, outcome.reason)
    if run.may_go_on and (obstacle := UndoFinder(workflows.bus, lease, definition).obstacle(journal.undoable())):
        _refuse(run, obstacle.reason)

    if outcome is None:
        return "running"
    return "waiting" if isinstance(outcome, Suspended) else STATUS_OF[type(outcome)]


def _is_its_own_failure(run: RunRecord, failed: Failed) -> bool:
    """Tell whether the body has only let a recorded failure through, which is no sign of changed code."""
    if failed.position is None:  # No recorded step raised it.
        return False
    return run.live or failed.position == run.failed_at


def _refuse(run: RunRecord, failure: Failure) -> NoReturn:
    raise RunError(f"Run {run.id} would fail: {failure}", code=failure.code, run_id=run.id)
