"""An operation's arguments from JSON, and its result as JSON."""

from __future__ import annotations

import json
from collections.abc import Callable
from inspect import signature
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from crux_cloud._codec import compact_json, parse_json
from crux_cloud._errors import ConfigError, SignalError, quote
from crux_cloud.operations import OPERATIONS, Operator

_MAX_LIMIT = 10_000


def call_operation(operator: Operator, name: str, body: bytes) -> str:
    """Call an operation with the arguments in a request's body, and return its result as JSON text."""
    if name not in OPERATIONS:
        raise ConfigError(f"There is no operation {quote(name)}.", code="not_found")
    operation = getattr(operator, name)
    arguments = _parsed(body)
    _check_arguments(name, operation, arguments)
    return _encoded(operation(**arguments))


def _check_arguments(name: str, operation: Callable[..., Any], arguments: dict[str, Any]) -> None:
    """Refuse arguments that don't fit the operation's signature and type hints."""
    try:
        signature(operation).bind(**arguments)
    except TypeError as error:
        raise _refusal(f"{name}: {str(error)[:200]}.") from None
    types = get_type_hints(operation)
    for key, value in arguments.items():
        try:
            TypeAdapter(types[key]).validate_python(value, strict=True)
        except ValidationError as error:
            raise _refusal(f"{key}: {error.errors()[0]['msg']}.") from None
    if arguments.get("limit") is not None and not 1 <= arguments["limit"] <= _MAX_LIMIT:
        raise _refusal(f"limit must be from 1 to {_MAX_LIMIT:,}.")


def _parsed(body: bytes) -> dict[str, Any]:
    try:
        arguments = parse_json(body)
        compact_json(arguments).encode()  # JSON can spell half a surrogate pair, which isn't text.
    except (SignalError, UnicodeError, RecursionError):
        raise _refusal("The body is not valid JSON in UTF-8.") from None
    if not isinstance(arguments, dict):
        raise _refusal("The body must be a JSON object of the operation's arguments.")
    return arguments


def _encoded(result: Any) -> str:
    try:
        return json.dumps(result, allow_nan=False)
    except ValueError:  # A step may return NaN, and a browser would then refuse the whole document.
        return json.dumps(json.loads(json.dumps(result), parse_constant=str))


def _refusal(message: str) -> ConfigError:
    return ConfigError(message, code="invalid_request")
