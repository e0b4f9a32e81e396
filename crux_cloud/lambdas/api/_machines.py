"""The routes for state machines."""

from __future__ import annotations

from aws_lambda_powertools.event_handler import Response

from crux_cloud._errors import SignalError, TransitionError, quote
from crux_cloud._machines import Machine

from ._documents import document
from ._request import Request


def create_machine(request: Request, name: str, id: str) -> Response[str]:
    machine = _allowed(request, name)
    if request.json():
        raise SignalError("A machine is created in its initial state, so the request takes no body.", code="malformed")
    if machine.create(id):
        return document(request, 201, {"machine": name, "id": id, "state": machine.initial})
    return get_machine(request, name, id)


def get_machine(request: Request, name: str, id: str) -> Response[str]:
    state = _allowed(request, name).state(id)
    if state is None:
        raise TransitionError(f"There is no {name} {quote(id)}.", code="not_found")
    return document(request, 200, {"machine": name, "id": id, "state": state})


def send(request: Request, name: str, id: str) -> Response[str]:
    machine, body = _allowed(request, name), request.json()
    if not isinstance(body, dict) or body.keys() != {"event"}:
        raise SignalError('The body must be {"event": NAME}.', code="malformed")
    return document(request, 200, machine.send(id, body["event"], idempotency_key=request.idempotency_key))


def _allowed(request: Request, name: str) -> Machine:
    request.caller.require("machines", name)
    if name not in request.runtime.machines:
        raise TransitionError(f"There is no machine {quote(name)}.", code="not_found")
    return request.runtime.machines[name]
