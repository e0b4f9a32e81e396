"""Webhook senders: how each signs a delivery, and what it calls the event."""

from __future__ import annotations

import base64
import binascii
import hmac
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote_to_bytes

from crux_cloud._codec import parse_json
from crux_cloud._errors import ConfigError, CruxError, SignalError, quote
from crux_cloud._util import MINUTE, as_segments, check_name, now_millis

SCHEMES = ("stripe", "github", "standard")
TOLERANCE = 5 * MINUTE

Headers = Mapping[str, str]
"""By lower-case name."""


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
        """The one that its sender would make, as it stands in the header."""
        key = secret.strip().encode()
        if self.scheme == "standard":
            try:
                key = base64.b64decode(key.removeprefix(b"whsec_") + b"==")
            except binascii.Error:
                key = b""
        if not key:
            raise ConfigError(f"The secret in {self.secret_parameter} is not one of scheme {self.scheme!r}.")
        prefix = {"github": "", "stripe": f"{timestamp}.", "standard": f"{delivery_id}.{timestamp}."}[self.scheme]
        mac = hmac.digest(key, prefix.encode(errors="replace") + body, "sha256")
        if self.scheme == "standard":
            return f"v1,{base64.b64encode(mac).decode()}"
        return f"{'v1' if self.scheme == 'stripe' else 'sha256'}={mac.hex()}"

    def verify(self, secret: str, headers: Headers, body: bytes) -> None:
        timestamp = ""
        if self.scheme == "github":
            offered = headers.get("x-hub-signature-256", "").split(",")
        elif self.scheme == "stripe":
            offered = [part.strip() for part in headers.get("stripe-signature", "").split(",")]
            timestamp = next((part[2:] for part in offered if part.startswith("t=")), "")
        else:
            offered = headers.get("webhook-signature", "").split()
            timestamp = headers.get("webhook-timestamp", "")
        expected = self.signature(secret, body, timestamp, headers.get("webhook-id", "")).encode()
        if not any(hmac.compare_digest(expected, each.encode(errors="replace")) for each in offered):
            raise CruxError("The signature is missing or wrong.", code="unauthorized")
        if self.scheme != "github" and not _is_recent(timestamp):
            raise CruxError("The signature's timestamp is more than five minutes off.", code="unauthorized")

    def read(self, headers: Headers, body: bytes) -> tuple[str, Any, str]:
        """A verified delivery's event name, payload and id."""
        if self.scheme == "github" and body.startswith(b"payload="):  # GitHub's default is to send a form.
            body = unquote_to_bytes(body.removeprefix(b"payload=").partition(b"&")[0].replace(b"+", b" "))
        payload = parse_json(body)
        fields = payload if isinstance(payload, dict) else {}
        kind, delivery_id = (
            fields.get("type"),
            fields.get("id") if self.scheme == "stripe" else headers.get("webhook-id"),
        )
        if self.scheme == "github":
            kind, delivery_id = headers.get("x-github-event"), headers.get("x-github-delivery")
            if kind and isinstance(fields.get("action"), str):
                kind = f"{kind}.{fields['action']}"
        if not (isinstance(delivery_id, str) and delivery_id):
            raise SignalError("The delivery has no id, by which a repeat would be known.", code="malformed")
        # A signed delivery with no type is still an event, under the webhook's own name.
        return as_segments(f"{self.name}.{kind if isinstance(kind, str) else ''}"), payload, delivery_id


def _is_recent(timestamp: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,12}", timestamp)) and abs(int(timestamp) * 1000 - now_millis()) <= TOLERANCE
