"""Results and errors as HTTP responses."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import logging
from collections.abc import Iterator
from typing import Any

from aws_lambda_powertools.event_handler import Response

from crux_cloud._codec import encode_result
from crux_cloud._errors import CruxError, SignalError
from crux_cloud._http import EXACT, as_json, to_problem
from crux_cloud._types import OmittedField, Run
from crux_cloud._user_code import loggable
from crux_cloud.lambdas._setup import Json

from ._request import Request

logger = logging.getLogger("crux_cloud")

_INTERNAL = (
    "The api function failed, and its log says where. The request may have taken effect all the same, so repeat it "
    "only with the same idempotency key."
)

# Lambda's limit is 6 MB, for the body as a JSON string.
_MAX_ANSWER = 6_000_000


def document(request: Request, status: int, value: Any, headers: dict[str, str] | None = None) -> Response[str]:
    """Return the value as a response. A run that is too large loses its larger fields until it fits."""
    is_exact = EXACT in request.headers.get("accept", "")
    media_type = EXACT if is_exact else "application/json"
    versions = _ever_smaller(value) if isinstance(value, Run) else [value]
    for version in versions:
        with contextlib.suppress(SignalError):
            body = encode_result(version, "The answer", lambda: None) if is_exact else json.dumps(as_json(version))
            if len(json.dumps(body)) <= _MAX_ANSWER:
                return Response(status, media_type, body, headers)
    raise SignalError("The answer is too large for HTTPS.", code="too_large")


def _ever_smaller(run: Run) -> Iterator[Run]:
    """Yield the run, and then again with one more of its fields omitted each time."""
    yield run
    empty_values: dict[OmittedField, Any] = {"steps": [], "input": None, "waiting_on": [], "output": None}
    for name, empty in empty_values.items():
        if name not in run.omitted:
            run = dataclasses.replace(run, omitted=(*run.omitted, name), **{name: empty})
            yield run


def problem_of(error: Exception) -> Json:
    """Return the error as a problem document, and log it unless the caller is at fault."""
    problem = to_problem(error if isinstance(error, CruxError) else CruxError(_INTERNAL, code="internal"))
    if problem["status"] >= 500:
        logger.error("A request failed", extra=loggable(error))
    return problem


def refusal(problem: Json) -> Response[str]:
    headers = {503: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}}.get(problem["status"])
    return Response(problem["status"], "application/problem+json", json.dumps(problem), headers)
