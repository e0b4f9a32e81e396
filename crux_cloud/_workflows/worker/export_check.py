"""Replaying a stored run against the code at hand, with nothing executed."""

from __future__ import annotations

import contextlib
from typing import Any

from crux_cloud._errors import RunError
from crux_cloud._store import RunRecord, open_export
from crux_cloud._types import Status
from crux_cloud._workflows.journal import STATUS_OF, Failed, Journal, Suspended
from crux_cloud._workflows.lease import Lease
from crux_cloud._workflows.registry import Workflows
from crux_cloud._workflows.replay import Replay
from crux_cloud._workflows.unwinding import HasWork

from .replaying import replay_run, run_dry_replay
from .stopping import obstacle_to_undoing


def replay_export(workflows: Workflows, export: dict[str, Any]) -> Status:
    store, run, steps = open_export(export)
    if run.erased_by:
        raise RunError(f"Run {run.id} can't be replayed: its data has been erased.", code="erased", run_id=run.id)
    if run.workflow not in workflows.definitions:
        raise RunError(f"The code has no workflow named {run.workflow!r}.", code="unknown_workflow", run_id=run.id)
    journal = Journal(run.id)
    journal.add_all(steps)
    lease = Lease(store, run, journal, lambda: 0, build=workflows.build)
    definition, outcome = workflows.definitions[run.workflow], None
    with contextlib.suppress(HasWork):
        outcome = replay_run(workflows.bus, Replay(lease), definition, only_checking=True)
    failure = outcome.reason if isinstance(outcome, Failed) and not _is_its_own_failure(run, outcome) else None
    if failure is None and run.may_go_on and journal.undoable():
        dry_replay = run_dry_replay(workflows.bus, store, run, journal, definition, workflows.build)
        failure = next(
            filter(None, (obstacle_to_undoing(store, each, dry_replay) for each in journal.undoable())), None
        )
    if failure:
        raise RunError(f"Run {run.id} would fail: {failure}", code=failure.code, run_id=run.id)
    if outcome is None:
        return "running"
    return "waiting" if isinstance(outcome, Suspended) else STATUS_OF[type(outcome)]


def _is_its_own_failure(run: RunRecord, failed: Failed) -> bool:
    """A recorded failure that the body lets through is no sign of changed code."""
    if failed.position is None:  # No recorded step raised it.
        return False
    return run.live or failed.position == run.failed_at
