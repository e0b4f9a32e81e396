"""The routes for questions. The token is their only credential, so it goes into no message and no log."""

from __future__ import annotations

from typing import Any

from aws_lambda_powertools.event_handler import Response

from crux_cloud._errors import ConfigError, SignalError, StoreError
from crux_cloud._workflows import answer_question, send_heartbeat

from ._documents import document
from ._request import Request


def answer(request: Request, token: str) -> Response[str]:
    return _answer(request, token, request.json(), None)


def answer_with_error(request: Request, token: str) -> Response[str]:
    body = request.json()
    if not (isinstance(body, dict) and body.keys() == {"error"} and isinstance(body["error"], str)):
        raise SignalError('The body must be {"error": TEXT}.', code="malformed")
    return _answer(request, token, None, body["error"])


def heartbeat(request: Request, token: str) -> Response[str]:
    send_heartbeat(request.runtime.bus, token)
    return document(request, 200, {})


def _answer(request: Request, token: str, value: Any, error: str | None) -> Response[str]:
    try:
        receipt = answer_question(request.runtime.workflows, token, value, error)
    except ConfigError as refusal:
        raise StoreError(str(refusal)) from None  # The operator's to mend, and the caller should try again.
    return document(request, 200 if receipt.duplicate else 202, vars(receipt))
