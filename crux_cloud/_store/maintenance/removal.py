"""Removing a run or an event with all that belongs to it.

Whatever leads to the rest goes last, so a removal that is cut short is finished by the next.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from crux_cloud._codec import log_channel
from crux_cloud._store.dynamodb import EXISTS, Write, assign, copy_with, delete, has_newer_format, to_stored
from crux_cloud._store.events import (
    GONE_VERSION,
    EventRecord,
    Gone,
    IdempotencyRecord,
    Shape,
    Shapes,
    event_key,
)
from crux_cloud._store.runs import HAS_SAME_END, RunRecord, id_in, remove_tags, run_key
from crux_cloud._store.store import Store
from crux_cloud._util import in_parallel


def remove_run(store: Store, run: RunRecord) -> bool:
    """Remove a run that has ended. Return False if it has been retried since it was read."""
    prevent_retry = assign(run.item_key, {"expiring": True}, HAS_SAME_END, ended=run.ended)
    if not store.commit_if(prevent_retry):
        return False
    steps = list(store.steps.read_every_edition(run.id))
    inputs = store.runs.input_records(run, must_exist=False)
    asked = (store.questions.get(run.id, step.secret) for step in steps if step.secret)
    questions = list(dict.fromkeys(filter(None, asked)))  # Several editions may have the same one.
    values = [
        run.input,
        run.output,
        *(value for record in inputs for value in (record.input, record.inheritance)),
        *(step.result for step in steps),
        *(question.value for question in questions),
    ]
    for stored in values:
        store.values.delete(stored)
    store.write_many(delete(question.item_key) for question in questions)
    store.write_many(delete(record.item_key) for record in (*steps, *inputs))
    store.chunks.remove(run)
    store.write_many(remove_tags(run.id, run.tags))
    if run.is_linked:
        store.links.remove(run.id)
    _remove_key(store, run.idempotency_hash, run.id)
    if run.key_lock:
        store.commit_if(store.locks.remove(run.key_lock, run.id))
    store.commit(delete(run.item_key))
    return True


def remove_events(store: Store, shapes: Shapes, event_ids: Sequence[str], bundled_before: int) -> None:
    """Remove these events, which have one name, except any that must stay: see `_read_events`."""
    events, staying = _read_events(store, event_ids, bundled_before)
    whole = [event for event in events if not event.expiring]
    store.write_many(write for event in whole for write in unpoint(store, shapes, event))
    store.failures.remove(whole)
    in_parallel(store.links.remove, [event.id for event in whole if event.is_linked])
    in_parallel(lambda event: _remove_key(store, event.idempotency_hash, event.receipt), whole)
    for event in events:
        if store.values.in_s3(event.payload):
            # From here on, no reader asks for the object.
            store.commit_if(assign(event.item_key, {"expiring": True}, EXISTS))
            store.values.delete(event.payload)
    store.write_many(delete(event.item_key) for event in events)
    log = log_channel(shapes.name)
    store.write_many(
        write
        for event_id in event_ids
        if event_id not in staying
        for write in store.channels.unpoint(log, shapes.log_shard_counts(event_id), event_id)
    )


def expire_payloads(store: Store, shapes: Shapes, event_ids: Sequence[str], bundled_before: int) -> None:
    """Drop the payloads of these events, which have one name, except where a run that is kept needs the event."""
    events, _ = _read_events(store, event_ids, bundled_before)
    needed = _still_needed(store, [event for event in events if not event.gone])
    to_expire = [event for event in events if event.id not in needed and not event.expiring]
    has_large = any(store.values.in_s3(event.payload) for event in to_expire)
    threads = 2 if has_large else 16
    in_parallel(partial(_expire_payload, store, shapes), to_expire, threads)


def _still_needed(store: Store, events: Sequence[EventRecord]) -> set[str]:
    """Return the ids of the events that are retained, or are the input of a run that is kept."""
    triggered = {event.id: store.events.read_receipt(event.receipt).run_ids for event in events}
    run_keys = (run_key(run_id) for run_ids in triggered.values() for run_id in run_ids)
    kept_runs = {id_in(item) for item in store.table.get_many(run_keys)}
    inputs = {event_id for event_id, run_ids in triggered.items() if kept_runs.intersection(run_ids)}
    return store.retained.among(triggered) | inputs


def _expire_payload(store: Store, shapes: Shapes, event: EventRecord) -> None:
    if not event.gone:  # It is the last chance to index the event, so that only the waits that it matches will miss it.
        channels = _index_in_every_shape(store, shapes, event)
        event = copy_with(event, gone=Gone.EXPIRED, channels=channels)
    drop_payload(store, event)
    store.failures.remove([event])
    _remove_key(store, event.idempotency_hash, event.receipt)
    _label_in_log(store, shapes, event, {Gone.EXPIRED})


def _index_in_every_shape(store: Store, shapes: Shapes, event: EventRecord) -> frozenset[str]:
    """Write the event's pointers for the shapes that its emitter didn't know of, and return all its channels."""
    channels = _channels_of(store, shapes, event)
    lacking = {shape.id for shape in shapes.all if shape.paths} - event.shapes
    store.write_many(
        store.channels.point(channel, shape.shards, event.id) for shape, channel in channels if shape.id in lacking
    )
    if lacking:
        _label_in_log(store, shapes, event, lacking)
    return frozenset(channel for _, channel in channels)


def _label_in_log(store: Store, shapes: Shapes, event: EventRecord, labels: set[str]) -> None:
    for write in store.channels.mark(log_channel(shapes.name), shapes.log_shard_counts(event.id), event.id, labels):
        store.commit_if(write)


def drop_payload(store: Store, gone: EventRecord) -> None:
    """Remove an event's payload, and store the fields of `gone` that say why."""
    fields = {name: value or None for name, value in to_stored(gone, "gone", "channels", "erased_by").items()}
    fields |= {"v": GONE_VERSION, "confinement": None}  # A tag's value may be a person's.
    if store.values.in_s3(gone.payload):
        store.commit_if(assign(gone.item_key, fields, EXISTS))  # From here on, no reader asks for the object.
        store.values.delete(gone.payload)
    store.commit_if(assign(gone.item_key, fields | {"payload": "null"}, EXISTS))


