"""Each of pydantic-ai's operations, such as a model request or a tool call, as one step. Only its result is stored."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, NotRequired, TypedDict

from pydantic_ai import RunContext, RunUsage, SystemPromptPart, ToolCallPart
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BoundDurableOperation,
    DurableOperation,
    DurableOperationId,
    DynamicToolsetCallToolParams,
    JournalCallableOperationBackend,
    ModelRequestId,
    ModelRequestParams,
    ToolsetCallToolParams,
    ToolsetGetToolsId,
)

from crux_cloud import current_attempt
from crux_cloud._codec import fingerprint
from crux_cloud._workflows import OWN_DIGESTS, CallDigests, check_retries

from ._body import agent_step, apart, current_body
from ._errors import AgentError, for_the_engine
from ._model_requests import request_in_time, with_time_for_each_model
from ._tool_options import list_with_options_as_data

Options = Mapping[str, Any]
"""The options of `step.run`."""

_OWN_TOOLSET = "__function_toolset__<agent>"
"""How pydantic-ai names the tools that an agent has itself. It would only lengthen their steps' names."""


@dataclass(frozen=True)
class _Call:
    context: RunContext[Any] | None = None
    """It is the step's argument, so the key function of a limit gets it."""
    usage: RunUsage = field(default_factory=RunUsage)
    """A tool's own copy of the run's usage. An agent that the tool runs adds to it, and a replay wouldn't."""
    usage_of_the_run: RunUsage = field(default_factory=RunUsage)
    digests: CallDigests | None = None
    """What tells this step from others of its name. A run's first request has them, and so does a tool call."""


class _Result(TypedDict):
    """The step's result, which operators read too."""

    returned: Any
    at: str
    used: NotRequired[Any]


_call: ContextVar[_Call] = ContextVar("call")


class StepBackend(JournalCallableOperationBackend[Options]):
    def bind(self, operation: DurableOperation[Any, Any, Any]) -> BoundDurableOperation[Any, Any, Any]:
        if isinstance(operation.operation_id, ModelRequestId):
            operation = replace(operation, handler=partial(request_in_time, operation.handler))
        if isinstance(operation.operation_id, ToolsetGetToolsId):
            operation = replace(operation, handler=partial(list_with_options_as_data, operation.handler))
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
        call = _call.get()
        if isinstance(operation_id, ModelRequestId) and call.context:
            config = with_time_for_each_model(config, call.context.model)
        return await run_as_step(name.replace(_OWN_TOOLSET, ""), body, config, call)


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
            context = copy(params.ctx)
            context.usage = deepcopy(context.usage)
            call = _Call(
                context,
                usage=context.usage,
                usage_of_the_run=params.ctx.usage,
                digests=_digests_of_the_tool_call(context),
            )
            params = replace(params, ctx=context)
        elif isinstance(params, ModelRequestParams) and params.run_context.run_step == 1:
            call = _Call(params.run_context, digests=_digests_of_the_run(params))
        outside = _call.set(call)
        try:
            return await self._bound(params, config=config)
        finally:
            _call.reset(outside)


def _digests_of_the_run(first: ModelRequestParams) -> CallDigests:
    """Digest what an agent's run was given. Messages have times and ids of their own, so only their content counts."""
    *history, request = first.messages
    parts = (part for message in history for part in message.parts if not isinstance(part, SystemPromptPart))
    said = fingerprint([getattr(part, "content", None) for part in parts])
    instructions, context = getattr(request, "instructions", None), first.run_context
    return CallDigests.of(prompt=context.prompt).closing_over(
        deps=context.deps, history=said, instructions=instructions
    )


def _digests_of_the_tool_call(context: RunContext[Any]) -> CallDigests | None:
    """Digest the arguments as the model gave them, which a deploy that changes the tool's types leaves as they are."""
    parts = (part for message in reversed(context.messages) for part in message.parts)
    calls = (part for part in parts if isinstance(part, ToolCallPart) and part.tool_call_id == context.tool_call_id)
    return next((CallDigests.of(arguments=call.args_as_dict()) for call in calls), None)


async def run_as_step(
    name: str, body: Callable[[], Awaitable[Any]], options: Options, call: _Call | None = None
) -> Any:
    call = call or _Call()
    retry = check_retries(options["retries"]) if "retries" in options else None

    async def attempt(_context: object) -> Any:
        before = deepcopy(call.usage)
        try:
            result = _Result(returned=await body(), at=datetime.now(UTC).isoformat())
        except Exception as error:
            in_its_place = for_the_engine(error, retry, current_attempt().number)
            if in_its_place is error:
                raise
            raise in_its_place from error
        if call.usage != before:
            result["used"] = JSON_CODEC.dump(RunUsage, call.usage - before)
        return result

    setattr(attempt, OWN_DIGESTS, call.digests)
    try:
        result: _Result = await apart(agent_step().run(name, attempt, call.context, raises=(AgentError,), **options))
    except AgentError as recorded:
        raise recorded.original() from recorded
    current_body().reach(datetime.fromisoformat(result["at"]))
    if "used" in result:
        call.usage_of_the_run.incr(JSON_CODEC.load(RunUsage, result["used"]))
    return result["returned"]
