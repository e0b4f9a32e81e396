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
    """Return the record before a change and the record after it.

    An item of a kind that the relay has no use for gives None, since the stream's filters are only an economy.
    """
    return _record(change.get("OldImage")), _record(change.get("NewImage"))


def _record(item: Item | None) -> Record | None:
    if not item or "v" not in item:
        return None
    record_class = _RELAYED.get(item.get("kind", {}).get("S", ""))
    if record_class is None:
        return None
    # The sweeper comes back to a run that can't be read. An event's subscribers have only this record, so that raises.
    return readable_run(item) if record_class is RunRecord else record_class.from_item(item)
