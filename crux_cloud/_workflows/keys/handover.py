"""What a key's holder owes the runs after it, once it has awaited events that trigger its workflow.

It marks each such event that it takes, so that the event's own run is skipped and no later run's wait gets it. In a
queue, the runs of the other events are then still in line. Under "skip" they have been skipped, since nobody could know
whether a wait would take their events. So the key goes straight to a run for the oldest event that was left. That run
counts as having awaited the same events, so its waits or its own end deal with the rest.

All of this is safe to repeat, and whoever wants the key finishes it first.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile

from crux_cloud._events import COMMIT_WINDOW, Channel, Origin, scan, wanted
from crux_cloud._services import batches
from crux_cloud._store import EventRecord, LockRecord, RunRecord, Store, Write
from crux_cloud._user_code import decisive
from crux_cloud._util import END_OF_TIME, id_bound, in_parallel, time_of
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import MAIN, Inheritance
from crux_cloud._workflows.lease import Lease
from crux_cloud._workflows.starting import key_of, lock_of, new_run

from .lending import taken_by_holder
from .locks import EVENT_TAKEN, withdraw_arrival
from .shared_events import mark_of, other_taker, read_awaited

_READ_AHEAD = 8  # A short run with a long backlog needs only the first few.


def mark_received(lease: Lease, definition: Definition, received: Iterable[str]) -> None:
    """After a replay, mark the events that its body was given. They come oldest first, and are marked in that order."""
    store, run = lease.store, lease.run
    if not run.awaited:
        return
    names = {channel.name for channel in read_awaited(run.awaited)}
    unawaited = {record.event for record in lease.journal.under(MAIN) if record.event_name not in names}
    newest_first = (store.events.find(id_) for id_ in reversed(list(received)) if id_ not in unawaited)
    of_its_key = (event for event in newest_first if event and _is_of_its_key(store, definition, run, event))
    as_they_stand = filter(None, (store.events.get(event.id) for event in of_its_key))
    unmarked = list(takewhile(lambda event: not _has_marked(run, event), as_they_stand))
    for event in reversed(unmarked):
        _mark(store, run, event)


def hand_over(store: Store, definition: Definition, ended: RunRecord, asking: RunRecord | None = None) -> None:
    """Settle what a holder that has ended owes. `asking` is the caller's own run, if that wants the key."""
    budget = store.budget()
    while (lock := store.locks.get(ended.key_lock or "")).run == ended.id:
        holder = store.runs.require(ended.id)
        if holder.ended != ended.ended or not holder.awaited:  # It has been retried, or no child has waited.
            return
        _mark_recorded(store, definition, holder)
        is_skipping = definition.on_conflict == "skip"
        left = next(_left_over(store, definition, holder, lock), None) if is_skipping else None
        if left is None:
            return
        heir, writes = _heir(store, definition, holder, *left, asking)
        give_key = store.locks.take(replace(lock, awaited=holder.awaited), heir.id)
        mark = store.events.note_taken(left[0].id, mark_of(lock.name, heir))
        if store.commit_if(store.runs.still_ended(holder), give_key, mark, *writes):
            if heir.status == "waiting":  # It has a timer, in case this is cut short.
                store.commit_if(store.runs.wake(heir.id, [""]))
            return
        budget.wait("the next run of the key kept changing")


def _has_marked(run: RunRecord, event: EventRecord) -> bool:
    return mark_of(run.key_lock or "", run) in event.taken_by


def _mark(store: Store, run: RunRecord, event: EventRecord) -> None:
    store.commit_if(store.events.note_taken(event.id, mark_of(run.key_lock or "", run)))
    own_run = RunRecord.derive_id(event.id, run.workflow)
    if event.id != run.event:  # This only makes it prompt: that run also looks for the mark when its turn comes.
        store.commit_if(store.runs.wake(own_run, [EVENT_TAKEN]))


