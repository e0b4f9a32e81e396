"""Each of pydantic-ai's operations, such as a model request or a tool call, as one step. Only its result is stored."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from pydantic_ai import RunContext, RunUsage
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BoundDurableOperation,
    DurableOperation,
    DurableOperationId,
    DynamicToolsetCallToolParams,
    JournalCallableOperationBackend,
    ToolsetCallToolParams,
)

from crux_cloud import current_attempt
from crux_cloud._workflows import check_retries

from ._body import agent_step, apart, current_body
from ._errors import AgentError, for_the_engine

Options = Mapping[str, Any]
"""Those of `step.run`."""

_OWN_TOOLSET = "__function_toolset__<agent>"
"""How pydantic-ai names the tools that an agent has itself. It would only lengthen their steps' names."""


@dataclass(frozen=True)
class _Call:
    context: RunContext[Any] | None = None
    usage_of_the_run: RunUsage | None = None
    """Only for a tool, whose context has a copy. An agent that it runs adds to that, and a replay wouldn't."""


_call: ContextVar[_Call] = ContextVar("call")


class StepBackend(JournalCallableOperationBackend[Options]):
    def bind(self, operation: DurableOperation[Any, Any, Any]) -> BoundDurableOperation[Any, Any, Any]:
        return _WithItsCall(super().bind(operation))

    def execution_attempt(self) -> int:
        return current_attempt().number

    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[object, ...],
        config: Options,
    ) -> object:
        name = name.replace(_OWN_TOOLSET, "")
        context, usage_of_the_run = (call := _call.get()).context, call.usage_of_the_run
        if context is None or usage_of_the_run is None:
            return await run_as_step(name, body, config, context)

        async def metered() -> list[object]:
            before, result = deepcopy(context.usage), await body()
            return [result] if context.usage == before else [result, JSON_CODEC.dump(RunUsage, context.usage - before)]

        result, *used = await run_as_step(name, metered, config, context)
        for each in used:
            usage_of_the_run.incr(JSON_CODEC.load(RunUsage, each))
        return result


class _WithItsCall(BoundDurableOperation[Any, Any, Any]):
    """pydantic-ai doesn't pass an operation's parameters on to `execute`."""

    def __init__(self, bound: BoundDurableOperation[Any, Any, Any]) -> None:
        self._bound = bound

    @property
    def operation(self) -> DurableOperation[Any, Any, Any]:
        return self._bound.operation

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        call = _Call(getattr(params, "run_context", None) or getattr(params, "ctx", None))
        if isinstance(params, ToolsetCallToolParams | DynamicToolsetCallToolParams):
            call = _Call(context := copy(params.ctx), params.ctx.usage)
            context.usage, params = deepcopy(context.usage), replace(params, ctx=context)
        outside = _call.set(call)
        try:
            return await self._bound(params, config=config)
        finally:
            _call.reset(outside)


async def run_as_step(
    name: str, body: Callable[[], Awaitable[Any]], options: Options, context: RunContext[Any] | None = None
) -> Any:
    """`context` is the step's argument, so the key function of a limit gets it."""
    retry = check_retries(options["retries"]) if "retries" in options else None

    async def attempt(_context: object) -> Any:
        try:
            return [await body(), datetime.now(UTC).isoformat()]
        except Exception as error:
            if (in_its_place := for_the_engine(error, retry, current_attempt().number)) is error:
                raise
            raise in_its_place from error

    try:
        result, ended = await apart(agent_step().run(name, attempt, context, raises=(AgentError,), **options))
    except AgentError as recorded:
        raise recorded.original() from recorded
    current_body().reach(datetime.fromisoformat(ended))
    return result
