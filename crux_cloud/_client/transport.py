"""One request to the API: signed, retried, and its refusal raised as the app would raise it."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import boto3
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import BotoCoreError
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies

from crux_cloud._codec import decode_result, is_exact
from crux_cloud._errors import ConfigError, CruxError, SignalError, StoreError
from crux_cloud._http import EXACT, from_problem
from crux_cloud._observer import current_trace
from crux_cloud._services import RetryBudget

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_BUSY = (429, 500, 502, 503, 504)
_CONNECTIONS = 32  # An event loop's default executor has at most as many threads.

Send = Callable[[Any], Any]
"""Takes botocore's prepared request, and gives a response with `status_code`, `headers` and `content`."""

Query = Mapping[str, str | list[str] | None]


class Transport:
    def __init__(self, url: str, api_key: str | None, send: Send | None = None, *, always_signs: bool = False) -> None:
        try:
            parts = urlsplit(url)
            _ = parts.port, url.encode()
        except ValueError:
            raise ConfigError("The API's URL is malformed. Give the stack's output ApiUrl.") from None
        is_local = parts.hostname in _LOOPBACK
        self._signs = always_signs or not is_local  # `crux dev` must work without credentials.
        if not (parts.scheme == "https" or (parts.scheme == "http" and is_local)):
            raise ConfigError("The API's URL must start with https://, or with http:// on loopback.")
        if api_key is not None and not (
            api_key.strip() and api_key.strip().isascii() and api_key.strip().isprintable()
        ):
            raise ConfigError("api_key is empty or malformed. Pass a key from `crux keys create`, or None for IAM.")
        self._url = url.rstrip("/")
        self._api_key = api_key and api_key.strip()
        labels = (parts.hostname or "").split(".")
        self._region = labels[2] if labels[1:2] == ["execute-api"] and len(labels) > 2 else None
        self._session: Any = None
        self._finding_credentials = threading.Lock()  # A boto3 session isn't thread-safe.
        proxies = None if is_local else get_environ_proxies(url)
        # It follows no redirect, so a key goes nowhere else.
        self._http = URLLib3Session(timeout=(3, 31), proxies=proxies, max_pool_connections=_CONNECTIONS)
        self._send = send

    def request(
        self,
        method: str,
        *segments: str,
        body: str = "",
        key: str | None = None,
        query: Query | None = None,
        repeatable: bool = True,
        anonymous: bool = False,
    ) -> tuple[Any, Mapping[str, str]]:
        """The answer and its headers. No error shows the path, which may hold a token."""
        # API Gateway decodes a path before it routes it, so these would reach another name or id.
        if any(not set(segment).isdisjoint("/?%") or segment in (".", "..") for segment in segments):
            raise ConfigError("A name or id with /, ? or %, or of dots alone, can't be in a URL.", code="invalid_name")
        headers = {"Accept": EXACT, "Content-Type": EXACT if is_exact(body) else "application/json"}
        headers |= {"traceparent": trace} if (trace := current_trace()) else {}
        if key is not None:
            if not (isinstance(key, str) and key.isascii() and key.isprintable() and key == key.strip() != ""):
                message = "Over HTTPS an idempotency key must be printable ASCII, with no space at either end."
                raise SignalError(message, code="invalid_key")
            headers["Idempotency-Key"] = key
        present = {name: value for name, value in (query or {}).items() if value is not None}
        given = urlencode(present, doseq=True, quote_via=quote)
        url = "/".join([self._url, *(quote(segment, safe="") for segment in segments)]) + (given and f"?{given}")
        budget = RetryBudget()
        while True:
            request = AWSRequest(method, url, dict(headers), body.encode())
            try:
                if not anonymous:
                    self._sign(request)
                response = (self._send or self._http.send)(request.prepare())
            except BotoCoreError as error:
                cause, budget.maybe_written = type(error).__name__, True
            else:
                if response.status_code < 300:
                    return decode_result(response.content.decode()), response.headers
                if response.status_code not in _BUSY:
                    raise _refusal(response)
                cause = f"HTTP {response.status_code}"
                budget.maybe_written |= response.status_code != 429
            if not (repeatable and _pause(budget, cause)):
                raise StoreError(f"The API stayed unavailable ({cause}).", maybe_written=budget.maybe_written)

    def _sign(self, request: AWSRequest) -> None:
        if self._api_key:
            request.headers["Authorization"] = f"Bearer {self._api_key}"
        elif self._signs:
            with self._finding_credentials:
                self._session = self._session or boto3.DEFAULT_SESSION or boto3.Session()
                credentials, region = self._session.get_credentials(), self._region or self._session.region_name
            if credentials is None or region is None:
                raise ConfigError(
                    "There are no AWS credentials and region to sign with. Set them up, or pass api_key=."
                )
            SigV4Auth(credentials.get_frozen_credentials(), "execute-api", region).add_auth(request)


def _pause(budget: RetryBudget, cause: str) -> bool:
    """False if the time for another try is over."""
    try:
        budget.wait(cause)
    except StoreError:
        return False
    return True


def _refusal(response: Any) -> CruxError:
    if response.headers.get("Content-Type", "").startswith("application/problem+json"):
        return from_problem(json.loads(response.content))
    code = {401: "unauthorized", 403: "forbidden", 413: "too_large"}.get(response.status_code, "gateway_refused")
    remedy = "Check the URL, the stack's Auth parameter, and the caller's execute-api:Invoke permission."
    return CruxError(f"The gateway answered HTTP {response.status_code}. {remedy}", code=code)
