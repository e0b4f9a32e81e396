"""Erasing the data of an event or of a run that has ended. The items stay, so that a reader sees what has become of it.

An object goes before the item that names it, so an erasure that is cut short is finished by the next.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

from crux_cloud._codec import compact_json
from crux_cloud._store.dynamodb import Record, assign, copy_with, delete, put, to_stored
from crux_cloud._store.events import EventRecord, Gone, IdempotencyRecord, Shapes
from crux_cloud._store.runs import InputRecord, LockRecord, QuestionRecord, RunRecord, StepRecord, remove_tags
from crux_cloud._store.store import Store
from crux_cloud._store.values import ERASED, ERASED_JSON

from .removal import drop_payload, unpoint

_WITHOUT_DATA = ("emit", "send", "now", "question")
"""Steps whose result is the engine's own."""
_ERASABLE = ("input", "output", "progress", "error", "key_shown", "stall_reason", "lock", "tags", "given_tags")

Part = StepRecord | QuestionRecord | InputRecord
"""One of a run's other items."""

Kept = Callable[[Part], bool] | None
"""Which of a run's parts it recorded before the erased data reached it. With None, even its input goes."""


def erase_event(store: Store, shapes: Shapes, event: EventRecord, job: str) -> None:
    store.write_many(unpoint(store, shapes, event))
    _erase_digests(store, event.idempotency_hash, event.receipt)
    by = event.erased_by or job
    drop_payload(store, copy_with(event, gone=Gone.ERASED, channels=frozenset(), erased_by=by))


def would_change(run: RunRecord, parts: Sequence[Part], kept: Kept) -> bool:
    return _erased_run(run, kept) != run or bool(_changes(parts, kept))


def erase_run(store: Store, run: RunRecord, parts: Sequence[Part], kept: Kept, job: str) -> bool:
    """Erase the run's values. Returns False if it has been retried since it was read."""
    mark = assign(run.item_key, {"erased_by": run.erased_by or job}, "#ended = :ended", ended=run.ended)
    if not store.commit_if(mark):
        return False
    changes, erased = _changes(parts, kept), _erased_run(run, kept)
    for before, after in [*changes, _Change(run, erased)]:
        for stored in sorted(objects_of(store, before) - objects_of(store, after)):
            store.values.delete(stored)
    if kept is None:
        store.write_many(remove_tags(run.id, run.tags))
        _erase_digests(store, run.idempotency_hash, run.id)
    if kept is None and run.key_lock:
        store.commit_if(delete(LockRecord(run.key_lock).item_key, "#run = :run", run=run.id))
    store.write_many(put(change.after.to_item()) for change in changes)
    fields = {name: value or None for name, value in to_stored(erased, *_ERASABLE).items()}
    store.commit_if(assign(run.item_key, fields, "#ended = :ended", ended=run.ended))
    return True


def erase_input(store: Store, run: RunRecord) -> None:
    """For a live run of the library's own, which has nothing else."""
    for record in store.runs.input_records(run, must_exist=False):
        store.commit(put(copy_with(record, input=ERASED_JSON).to_item()))
    if not run.has_input_apart:
        store.commit_if(assign(run.item_key, {"input": ERASED_JSON}, "attribute_exists(#input)"))


def remove_instance(store: Store, machine: str, id_: str) -> None:
    record = store.machines.get(machine, id_)
    if record and record.linked_from:
        store.commit(store.links.remove_one(record.linked_from, record.full_id))
    store.commit(store.machines.remove(machine, id_))


def objects_of(store: Store, record: Record) -> set[str]:
    """Return the values in S3 that an item names."""
    fields = to_stored(record)
    values = map(fields.get, ("payload", "input", "inheritance", "result", "value", "output"))
    return {value for value in values if store.values.in_s3(value)}


def _erase_digests(store: Store, idempotency_hash: str | None, answer: str) -> None:
    """They would confirm a guess at the data. The key stays, so that a redelivery doesn't bring that back."""
    if idempotency_hash:
        key = IdempotencyRecord(idempotency_hash, answer).item_key
        store.commit_if(assign(key, {"digests": None, "erased": True}, "#answer = :answer", answer=answer))


class _Change(NamedTuple):
    before: Record
    after: Record


def _changes(parts: Sequence[Part], kept: Kept) -> list[_Change]:
    going = (_Change(part, _erased_part(part)) for part in parts if not (kept and kept(part)))
    return [change for change in going if change.after != change.before]


def _erased_run(run: RunRecord, kept: Kept) -> RunRecord:
    run = copy_with(
        run,
        output=run.output and ERASED_JSON,
        progress=run.progress and ERASED_JSON,
        error=run.error and _erased_failure(run.error),
        stall_reason=None,
    )
    if kept:
        return run
    return copy_with(
        run,
        input=run.input if run.has_input_apart else run.input and ERASED_JSON,
        key_shown=run.key_shown and ERASED,
        key_lock=None,
        tags_text=None,
        given_tags=frozenset(),
    )


def _erased_part(part: Part) -> Part:
    if isinstance(part, InputRecord):
        given = part.input if part.names_events else ERASED_JSON
        return copy_with(part, input=given, inheritance=part.inheritance and ERASED_JSON)
    if isinstance(part, QuestionRecord):
        return copy_with(part, value=part.value and ERASED_JSON, error=part.error and ERASED, digests=frozenset())
    return copy_with(
        part,
        name=ERASED,
        result=part.result if part.method in _WITHOUT_DATA else part.result and ERASED_JSON,
        error=part.error and _erased_failure(part.error),
        labels=part.labels and compact_json([ERASED] * len(json.loads(part.labels))),
        sources=None,
        queue_state=None,
        given=None,
        given_to_undo=None,
    )


def _erased_failure(stored: str) -> str:
    return compact_json({"code": json.loads(stored)["code"], "message": ERASED})
