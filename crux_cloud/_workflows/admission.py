"""Admission: the one decision, before each replay, whether a run may start. Also what its end gives back.

The options apply in this order: the trigger's predicate, a batch or a debounce, the tags, the key, the delay,
`cancel_on`, a pause, and the limits.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from crux_cloud._events import wanted
from crux_cloud._flow import Limits, Place, Taker, Turn, leave, leave_lines_of_steps, lines_of
from crux_cloud._observer import RunHeld, tell
from crux_cloud._store import Line, LineKind, RunRecord, Store, Write, tag_of
from crux_cloud._types import Failure
from crux_cloud._user_code import call_user
from crux_cloud._util import RESERVED, now_millis

from .bundling import bundle_late, hand_on
from .creation import age_in_line
from .definition import Definition
from .handover import hand_over
from .journal import MAIN, Journal
from .keys import EVENT_TAKEN, AwaitsKey, Replace, ancestors, key_of, lock_of, skipped_if_taken, take_key
from .lease import Lease
from .outcomes import Cancelled, Failed, Skipped, timed_out
from .tagging import lacks_own_tags, with_own_tags
from .unwinding import EngineFault

_ALL_BUT_THE_KEY = (LineKind.PAUSE, LineKind.SLOTS, LineKind.RATE)


class Start:
    """The run's body may be replayed."""


class Hold(NamedTuple):
    until: int | None
    """Otherwise until something wakes it."""


Admission = Start | Hold | Skipped | Cancelled | Failed


def admit(lease: Lease, definition: Definition, read_input: Callable[[], Any], cancel: Replace) -> Admission:
    """Up to the delay. `take_turn` does the rest."""
    run = lease.run
    if run.is_past_deadline(now_millis()):
        return timed_out(run)
    was_admitted = lease.journal.has_steps_of_the_body or run.key_lock
    was_handed_its_key = run.awaited and not lease.journal.has_steps_of_the_body
    if (was_handed_its_key or not was_admitted) and _has_lost_its_input(lease.store, run, read_input):
        return Skipped(Failure("erased", "Its event has been erased."))
    if not was_admitted:
        if run.needs_predicate and not wanted(definition.selectors, read_input()):
            return Skipped(Failure("not_wanted", "The trigger's predicate was false."))
        if definition.bundling and (run.event or run.is_replay):
            with _faults_as_the_engines(lease.store):
                return bundle_late(lease.store, definition, run, read_input())
    if lacks_own_tags(run, definition) and not lease.journal.has_steps_of_the_body:
        with _faults_as_the_engines(lease.store):
            lease.note_tags(with_own_tags(run, definition, read_input))
    if not was_admitted:
        with _faults_as_the_engines(lease.store):
            if refusal := _claim_key(lease, definition, read_input, cancel):
                return refusal
    if run.not_before and run.not_before > now_millis():
        return Hold(until=run.not_before)
    return Start()


def _has_lost_its_input(store: Store, run: RunRecord, read_input: Callable[[], Any]) -> bool:
    """An erasure leaves a live run's events, but a run can be created while it goes by."""
    if run.event:
        event = store.events.require(run.event)
        came_later = run.id not in store.events.read_receipt(event.receipt).run_ids
        # What this worker remembers of the event may be from before the erasure.
        return (store.events.require(run.event, reader=object()) if came_later else event).is_erased
    return run.collected is not None and read_input() == []


def _claim_key(
    lease: Lease, definition: Definition, read_input: Callable[[], Any], cancel: Replace
) -> Hold | Skipped | Cancelled | None:
    key = key_of(definition, read_input()) if definition.key else None
    store, run = lease.store, lease.run
    is_told_to_look = tag_of(EVENT_TAKEN) in run.touched
    if key and is_told_to_look and (skipped := skipped_if_taken(store, run, lock_of(run.workflow, key))):
        return skipped
    queue = [Line.of(LineKind.KEY, definition.name, key)] if key and definition.on_conflict == "queue" else []
    if queue or lease.run.turn:
        taker = _taker(lease)
        held = taker.enter(queue, leaving_alone=_ALL_BUT_THE_KEY)
        taker.save()
        if held:
            tell(RunHeld(lease.run, queue[0]))
            return Hold(held.until)
    settle = partial(hand_over, store, definition, asking=run)
    refusal = take_key(lease, key, definition.on_conflict, cancel, settle) if key else None
    return Hold(refusal.until) if isinstance(refusal, AwaitsKey) else refusal


