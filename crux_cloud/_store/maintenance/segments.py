"""Reading the whole table in segments, which several workers can do side by side."""

from __future__ import annotations

import json

from crux_cloud._store.dynamodb import Record, expressions, key_item
from crux_cloud._store.events import EventRecord
from crux_cloud._store.limits import BundleEntry
from crux_cloud._store.machines import MachineRecord
from crux_cloud._store.runs import InputRecord, QuestionRecord, RunRecord, StepRecord
from crux_cloud._store.schedules import ScheduleRecord
from crux_cloud._store.store import Store

SEGMENTS = 12

_KINDS: dict[str, type[Record]] = {
    each.kind: each
    for each in (
        BundleEntry,
        EventRecord,
        InputRecord,
        MachineRecord,
        QuestionRecord,
        RunRecord,
        ScheduleRecord,
        StepRecord,
    )
}
# Users may keep rows of their own in the table, with any `kind`.
_PARTITIONS = {"runs": "run#", "events": "event#", "machines": "machine#", "lines": "line#", "schedules": "schedule#"}
_IS_THE_ENGINES = " OR ".join(f"begins_with(#pk, :{name})" for name in _PARTITIONS)
_IS_WANTED = (
    "#kind IN (:entry, :event, :input, :machine, :question, :run, :schedule) "
    "OR (#kind = :step AND attribute_exists(#event))"
)


def read_segment(store: Store, segment: int, start: str, items: int) -> tuple[list[Record], str | None]:
    """Read so many items of a segment from `start` on. Returns their records, and the next start if there is one.

    Of steps, it gives only the waits that have received an event.
    """
    values = {kind: kind for kind in _KINDS} | _PARTITIONS
    where = expressions(
        {"FilterExpression": f"({_IS_THE_ENGINES}) AND attribute_exists(#v) AND ({_IS_WANTED})"}, values
    )
    start_key = json.loads(start) if start else None
    found, following = store.table.scan(start_key, Segment=segment, TotalSegments=SEGMENTS, Limit=items, **where)
    records = [_KINDS[item["kind"]["S"]].from_item(item) for item in found]
    next_start = json.dumps(following) if following else None
    return records, next_start


def start_after(record: Record) -> str:
    """Return the `start` from which its segment goes on after this record."""
    return json.dumps(key_item(record.item_key))
