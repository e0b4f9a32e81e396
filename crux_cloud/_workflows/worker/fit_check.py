"""Whether some code fits what a run has recorded. A worker asks before it does any work, and so does `crux check`."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from crux_cloud._errors import ConfigError, SignalError
from crux_cloud._events import Bus
from crux_cloud._store import RunRecord, Store
from crux_cloud._types import Failure
from crux_cloud._user_code import call_user, decisive
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import Failed, Journal, Outcome, as_bug, describe_failure, input_reader
from crux_cloud._workflows.lease import Code, Lease
from crux_cloud._workflows.registry import Workflows
from crux_cloud._workflows.repair import FindMisfit
from crux_cloud._workflows.replay import Mode, Replay
from crux_cloud._workflows.unwinding import EngineFault, HasWork

from .replaying import replay_run
from .undoing import UndoFinder

UNKNOWN_WORKFLOW = "unknown_workflow"


class Fit(NamedTuple):
    outcome: Outcome | None = None
    """How far the code gets without doing any work, or None if it has some to do."""
    is_doubtful: bool = False
    """Whether a record is passed over, or is of other arguments. That shows as a misfit once its name is used again."""

    @property
    def misfit(self) -> Failed | None:
        return self.outcome if isinstance(self.outcome, Failed) and self.outcome.misfit else None


def check_fit(
    bus: Bus, store: Store, run: RunRecord, journal: Journal, definition: Definition | None, code_id: str
) -> Fit:
    """Replay the run without effects, as far as a worker would need this code for it."""
    if run.stopping and not journal.undoable():
        return Fit()
    if definition is None:
        return Fit(unknown_workflow(run))
    if refusal := _refusal_of_input(store, run, definition):
        return Fit(refusal)
    if not journal.has_steps_of_the_body:
        return Fit()
    lease = Lease(store, run, journal, code=Code(code_id))
    fit = replay_recorded(bus, lease, definition)
    if run.stopping and not fit.misfit:
        return Fit(UndoFinder(bus, lease, definition).obstacle(journal.undoable()), fit.is_doubtful)
    return fit


def misfit_finder(workflows: Workflows) -> FindMisfit:
    """Return the check that a repair makes. Code that lacks the run's workflow has no fix for it, and finds nothing."""

    def find_misfit(run: RunRecord, journal: Journal) -> str | None:
        definition = workflows.definitions.get(run.workflow)
        if definition is None:
            return None
        try:
            misfit = check_fit(workflows.bus, workflows.bus.store, run, journal, definition, workflows.code_id).misfit
        except EngineFault as fault:
            raise fault.error from None
        return misfit.misfit if misfit else None

    return find_misfit


def replay_recorded(bus: Bus, lease: Lease, definition: Definition) -> Fit:
    replay = Replay(lease, Mode.CHECK)
    outcome = None
    with contextlib.suppress(HasWork):
        outcome = replay_run(bus, replay, definition)
    return Fit(outcome, replay.has_passed_over_a_record or replay.repeated_names.has_differences())


def unknown_workflow(run: RunRecord) -> Failed:
    message = f"The deployed code has no workflow named {run.workflow!r}."
    return Failed(Failure(UNKNOWN_WORKFLOW, message, is_bug=True), misfit="it has no workflow of that name")


def _refusal_of_input(store: Store, run: RunRecord, definition: Definition) -> Failed | None:
    if run.bundle and not run.collected:  # It has no input yet.
        return None
    try:
        given = input_reader(store, run)()
        definition.typed_input(given)
        if definition.cancel_on:
            call_user("cancel_on=", definition.cancel_on, definition.typed_input(given, definition.cancel_on))
    except Exception as error:
        cause = decisive(error)
        if store.caused(cause):
            raise EngineFault(cause) from None
        code = cause.code if isinstance(cause, SignalError | ConfigError) else "workflow_failed"
        failure = describe_failure(error, f"Workflow {definition.name!r} failed", code)
        return Failed(as_bug(failure), misfit=f"it refuses the run's input, with {failure.cause_type}")
    return None
