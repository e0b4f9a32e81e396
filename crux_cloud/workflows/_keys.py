"""`key=`: one live run a key."""

from __future__ import annotations

from dataclasses import replace

from crux_cloud.events._bus import Bus
from crux_cloud.store import RefusedError, RunRecord, Store
from crux_cloud.values._errors import ConfigError
from crux_cloud.values._json import digest
from crux_cloud.values._records import Failure

from ._control import LeaseLost
from ._ending import cancel, ended_as
from ._turn import Turn


def lock_of(workflow: str, key: object) -> str:
    if not isinstance(key, str) or not key:
        raise ConfigError(f"The key= of workflow {workflow!r} must return text that isn't empty.", code="invalid_key")
    return digest([workflow, key])[:32]


def other_holder(store: Store, holder_id: str | None, run: RunRecord) -> RunRecord | None:
    """The run that last took the key, live or not, unless that is `run` itself."""
    return store.runs.get(holder_id) if holder_id and holder_id != run.id else None


def admit(bus: Bus, turn: Turn, lock: str, *, replacing: bool) -> RunRecord | None:
    """Give the run its key and return None, or return how it ends for want of it."""
    store, run, patience = turn.store, turn.run, turn.store.table.patience()
    while True:
        held = store.locks.get(lock)
        holder = other_holder(store, held.run, run)
        if holder and replacing and holder.id > run.id:
            return ended_as(run, "cancelled", _replaced_by(holder))
        if holder and replacing:
            cancel(bus, holder, _replaced_by(run))
        elif holder and _overlaps(holder, run):
            return ended_as(run, "skipped", Failure("key_held", f"Run {holder.id} had the same key."))
        note = store.runs.note_lock(run, lock)
        try:
            store.table.commit(store.locks.take(held, run.id), note)
        except RefusedError as refusal:
            if note in refusal.failed:
                raise LeaseLost from None
            patience.wait("other runs kept taking the key")
        else:
            turn.run = replace(run, lock=lock)
            return None


def _replaced_by(newer: RunRecord) -> Failure:
    return Failure("replaced", f"Run {newer.id}, with the same key, replaced it.")


def _overlaps(holder: RunRecord, run: RunRecord) -> bool:
    """Whether the holder was live when `run` was created, however late `run` reaches a worker."""
    return holder.ended is None or holder.ended > run.id
