"""CloudEvents 1.0 over HTTP. The type is the event's name, and source and id together identify it."""

from __future__ import annotations

import base64
from typing import Any
from urllib.parse import unquote

from crux_cloud._codec import parse_json
from crux_cloud._errors import SignalError
from crux_cloud._events import Delivery

from ._request import Request, media_type_of

_REQUIRED = ("id", "source", "type")


def is_binary(request: Request) -> bool:
    return "ce-specversion" in request.headers and not request.media_type.startswith("application/cloudevents")


def from_binary(request: Request) -> Delivery:
    try:
        headers = {name: request.headers.get(f"ce-{name}", "") for name in ("specversion", *_REQUIRED)}
        attributes = {name: unquote(value, errors="strict") for name, value in headers.items()}
    except UnicodeDecodeError:
        raise SignalError("A ce- header's percent-encoding is not UTF-8.", code="malformed") from None
    return _delivery(attributes, _data(request.body, request.media_type))


def from_structured(event: dict[str, Any]) -> Delivery:
    if event.get("data_base64") is None:
        return _delivery(event, event.get("data"))
    try:
        data = base64.b64decode(event["data_base64"], validate=True)
    except (ValueError, TypeError):
        raise SignalError("The CloudEvent's data_base64 is not base64.", code="malformed") from None
    media_type = media_type_of(str(event.get("datacontenttype") or ""))
    return _delivery(event, _data(data, media_type))


def _delivery(attributes: dict[str, Any], payload: Any) -> Delivery:
    if attributes.get("specversion") != "1.0":
        raise SignalError("The CloudEvent's specversion must be '1.0'.", code="malformed")
    for name in _REQUIRED:
        if not (isinstance(attributes.get(name), str) and attributes[name]):
            raise SignalError(f"The CloudEvent has no {name}.", code="malformed")
    # With the type in the identity, an API key that is limited to some names can't use up the ids of others.
    identity = ("cloudevents", attributes["type"], attributes["source"], attributes["id"])
    return Delivery(attributes["type"], payload, identity)


def _data(data: bytes, media_type: str) -> Any:
    if not data:
        return None
    if not media_type or media_type.endswith(("/json", "+json")):
        return parse_json(data, "The CloudEvent's data")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SignalError("A CloudEvent's data must be JSON or UTF-8 text.", code="unsupported_media_type") from None
