"""Removing a run or an event with all that belongs to it.

Whatever leads to the rest goes last, so a removal that is cut short is finished by the next.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from crux_cloud._codec import log_channel
from crux_cloud._store.dynamodb import EXISTS, FORMAT_VERSION, Write, assign, copy_with, delete, to_stored
from crux_cloud._store.events import (
    GONE_VERSION,
    LOG_SHARDS,
    EventRecord,
    Gone,
    IdempotencyRecord,
    Shape,
    Shapes,
    event_key,
)
from crux_cloud._store.runs import LockRecord, RunRecord, id_in, remove_tags, run_key
from crux_cloud._store.store import Store
from crux_cloud._util import in_parallel


def remove_run(store: Store, run: RunRecord) -> bool:
    """Unless it has been retried since it was read."""
    if not store.commit_if(assign(run.item_key, {"expiring": True}, "#ended = :ended", ended=run.ended)):
        return False
    steps = list(store.steps.read(run.id))
    inputs = store.runs.input_records(run, must_exist=False)
    questions = [*filter(None, (store.questions.get(run.id, step.secret) for step in steps if step.secret))]
    for stored in (
        run.input,
        run.output,
        *(value for record in inputs for value in (record.input, record.inheritance)),
        *(step.result for step in steps),
        *(question.value for question in questions),
    ):
        store.values.delete(stored)
    store.write_many(delete(question.item_key) for question in questions)
    store.write_many([*(delete(step.item_key) for step in steps), *(delete(record.item_key) for record in inputs)])
    store.write_many(remove_tags(run.id, run.tags))
    if run.is_linked:
        store.links.remove(run.id)
    _remove_key(store, run.idempotency_hash, run.id)
    if run.key_lock:
        store.commit_if(delete(LockRecord(run.key_lock).item_key, "#run = :run", run=run.id))
    store.commit(delete(run.item_key))
    return True


def remove_events(store: Store, shapes: Shapes, event_ids: Sequence[str], bundled_before: int) -> None:
    """Of one name."""
    events, staying = _read_events(store, event_ids, bundled_before)
    whole = [event for event in events if not event.expiring]
    store.write_many(write for event in whole for write in unpoint(store, shapes, event))
    store.failures.remove(whole)
    in_parallel(store.links.remove, [event.id for event in whole if event.is_linked])
    in_parallel(lambda event: _remove_key(store, event.idempotency_hash, event.receipt), whole)
    for event in events:
        if store.values.in_s3(event.payload):
            store.commit_if(assign(event.item_key, {"expiring": True}, EXISTS))  # It can't be read again.
            store.values.delete(event.payload)
    store.write_many(delete(event.item_key) for event in events)
    log = log_channel(shapes.name)
    store.write_many(
        write
        for event_id in event_ids
        if event_id not in staying
        for write in store.channels.unpoint(log, shapes.log_shards, event_id, LOG_SHARDS)
    )


def expire_payloads(store: Store, shapes: Shapes, event_ids: Sequence[str], bundled_before: int) -> None:
    """Of one name, except those that are held, or are the input of a run that is kept."""
    events, _ = _read_events(store, event_ids, bundled_before)
    triggered = {event.id: store.events.read_receipt(event.receipt).run_ids for event in events if not event.gone}
    kept_runs = set(map(id_in, store.table.get_many(run_key(run) for runs in triggered.values() for run in runs)))
    held = store.retained.among(triggered) | {id_ for id_, runs in triggered.items() if kept_runs.intersection(runs)}
    unheld = [event for event in events if event.id not in held and not event.expiring]
    has_large = any(store.values.in_s3(event.payload) for event in unheld)
    in_parallel(partial(_expire_payload, store, shapes), unheld, 2 if has_large else 16)


def _expire_payload(store: Store, shapes: Shapes, event: EventRecord) -> None:
    log = log_channel(shapes.name)
    if not event.gone:  # It is the last chance to index it, so that only the waits that it matches will miss it.
        channels = _channels_of(store, shapes, event)
        lacking = {shape.id for shape in shapes.all if shape.paths} - event.shapes
        pointers = (store.channels.point(id_, shape.shards, event.id) for shape, id_ in channels if shape.id in lacking)
        store.write_many(pointers)
        for write in store.channels.mark(log, shapes.log_shards, event.id, lacking) if lacking else ():
            store.commit_if(write)
        event = copy_with(event, gone=Gone.EXPIRED, channels=frozenset(id_ for _, id_ in channels))
    drop_payload(store, event)
    store.failures.remove([event])
    _remove_key(store, event.idempotency_hash, event.receipt)
    for write in store.channels.mark(log, shapes.log_shards, event.id, {Gone.EXPIRED}):
        store.commit_if(write)


def drop_payload(store: Store, gone: EventRecord) -> None:
    """`gone` has the fields that say why."""
    fields = {name: it or None for name, it in to_stored(gone, "gone", "channels", "erased_by").items()}
    fields["v"] = GONE_VERSION
    if store.values.in_s3(gone.payload):
        store.commit_if(assign(gone.item_key, fields, EXISTS))  # It can't be read again.
        store.values.delete(gone.payload)
    store.commit_if(assign(gone.item_key, fields | {"payload": "null"}, EXISTS))


def _read_events(store: Store, event_ids: Sequence[str], bundled_before: int) -> tuple[list[EventRecord], set[str]]:
    """Also the ids of those that must stay: of a newer format, or put in a bundle too lately for its run to be seen."""
    items = list(store.table.get_many(map(event_key, event_ids)))
    staying = {item["id"]["S"] for item in items if int(item["v"]["N"]) > FORMAT_VERSION}
    events = [EventRecord.from_item(item) for item in items if item["id"]["S"] not in staying]
    staying |= {event.id for event in events if event.joined_at >= bundled_before}
    return [event for event in events if event.id not in staying], staying


def _channels_of(store: Store, shapes: Shapes, event: EventRecord) -> list[tuple[Shape, str]]:
    if not any(shape.paths for shape in shapes.all):
        return []
    return [(shape, channel) for shape, channel in shapes.channels_of(store.events.payload(event)) if shape.paths]


def unpoint(store: Store, shapes: Shapes, event: EventRecord) -> list[Write]:
    """From every channel but the log."""
    if event.gone:
        channels = dict.fromkeys(event.channels, max((shape.shards for shape in shapes.all if shape.paths), default=1))
    else:
        channels = {channel: shape.shards for shape, channel in _channels_of(store, shapes, event)}
    return [
        write for id_, shards in sorted(channels.items()) for write in store.channels.unpoint(id_, shards, event.id)
    ]


def _remove_key(store: Store, idempotency_hash: str | None, answer: str) -> None:
    if idempotency_hash:  # On condition, because a removal that is repeated may find the key in use again.
        store.commit_if(
            delete(IdempotencyRecord(idempotency_hash, answer).item_key, "#answer = :answer", answer=answer)
        )
