"""Webhook senders: how each signs a delivery, and what it calls the event."""

from __future__ import annotations

import base64
import binascii
import hmac
import re
from collections.abc import Mapping
from typing import Any, Literal, get_args
from urllib.parse import unquote_to_bytes

from crux_cloud._codec import parse_json
from crux_cloud._errors import ConfigError, CruxError, SignalError, quote
from crux_cloud._util import MINUTE, as_segments, check_name, now_millis

WebhookScheme = Literal["stripe", "github", "standard"]
SCHEMES = get_args(WebhookScheme)
TOLERANCE = 5 * MINUTE

Headers = Mapping[str, str]
"""A request's headers, by lower-case name."""


class Webhook:
    def __init__(self, name: str, scheme: str, secret_parameter: str) -> None:
        self.name = check_name(name, "Webhook name")
        self.scheme = scheme
        self.secret_parameter = secret_parameter
        if self.scheme not in SCHEMES:
            raise ConfigError(f"{quote(self.scheme)} is not a webhook scheme. Use one of: {', '.join(SCHEMES)}.")
        if not isinstance(self.secret_parameter, str) or not self.secret_parameter.startswith("/"):
            # The value isn't shown: the usual mistake is to pass the secret itself.
            raise ConfigError("secret_parameter must name an SSM parameter, such as '/webhooks/stripe'.")

    def signature(self, secret: str, body: bytes, timestamp: str = "", delivery_id: str = "") -> str:
        """Return the signature that the sender would make, as it stands in the header."""
        key = self._signing_key(secret)

        def sign(prefix: str) -> bytes:
            return hmac.digest(key, prefix.encode(errors="replace") + body, "sha256")

        if self.scheme == "github":
            return "sha256=" + sign("").hex()
        if self.scheme == "stripe":
            return "v1=" + sign(f"{timestamp}.").hex()
        return "v1," + base64.b64encode(sign(f"{delivery_id}.{timestamp}.")).decode()

    def _signing_key(self, secret: str) -> bytes:
        key = secret.strip().encode()
        if self.scheme == "standard":
            try:
                key = base64.b64decode(key.removeprefix(b"whsec_") + b"==")
            except binascii.Error:
                key = b""
        if not key:
            raise ConfigError(f"The secret in {self.secret_parameter} is not one of scheme {self.scheme!r}.")
        return key

    def verify(self, secret: str, headers: Headers, body: bytes) -> None:
        """Refuse a delivery unless it has the right signature and, in a scheme that signs the time, is recent."""
        timestamp = ""
        if self.scheme == "github":
            offered = headers.get("x-hub-signature-256", "").split(",")
        elif self.scheme == "stripe":
            offered = [part.strip() for part in headers.get("stripe-signature", "").split(",")]
            timestamp = next((part.removeprefix("t=") for part in offered if part.startswith("t=")), "")
        else:
            offered = headers.get("webhook-signature", "").split()
            timestamp = headers.get("webhook-timestamp", "")
        expected = self.signature(secret, body, timestamp, headers.get("webhook-id", "")).encode()
        if not any(hmac.compare_digest(expected, each.encode(errors="replace")) for each in offered):
            raise CruxError("The signature is missing or wrong.", code="unauthorized")
        if self.scheme != "github" and not _is_recent(timestamp):
            raise CruxError("The signature's timestamp is more than five minutes off.", code="unauthorized")

    def read(self, headers: Headers, body: bytes) -> tuple[str, Any, str]:
        """Return a verified delivery's event name, payload and id."""
        if self.scheme == "github" and body.startswith(b"payload="):  # GitHub's default is to send a form.
            body = _payload_in_form(body)
        payload = parse_json(body)
        fields = payload if isinstance(payload, dict) else {}
        delivery_id = self._delivery_id(headers, fields)
        if not (isinstance(delivery_id, str) and delivery_id):
            raise SignalError("The delivery has no id, by which a repeat would be known.", code="malformed")
        event_type = self._event_type(headers, fields)
        if not isinstance(event_type, str):
            event_type = ""  # A signed delivery with no type is still an event, under the webhook's own name.
        return as_segments(f"{self.name}.{event_type}"), payload, delivery_id

    def _delivery_id(self, headers: Headers, fields: Mapping[str, object]) -> object:
        if self.scheme == "github":
            return headers.get("x-github-delivery")
        if self.scheme == "stripe":
            return fields.get("id")
        return headers.get("webhook-id")

    def _event_type(self, headers: Headers, fields: Mapping[str, object]) -> object:
        if self.scheme != "github":
            return fields.get("type")
        event = headers.get("x-github-event")
        action = fields.get("action")
        return f"{event}.{action}" if event and isinstance(action, str) else event


def _payload_in_form(body: bytes) -> bytes:
    encoded, _, _ = body.removeprefix(b"payload=").partition(b"&")
    return unquote_to_bytes(encoded.replace(b"+", b" "))


def _is_recent(timestamp: str) -> bool:
    if not re.fullmatch("[0-9]{1,12}", timestamp):
        return False
    return abs(int(timestamp) * 1000 - now_millis()) <= TOLERANCE
