"""Admission: the one constructor of runs, the one decision whether a run may start, and whom its end wakes.

A run is created in whatever transaction causes it, without users' code. A worker then asks `admit` before each replay.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from crux_cloud._codec import digest, is_exact
from crux_cloud._errors import ConfigError, CruxError, RunError
from crux_cloud._events import NewRun, Origin, wanted
from crux_cloud._observer import RunCreated, telling
from crux_cloud._store import EventRecord, LockRecord, RefusedError, RunRecord, StepRecord, Store, Write
from crux_cloud._types import Failure
from crux_cloud._user_code import call_user
from crux_cloud._util import SECOND, new_id, now_millis

from .definition import Definition
from .lease import Lease
from .outcomes import Cancelled, Continued, Failed, Skipped, timed_out
from .unwinding import EngineFault, LeaseLost, is_fault

# Only the latest of several runs that wait for a key is woken when it is free.
_ASK_FOR_THE_KEY_AGAIN = 30 * SECOND


def new_run(
    store: Store,
    definition: Definition,
    origin: Origin,
    *,
    id: str | None = None,
    input_text: str | None = None,
    event: str | None = None,
    needs_predicate: bool = False,
    tick: int | None = None,
    parent: StepRecord | None = None,
    idempotency_hash: str | None = None,
    delay: int = 0,
    window_from: str | None = None,
    succeeds: tuple[RunRecord, str] | None = None,
) -> NewRun:
    """Its input is one of `input_text`, `event` and `tick`. `parent` is the step that invokes it.

    `succeeds` is the run that continues as this one, with the inheritance that it leaves.
    """
    stored_input, inheritance = input_text and store.values.keep(input_text), None
    run = RunRecord(
        id=id or new_id(),
        workflow=definition.name,
        status="queued",
        version=definition.version,
        input=stored_input,
        event=event,
        needs_predicate=needs_predicate,
        tick=tick,
        parent=parent.run if parent else None,
        parent_position=parent.position if parent else "",
        depth=origin.depth,
        cause=origin.cause,
        idempotency_hash=idempotency_hash,
        window_from=window_from,
    )
    if definition.timeout:
        run = replace(run, deadline=run.created_at + delay + definition.timeout)
    if succeeds:
        run, inheritance = _taking_over(run, succeeds[0]), store.values.keep(succeeds[1])
    if delay:
        run = replace(run, not_before=run.created_at + delay)
        needs_worker_now = definition.key or definition.cancel_on  # Those two hold from the run's creation.
        if not needs_worker_now:
            run = replace(run, status="waiting", wake_at=run.not_before)
    put_run, *others = store.runs.create(run, exact_input=is_exact(input_text or ""), inheritance=inheritance)
    return NewRun(run, [telling(RunCreated(run), put_run), *others])


def _taking_over(run: RunRecord, predecessor: RunRecord) -> RunRecord:
    return replace(
        run,
        first=predecessor.first or predecessor.id,
        window_from=predecessor.window_start,
        deadline=predecessor.deadline,
        key_lock=predecessor.key_lock,
        parent=predecessor.parent,
        parent_position=predecessor.parent_position,
    )


def successor_of(store: Store, run: RunRecord, outcome: Continued) -> NewRun:
    """Its writes must commit with the end of `run`."""
    origin, succeeds = Origin(run.cause, run.depth), (run, outcome.inheritance)
    successor = new_run(
        store, outcome.definition, origin, id=new_id(after=run.id), input_text=outcome.input, succeeds=succeeds
    )
    hand_over = [store.locks.take(store.locks.get(run.key_lock), successor.record.id)] if run.key_lock else []
    return NewRun(successor.record, [*successor.writes, *hand_over])


def triggered_run(definition: Definition, store: Store, event: EventRecord, needs_predicate: bool) -> NewRun:
    run_id, origin = RunRecord.derive_id(event.id, definition.name), Origin(event.id, event.depth)
    return new_run(store, definition, origin, id=run_id, event=event.id, needs_predicate=needs_predicate)


class Start:
    """The run's body may be replayed."""


class Hold(NamedTuple):
    until: int
    has_its_key: bool = True


Admission = Start | Hold | Skipped | Cancelled | Failed
Replace = Callable[[RunRecord, Failure, str], bool]
"""Cancels a run, for a reason, in favour of the run with this id. Returns whether it has ended."""


