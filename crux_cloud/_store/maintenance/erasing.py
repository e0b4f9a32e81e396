"""Erasing the data of an event or of a run that has ended. The items stay, so that a reader sees what has become of it.

An object goes before the item that names it, so an erasure that is cut short is finished by the next.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from crux_cloud._codec import compact_json
from crux_cloud._store.dynamodb import Record, Write, assign, check, copy_with, put, to_stored
from crux_cloud._store.events import EventRecord, Gone, IdempotencyRecord, Shapes, event_key
from crux_cloud._store.runs import (
    HAS_SAME_END,
    InputRecord,
    QuestionRecord,
    RunRecord,
    StepRecord,
    remove_tags,
    run_key,
    write_repairs,
)
from crux_cloud._store.store import Store
from crux_cloud._store.values import ERASED, ERASED_JSON
from crux_cloud._util import in_parallel

from .removal import drop_payload, unpoint

_WITHOUT_DATA = ("emit", "send", "now", "question")
"""The results of these steps are the engine's own."""
_ERASABLE = (
    "input",
    "output",
    "progress",
    "error",
    "key_shown",
    "stall_reason",
    "lock",
    "tags",
    "given_tags",
    "confinement",
    "misfit",
    "repairs",
    "chunks",
    "chunk_bytes",
    "unsettled_from",
    "share_secret",
)

Part = StepRecord | QuestionRecord | InputRecord
"""A part is any item in a run's partition but the run's own."""

Kept = Callable[[Part], bool] | None
"""This says which parts a run recorded before the erased data reached it. With None, even the run's input goes."""


def erase_event(store: Store, shapes: Shapes, event: EventRecord, job: str) -> None:
    store.write_many(unpoint(store, shapes, event))
    _erase_digests(store, event.idempotency_hash, event.receipt)
    drop_payload(store, copy_with(event, gone=Gone.ERASED, channels=frozenset(), erased_by=event.erased_by or job))


def would_change(run: RunRecord, parts: Sequence[Part], kept: Kept) -> bool:
    return _erased_run(run, kept) != run or bool(_changes(parts, kept))


def erase_run(store: Store, run: RunRecord, parts: Sequence[Part], kept: Kept, job: str) -> bool:
    """Erase the run's values. Returns False if it has been retried since it was read."""
    if kept:  # First, since a late worker looks for these marks as soon as the run is marked as erased.
        unmarked = [part for part in parts if isinstance(part, StepRecord) and kept(part) and not part.is_marked_kept]
        in_parallel(lambda step: store.commit_if(store.steps.mark_kept(step)), unmarked)
    prevent_retry = assign(run.item_key, {"erased_by": run.erased_by or job}, HAS_SAME_END, ended=run.ended)
    if not store.commit_if(prevent_retry):
        return False
    changes = _changes(parts, kept)
    erased = _erased_run(run, kept)
    for before, after in [*changes, _Change(run, erased)]:
        for stored in sorted(objects_of(store, before) - objects_of(store, after)):
            store.values.delete(stored)
    store.chunks.remove(run)
    if kept is None:
        store.write_many(remove_tags(run.id, run.tags))
        _erase_digests(store, run.idempotency_hash, run.id)
        if run.key_lock:
            store.commit_if(store.locks.remove(run.key_lock, run.id))
    store.write_many(put(_refusing_late_writes(change.after).to_item()) for change in changes)
    fields = {name: value or None for name, value in to_stored(erased, *_ERASABLE).items()}
    store.commit_if(assign(run.item_key, fields, HAS_SAME_END, ended=run.ended))
    return True


def _refusing_late_writes(erased: Record) -> Record:
    return copy_with(erased, revision=erased.revision + 1) if isinstance(erased, StepRecord) else erased


def unless_erased(record: StepRecord) -> list[Write]:
    """Return the checks that refuse a record once its run has been erased, or the event of which it has a copy."""
    checks = [check(run_key(record.run), "attribute_not_exists(#erased_by)")]
    if record.event and record.result:
        is_not_erased = "attribute_not_exists(#gone) OR #gone <> :erased"
        checks.append(check(event_key(record.event), is_not_erased, erased=Gone.ERASED))
    return checks


