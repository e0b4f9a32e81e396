"""The routes for state machines."""

from __future__ import annotations

from aws_lambda_powertools.event_handler import Response

from crux_cloud._codec import normalize
from crux_cloud._errors import SignalError, TransitionError, quote
from crux_cloud._machines import Machine

from ._documents import document
from ._request import Request


def create_machine(request: Request, name: str, id: str) -> Response[str]:
    machine, body = _allowed(request, name), request.json() or {}
    if not (isinstance(body, dict) and body.keys() <= {"data"}):
        message = 'A machine is created in its initial state, so the request takes no body, or {"data": DATA}.'
        raise SignalError(message, code="malformed")
    return _instance(request, 201 if machine.create(id, **body) else 200, machine, id)


def get_machine(request: Request, name: str, id: str) -> Response[str]:
    return _instance(request, 200, _allowed(request, name), id)


def _instance(request: Request, status: int, machine: Machine, id: str) -> Response[str]:
    """It has `data` only if the instance does."""
    instance = machine.get(id)
    if instance is None:
        raise TransitionError(f"There is no {machine.name} {quote(id)}.", code="not_found")
    data = {} if instance.data is None else {"data": normalize(instance.data)}
    return document(request, status, {"machine": machine.name, "id": id, "state": instance.state, **data})


def send(request: Request, name: str, id: str) -> Response[str]:
    machine, body = _allowed(request, name), request.json()
    if not (isinstance(body, dict) and {"event"} <= body.keys() <= {"event", "data", "expect"}):
        raise SignalError('The body must be {"event": NAME}, and may have "data" and "expect".', code="malformed")
    return document(request, 200, machine.send(id, **body, idempotency_key=request.idempotency_key))


def _allowed(request: Request, name: str) -> Machine:
    request.caller.require("machines", name)
    if name not in request.runtime.machines:
        raise TransitionError(f"There is no machine {quote(name)}.", code="not_found")
    return request.runtime.machines[name]
