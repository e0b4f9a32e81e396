"""Telling what AWS wrote from a user's JSON that has some of the same fields."""

from __future__ import annotations

import re
from typing import Any

from crux_cloud.lambdas._setup import Json

_SOURCES = ("aws:dynamodb", "aws:kinesis", "aws:s3", "aws:sns", "aws:sqs")


def source_of(record: Any) -> Any:
    if not isinstance(record, dict):
        return None
    return record.get("eventSource") or record.get("EventSource")


def records_of(event: Any) -> list[Json]:
    """Return the records of a Lambda event, or none if it isn't a batch from a known service."""
    records = event.get("Records") if isinstance(event, dict) else None
    if isinstance(records, list) and all(source_of(record) in _SOURCES for record in records):
        return records
    return []


def is_own_event(value: Any) -> bool:
    """Return whether this has the library's own form, with the arguments of `app.emit`."""
    return _has_text(value, "name") and value.keys() <= {"name", "payload", "idempotency_key"}


def is_bus_event(value: Any) -> bool:
    return _has_text(value, "id", "source", "detail-type") and "detail" in value


def is_whole_bus_event(value: Any) -> bool:
    """Return whether this has the further fields that EventBridge itself adds."""
    # Not `account`, which moto leaves out.
    return is_bus_event(value) and _has_text(value, "version", "region", "time")


def is_sns_notification(value: Any) -> bool:
    return (
        _has_text(value, "Type", "MessageId", "TopicArn", "Message")
        and value["Type"] == "Notification"
        and bool(re.match("arn:[^:]+:sns:", value["TopicArn"]))
    )


def is_s3_notification(value: Any) -> bool:
    records = records_of(value)
    return bool(records) and value.keys() == {"Records"} and all(map(_is_s3_record, records))


def is_s3_test(value: Any) -> bool:
    return _has_text(value, "Service", "Event") and (value["Service"], value["Event"]) == ("Amazon S3", "s3:TestEvent")


def _is_s3_record(record: Json) -> bool:
    s3 = record.get("s3")
    return (
        source_of(record) == "aws:s3"
        and _has_text(record, "eventName")
        and isinstance(s3, dict)
        and _has_text(s3.get("bucket"), "name")
        and _has_text(s3.get("object"), "key")
    )


def _has_text(value: Any, *fields: str) -> bool:
    return isinstance(value, dict) and all(isinstance(value.get(field), str) for field in fields)
