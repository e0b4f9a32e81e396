"""Removing a run or an event with all that belongs to it.

Whatever leads to the rest goes last, so a removal that is cut short is finished by the next.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

from crux_cloud._codec import log_channel
from crux_cloud._util import in_parallel

from .channels import LOG_SHARDS, Shapes
from .events import EventRecord, IdempotencyRecord, event_key
from .items import EXISTS, FORMAT_VERSION, Write, assign, delete
from .locks import LockRecord
from .runs import RunRecord
from .store import Store


def remove_run(store: Store, run: RunRecord) -> None:
    """Unless it has been retried since it was read."""
    if not store.table.commit_if(assign(run.item_key, {"expiring": True}, "#ended = :ended", ended=run.ended)):
        return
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
    store.table.write_many(delete(question.item_key) for question in questions)
    store.table.write_many(
        [*(delete(step.item_key) for step in steps), *(delete(record.item_key) for record in inputs)]
    )
    _remove_key(store, run.idempotency_hash, run.id)
    if run.key_lock:
        store.table.commit_if(delete(LockRecord(run.key_lock).item_key, "#run = :run", run=run.id))
    store.table.commit(delete(run.item_key))


def remove_events(store: Store, shapes: Shapes, event_ids: Sequence[str]) -> None:
    """Of one name. Any of a newer format stay."""
    items = list(store.table.get_many(map(event_key, event_ids)))
    newer = {item["id"]["S"] for item in items if int(item["v"]["N"]) > FORMAT_VERSION}
    events = [EventRecord.from_item(item) for item in items if item["id"]["S"] not in newer]
    whole = [event for event in events if not event.expiring]
    store.table.write_many(write for event in whole for write in _unpoint(store, shapes, event))
    in_parallel(lambda event: _remove_key(store, event.idempotency_hash, event.receipt), whole)
    for event in events:
        if store.values.in_s3(event.payload):
            store.table.commit_if(assign(event.item_key, {"expiring": True}, EXISTS))  # It can't be read again.
            store.values.delete(event.payload)
    store.table.write_many(delete(event.item_key) for event in events)
    log = log_channel(shapes.name)
    store.table.write_many(
        write
        for event_id in event_ids
        if event_id not in newer
        for write in store.channels.unpoint(log, shapes.log_shards, event_id, LOG_SHARDS)
    )


def _unpoint(store: Store, shapes: Shapes, event: EventRecord) -> list[Write]:
    channels = shapes.channels_of(json.loads(store.values.read(event.payload))) if shapes.all else []
    return [
        write
        for shape, channel in channels
        if shape.paths
        for write in store.channels.unpoint(channel, shape.shards, event.id)
    ]


def _remove_key(store: Store, idempotency_hash: str | None, answer: str) -> None:
    if idempotency_hash:  # On condition, because a removal that is repeated may find the key in use again.
        store.table.commit_if(
            delete(IdempotencyRecord(idempotency_hash, answer).item_key, "#answer = :answer", answer=answer)
        )
