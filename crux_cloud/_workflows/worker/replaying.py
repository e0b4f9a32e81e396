"""One replay: admission, then the body from the top, to an outcome."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from crux_cloud._events import Bus, acting_as
from crux_cloud._limits import Blocked
from crux_cloud._store import RunRecord
from crux_cloud._types import Event, Failure
from crux_cloud._user_code import call_user
from crux_cloud._util import now_millis, observe_id
from crux_cloud._workflows.admission import acquire_slots, admit, collect, let_next_run_collect
from crux_cloud._workflows.api import AsyncStep, Step
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import (
    CANCEL_ON,
    Cancelled,
    Completed,
    Continued,
    Failed,
    Inbox,
    Inheritance,
    Outcome,
    Skipped,
    Suspended,
    input_reader,
    timed_out,
    trace_back,
)
from crux_cloud._workflows.keys import note_received_as_taken
from crux_cloud._workflows.lease import store_deferred
from crux_cloud._workflows.lifecycle import cancel_run
from crux_cloud._workflows.replay import Branch, Mode, Raised, Replay, Returned, check_that_it_can_wake, drive
from crux_cloud._workflows.steps import WaitSources, plan_wait
from crux_cloud._workflows.unwinding import Abort, Continue, EngineFault, LeaseLost, Restart, Suspend, Unwind


def replay_run(bus: Bus, replay: Replay, definition: Definition) -> Outcome:
    """Take a run from the top of its body to an outcome. Unless the replay is live, it may raise `HasWork`."""
    run = replay.lease.run
    if run.bundle and not run.collected:  # It has no input yet.
        if replay.mode is not Mode.LIVE:
            return Suspended(wake_at=None, open_from=None, has_work_left=False)
        if still_collecting := collect(replay.lease, definition):
            return still_collecting
    return replay_body(bus, replay, definition)


def replay_body(bus: Bus, replay: Replay, definition: Definition) -> Outcome:
    """Replay a run that has its input."""
    lease, store = replay.lease, replay.lease.store
    is_live = replay.mode is Mode.LIVE
    observe_id(lease.run.event or lease.run.id)  # What it does comes after its cause, even if this clock is behind.
    # A map's root and pages read their items themselves, and only when they need them.
    read_input: Callable[[], Any] = (lambda: None) if lease.run.map_terms else input_reader(store, lease.run)
    inheritance = Inheritance.read(store, lease.run) if lease.run.first else None
    if lease.run.collected:
        replay.bundled = store.runs.input_records(lease.run)[0].event_ids()

    def body(branch: Branch) -> Outcome:
        needs_admission = is_live and not replay.was_restarted
        if needs_admission and (outcome := _before_the_body(bus, replay, definition, read_input)):
            return outcome
        given = definition.typed_input(read_input())
        kind = AsyncStep if definition.is_async else Step
        output = kind._call(branch, bus, definition, f"Workflow {definition.name!r}", definition.body, given)  # noqa: SLF001
        return Completed(definition.output_text(output))

    failed = f"Workflow {definition.name!r} failed"
    while True:
        branch = Branch(replay)
        if inheritance:
            branch.inbox = Inbox.at_the_start(lease.run, inheritance=inheritance)
            branch.woken = inheritance.woken
        with acting_as(lease.body_origin):
            ending = branch.follow_body(partial(body, branch), failed)
        if is_live and isinstance(ending, Suspend):
            branch.follow(partial(check_that_it_can_wake, branch))
            ending = replay.halted or ending
        if is_live and not isinstance(ending, Restart | LeaseLost | EngineFault):
            note_received_as_taken(lease, definition, branch.inbox.events)
        is_late = is_live and lease.run.is_past_deadline(now_millis())
        match ending:
            case Returned(Completed()) | Continue() if is_late:
                return timed_out(lease.run)
            case Returned(outcome):
                return cast(Outcome, outcome)
            case Continue():
                return Continued(definition, ending.input, branch.inbox.for_successor(lease.run, branch.woken).write())
            case Raised(error):
                position, failure = trace_back(error, failed)
                return Failed(failure, position)
            case Abort():
                return Failed(ending.failure, misfit=ending.misfit)
            case Suspend():
                return replay.suspended()
            case Restart():
                replay.restart()
            case Unwind():
                raise ending


def _before_the_body(bus: Bus, replay: Replay, definition: Definition, read_input: Callable[[], Any]) -> Outcome | None:
    """Admit the run and arm its `cancel_on`. Returns the replay's outcome, unless the body is to be called."""
    lease = replay.lease

    def cancel_holder(holder: RunRecord, reason: Failure, replaced_by: str) -> bool:
        return cancel_run(bus, holder, reason, replaced_by).has_ended

    admission = admit(lease, definition, read_input, cancel_holder)
    if isinstance(admission, Skipped | Cancelled | Failed):
        return admission
    if lease.run.bundle:  # Only now, so that the next bundle's run comes after it in a key's queue.
        let_next_run_collect(lease.store, definition, lease.run)
        lease.note(bundle=None)
    if lease.run.deadline:
        replay.timers.append(lease.run.deadline)
    if definition.cancel_on:  # It applies while the run is blocked too.
        given = definition.typed_input(read_input(), definition.cancel_on)
        if event := _cancelling_event(bus, replay, call_user("cancel_on=", definition.cancel_on, given)):
            return Cancelled(Failure("cancelled", f"Event {event.id} ({event.name}) cancelled it."))
    blocked = admission if isinstance(admission, Blocked) else acquire_slots(lease, definition, read_input)
    if not blocked:
        return None
    if blocked.until:
        replay.timers.append(blocked.until)
    return replay.suspended()


def _cancelling_event(bus: Bus, replay: Replay, sources: object) -> Event[Any] | None:
    """Return the event of the run's `cancel_on`, if one has come. That is a wait in a branch of its own."""
    branch = Branch(replay, CANCEL_ON)
    plan = plan_wait(branch, "cancel_on", WaitSources(bus.consumers, sources, None), method="cancel_on")
    try:
        return drive(branch, plan)
    except Suspend:
        if replay.has_work_left:
            raise
    store_deferred(replay.lease)  # Armed before any step runs, so that an event can stop the run between two of them.
    for position in replay.paused_under(CANCEL_ON):
        replay.lease.wakeups.make_urgent(position)
    return None
