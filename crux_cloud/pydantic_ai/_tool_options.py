"""A tool's options as a step, from its `metadata={"crux": ...}`.

A dynamic toolset's tools are listed in a step, so their options are recorded as JSON and must be read back from it.
"""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

from pydantic_ai import RunContext, UserError
from pydantic_ai.durable_exec import JSON_CODEC, DurableOperationId, DynamicToolsResult, ToolsetGetToolsParams

from crux_cloud import Limit, Retry
from crux_cloud._limits import checked_key
from crux_cloud._util import to_millis

_OPTIONS = {"retries", "timeout", "limit", "at_most_once"}


def options_of_tool(_operation: DurableOperationId, tool: Any, name: str) -> Mapping[str, Any]:
    options = ((tool and tool.tool_def.metadata) or {}).get("crux", {})
    if not (isinstance(options, Mapping) and options.keys() <= _OPTIONS):
        raise UserError(f"The metadata 'crux' of tool {name!r} must be a dict of: {', '.join(sorted(_OPTIONS))}.")
    return {option: _from_data(value) for option, value in options.items()}


async def list_with_options_as_data(
    list_tools: Callable[[ToolsetGetToolsParams], Awaitable[Any]], params: ToolsetGetToolsParams
) -> Any:
    """List a toolset's tools, with their options in a form that can be recorded."""
    listing = await list_tools(params)
    for name, tool in listing.tools.items() if isinstance(listing, DynamicToolsResult) else ():
        metadata = tool.tool_def.metadata or {}
        if isinstance(options := metadata.get("crux"), Mapping):
            context = replace(params.ctx, tool_name=name)
            as_data = {option: await _as_data(value, context) for option, value in options.items()}
            tool.tool_def = replace(tool.tool_def, metadata={**metadata, "crux": as_data})
    return listing


async def _as_data(value: Any, context: RunContext[Any]) -> Any:
    match value:
        case list() | tuple():
            return [await _as_data(each, context) for each in value]
        case Limit():
            numbers = {"concurrency": value.concurrency, "rate": value.rate, "burst": value.burst}
            return {"Limit": {"name": value.name, **numbers, "key": await _key_of(value, context)}}
        case Retry():
            delays = {"first": to_millis(value.first) / 1000, "longest": to_millis(value.longest) / 1000}
            return {
                "Retry": {"attempts": value.attempts, "factor": value.factor, **delays},
                "on": list(map(_name_of, value.on)),
            }
    return value


def _from_data(value: Any) -> Any:
    match value:
        case list():
            return list(map(_from_data, value))
        case {"Limit": arguments}:
            return Limit(**arguments)
        case {"Retry": numbers, "on": names}:
            kinds: list[Any] = [_NamedError(name, (Exception,), {}) for name in names]
            return Retry(**numbers, on=tuple(kinds))
        case str() if value.startswith("P"):  # That is how pydantic writes a timedelta.
            return JSON_CODEC.load(timedelta, value)
    return value


async def _key_of(limit: Limit, context: RunContext[Any]) -> str:
    """Work out a limit's key. A function can't be recorded, so its answer is."""
    key: Any = limit._key  # noqa: SLF001
    if isinstance(key, str):
        return key
    key = key(context)
    while inspect.isawaitable(key):
        key = await key
    return checked_key(key, f"limit {limit.name!r}")


class _NamedError(type):
    """Stands for the class of exception that has its name, which only the toolset's own code may have imported."""

    def __instancecheck__(cls, error: object) -> bool:
        return cls.__name__ in map(_name_of, type(error).__mro__)


def _name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
