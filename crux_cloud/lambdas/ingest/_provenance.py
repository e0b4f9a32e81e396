"""Where each source says that its event comes from. Only `@app.source` reads this, so no oddity in it is refused."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from crux_cloud._events import Provenance
from crux_cloud.lambdas._setup import Json


def of_bus_event(event: Json) -> Provenance:
    resources = event["resources"] if isinstance(event.get("resources"), list) else []
    return Provenance(resources, event.get("account"), event.get("region"), _time(event.get("time")), event)


def of_record(record: Json, arn: Any, time: Any) -> Provenance:
    """`time` is ISO 8601 text, or seconds since the epoch."""
    if not isinstance(arn, str):
        return Provenance([], None, record.get("awsRegion"), _time(time), record)
    region, account = [*arn.split(":")[3:5], "", ""][:2]  # A bucket's has neither.
    return Provenance([arn], account or None, region or record.get("awsRegion"), _time(time), record)


def of_message(record: Json) -> Provenance:
    sent = str((record.get("attributes") or {}).get("SentTimestamp"))
    return of_record(record, record["eventSourceARN"], int(sent) / 1000 if sent.isdecimal() else None)


def _time(given: Any) -> datetime | None:
    try:
        return datetime.fromisoformat(given) if isinstance(given, str) else datetime.fromtimestamp(given, UTC)
    except (OSError, OverflowError, TypeError, ValueError):
        return None
