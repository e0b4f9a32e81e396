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
    """Return the provenance of a service's record. `time` is ISO 8601 text, or seconds since the epoch."""
    if not isinstance(arn, str):
        return Provenance([], None, record.get("awsRegion"), _time(time), record)
    parts = arn.split(":")  # arn:partition:service:region:account:resource. A bucket's has no region or account.
    region = parts[3] if len(parts) > 3 else None
    account = parts[4] if len(parts) > 4 else None
    return Provenance([arn], account or None, region or record.get("awsRegion"), _time(time), record)


def of_message(record: Json) -> Provenance:
    attributes = record.get("attributes") or {}
    millis = str(attributes.get("SentTimestamp"))
    seconds = int(millis) / 1000 if millis.isdecimal() else None
    return of_record(record, record["eventSourceARN"], seconds)


def _time(given: Any) -> datetime | None:
    try:
        return datetime.fromisoformat(given) if isinstance(given, str) else datetime.fromtimestamp(given, UTC)
    except (OSError, OverflowError, TypeError, ValueError):
        return None
