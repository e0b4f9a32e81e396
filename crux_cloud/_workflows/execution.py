"""Taking a run as far as it can go in one invocation: claim it, replay it, and act on the outcome."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

from crux_cloud._errors import SignalError, StoreError
from crux_cloud._events import Bus, acting_as
from crux_cloud._observer import RunStalled, RunTakenAway, tell
from crux_cloud._store import RunRecord, connect
from crux_cloud._types import Event, Failure
from crux_cloud._user_code import call_body, call_user
from crux_cloud._util import HOUR, MINUTE, SECOND, Backoff, Cache, current_clock, now_millis, observe_id

from .admission import Hold, admit
from .branch import Branch, Raised, Replay, Returned
from .definition import Definition, input_reader
from .driver import drive
from .ending import cancel_run, close_run, end_run
from .failures import trace_back
from .journal import CANCEL_ON, Journal
from .lease import Lease, new_lease_token
from .outcomes import Cancelled, Completed, Failed, Outcome, Skipped, Suspended
from .registry import Workflows
from .step import Step
from .steps import EventWait, window_start
from .unwinding import Abort, EngineFault, LeaseLost, Restart, Suspend, Unwind

# A run that gets nowhere fails only after both, so that a bad deploy can be rolled back first.
_MAX_STALLS = 8
_MAX_STALLED = 6 * HOUR
_BETWEEN_STALLS = Backoff(first=SECOND, longest=30 * MINUTE, factor=4)
_SKEW = 5 * SECOND


class Worker:
    def __init__(self, workflows: Workflows) -> None:
        self._bus = workflows.bus
        self._definitions = workflows.definitions
        self._journals: Cache[Journal] = Cache(48 * 1024 * 1024)

    def work(self, run_id: str, timer: int, time_left: Callable[[], int]) -> None:
        """Act on a message, which is a hint that a run has work. `timer` is the time that it was delayed until."""
        store = connect(self._bus.location)
        store.table.calibrate()
        token = new_lease_token()
        claimed, before = store.runs.claim(run_id, token, now_millis() + time_left(), timer=timer)
        if before and before.closing:
            close_run(self._bus, before)
        if before is None or not claimed:
            return
        timer_came_early = before.wake_at == timer and 0 < timer - now_millis() <= _SKEW
        if timer_came_early:
            # This clock is behind the sender's. Suspending again would bring the same message straight back.
            current_clock().pause((timer - now_millis()) / 1000)
        lease = Lease(store, replace(before, lease=token), self._journal_of(before), time_left)
        try:
            lease.refresh(before, token)
            last_worker_died = before.lease not in (None, token)
            if last_worker_died:
                self._stall(lease, "Its worker stopped without a word: a timeout, a crash or too little memory.")
            else:
                self._execute(lease)
        except LeaseLost:
            tell(RunTakenAway(lease.run))
        except (EngineFault, StoreError, SignalError) as fault:
            error = fault.error if isinstance(fault, EngineFault) else fault
            self._stall(lease, str(error), may_fail=not error.transient)
            if not error.transient:
                raise error from None

    def _journal_of(self, run: RunRecord) -> Journal:
        """What this worker still knows of it, unless a retry has reopened steps since."""
        journal = self._journals.pop(run.id)
        return journal if journal and journal.retries == run.retries else Journal(run.id, run.retries)

    def _execute(self, lease: Lease) -> None:
        definition = self._definitions.get(lease.run.workflow)
        if definition is None:
            self._stall(lease, f"The deployed code has no workflow named {lease.run.workflow!r}.")
            return
        while isinstance(outcome := replay_run(self._bus, lease, definition), Suspended):
            if lease.let_go(outcome):
                self._journals.put(lease.run.id, lease.journal, lease.journal.memory)
                return
        end_run(self._bus, lease.run, outcome, lease.journal)

    def _stall(self, lease: Lease, reason: str, *, may_fail: bool = True) -> None:
        run, now, progress = lease.run, now_millis(), lease.journal.progress
        is_new_trouble = not run.stalls or progress > run.stall_mark
        if is_new_trouble:
            run = replace(run, stalls=0, stalled_since=now, stall_mark=progress)
        run = replace(run, stalls=run.stalls + 1, stall_reason=reason[:300])
        tell(RunStalled(run, reason))
        is_hopeless = run.stalls >= _MAX_STALLS and now - (run.stalled_since or now) >= _MAX_STALLED
        if may_fail and is_hopeless:
            message = f"The run made no progress in {run.stalls} tries. {reason} Mend that, then retry the run."
            end_run(self._bus, run, Failed(Failure("stalled", message)), lease.journal)
        else:
            lease.store.table.commit_if(lease.store.runs.stall(run, now + int(_BETWEEN_STALLS.delay(run.stalls))))


def replay_run(bus: Bus, lease: Lease, definition: Definition, *, only_checking: bool = False) -> Outcome:
    """With `only_checking`, nothing is done, and `HasWork` is raised where something would be."""
    replay = Replay(lease)
    observe_id(lease.run.event or lease.run.id)  # What it does comes after its cause, even if this clock is behind.
    read_input = input_reader(lease.store, lease.run)

    def body(branch: Branch) -> Outcome:
        needs_admission = not (replay.was_restarted or only_checking)
        outcome = _before_the_body(bus, replay, definition, read_input) if needs_admission else None
        if outcome:
            return outcome
        step, given = Step(branch, bus, definition.retries), definition.typed_input(read_input())
        output = call_body(f"Workflow {definition.name!r}", definition.body, step, given)
        return Completed(definition.output_text(output))

    while True:
        branch = Branch(replay, only_checking=only_checking)
        with acting_as(lease.origin._replace(in_body=True)):
            ending = branch.follow(partial(body, branch))
        match ending:
            case Returned(outcome):
                return cast(Outcome, outcome)
            case Raised(error):
                position, failure = trace_back(error, f"Workflow {definition.name!r} failed")
                return Failed(failure, position)
            case Abort():
                return Failed(ending.failure)
            case Suspend():
                return replay.suspended()
            case Restart():
                replay.halted, replay.was_restarted = None, True
            case Unwind():
                raise ending


def _before_the_body(bus: Bus, replay: Replay, definition: Definition, read_input: Callable[[], Any]) -> Outcome | None:
    admission = admit(replay.lease, definition, read_input, partial(cancel_run, bus))
    if isinstance(admission, Skipped | Cancelled):
        return admission
    if definition.cancel_on:  # It holds while the run is held back too.
        given = definition.typed_input(read_input(), definition.cancel_on)
        if event := _cancelling_event(bus, replay, call_user("cancel_on=", definition.cancel_on, given)):
            return Cancelled(Failure("cancelled", f"Event {event.id} ({event.name}) cancelled it."))
    if isinstance(admission, Hold):
        replay.timers.append(admission.until)
        return replay.suspended()
    return None


def _cancelling_event(bus: Bus, replay: Replay, sources: object) -> Event[Any] | None:
    """`cancel_on` is a wait in a branch of its own, which lasts the whole run."""
    branch = Branch(replay, CANCEL_ON)
    wait = EventWait(branch, bus.consumers, sources, None, "cancel_on")
    try:
        return drive(branch, wait.plan("cancel_on", window_start(replay, None), None))
    except Suspend:
        if replay.has_work_left:
            raise
    # Armed before any step runs, so that an event can stop the run between two of them.
    replay.lease.arm()
    replay.lease.interrupt_on(replay.awaiting_wakeups[-1])
    return None
