"""The API's OpenAPI description, with each signal's schema."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import quote

from aws_lambda_powertools.event_handler import Response
from pydantic import TypeAdapter

from crux_cloud._codec import LenientJsonSchema
from crux_cloud._types import STATUSES, Receipt, Run, Transition
from crux_cloud._util import MAX_KEY, MAX_NAME, MAX_TAGS, RESERVED
from crux_cloud.lambdas._setup import Json

from ._documents import document
from ._events import MAX_BATCH
from ._request import Request

_TEXT = {"type": "string"}
_NAME = {"type": "string", "minLength": 1, "maxLength": MAX_NAME}
_DOTTED = {**_NAME, "pattern": r"^[^.*/\s]+(\.[^.*/\s]+)*$"}
_DURATION = {"type": "string", "pattern": "^([0-9]{1,20}(ms|s|m|h|d|w)){1,6}$", "examples": ["1h30m"]}
_KEY = {"type": "string", "minLength": 1, "maxLength": MAX_KEY}
_CLOSED = {"additionalProperties": False}
_KEY_HEADER = {"name": "Idempotency-Key", "in": "header", "schema": _KEY}


def _object(required: Json, **optional: Any) -> Json:
    return {"type": "object", "required": list(required), "properties": required | optional}


def _list(items: Json, **limits: Any) -> Json:
    return {"type": "array", "items": items, **limits}


def _query(**schemas: Json) -> list[Json]:
    return [{"name": name, "in": "query", "schema": schema} for name, schema in schemas.items()]


_PROBLEM = _object(
    {"type": _TEXT, "title": _TEXT, "status": {"type": "integer"}, "detail": _TEXT, "code": _TEXT},
    issues=_list(_object({"path": _TEXT, "reason": _TEXT})),
)
_ENTRY = _object({"name": _DOTTED}, payload={}, idempotency_key={"anyOf": [_KEY, {"type": "null"}]}) | _CLOSED
_CLOUDEVENT = _object({"specversion": {"const": "1.0"}, "id": _KEY, "source": _KEY, "type": _DOTTED}, data={})
_STATE = _object({"machine": _TEXT, "id": _TEXT, "state": _TEXT, "data": {}}) | {"required": ["machine", "id", "state"]}
_ANSWERED = _object({"at": {"type": "string", "format": "date-time"}, "duplicate": {"type": "boolean"}})
_TAGS = {"type": "array", "maxItems": MAX_TAGS, "items": {"type": "string", "pattern": "^[^:=]{1,200}:.{1,200}$"}}
_RUNS = _object(
    {
        "runs": _list(_object({"id": _TEXT, "workflow": _TEXT, "status": {"enum": list(STATUSES)}})),
        "next": {"type": ["string", "null"]},
    }
)


def describe(request: Request) -> Response[str]:
    caller, runtime = request.caller, request.runtime
    adapters: dict[Any, TypeAdapter[Any]] = {kind: TypeAdapter(kind) for kind in (Receipt, Run, Transition)}
    signals = {
        name: schema
        for name, schema in runtime.bus.consumers.durable_schemas().items()
        if not name.startswith(RESERVED) and caller.may("emit", name)
    }
    adapters |= {name: schema.adapter for name, schema in signals.items() if schema}
    found, shared = TypeAdapter.json_schemas(
        [(key, "validation", adapter) for key, adapter in adapters.items()],
        ref_template="#/components/schemas/{model}",
        schema_generator=LenientJsonSchema,
    )
    schemas = {key: schema for (key, _), schema in found.items()}
    receipt, run = schemas[Receipt], schemas[Run]
    accepted = {202: receipt, 200: receipt}
    answered = {202: _ANSWERED, 200: _ANSWERED}
    results = _list({"anyOf": [receipt, _PROBLEM]})
    batch = {"anyOf": [_list({"anyOf": [_ENTRY, _CLOUDEVENT]}, maxItems=MAX_BATCH), _CLOUDEVENT]}
    filters = _query(
        workflow=_DOTTED,
        status={"enum": list(STATUSES)},
        tag=_TAGS,
        before={"type": "string", "pattern": "^[0-9a-f]{32}$"},
    )
    operations: list[tuple[str, str, dict[int, Json], Json | None, list[Json]]] = [
        *(
            (
                f"post /events/{quote(name)}",
                f"Emit {name}",
                accepted,
                schemas.get(name, {}),
                [_KEY_HEADER],
            )
            for name in signals
        ),
        ("post /events/{name}", "Emit an event", accepted, {}, [_KEY_HEADER]),
        (
            "post /events",
            "Emit a list, or CloudEvents",
            {**accepted, 202: {"anyOf": [results, receipt]}, 207: results},
            batch,
            [],
        ),
        (
            "post /workflows/{name}/runs",
            "Start a run",
            {202: run, 200: run},
            {},
            [_KEY_HEADER, *_query(delay=_DURATION, tag=_TAGS)],
        ),
        ("get /runs", "List runs, newest first", {200: _RUNS}, None, filters),
        ("get /runs/{id}", "Read a run", {200: run}, None, _query(steps={"type": "boolean", "default": True})),
        ("post /runs/{id}/cancel", "Cancel a run and its descendants", {200: run}, None, []),
        ("post /runs/{id}/retry", "Retry a failed run", {200: run}, None, []),
        (
            "put /machines/{name}/{id}",
            "Create a machine",
            {201: _STATE, 200: _STATE},
            _object({"data": {}}) | _CLOSED | {"required": []},
            [],
        ),
        ("get /machines/{name}/{id}", "Read a machine's state", {200: _STATE}, None, []),
        (
            "post /machines/{name}/{id}/events",
            "Make a transition",
            {200: schemas[Transition]},
            _object({"event": _NAME, "data": {}, "expect": _NAME}) | _CLOSED | {"required": ["event"]},
            [_KEY_HEADER],
        ),
        ("post /webhooks/{name}", "Take a signed delivery", {202: {"type": "object"}, 200: receipt}, {}, []),
        ("post /answers/{token}", "Answer a question", answered, {}, []),
        (
            "post /answers/{token}/error",
            "Answer a question with an error",
            answered,
            _object({"error": {**_TEXT, "minLength": 1}}) | _CLOSED,
            [],
        ),
        ("post /answers/{token}/heartbeat", "Say that an answer is being worked on", {200: _object({})}, None, []),
        ("get /openapi.json", "This document", {200: {"type": "object"}}, None, []),
    ]
    paths: dict[str, Json] = {}
    for route, *details in operations:
        method, path = route.split()
        paths.setdefault(path, {})[method] = _operation(path, *details)  # type: ignore[arg-type]
    security = {
        "iam": {"type": "apiKey", "in": "header", "name": "Authorization", "description": "AWS Signature Version 4"},
        "apiKey": {"type": "http", "scheme": "bearer"},
    }
    description = {
        "openapi": "3.1.0",
        "info": {"title": runtime.name, "version": "1"},
        "paths": paths,
        "security": [{name: []} for name in security],
        "components": {"schemas": shared.get("$defs", {}), "securitySchemes": security},
    }
    return document(request, 200, description)


def _operation(path: str, summary: str, answers: dict[int, Json], body: Json | None, parameters: list[Json]) -> Json:
    in_path = [{"name": name, "in": "path", "required": True, "schema": _NAME} for name in re.findall(r"{(\w+)}", path)]
    responses = {
        str(status): {"description": "Done", "content": {"application/json": {"schema": schema}}}
        for status, schema in answers.items()
    }
    # The gateway's own refusals are plain JSON.
    refusals = {"application/problem+json": {"schema": _PROBLEM}, "application/json": {"schema": {"type": "object"}}}
    return {
        "summary": summary,
        "parameters": in_path + parameters,
        **(
            {}
            if body is None
            else {"requestBody": {"required": bool(body), "content": {"application/json": {"schema": body}}}}
        ),
        "responses": responses | {"default": {"description": "Refused", "content": refusals}},
        **({"security": []} if path.startswith(("/webhooks", "/answers")) else {}),
    }
