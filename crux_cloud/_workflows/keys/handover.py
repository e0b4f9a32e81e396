"""The hand-over: what a key's holder does for the runs after it, once it has waited for shared events.

On each shared event that it takes, the holder notes that it has. The event's own run is then skipped, and no later
run's wait gets the event. Under "queue", the runs of the other events are still waiting for the key. Under "skip" they
have been skipped, since nobody could know whether a wait would take their events. So the key goes straight to a run for
the oldest event that was left. That run counts as having awaited the same channels, so its waits or its own end deal
with the rest.

All of this is safe to repeat, and whoever wants the key finishes it first.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

from crux_cloud._events import COMMIT_WINDOW, Channel, Origin, scan, wanted
from crux_cloud._services import batches
from crux_cloud._store import EventRecord, LockRecord, RunRecord, Store, Write, copy_with
from crux_cloud._user_code import decisive
from crux_cloud._util import END_OF_TIME, id_bound, in_parallel, time_of
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import MAIN, Inheritance
from crux_cloud._workflows.lease import Lease
from crux_cloud._workflows.starting import key_of, lock_of, new_run

from .lending import taken_by_holder
from .locks import withdraw_arrival
from .shared_events import EVENT_TAKEN, other_taker, own_run_of, read_awaited, taker_name

_READ_AHEAD = 8  # A short run with a long backlog needs only the first few.


def hand_over(store: Store, definition: Definition, ended: RunRecord, asking: RunRecord | None = None) -> None:
    """Note all that an ended holder took, and under "skip" give its key to a run for the oldest event that it left.

    `asking` is the caller's own run, if that wants the key.
    """
    budget = store.budget()
    while True:
        lock = store.locks.get(ended.key_lock or "")
        if lock.run != ended.id:
            return
        holder = store.runs.require(ended.id)
        was_retried = holder.ended != ended.ended
        if was_retried:
            return
        if not holder.awaited:  # The caller came in case a child had waited for shared events, and none has.
            return
        _note_recorded_as_taken(store, definition, holder)
        if definition.on_conflict != "skip":
            return
        left = _oldest_event_left(store, definition, holder, lock)
        if left is None:
            return
        event, own_run = left
        next_run, writes = _next_run(store, definition, holder, event, own_run, asking)
        give_key = store.locks.take(copy_with(lock, awaited=holder.awaited), next_run.id)
        take_event = store.events.note_taken(event.id, taker_name(lock.name, next_run))
        if store.commit_if(store.runs.still_ended(holder), give_key, take_event, *writes):
            if next_run.status == "waiting":  # It has a timer, in case this is cut short.
                store.commit_if(store.runs.wake(next_run.id, [""]))
            return
        budget.wait("the next run of the key kept changing")


# Noting the events that a holder has taken.


def note_received_as_taken(lease: Lease, definition: Definition, received: Iterable[str]) -> None:
    """After a replay, note as taken the shared events that the body has `received`, which come oldest first."""
    store = lease.store
    run = lease.run
    if not run.awaited:
        return
    names = _awaited_names(run)
    not_awaited = {record.event for record in lease.journal.under(MAIN) if record.event_name not in names}
    to_note = []
    for event_id in reversed(list(received)):
        if event_id in not_awaited:
            continue
        remembered = store.events.find(event_id)
        if remembered is None or not _is_of_its_key(store, definition, run, remembered):
            continue
        event = store.events.get(event_id)  # The remembered copy may lack the note.
        if event is None:
            continue
        if _is_noted_as_taken(run, event):  # Events are noted oldest first, so all earlier ones are too.
            break
        to_note.append(event)
    for event in reversed(to_note):
        _note_as_taken(store, run, event)


def _note_recorded_as_taken(store: Store, definition: Definition, ended: RunRecord) -> None:
    """Note as taken the events that the run's journal shows, and that its replays haven't noted.

    A worker may have died, or a branch may never have returned to the body.
    """
    names = _awaited_names(ended)
    taken = taken_by_holder(store, ended, is_shared=lambda name: name in names)
    to_note = [
        event
        for event in store.events.get_many(sorted(taken))
        if not _is_noted_as_taken(ended, event) and _is_of_its_key(store, definition, ended, event)
    ]
    in_parallel(partial(_note_as_taken, store, ended), to_note)


def _note_as_taken(store: Store, run: RunRecord, event: EventRecord) -> None:
    store.commit_if(store.events.note_taken(event.id, taker_name(run.key_lock or "", run)))
    if event.id != run.event:
        # This only has the event's own run skipped sooner: it also checks its event before it takes the key.
        own_run_id = RunRecord.derive_id(event.id, run.workflow)
        store.commit_if(store.runs.wake(own_run_id, [EVENT_TAKEN]))


def _is_noted_as_taken(run: RunRecord, event: EventRecord) -> bool:
    return taker_name(run.key_lock or "", run) in event.taken_by


def _awaited_names(run: RunRecord) -> set[str]:
    return {channel.name for channel in read_awaited(run.awaited)}


def _is_of_its_key(store: Store, definition: Definition, run: RunRecord, event: EventRecord) -> bool:
    """Return whether the event triggers the workflow, with the key that `run` has."""
    if event.inert or event.is_erased or run.workflow in event.bundled or not definition.key:
        return False
    if event.confinement != run.confinement:
        return False
    opened = store.events.open(event)
    try:
        is_wanted = wanted(definition.selectors, opened)
        return is_wanted and lock_of(run.workflow, key_of(definition, opened), run.confinement) == run.key_lock
    except Exception as error:
        cause = decisive(error)
        if store.caused(cause):
            raise cause from None
    # The user's code fails on the event now, but may have given a key when the event was emitted.
    own_run = own_run_of(store, event, run.workflow)
    return own_run is not None and own_run.key_shown == run.key_shown


# Under "skip": finding the next event, and a run for it.


def _oldest_event_left(
    store: Store, definition: Definition, holder: RunRecord, lock: LockRecord
) -> tuple[EventRecord, RunRecord | None] | None:
    """Find the oldest awaited event of the key that no run has handled. Return it with its own run, if it has one."""
    after = holder.window_start
    if not lock.awaited:
        # An event can commit after a later one, whose run then has the key first. Only until the lock says which
        # channels are awaited can the earlier one's run have been skipped for that.
        after = id_bound(time_of(holder.window_start) - COMMIT_WINDOW)
    inheritance = Inheritance.read(store, holder) if holder.first else None
    for event in _events_in(store, read_awaited(holder.awaited), after):
        if event.id == holder.event or _is_noted_as_taken(holder, event) or other_taker(event, lock.name, holder):
            continue
        is_in_window = event.id > holder.window_start
        if is_in_window and inheritance and inheritance.has_had(event, partial(store.events.payload, event)):
            continue  # A predecessor took it. Releases up to 0.2 didn't note that on the event.
        if not _is_of_its_key(store, definition, holder, event):
            continue
        own_run = own_run_of(store, event, holder.workflow)
        is_left = _gave_way(own_run, holder) if own_run else is_in_window
        if is_left:
            return event, own_run
    return None


def _events_in(store: Store, channels: list[Channel], after: str) -> Iterator[EventRecord]:
    """Read the events of these channels that come after a stamp, oldest first."""
    nothing_owed = id_bound(END_OF_TIME)
    while ids := scan(store, channels, after, None, lambda _: False, lambda: False, owed_after=nothing_owed).events:
        for batch in batches(ids, _READ_AHEAD):
            yield from store.events.get_many(batch)
        after = ids[-1]


def _gave_way(run: RunRecord, holder: RunRecord) -> bool:
    """Return whether the run was skipped in the holder's time, or has yet to get anywhere."""
    if run.key_lock or run.stopping:
        return False
    if run.ended is None:
        return True
    return run.status == "skipped" and run.ended > (holder.first or holder.id)


def _next_run(
    store: Store,
    definition: Definition,
    holder: RunRecord,
    event: EventRecord,
    own_run: RunRecord | None,
    asking: RunRecord | None,
) -> tuple[RunRecord, list[Write]]:
    """Return the run that is to handle the event, and the writes that make it so.

    That is the event's own run, unless it has been skipped or another worker may be about to skip it.
    """
    if own_run and own_run.live:
        has_callers_lease = asking is not None and own_run.lease == asking.lease
        if own_run.lease is None or has_callers_lease:
            return own_run, [store.runs.give_key(own_run, holder), *withdraw_arrival(store, own_run)]
    origin = Origin.of_event(event)._replace(build=holder.last_build)
    created = new_run(
        store,
        definition,
        origin,
        id=RunRecord.derive_id(event.id, f"{definition.name} {holder.key_lock}"),
        event=partial(store.events.open, event),
        event_id=event.id,
        trace=event.trace,
        handed_over_by=holder,
    )
    return created.record, [*created.writes, *origin.link_to(store, created.record.id)]
