"""One replay: admission, then the body from the top, to an outcome."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

from crux_cloud._events import Bus, acting_as
from crux_cloud._limits import Blocked
from crux_cloud._store import RunRecord, Store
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
    Journal,
    Outcome,
    Skipped,
    Suspended,
    Undo,
    input_reader,
    misplaced_undos,
    timed_out,
    trace_back,
)
from crux_cloud._workflows.keys import mark_received
from crux_cloud._workflows.lease import Lease
from crux_cloud._workflows.lifecycle import cancel_run
from crux_cloud._workflows.replay import Branch, Raised, Replay, Returned, drive
from crux_cloud._workflows.steps import EventWait
from crux_cloud._workflows.unwinding import Abort, Continue, EngineFault, HasWork, LeaseLost, Restart, Suspend, Unwind


def replay_run(bus: Bus, replay: Replay, definition: Definition, *, only_checking: bool = False) -> Outcome:
    """With `only_checking`, nothing is done, and `HasWork` is raised where something would be."""
    lease = replay.lease
    if lease.run.bundle and not lease.run.collected:
        still_collecting = Suspended(None, None, has_work_left=False) if only_checking else collect(lease, definition)
        if still_collecting:
            return still_collecting
    return _replay(bus, replay, definition, only_checking=only_checking)


class DryReplay(NamedTuple):
    undos: dict[str, Undo]
    answer_types: dict[str, Any]
    failure: Failure | None
    """The bug at which it stopped."""


def run_dry_replay(
    bus: Bus, store: Store, run: RunRecord, journal: Journal, definition: Definition, build: str = ""
) -> DryReplay:
    """Go through what is recorded, doing nothing, for what only the code knows: undos, and the types of answers."""
    replay, failure = Replay(Lease(store, run, journal, lambda: 0, build=build)), None
    replay.is_survey = True
    with contextlib.suppress(HasWork):
        outcome = _replay(bus, replay, definition, only_checking=True)
        failure = outcome.reason if isinstance(outcome, Failed) and outcome.reason.is_bug else None
    # Code that fails may have been about to use a name again.
    if replay.has_met_other_work or (failure and replay.name_uses.has_differences()):
        for position in misplaced_undos(replay.undos, journal):
            del replay.undos[position]
    return DryReplay(replay.undos, replay.answer_types, failure)


def _replay(bus: Bus, replay: Replay, definition: Definition, *, only_checking: bool) -> Outcome:
    lease = replay.lease
    observe_id(lease.run.event or lease.run.id)  # What it does comes after its cause, even if this clock is behind.
    read_input = input_reader(lease.store, lease.run)
    inheritance = Inheritance.read(lease.store, lease.run) if lease.run.first else None
    replay.bundled = lease.store.runs.input_records(lease.run)[0].event_ids() if lease.run.collected else []

    def body(branch: Branch) -> Outcome:
        needs_admission = not (replay.was_restarted or only_checking)
        outcome = _before_the_body(bus, replay, definition, read_input) if needs_admission else None
        if outcome:
            return outcome
        given = definition.typed_input(read_input())
        kind = AsyncStep if definition.is_async else Step
        output = kind._call(branch, bus, definition, f"Workflow {definition.name!r}", definition.body, given)  # noqa: SLF001
        return Completed(definition.output_text(output))

    failed = f"Workflow {definition.name!r} failed"
    while True:
        branch = Branch(replay, only_checking=only_checking)
        if inheritance:
            branch.inbox = Inbox.at_the_start(lease.run, inheritance=inheritance)
            branch.woken = inheritance.woken
        with acting_as(lease.body_origin):
            ending = branch.follow_body(partial(body, branch), failed)
        if not (only_checking or isinstance(ending, Restart | LeaseLost | EngineFault)):
            mark_received(lease, definition, branch.inbox.events)
        is_late = not only_checking and lease.run.is_past_deadline(now_millis())
        match ending:
            case Returned(Completed()) | Continue() if is_late:
                return timed_out(lease.run)
            case Returned(outcome):
                return cast(Outcome, outcome)
            case Continue():
                return Continued(definition, ending.input, branch.inbox.bequeath(lease.run, branch.woken).write())
            case Raised(error):
                position, failure = trace_back(error, failed)
                return Failed(failure, position)
            case Abort():
                return Failed(ending.failure)
            case Suspend():
                return replay.suspended()
            case Restart():
                replay.restart()
            case Unwind():
                raise ending


def _before_the_body(bus: Bus, replay: Replay, definition: Definition, read_input: Callable[[], Any]) -> Outcome | None:
    admission = admit(replay.lease, definition, read_input, lambda *whom: cancel_run(bus, *whom).has_ended)
    if isinstance(admission, Skipped | Cancelled | Failed):
        return admission
    if replay.lease.run.bundle:  # Only now, so that the next bundle's run comes after it in a key's queue.
        let_next_run_collect(replay.lease.store, definition, replay.lease.run)
        replay.lease.note(bundle=None)
    replay.timers += filter(None, [replay.lease.run.deadline])
    if definition.cancel_on:  # It holds while the run is held back too.
        given = definition.typed_input(read_input(), definition.cancel_on)
        if event := _cancelling_event(bus, replay, call_user("cancel_on=", definition.cancel_on, given)):
            return Cancelled(Failure("cancelled", f"Event {event.id} ({event.name}) cancelled it."))
    hold = admission if isinstance(admission, Blocked) else acquire_slots(replay.lease, definition, read_input)
    if hold:
        replay.timers += filter(None, [hold.until])
        return replay.suspended()
    return None


def _cancelling_event(bus: Bus, replay: Replay, sources: object) -> Event[Any] | None:
    """`cancel_on` is a wait in a branch of its own, which lasts the whole run."""
    branch = Branch(replay, CANCEL_ON)
    wait = EventWait(branch, bus.consumers, sources, None, "cancel_on")
    try:
        return drive(branch, wait.plan("cancel_on", None, None))
    except Suspend:
        if replay.has_work_left:
            raise
    # Armed before any step runs, so that an event can stop the run between two of them.
    replay.lease.arm()
    for position in replay.paused_under(CANCEL_ON):
        replay.lease.interrupt_on(position)
    return None