def _mark_recorded(store: Store, definition: Definition, ended: RunRecord) -> None:
    """Mark what its replays haven't: a worker may have died, or a branch may never have returned to the body."""
    names = {channel.name for channel in read_awaited(ended.awaited)}
    taken = taken_by_holder(store, ended, names.__contains__)
    unmarked = (each for each in store.events.get_many(sorted(taken)) if not _has_marked(ended, each))
    of_its_key = [event for event in unmarked if _is_of_its_key(store, definition, ended, event)]
    in_parallel(partial(_mark, store, ended), of_its_key)


def _is_of_its_key(store: Store, definition: Definition, run: RunRecord, event: EventRecord) -> bool:
    """Whether the event triggers the workflow, with the key that `run` has."""
    if event.inert or event.is_erased or run.workflow in event.bundled or not definition.key:
        return False
    opened = store.events.open(event)
    try:
        is_wanted = wanted(definition.selectors, opened)
        return is_wanted and lock_of(run.workflow, key_of(definition, opened)) == run.key_lock
    except Exception as error:
        if store.caused(cause := decisive(error)):
            raise cause from None
    # The user's code fails on it now. It may have given the key when the event was emitted.
    own_run = store.runs.get(RunRecord.derive_id(event.id, run.workflow))
    return own_run is not None and own_run.key_shown == run.key_shown


def _left_over(
    store: Store, definition: Definition, holder: RunRecord, lock: LockRecord
) -> Iterator[tuple[EventRecord, RunRecord | None]]:
    """The awaited events of the key that no run has handled, oldest first, each with its own run."""
    # An event can commit after a later one, whose run then has the key first. Only until the lock says which events
    # are awaited can the earlier one's run have been skipped for that.
    after = holder.window_start if lock.awaited else id_bound(time_of(holder.window_start) - COMMIT_WINDOW)
    inheritance = Inheritance.read(store, holder) if holder.first else Inheritance("", {}, {})
    for event in _events_in(store, read_awaited(holder.awaited), after):
        is_in_window = event.id > holder.window_start
        if event.id == holder.event or _has_marked(holder, event) or other_taker(event, lock.name, holder):
            continue
        if is_in_window and inheritance.has_had(event, partial(store.events.payload, event)):
            continue  # Releases up to 0.2 left no marks.
        if _is_of_its_key(store, definition, holder, event):
            own_run = store.runs.get(RunRecord.derive_id(event.id, holder.workflow))
            if _gave_way(own_run, holder) if own_run else is_in_window:
                yield event, own_run


def _events_in(store: Store, channels: list[Channel], after: str) -> Iterator[EventRecord]:
    nothing_owed = id_bound(END_OF_TIME)
    while ids := scan(store, channels, after, None, lambda _: False, lambda: False, owed_after=nothing_owed).events:
        for batch in batches(ids, _READ_AHEAD):
            yield from store.events.get_many(batch)
        after = ids[-1]


def _gave_way(run: RunRecord, holder: RunRecord) -> bool:
    """Whether it was skipped in the holder's time, or has yet to get anywhere."""
    if run.key_lock or run.stopping:
        return False
    return run.ended is None or (run.status == "skipped" and run.ended > (holder.first or holder.id))


def _heir(
    store: Store,
    definition: Definition,
    holder: RunRecord,
    event: EventRecord,
    own_run: RunRecord | None,
    asking: RunRecord | None,
) -> tuple[RunRecord, list[Write]]:
    """The run that is to handle the event, and the writes that make it so.

    That is the event's own run, unless it has been skipped or another worker may be about to skip it.
    """
    if own_run and own_run.live and own_run.lease in (None, asking and asking.lease):
        return own_run, [store.runs.give_key(own_run, holder), *withdraw_arrival(store, own_run)]
    origin = Origin.of_event(event)
    heir = new_run(
        store,
        definition,
        origin,
        id=RunRecord.derive_id(event.id, f"{definition.name} {holder.key_lock}"),
        event=partial(store.events.open, event),
        event_id=event.id,
        trace=event.trace,
        heir_of=holder,
    )
    return heir.record, [*heir.writes, *origin.link_to(store, heir.record.id)]