def admit(lease: Lease, definition: Definition, read_input: Callable[[], Any], cancel: Replace) -> Admission:
    run = lease.run
    if run.is_past_deadline(now_millis()):
        return timed_out(run)
    was_admitted = bool(lease.journal.records or run.key_lock)
    if not was_admitted:
        if run.needs_predicate and not wanted(definition.selectors, read_input()):
            return Skipped(Failure("not_wanted", "The trigger's predicate was false."))
        if definition.key:
            key = call_user("key=", definition.key, definition.typed_input(read_input(), definition.key))
            try:
                refusal = _take_key(lease, lock_of(definition.name, key), definition.on_conflict, cancel)
            except CruxError as error:
                raise EngineFault(error) if is_fault(error) else error from None
            if refusal:
                return refusal
    if run.not_before and run.not_before > now_millis():
        return Hold(until=run.not_before)
    return Start()


def readmit(store: Store, run: RunRecord) -> list[Write]:
    """The writes that give a failed run back what it held. Raises `RunError` if it can't have that again."""
    take_key = [store.locks.take(_key_still_free(store, run, run), run.id)] if run.key_lock else []
    for ancestor in _ancestors(store, run):  # A child does its parent's work, under its parent's key.
        if ancestor.key_lock:
            _key_still_free(store, ancestor, run)
    return take_key


def wake_dependants(store: Store, run: RunRecord) -> list[Write]:
    """The writes that wake whatever waits for what a run has held."""
    return [store.runs.wake(run.replaced_by, [""])] if run.replaced_by else []


def lock_of(workflow: str, key: object) -> str:
    if not isinstance(key, str) or not key:
        raise ConfigError(f"The key= of workflow {workflow!r} must return text that isn't empty.", code="invalid_key")
    return digest([workflow, key])[:32]


def _take_key(lease: Lease, lock: str, on_conflict: str, cancel: Replace) -> Skipped | Cancelled | Hold | None:
    """Give the run its key, or return what becomes of it for want of that."""
    store, run, budget = lease.store, lease.run, lease.store.table.budget()
    while True:
        held = store.locks.get(lock)
        holder = _other_holder(store, held, run)
        if holder and on_conflict == "replace":
            if (holder.first or holder.id) > run.id:
                return Cancelled(_replaced_by(holder))
            if not cancel(holder, _replaced_by(run), run.id):  # Its end will wake this run.
                return Hold(until=now_millis() + _ASK_FOR_THE_KEY_AGAIN, has_its_key=False)
        elif holder and _was_live_when_created(holder, run):
            return Skipped(Failure("key_held", f"Run {holder.id} had the same key."))
        note = store.runs.note_lock(run, lock)
        try:
            store.table.commit(store.locks.take(held, run.id), note)
        except RefusedError as refusal:
            if note in refusal.failed:
                raise LeaseLost from None
            budget.wait("other runs kept taking the key")
        else:
            lease.run = replace(run, key_lock=lock)
            return None


def _other_holder(store: Store, lock: LockRecord, run: RunRecord) -> RunRecord | None:
    """The run that last took the key, live or not, unless that is `run` itself."""
    return store.runs.get(lock.run) if lock.run and lock.run != run.id else None


def _was_live_when_created(holder: RunRecord, run: RunRecord) -> bool:
    """That decides, however late `run` reaches a worker."""
    return holder.ended is None or holder.ended > run.id


def _replaced_by(newer: RunRecord) -> Failure:
    return Failure("replaced", f"Run {newer.id}, with the same key, replaced it.")


def _key_still_free(store: Store, owner: RunRecord, retried: RunRecord) -> LockRecord:
    """The lock of a key that `owner` has held. Once a newer run has had it, going on would overwrite its work."""
    held, whose = store.locks.get(owner.key_lock or ""), "its key" if owner is retried else f"the key of run {owner.id}"
    holder = _other_holder(store, held, owner)
    if holder and holder.live:
        raise not_retryable(retried, f"run {holder.id} now has {whose}")
    if held.run is None or held.run > owner.id:  # Retention removes a lock with its last holder.
        newer = f"run {held.run}" if held.run else "a newer run"
        raise not_retryable(
            retried, f"{newer} has since had {whose}, and its work would be overwritten. Start a new run"
        )
    return held


def _ancestors(store: Store, run: RunRecord) -> Iterator[RunRecord]:
    while run.parent and (parent := store.runs.get(run.parent)):
        yield (run := parent)


def not_retryable(run: RunRecord, reason: str) -> RunError:
    return RunError(f"Run {run.id} can't be retried: {reason}.", code="not_retryable", run_id=run.id)
