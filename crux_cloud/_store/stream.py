"""Stream records as the engine's records."""

from __future__ import annotations

from typing import Any

from .dynamodb import Item, Record
from .events import EventRecord, Waiter
from .limits import BundleEntry
from .machines import MachineRecord
from .runs import RunRecord, readable_run

_RELAYED: dict[str, type[Record]] = {
    record.kind: record for record in (BundleEntry, EventRecord, MachineRecord, RunRecord, Waiter)
}


def changed_records(change: dict[str, Any]) -> tuple[Record | None, Record | None]:
    """The item before and after. The stream's filters are only an economy, so other items give None."""
    return _record(change.get("OldImage")), _record(change.get("NewImage"))


def _record(item: Item | None) -> Record | None:
    record = _RELAYED.get(item.get("kind", {}).get("S", "")) if item and "v" in item else None
    if record is None or item is None:
        return None
    # The sweeper comes back to a run that can't be read. An event's subscribers have only this record, so that raises.
    return readable_run(item) if record is RunRecord else record.from_item(item)
