"""An HTTP request, as the routes need it."""

from __future__ import annotations

import base64
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

from crux_cloud.app import App
from crux_cloud.events._api_keys import Caller, caller_with
from crux_cloud.lambdas._setup import Json
from crux_cloud.store import Secrets
from crux_cloud.values import _json
from crux_cloud.values._errors import CruxError, SignalError, quote


class Request:
    def __init__(self, app: App, secrets: Secrets, event: Json, time_left: Callable[[], int]) -> None:
        self.app = app
        self.secrets = secrets
        self.time_left = time_left
        self.headers: dict[str, str] = {name.lower(): value for name, value in (event.get("headers") or {}).items()}
        self.query: dict[str, str] = event.get("queryStringParameters") or {}
        self.media_type = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        self.idempotency_key = self.headers.get("idempotency-key")
        self._event = event

    @cached_property
    def caller(self) -> Caller:
        """The gateway checks IAM too. This holds even if a route is left open."""
        if (self._event["requestContext"].get("authorizer") or {}).get("iam"):
            return Caller(None)
        scheme, _, bearer = self.headers.get("authorization", "").partition(" ")
        if key := (bearer if scheme.lower() == "bearer" else self.headers.get("x-api-key", "")).strip():
            return caller_with(self.app._bus.store, key)
        message = "Sign the request (SigV4) or, if the stack takes API keys, send `Authorization: Bearer KEY`."
        raise CruxError(message, code="unauthorized")

    @cached_property
    def body(self) -> bytes:
        text = self._event.get("body") or ""
        body = base64.b64decode(text) if self._event.get("isBase64Encoded") else text.encode(errors="surrogatepass")
        if len(body) > _json.MAX_BYTES:
            raise _json.too_large("The body", len(body))
        return body

    def check_parameters(self, known: Sequence[str]) -> None:
        """One that was ignored would give a wrong answer with no sign, such as a list that isn't filtered."""
        given = [name for name, _ in parse_qsl(self._event.get("rawQueryString", ""), keep_blank_values=True)]
        for name in self.query:
            if name not in known and not name.lower().startswith("x-amz-"):  # Those sign a URL.
                message = f"There is no query parameter {quote(name)} here. It takes: {', '.join(known) or 'none'}."
                raise SignalError(message, code="malformed")
            if given.count(name) > 1:
                raise SignalError(f"The query parameter {quote(name)} can be given only once.", code="malformed")

    def json(self) -> Any:
        return _json.parse(self.body) if self.body else None