def take_turn(lease: Lease, definition: Definition, read_input: Callable[[], Any]) -> Hold | None:
    """None if the body may start now, or has started before."""
    run = lease.run
    if has_started(run, lease.journal.has_steps_of_the_body):
        return None
    with _faults_as_the_engines(lease.store):
        lines = lines_of(
            definition.limits, lambda key: call_user("A limit's key", key, definition.typed_input(read_input(), key))
        )
        may_be_paused = not (lease.journal.has_steps_of_the_body or run.first or run.workflow.startswith(RESERVED))
        if may_be_paused and lease.is_paused():
            lines.insert(0, Line.of(LineKind.PAUSE, definition.name))
        if not (lines or run.turn):
            return None
        taker = _taker(lease)
        if run.retries or run.deaths:  # It has steps from before, or a frozen worker may yet record one.
            taker.turn = taker.turn._replace(has_started=False)
        held = taker.enter(lines, leaving_alone=[LineKind.KEY])
        if held is None:
            taker.save()
            held = taker.pace()
        if held:
            taker.save()
            tell(RunHeld(lease.run, taker.turn.waits_at))
            return Hold(held.until)
    if taker.turn.has_started is False:  # A request now would make its start late.
        lease.note_later(turn=taker.turn._replace(has_started=True).write())
    return None


def has_started(run: RunRecord, has_steps: bool) -> bool:
    turn = Turn.read(run.turn) if run.turn else None
    if turn and turn.has_started is not None and turn.retries == run.retries:
        return turn.has_started
    return has_steps and not run.retries


def _taker(lease: Lease) -> Taker:
    run = lease.run
    turn = Turn.read(run.turn) if run.turn else Turn(age_in_line(run, run.collected or run.id), retries=run.retries)
    taker = Taker(
        lease.store,
        lease.limits,
        turn,
        (run.id, ""),
        lambda noted: lease.note(turn=noted.write()),
        lambda: places_above(lease),
    )
    if turn.retries != run.retries:  # It was retried before its end had given these back.
        taker.give_up(turn.places)
        taker.turn = Turn(turn.age, retries=run.retries)
    return taker


def places_above(lease: Lease) -> list[Place]:
    """Those of the run's live ancestors, the nearest first."""
    if lease.places_above is None:
        live = (run for run in ancestors(lease.store, lease.run) if run.live)
        lease.places_above = [place for run in live for place in Turn.places_in(run.turn)]
    return lease.places_above


def _faults_as_the_engines(store: Store) -> ExitStack:
    """Admission runs where the body does, and there an error would fail the run."""

    def convert(_kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is not None and store.caused(error):
            raise EngineFault(error) from None

    stack = ExitStack()  # Not @contextmanager, which assigns to an exception: a user's may be frozen.
    stack.push(convert)
    return stack


def has_things_to_give_back(run: RunRecord, journal: Journal) -> bool:
    is_in_lines = Turn.places_in(run.turn) or journal.in_line()
    return bool(_may_have_awaited(run, journal) or run.bundle or run.has_worklist or is_in_lines)


def _may_have_awaited(run: RunRecord, journal: Journal) -> bool:
    """A descendant can note its channels after the run was read."""
    return bool(run.awaited or (run.key_lock and any(record.lends_key for record in journal.under(MAIN))))


def give_back(store: Store, limits: Limits, definition: Definition | None, run: RunRecord, journal: Journal) -> None:
    """What a run that has ended still has: its key, slots and places, bundle and worklist. Safe to repeat."""
    if definition and not run.continued_as and _may_have_awaited(run, journal):
        hand_over(store, definition, run)
    leave_lines_of_steps(store, limits, journal.in_line())
    may_be_waiting = not has_started(run, journal.has_steps_of_the_body) and run.status != "completed"
    for place in () if run.continued_as else reversed(Turn.places_in(run.turn)):
        leave(store, limits, place, place.ticket(run.id), may_be_waiting=may_be_waiting)
    if run.bundle:
        hand_on(store, definition, run)
    if run.has_worklist:
        store.worklists.remove(run.id)


def wake_dependants(store: Store, run: RunRecord) -> list[Write]:
    """The writes that wake whatever waits for the run's key."""
    return [store.runs.wake(run.replaced_by, [""])] if run.replaced_by else []
