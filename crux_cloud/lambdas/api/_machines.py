"""The routes for state machines."""

from __future__ import annotations

from aws_lambda_powertools.event_handler import Response

from crux_cloud._codec import normalize
from crux_cloud._errors import SignalError, TransitionError, quote
from crux_cloud._machines import Machine

from ._documents import document
from ._request import Request


def create_machine(request: Request, name: str, id: str) -> Response[str]:
    machine = _allowed(request, name)
    body = request.json() or {}
    if not (isinstance(body, dict) and body.keys() <= {"data"}):
        message = 'A machine is created in its initial state, so the request takes no body, or {"data": DATA}.'
        raise SignalError(message, code="malformed")
    is_new = machine.create(id, **body)
    return _instance(request, 201 if is_new else 200, machine, id)


def get_machine(request: Request, name: str, id: str) -> Response[str]:
    return _instance(request, 200, _allowed(request, name), id)


def _instance(request: Request, status: int, machine: Machine, id: str) -> Response[str]:
    """Answer with the instance's state, and with its data if it has any."""
    instance = machine.get(id)
    if instance is None:
        raise TransitionError(f"There is no {machine.name} {quote(id)}.", code="not_found")
    answer = {"machine": machine.name, "id": id, "state": instance.state}
    if instance.data is not None:
        answer["data"] = normalize(instance.data)
    return document(request, status, answer)


def send(request: Request, name: str, id: str) -> Response[str]:
    machine = _allowed(request, name)
    body = request.json()
    if not (isinstance(body, dict) and {"event"} <= body.keys() <= {"event", "data", "expect"}):
        raise SignalError('The body must be {"event": NAME}, and may have "data" and "expect".', code="malformed")
    return document(request, 200, machine.send(id, **body, idempotency_key=request.idempotency_key))


def _allowed(request: Request, name: str) -> Machine:
    request.caller.require("machines", name)
    if name not in request.runtime.machines:
        raise TransitionError(f"There is no machine {quote(name)}.", code="not_found")
    return request.runtime.machines[name]
