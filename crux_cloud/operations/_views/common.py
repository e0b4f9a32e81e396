"""Times, failures and causes, which the descriptions of every subject have."""

from __future__ import annotations

from typing import overload

from crux_cloud._http import as_json
from crux_cloud._store import Store
from crux_cloud._util import to_datetime
from crux_cloud._workflows import read_failure
from crux_cloud.operations._results import CauseLink, FailureReport, Timestamp

PREVIEW_LENGTH = 300


@overload
def to_timestamp(millis: int) -> Timestamp: ...
@overload
def to_timestamp(millis: None) -> None: ...
def to_timestamp(millis: int | None) -> Timestamp | None:
    if millis is None:
        return None
    timestamp: Timestamp = as_json(to_datetime(millis))
    return timestamp


def failure_report(stored: str) -> FailureReport:
    failure: FailureReport = as_json(read_failure(stored))
    return failure


def describe_cause(store: Store, cause_id: str | None) -> CauseLink | None:
    """Return the run or the event with this id, if there still is one."""
    if not cause_id:
        return None
    if run := store.runs.get(cause_id):
        return {"kind": "run", "id": run.id, "name": run.workflow}
    if event := store.events.get(cause_id):
        return {"kind": "event", "id": event.id, "name": event.name}
    return None
