"""An HTTP request, as the routes need it."""

from __future__ import annotations

import base64
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

from crux_cloud._codec import MAX_BYTES, parse_json, too_large
from crux_cloud._errors import CruxError, SignalError, quote
from crux_cloud._http import Caller, caller_with, key_in
from crux_cloud._runtime import Runtime
from crux_cloud._services import Secrets
from crux_cloud._util import parse_tags
from crux_cloud.lambdas._setup import Json


def headers_of(event: Json) -> dict[str, str]:
    """Return a request's headers, with their names in lower case."""
    headers = event.get("headers") or {}
    return {name.lower(): value for name, value in headers.items()}


def media_type_of(content_type: str) -> str:
    """Return a Content-Type in lower case, without its parameters."""
    return content_type.partition(";")[0].strip().lower()


class Request:
    def __init__(self, runtime: Runtime, secrets: Secrets, event: Json, time_left: Callable[[], int]) -> None:
        self.runtime = runtime
        self.secrets = secrets
        self.time_left = time_left
        self.headers = headers_of(event)
        self.query: dict[str, str] = event.get("queryStringParameters") or {}
        self.media_type = media_type_of(self.headers.get("content-type", ""))
        self.idempotency_key = self.headers.get("idempotency-key")
        self._event = event

    @cached_property
    def caller(self) -> Caller:
        """Return who is calling, or refuse the request. The gateway checks IAM too, but a route may be left open."""
        authorizer = self._event["requestContext"].get("authorizer") or {}
        if authorizer.get("iam"):
            return Caller(None)
        if key := key_in(self.headers):
            return caller_with(self.runtime.store, key)
        message = "Sign the request (SigV4) or, if the stack takes API keys, send `Authorization: Bearer KEY`."
        raise CruxError(message, code="unauthorized")

    @cached_property
    def body(self) -> bytes:
        text = self._event.get("body") or ""
        body = base64.b64decode(text) if self._event.get("isBase64Encoded") else text.encode(errors="surrogatepass")
        if len(body) > MAX_BYTES:
            raise too_large("The body", len(body))
        return body

    def check_parameters(self, known: Sequence[str]) -> None:
        """Refuse a query parameter that is unknown or repeated.

        Ignoring one would give a wrong answer with no sign, such as a list that isn't filtered.
        """
        given = [name for name, _ in self._parameters]
        for name in self.query:
            signs_the_url = name.lower().startswith("x-amz-")
            if name not in known and not signs_the_url:
                message = f"There is no query parameter {quote(name)} here. It takes: {', '.join(known) or 'none'}."
                raise SignalError(message, code="malformed")
            if given.count(name) > 1 and name != "tag":
                raise SignalError(f"The query parameter {quote(name)} can be given only once.", code="malformed")

    @cached_property
    def _parameters(self) -> list[tuple[str, str]]:
        """Return each name and value in the query string.

        In `query`, the gateway has joined a repeated parameter's values with commas, which a value may have too.
        """
        # Bytes that aren't UTF-8 become surrogates, so that they are refused and never taken for another text.
        return parse_qsl(self._event.get("rawQueryString", ""), keep_blank_values=True, errors="surrogateescape")

    @property
    def tags(self) -> dict[str, str]:
        return parse_tags((value for name, value in self._parameters if name == "tag"), ":")

    def json(self) -> Any:
        return parse_json(self.body) if self.body else None
