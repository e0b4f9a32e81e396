"""The routes by which events come in."""

from __future__ import annotations

import logging
from typing import Any

from aws_lambda_powertools.event_handler import Response

from crux_cloud._errors import ConfigError, CruxError, SignalError, StoreError, quote
from crux_cloud._events import Delivery, Provenance
from crux_cloud._http import as_json
from crux_cloud._services import deadline
from crux_cloud._types import Receipt
from crux_cloud._user_code import loggable
from crux_cloud._util import SECOND, check_emitted_name
from crux_cloud.lambdas._setup import Json

from . import _cloudevents
from ._documents import document, problem_of, refusal
from ._request import Request

logger = logging.getLogger("crux_cloud")

MAX_BATCH = 100
_TIME_FOR_ONE = 5 * SECOND
_TIME_TO_ANSWER = 2 * SECOND


def emit(request: Request, name: str) -> Response[str]:
    _check_may_emit(request, name)
    return _answer(request, request.runtime.bus.emit(name, request.json(), request.idempotency_key))


def emit_many(request: Request) -> Response[str]:
    """Emit one CloudEvent, or a list of events or CloudEvents."""
    request.caller.require("emit")
    if _cloudevents.is_binary(request):
        return _answer(request, _receive(request, _cloudevents.from_binary(request)))
    body = request.json()
    if _is_cloudevent(body):
        return _answer(request, _emit_entry(request, body))
    if not isinstance(body, list):
        raise SignalError("Send a list of {name, payload, idempotency_key}, or CloudEvents.", code="malformed")
    if len(body) > MAX_BATCH:
        raise SignalError(f"A request takes {MAX_BATCH} events at most, not {len(body):,}.", code="too_large")
    if request.idempotency_key is not None:
        raise SignalError("Idempotency-Key covers no list. Give each event its idempotency_key.", code="malformed")
    results = _emit_in_order(request, body)
    failures = [result for result in results if result["status"] >= 400]
    if not failures:
        return document(request, 202, results)
    # A CloudEvents sender takes any 2xx for delivery of all, and can safely send the whole batch again.
    if all(map(_is_cloudevent, body)):
        worst = max(failures, key=lambda result: result["status"])
        return refusal({**worst, "results": results})
    return document(request, 207, results)


def _emit_in_order(request: Request, entries: list[Any]) -> list[Json]:
    """Emit each entry, and return its receipt or its problem."""
    results: list[Json] = []
    for entry in entries:
        # After an entry that must be repeated, the rest wait too, so that a repeat keeps their order.
        follows_one_to_repeat = bool(results) and results[-1]["status"] == 503
        try:
            if follows_one_to_repeat or request.time_left() < _TIME_FOR_ONE:
                raise StoreError("An event of a list was not tried.")
            with deadline(request.time_left() - _TIME_TO_ANSWER):
                receipt = _emit_entry(request, entry)
            results.append({"status": _status(receipt), **as_json(receipt)})
        except CruxError as error:
            results.append(problem_of(error))
    return results


def receive_webhook(request: Request, name: str) -> Response[str]:
    webhook = request.runtime.webhooks.get(name)
    if webhook is None:
        raise CruxError(f"There is no webhook {quote(name)}.", code="not_found")
    try:
        webhook.verify(request.secrets.get(webhook.secret_parameter), request.headers, request.body)
    except ConfigError as error:
        raise StoreError(str(error)) from None  # The operator's to mend, and the sender should try again.
    try:
        event_name, payload, delivery_id = webhook.read(request.headers, request.body)
        provenance = Provenance([], account=None, region=None, time=None, envelope={"headers": request.headers})
        delivery = _rewritten(request, name, Delivery(event_name, payload, ("webhook", name, delivery_id), provenance))
        receipt = request.runtime.inbound.store(delivery) if delivery else None
    except (ConfigError, SignalError) as error:
        # Its sender may never try again, and tells nobody.
        logger.error("A signed delivery was refused", extra={"webhook": name} | loggable(error))
        if isinstance(error, ConfigError):
            raise StoreError(str(error)) from None
        raise
    return _answer(request, receipt) if receipt else document(request, 202, {"dropped": True})


def _rewritten(request: Request, webhook: str, delivery: Delivery) -> Delivery | None:
    """Apply any `@app.source`. Whatever that raises is no fault of the sender's, and none of its business."""
    try:
        return request.runtime.inbound.rewritten(delivery)
    except Exception as error:
        logger.error("A signed delivery was refused", extra={"webhook": webhook} | loggable(error))
        raise StoreError("The function of its @app.source failed.") from None


def _is_cloudevent(entry: Any) -> bool:
    return isinstance(entry, dict) and "specversion" in entry


def _emit_entry(request: Request, entry: Any) -> Receipt:
    if _is_cloudevent(entry):
        return _receive(request, _cloudevents.from_structured(entry))
    if not isinstance(entry, dict) or "name" not in entry or entry.keys() - {"name", "payload", "idempotency_key"}:
        raise SignalError("An event has a name, and may have a payload and an idempotency_key.", code="malformed")
    _check_may_emit(request, entry["name"])
    return request.runtime.bus.emit(entry["name"], entry.get("payload"), entry.get("idempotency_key"))


def _receive(request: Request, delivery: Delivery) -> Receipt:
    _check_may_emit(request, delivery.name)
    return request.runtime.inbound.store(delivery)


def _check_may_emit(request: Request, name: str) -> None:
    request.caller.require("emit", check_emitted_name(name))
    request.runtime.bus.consumers.require_durable(name)


def _status(receipt: Receipt) -> int:
    return 200 if receipt.duplicate else 202


def _answer(request: Request, receipt: Receipt) -> Response[str]:
    return document(request, _status(receipt), receipt)
