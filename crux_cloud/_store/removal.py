"""Removing a run or an event with all that belongs to it.

Whatever leads to the rest goes last, so a removal that is cut short is finished by the next.
"""

from __future__ import annotations

import json

from crux_cloud._codec import log_channel

from .channels import LOG_SHARDS, Shapes
from .events import EventRecord, IdempotencyRecord
from .items import EXISTS, assign, delete
from .locks import LockRecord
from .runs import RunRecord
from .store import Store


def remove_run(store: Store, run: RunRecord) -> bool:
    """False if it has been retried since it was read."""
    if not store.table.commit_if(assign(run.item_key, {"expiring": True}, "#ended = :ended", ended=run.ended)):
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
    store.table.write_many(delete(question.item_key) for question in questions)
    store.table.write_many(
        [*(delete(step.item_key) for step in steps), *(delete(record.item_key) for record in inputs)]
    )
    _remove_key(store, run.idempotency_hash, run.id)
    if run.key_lock:
        store.table.commit_if(delete(LockRecord(run.key_lock).item_key, "#run = :run", run=run.id))
    store.table.commit(delete(run.item_key))
    return True


def remove_event(store: Store, shapes: Shapes, event_id: str) -> None:
    event = store.events.get(event_id)
    if event and not event.expiring:
        payload = json.loads(store.values.read(event.payload))
        store.table.write_many(
            write
            for shape, channel in shapes.channels_of(payload)
            if shape.paths
            for write in store.channels.unpoint(channel, shape.shards, event_id)
        )
        _remove_key(store, event.idempotency_hash, event.receipt)
    if event:
        _remove_item(store, event)
    store.table.write_many(store.channels.unpoint(log_channel(shapes.name), shapes.log_shards, event_id, LOG_SHARDS))


def _remove_item(store: Store, event: EventRecord) -> None:
    if store.values.in_s3(event.payload):
        store.table.commit_if(assign(event.item_key, {"expiring": True}, EXISTS))  # Its payload can't be read again.
        store.values.delete(event.payload)
    store.table.commit(delete(event.item_key))


def _remove_key(store: Store, idempotency_hash: str | None, answer: str) -> None:
    if idempotency_hash:  # On condition, because a removal that is repeated may find the key in use again.
        store.table.commit_if(
            delete(IdempotencyRecord(idempotency_hash, answer).item_key, "#answer = :answer", answer=answer)
        )
