"""Each source's events as deliveries: a name, a payload, and the id by which a repeat is known."""

from __future__ import annotations

import base64
from typing import Any
from urllib.parse import unquote_plus

from crux_cloud._codec import digest, parse_json
from crux_cloud._errors import SignalError
from crux_cloud._events import Delivery, Provenance
from crux_cloud.lambdas._setup import Json
from crux_cloud.lambdas.ingest import _envelopes as envelopes
from crux_cloud.lambdas.ingest import _provenance as provenance

from ._images import plain_item
from ._names import event_name, hyphenated, resource_in


def from_invocation(event: Any) -> list[Delivery]:
    if isinstance(event, str):  # A target's input that was encoded twice.
        event = content_of(event)
    if records := envelopes.records_of(event):
        return [delivery for record in records for delivery in from_record(record)]
    if envelopes.is_own_event(event):
        return [Delivery(event["name"], event.get("payload"), idempotency_key=event.get("idempotency_key"))]
    if envelopes.is_bus_event(event):
        return [_bus_event(event)]
    if envelopes.is_s3_test(event):
        return []
    raise SignalError(
        "The event is from no known source. To invoke ingest yourself, send an object with a name, and no other "
        "fields than payload and idempotency_key.",
        code="malformed",
    )


def from_record(record: Json) -> list[Delivery]:
    match envelopes.source_of(record):
        case "aws:s3":
            return [_s3(record)]
        case "aws:sns":
            return _sns(record["Sns"])
        case "aws:kinesis":
            return _kinesis(record)
        case "aws:dynamodb":
            return [_dynamodb(record)]
    message = _message("sqs", record["messageId"], content_of(record["body"]), provenance.of_message(record))
    return _unwrapped(message)


def content_of(text: str) -> Any:
    """Parse a message as JSON, or return its text if it isn't JSON."""
    try:
        return parse_json(text)
    except SignalError:
        return text


def _message(service: str, message_id: str, content: Any, source: Provenance) -> Delivery:
    (arn,) = source.resources
    return Delivery(event_name(f"{service}.{resource_in(arn)}"), content, (service, arn, message_id), source)


def _unwrapped(message: Delivery) -> list[Delivery]:
    """Return the events inside a message that is another service's envelope, or else the message itself."""
    content = message.payload
    if envelopes.is_sns_notification(content):
        return _sns(content)
    if envelopes.is_s3_notification(content):
        return [_s3(record) for record in content["Records"]]
    if envelopes.is_whole_bus_event(content):
        return [_bus_event(content)]
    return [] if envelopes.is_s3_test(content) else [message]


def _bus_event(event: Json) -> Delivery:
    name = event_name(f"{event['source']}.{event['detail-type']}".lower())
    # Scheduler sends its detail as JSON text.
    detail = content_of(event["detail"]) if isinstance(event["detail"], str) else event["detail"]
    return Delivery(name, detail, ("eventbridge", event["id"]), provenance.of_bus_event(event))


def _sns(notification: Json) -> list[Delivery]:
    source = provenance.of_record(notification, notification["TopicArn"], notification.get("Timestamp"))
    return _unwrapped(_message("sns", notification["MessageId"], content_of(notification["Message"]), source))


def _kinesis(record: Json) -> list[Delivery]:
    stream = record["eventSourceARN"].partition("/consumer/")[0]
    data = record["kinesis"]["data"]
    source = provenance.of_record(record, stream, record["kinesis"].get("approximateArrivalTimestamp"))
    message = _message("kinesis", record["eventID"], {"data_base64": data}, source)
    try:
        text = base64.b64decode(data, validate=True).decode("utf-8-sig")
    except UnicodeDecodeError:
        return [message]
    return _unwrapped(message._replace(payload=content_of(text)))


def _dynamodb(record: Json) -> Delivery:
    arn = record["eventSourceARN"]
    change = record["dynamodb"]
    images = {"keys": "Keys", "new": "NewImage", "old": "OldImage"}
    return Delivery(
        event_name(f"dynamodb.{resource_in(arn)}", f".{record['eventName'].lower()}"),
        {field: plain_item(change.get(image)) for field, image in images.items()},
        ("dynamodb", arn, record["eventID"]),
        provenance.of_record(record, arn, change.get("ApproximateCreationDateTime")),
    )


def _s3(record: Json) -> Delivery:
    bucket = record["s3"]["bucket"]["name"]
    item = record["s3"]["object"]
    kind, _, action = record["eventName"].removeprefix("s3:").partition(":")
    payload = {
        "bucket": bucket,
        # Bytes that aren't UTF-8 then have the event refused. The default would name another object.
        "key": unquote_plus(item["key"], errors="surrogateescape"),
        "size": item.get("size"),
        "etag": item.get("eTag"),
        "version_id": item.get("versionId"),
    }
    if action and kind not in ("ObjectCreated", "ObjectRemoved"):
        payload["action"] = hyphenated(action)  # A restore's start and its end have the same name.
    request_id = (record.get("responseElements") or {}).get("x-amz-request-id")
    change = item.get("sequencer") or digest([record.get("eventTime"), request_id, payload])
    # With the event's type, so that a later event about the same write isn't taken for a repeat of it.
    identity = ("s3", bucket, payload["key"], kind, action, change)
    source = provenance.of_record(record, record["s3"]["bucket"].get("arn"), record.get("eventTime"))
    return Delivery(event_name(f"s3.{hyphenated(kind)}"), payload, identity, source)