def erase_late_record(store: Store, record: StepRecord) -> bool:
    """Erase what an erasure would have, had the record been stored before it. Returns whether there was one."""
    run = store.runs.get(record.run)
    if run and run.erased_by:
        found = store.steps.get(record)
        if found is None or found.is_marked_kept:  # A repair has moved it, or it was in time and is to stay.
            return True
        erased = cast(StepRecord, _erased_part(record))
    elif record.event and (event := store.events.get(record.event)) and event.is_erased:
        if _is_left_for_the_next_erasure(store, record):
            return True
        erased = copy_with(record, result=None)
    else:
        return False
    for stored in objects_of(store, record) - objects_of(store, erased):
        store.values.delete(stored)
    store.commit_if(store.steps.save(copy_with(erased, revision=record.revision + 1)))
    return True


def _is_left_for_the_next_erasure(store: Store, wait: StepRecord) -> bool:
    """Tell whether an erasure has seen this copy, and left its run. The next needs it to find what has come of it."""
    worklists = store.worklists
    left = (each for note in worklists.who_left(wait.run) for each in worklists.judgements_of(note.id, [wait.run]))
    return any(wait.position in judgement.received for judgement in left)


def erase_input(store: Store, run: RunRecord) -> None:
    """Erase the input of a live run of the library's own, which has no other data."""
    for record in store.runs.input_records(run, must_exist=False):
        store.commit(put(copy_with(record, input=ERASED_JSON).to_item()))
    if not run.has_input_apart:
        has_input = "attribute_exists(#input)"
        store.commit_if(assign(run.item_key, {"input": ERASED_JSON}, has_input))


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
    """Erase the digests of an idempotency key's first use, which would confirm a guess at the data.

    The key stays, so that a redelivery doesn't bring the data back.
    """
    if idempotency_hash:
        key = IdempotencyRecord(idempotency_hash, answer).item_key
        is_same_use = "#answer = :answer"
        store.commit_if(assign(key, {"digests": None, "erased": True}, is_same_use, answer=answer))


class _Change(NamedTuple):
    before: Record
    after: Record


def _changes(parts: Sequence[Part], kept: Kept) -> list[_Change]:
    to_erase = (part for part in parts if kept is None or not kept(part))
    changes = (_Change(part, _erased_part(part)) for part in to_erase)
    return [change for change in changes if change.after != change.before]


def _erased_run(run: RunRecord, kept: Kept) -> RunRecord:
    run = copy_with(
        run,
        output=_if_set(run.output, ERASED_JSON),
        progress=_if_set(run.progress, ERASED_JSON),
        error=_erased_failure(run.error),
        stall_reason=None,
        chunk_entries=0,
        chunk_bytes=0,
        unsettled_from=None,
        share_secret=None,
        misfit=_if_set(run.misfit, ERASED),
        repairs_text=write_repairs(repair._replace(step=ERASED) for repair in run.repairs),
    )
    if kept:
        return run
    return copy_with(
        run,
        input=run.input if run.has_input_apart else _if_set(run.input, ERASED_JSON),
        key_shown=_if_set(run.key_shown, ERASED),
        key_lock=None,
        tags_text=None,
        given_tags=frozenset(),
        confinement=None,
    )


def _erased_part(part: Part) -> Part:
    if isinstance(part, InputRecord):
        input = part.input if part.names_events else ERASED_JSON
        return copy_with(part, input=input, inheritance=_if_set(part.inheritance, ERASED_JSON))
    if isinstance(part, QuestionRecord):
        value = _if_set(part.value, ERASED_JSON)
        return copy_with(part, value=value, error=_if_set(part.error, ERASED), digests=frozenset())
    return copy_with(
        part,
        name=ERASED,
        result=part.result if part.method in _WITHOUT_DATA else _if_set(part.result, ERASED_JSON),
        error=_erased_failure(part.error),
        labels=_erased_labels(part.labels),
        sources=None,
        queue_state=None,
        given=None,
        given_writes=None,
        given_to_undo=None,
    )


def _if_set(value: str | None, replacement: str) -> str | None:
    """Return the replacement for a field that has a value. An empty field stays as it is."""
    return replacement if value else value


def _erased_labels(stored: str | None) -> str | None:
    if not stored:
        return stored
    return compact_json([ERASED for _ in json.loads(stored)])


def _erased_failure(stored: str | None) -> str | None:
    if not stored:
        return stored
    return compact_json({"code": json.loads(stored)["code"], "message": ERASED})
