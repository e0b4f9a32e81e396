"""Routing, and the checks that come before every route."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from aws_lambda_powertools.event_handler import APIGatewayHttpResolver, Response

from crux_cloud._app import App, runtime_of
from crux_cloud._errors import CruxError
from crux_cloud._events import serving_a_request
from crux_cloud._observer import Invoked, during
from crux_cloud._services import Secrets
from crux_cloud._store import after_hops
from crux_cloud._workflows import without_tokens
from crux_cloud.lambdas._setup import Json, structured_logs

from . import _answers, _events, _following, _machines, _runs
from ._documents import problem_of, refusal
from ._request import Request, headers_of

Route = Callable[..., Response[str]]


def _describe(request: Request) -> Response[str]:
    from ._openapi import describe  # It loads pydantic, which no other route may need.

    return describe(request)


ROUTES: dict[str, Route] = {
    "POST /events/{name}": _events.emit,
    "POST /events": _events.emit_many,
    "POST /webhooks/{name}": _events.receive_webhook,
    "POST /answers/{token}": _answers.answer,
    "POST /answers/{token}/error": _answers.answer_with_error,
    "POST /answers/{token}/heartbeat": _answers.heartbeat,
    "POST /workflows/{name}/runs": _runs.trigger,
    "GET /runs": _runs.list_runs,
    "GET /runs/{id}": _runs.get_run,
    "POST /runs/{id}/cancel": _runs.cancel,
    "POST /runs/{id}/retry": _runs.retry,
    "GET /runs/{id}/updates": _following.get_updates,
    "POST /runs/{id}/share": _following.share,
    "GET /follow/{token}": _following.follow_link,
    "OPTIONS /follow/{token}": _following.allow_any_origin,
    "PUT /machines/{name}/{id}": _machines.create_machine,
    "GET /machines/{name}/{id}": _machines.get_machine,
    "POST /machines/{name}/{id}/events": _machines.send,
    "GET /openapi.json": _describe,
}
_PARAMETERS: dict[Route, tuple[str, ...]] = {
    _runs.trigger: ("delay", "tag", "wait"),
    _runs.list_runs: ("workflow", "status", "tag", "before"),
    _runs.get_run: ("steps", "wait"),
    _runs.retry: ("dry_run",),
    _following.get_updates: ("after", "wait"),
    _following.share: ("expires",),
    _following.follow_link: ("after", "wait"),
    _following.allow_any_origin: ("after", "wait"),
}
# Each of these routes checks a credential of its own: a signature, or a token.
_OPEN: set[Route] = {
    _events.receive_webhook,
    _answers.answer,
    _answers.answer_with_error,
    _answers.heartbeat,
    _following.follow_link,
    _following.allow_any_origin,
}


class ApiHandler:
    def __init__(self, app: App) -> None:
        self._runtime = runtime_of(app)
        self._secrets = Secrets()
        self._logger = structured_logs()
        # With POWERTOOLS_DEV set, the resolver would otherwise print each request, with its token or key.
        self._resolver = APIGatewayHttpResolver(debug=False)
        for key, route in ROUTES.items():
            method, path = key.split()
            self._add(method, path, route)
        self._resolver.not_found(lambda _: refusal(problem_of(CruxError("There is no such route.", code="not_found"))))

    def __call__(self, event: Json, context: Any) -> Json:
        self._logger.append_keys(function_request_id=context.aws_request_id)
        with during(Invoked(headers_of(event))), after_hops(0):
            return self._resolver.resolve(event, context)

    def _add(self, method: str, path: str, route: Route) -> None:
        # Powertools' own <name> takes too few characters: names and ids may have any printable one.
        rule = re.sub(r"\{\w+\}", "([^/]+)", path)

        def answer() -> Response[str]:
            event = self._resolver.current_event
            context = self._resolver.lambda_context
            request = Request(self._runtime, self._secrets, event.raw_event, context.get_remaining_time_in_millis)
            matched = re.match(rule, event.path)
            path_arguments = matched.groups() if matched else ()
            try:
                # This authenticates, before anything else is read or revealed.
                caller = None if route in _OPEN else request.caller
                if route is not _events.receive_webhook:  # Its sender signs the body, and may add to the URL.
                    request.check_parameters(_PARAMETERS.get(route, ()))
                with serving_a_request(caller.confinement if caller else None):
                    response = route(request, *path_arguments)
                if caller and caller.is_read_only and isinstance(response.body, str):
                    response.body = without_tokens(self._runtime.store, response.body)
                return response
            except Exception as error:
                return refusal(problem_of(error))

        self._resolver.route(rule, method)(answer)