def _read_events(store: Store, event_ids: Sequence[str], bundled_before: int) -> tuple[list[EventRecord], set[str]]:
    """Return the events that may be removed, and the ids of those that must stay.

    An event must stay if it has a newer format, or was put in a bundle too lately for the bundle's run to be seen.
    """
    items = list(store.table.get_many(map(event_key, event_ids)))
    staying = {item["id"]["S"] for item in items if has_newer_format(item)}
    events = [EventRecord.from_item(item) for item in items if item["id"]["S"] not in staying]
    staying |= {event.id for event in events if event.joined_at >= bundled_before}
    return [event for event in events if event.id not in staying], staying


def _channels_of(store: Store, shapes: Shapes, event: EventRecord) -> list[tuple[Shape, str]]:
    """Return the event's channels other than the log. Its payload is read only if there may be any."""
    if not any(shape.paths for shape in shapes.all):
        return []
    return [(shape, channel) for shape, channel in shapes.channels_of(store.events.payload(event)) if shape.paths]


def unpoint(store: Store, shapes: Shapes, event: EventRecord) -> list[Write]:
    """Return the writes that delete the event's pointers from every channel but the log."""
    if event.gone:
        most_shards = max((shape.shards for shape in shapes.all if shape.paths), default=1)
        shard_counts = dict.fromkeys(event.channels, most_shards)
    else:
        shard_counts = {channel: shape.shards for shape, channel in _channels_of(store, shapes, event)}
    writes = []
    for channel, shards in sorted(shard_counts.items()):
        writes += store.channels.unpoint(channel, range(1, shards + 1), event.id)
    return writes


def _remove_key(store: Store, idempotency_hash: str | None, answer: str) -> None:
    if idempotency_hash:
        is_same_use = "#answer = :answer"  # A removal that is repeated may find the key in use again.
        store.commit_if(delete(IdempotencyRecord(idempotency_hash, answer).item_key, is_same_use, answer=answer))
