"""Admission: the one decision, before each replay, whether a run may start. Also what its end gives back.

The options apply in this order: the trigger's predicate, a batch or a debounce, the tags, the key, the delay,
`cancel_on`, a pause, and the limits.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from crux_cloud._events import wanted
from crux_cloud._limits import Blocked
from crux_cloud._observer import RunBlocked, tell
from crux_cloud._store import QueueKind, RunRecord, Store, WaitQueue, position_hash
from crux_cloud._types import Failure
from crux_cloud._util import now_millis
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import Cancelled, Failed, Skipped, timed_out
from crux_cloud._workflows.keys import EVENT_TAKEN, Replace, hand_over, skipped_if_taken, take_key
from crux_cloud._workflows.lease import Lease
from crux_cloud._workflows.starting import key_of, lacks_own_tags, lock_of, with_own_tags
from crux_cloud._workflows.unwinding import faults_as_the_engines

from .bundling import bundle_late
from .slots import acquirer_for

_ALL_BUT_THE_KEY = (QueueKind.PAUSE, QueueKind.SLOTS, QueueKind.RATE)


class Start:
    """The run's body may be replayed."""


Admission = Start | Blocked | Skipped | Cancelled | Failed


def admit(lease: Lease, definition: Definition, read_input: Callable[[], Any], cancel: Replace) -> Admission:
    """Up to the delay. `acquire_slots` does the rest."""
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
            with faults_as_the_engines(lease.store):
                return bundle_late(lease.store, definition, run, read_input())
    if lacks_own_tags(run, definition) and not lease.journal.has_steps_of_the_body:
        with faults_as_the_engines(lease.store):
            lease.note_tags(with_own_tags(run, definition, read_input))
    if not was_admitted:
        with faults_as_the_engines(lease.store):
            if refusal := _claim_key(lease, definition, read_input, cancel):
                return refusal
    if run.not_before and run.not_before > now_millis():
        return Blocked(until=run.not_before)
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
) -> Blocked | Skipped | Cancelled | None:
    key = key_of(definition, read_input()) if definition.key else None
    store, run = lease.store, lease.run
    is_told_to_look = position_hash(EVENT_TAKEN) in run.touched
    if key and is_told_to_look and (skipped := skipped_if_taken(store, run, lock_of(run.workflow, key))):
        return skipped
    key_queues = (
        [WaitQueue.of(QueueKind.KEY, definition.name, key)] if key and definition.on_conflict == "queue" else []
    )
    if key_queues or lease.run.queue_state:
        acquirer = acquirer_for(lease)
        blocked = acquirer.enter(key_queues, leaving_alone=_ALL_BUT_THE_KEY)
        acquirer.save()
        if blocked:
            tell(RunBlocked(lease.run, key_queues[0]))
            return blocked
    settle = partial(hand_over, store, definition, asking=run)
    return take_key(lease, key, definition.on_conflict, cancel, settle) if key else None
