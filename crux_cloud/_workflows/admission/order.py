"""Admission: the one decision, before each replay, whether a run may start.

A worker applies a run's options in the order of this file: `admit`, then the workflow's `cancel_on`, which is a wait
and so takes a replay, and then `acquire_slots`. A run that collects a bundle comes here once it has its input.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from crux_cloud._events import wanted
from crux_cloud._limits import Blocked, Demand
from crux_cloud._store import QueueKind, RunRecord, Store, WaitQueue, position_hash
from crux_cloud._types import Failure
from crux_cloud._user_code import call_user
from crux_cloud._util import RESERVED, now_millis
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import Cancelled, Failed, Skipped, timed_out
from crux_cloud._workflows.keys import EVENT_TAKEN, Replace, await_key, hand_over, skipped_if_taken, take_key
from crux_cloud._workflows.lease import Lease
from crux_cloud._workflows.starting import (
    is_superseded,
    is_to_join_a_bundle,
    key_of,
    lacks_own_priority,
    lacks_own_tags,
    lock_of,
    own_priority,
    with_own_tags,
)
from crux_cloud._workflows.unwinding import faults_as_the_engines

from .bundling import bundle_late
from .slots import enter_key_queue, enter_limit_queues, has_started


class Start:
    """Nothing that `admit` checks keeps the run from starting."""


Admission = Start | Blocked | Skipped | Cancelled | Failed


def admit(lease: Lease, definition: Definition, read_input: Callable[[], Any], cancel: Replace) -> Admission:
    """Apply the options that come before `cancel_on`, and return what becomes of the run."""
    store = lease.store
    run = lease.run
    has_steps = lease.journal.has_steps_of_the_body
    is_new = not (has_steps or run.key_lock or run.edition)
    was_handed_its_key = bool(run.awaited) and not (has_steps or run.edition)

    # 1. A later tick of its schedule, and the timeout.
    if is_new and is_superseded(store, run):
        return Skipped(Failure("superseded", "A later tick of its schedule had come before it could start."))
    if run.is_past_deadline(now_millis()):
        return timed_out(run)

    # 2. An erasure of its input.
    if (is_new or was_handed_its_key) and _has_lost_its_input(store, run, read_input):
        return Skipped(Failure("erased", "Its event has been erased."))

    # 3. The trigger's predicate.
    if is_new and run.needs_predicate and not wanted(definition.selectors, read_input()):
        return Skipped(Failure("not_wanted", "The trigger's predicate was false."))

    # 4. A batch or a debounce.
    if is_new and is_to_join_a_bundle(definition, run):
        with faults_as_the_engines(store):
            return bundle_late(store, definition, run, read_input())

    # 5. The tags and the priority.
    if not has_steps and lacks_own_tags(run, definition):
        with faults_as_the_engines(store):
            lease.note_tags(with_own_tags(run, definition, read_input))
    if not has_steps and lacks_own_priority(run, definition):
        with faults_as_the_engines(store):
            lease.note(priority=own_priority(run, definition, read_input))

    # 6. The key.
    if is_new:
        with faults_as_the_engines(store):
            if refusal := _acquire_key(lease, definition, read_input, cancel):
                return refusal
    elif run.edition and (blocked := take_key_in_turn(lease, definition, read_input)):
        return blocked

    # 7. The delay.
    if run.not_before and run.not_before > now_millis():
        return Blocked(until=run.not_before)

    # 8. `cancel_on`, which the caller applies also to a run that is blocked.
    return Start()


def acquire_slots(lease: Lease, definition: Definition, read_input: Callable[[], Any]) -> Blocked | None:
    """Apply the options that come after `cancel_on`. Return None if the body may start now, or has started before."""
    run = lease.run
    has_steps = lease.journal.has_steps_of_the_body
    if has_started(run, has_steps):
        return None

    def call_key(key: Callable[..., Any]) -> object:
        return call_user("A limit's key", key, definition.typed_input(read_input(), key))

    with faults_as_the_engines(lease.store):
        keys = lease.limits.keys_in(definition.limits, call_key)

        # 9. A pause.
        may_be_paused = not (has_steps or run.first or run.workflow.startswith(RESERVED))
        is_paused = may_be_paused and lease.run.workflow in lease.store.pauses.recent()
        pause = WaitQueue.of(QueueKind.PAUSE, definition.name) if is_paused else None

        # 10. The limits.
        return enter_limit_queues(lease, pause, Demand(lease.store, lease.limits, keys))


def take_key_in_turn(lease: Lease, definition: Definition, read_input: Callable[[], Any]) -> Blocked | None:
    """Get a repaired run its key again. Whatever `on_conflict` says, it waits for the holder, and replaces nobody."""
    store, run = lease.store, lease.run
    if run.key_lock:
        return None
    with faults_as_the_engines(store):
        if not definition.key:
            return enter_key_queue(lease, None)
        key = key_of(definition, read_input())
        queue = _key_queue(definition, run, key)
        return enter_key_queue(lease, queue) or await_key(lease, key, partial(hand_over, store, definition, asking=run))


def _key_queue(definition: Definition, run: RunRecord, key: str) -> WaitQueue | None:
    is_queued = definition.on_conflict == "queue"
    return WaitQueue.of(QueueKind.KEY, definition.name, key, run.confinement) if is_queued else None


def _has_lost_its_input(store: Store, run: RunRecord, read_input: Callable[[], Any]) -> bool:
    """Return whether the run's event, or every event of its batch, has been erased.

    An erasure leaves a live run's events, but a run can be created while the erasure goes by.
    """
    if not run.event:
        return run.collected is not None and read_input() == []
    event = store.events.require(run.event)
    was_created_later = run.id not in store.events.read_receipt(event.receipt).run_ids
    if was_created_later:  # What this worker remembers of the event may be from before the erasure.
        event = store.events.require(run.event, reader=object())
    return event.is_erased


def _acquire_key(
    lease: Lease, definition: Definition, read_input: Callable[[], Any], cancel: Replace
) -> Blocked | Skipped | Cancelled | None:
    """Get the run its `key=`, if the workflow has one, or return what becomes of the run without it."""
    if not definition.key:
        return enter_key_queue(lease, None)  # A deploy may have removed the key that the run was queued for.
    key = key_of(definition, read_input())
    store = lease.store
    run = lease.run

    event_may_be_taken = position_hash(EVENT_TAKEN) in run.touched
    if event_may_be_taken and (skipped := skipped_if_taken(store, run, lock_of(run.workflow, key, run.confinement))):
        return skipped

    if blocked := enter_key_queue(lease, _key_queue(definition, run, key)):
        return blocked

    return take_key(lease, key, definition.on_conflict, cancel, partial(hand_over, store, definition, asking=run))
