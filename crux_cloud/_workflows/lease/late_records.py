"""Storing a step's record so that it can't bring erased data back, however late its worker is.

An erasure waits for a worker only until a little after its time is up.
"""

from __future__ import annotations

from crux_cloud._store import RefusedError, StepRecord, Write, erase_late_record, unless_erased
from crux_cloud._workflows.unwinding import LeaseLost

from .lease import Lease


def commit_record(lease: Lease, record: StepRecord, save: Write, *along: Write) -> None:
    """Commit `save`, which stores the record, with `along`. Raises `LeaseLost` if an erasure has come first."""
    store = lease.store
    checks = _checks_if_late(lease, record, along)
    try:
        store.commit(save, *along, *checks)
    except RefusedError as refusal:
        if refusal.found(save, StepRecord) == record:  # An earlier try was applied, and its answer lost.
            _erase_if_late(lease, record)
        elif save not in refusal.failed and not refusal.failed.keys().isdisjoint(checks):
            stored = store.steps.get(record)
            if stored is None or stored.result != record.result:
                store.values.discard(record.result)
            raise LeaseLost from None
        raise
    _erase_if_late(lease, record)


def _checks_if_late(lease: Lease, record: StepRecord, along: tuple[Write, ...]) -> list[Write]:
    """A worker in good time needs no checks, which would at least double the price of each record."""
    if lease.time.left() > 0:
        return []
    taken = {write.item_key for write in along}  # A transaction can have only one action on an item.
    return [check for check in unless_erased(record) if check.item_key not in taken]


def _erase_if_late(lease: Lease, record: StepRecord) -> None:
    """The worker's time may have run out between its look at the clock and the write."""
    if lease.time.left() <= 0 and erase_late_record(lease.store, record):
        raise LeaseLost
