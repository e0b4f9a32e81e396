"""One pass over a run: what must hold before its body starts, and then the body."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from crux_cloud.events._origin import acting_as
from crux_cloud.events._sources import wanted
from crux_cloud.store import RunRecord
from crux_cloud.values import _clock
from crux_cloud.values._calling import call, call_body
from crux_cloud.values._raised import decisive
from crux_cloud.values._records import Event, Failure

from . import _failures
from ._branch import Branch
from ._control import Abort, Restart, Stall, Suspend
from ._ending import ended_as
from ._journal import CANCEL_ON
from ._keys import admit, lock_of
from ._report import input_reader
from ._step import Step
from ._turn import Pass, Turn
from ._waits import Waiting, new_wait, window_start
from ._workflow import Workflow


def run_pass(turn: Turn, workflow: Workflow[Any], *, dry: bool = False) -> RunRecord | None:
    """The run with its outcome, or None if it is suspended. A completed run's output is not yet stored."""
    turn.current = Pass()
    _clock.observe(turn.run.event or turn.run.id)  # What it does comes after its cause, even if this clock is behind.
    read_input = input_reader(turn.store, turn.run)
    try:
        with acting_as(replace(turn.origin, replayed=True)):
            if not dry and (refusal := _before_the_body(turn, workflow, read_input)):
                return refusal
            output = _run_body(turn, workflow, read_input, dry=dry)
            return replace(turn.run, status="completed", output=workflow.output_text(output))
    except Suspend as suspension:
        suspension.let_go()
        return None
    except Abort as abort:
        return ended_as(turn.run, "failed", abort.failure)
    except Exception as error:
        if turn.store.caused(cause := decisive(error)):
            raise Stall(cause) from None
        position, failure = _failures.trace_back(error, f"Workflow {workflow.name!r} failed")
        return ended_as(turn.run, "failed", failure, position)


def _run_body(turn: Turn, workflow: Workflow[Any], read_input: Callable[[], Any], *, dry: bool) -> Any:
    while True:
        branch = Branch(turn, dry=dry)
        step, given = Step(branch, workflow._bus, workflow.retries), workflow.typed_input(read_input())
        try:
            return branch.drive(partial(call_body, f"Workflow {workflow.name!r}", workflow.fn, step, given))
        except Restart as restart:
            restart.let_go()
            turn.current.halted, turn.current.restarted = None, True


def _before_the_body(turn: Turn, workflow: Workflow[Any], read_input: Callable[[], Any]) -> RunRecord | None:
    run = turn.run
    has_begun = bool(turn.journal.records or run.lock)
    if run.candidate and not has_begun and not wanted(workflow.sources, read_input()):
        return ended_as(run, "skipped", Failure("not_wanted", "The trigger's predicate was false."))
    if workflow.key and not has_begun:
        lock = lock_of(workflow.name, call("key=", workflow.key, workflow.typed_input(read_input(), workflow.key)))
        with Branch(turn):
            refusal = admit(workflow._bus, turn, lock, replacing=workflow.on_conflict == "replace")
        if refusal:
            return refusal
    if workflow.cancel_on:
        sources = call("cancel_on=", workflow.cancel_on, workflow.typed_input(read_input(), workflow.cancel_on))
        if event := _cancelling_event(turn, workflow, sources):
            reason = Failure("cancelled", f"Event {event.id} ({event.name}) cancelled it.")
            return ended_as(turn.run, "cancelled", reason)
    if run.not_before and run.not_before > _clock.now():
        turn.current.timers.append(run.not_before)
        raise Suspend
    return None


def _cancelling_event(turn: Turn, workflow: Workflow[Any], sources: object) -> Event[Any] | None:
    """`cancel_on` is a wait in a branch of its own, which lasts the whole run."""
    branch = Branch(turn, CANCEL_ON)
    waiting = Waiting(branch, workflow._bus, sources, None, counted=False)
    record = new_wait(branch.reach("cancel_on", "cancel_on"), window_start(branch, None), None)
    try:
        with branch:
            return waiting.outcome(record)
    except Suspend:
        if turn.current.unfinished:
            raise
    # Armed before any step runs, so that an event can stop the run between two of them.
    turn.arm()
    turn.interrupt_on(record.position)
    return None
