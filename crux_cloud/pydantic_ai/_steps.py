"""Each of pydantic-ai's operations, such as a model request or a tool call, as one step. Only its result is stored."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic_ai.durable_exec import DurableOperationId, JournalCallableOperationBackend, model_error_retry_after

from crux_cloud import NonRetryableError, RetryAfterError, current_attempt
from crux_cloud._workflows import check_retries

from ._body import agent_step, apart, current_body
from ._errors import AgentError, can_be_kept, is_final

Options = Mapping[str, Any]
"""Those of `step.run`."""

_LONGEST_REQUESTED_DELAY = 86_400


class StepBackend(JournalCallableOperationBackend[Options]):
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
        return await run_as_step(name, body, config)


async def run_as_step(name: str, body: Callable[[], Awaitable[Any]], options: Options) -> Any:
    async def attempt() -> Any:
        try:
            return [await body(), datetime.now(UTC).isoformat()]
        except Exception as error:
            if (in_its_place := _for_the_engine(error, options)) is error:
                raise
            raise in_its_place from error

    try:
        result, ended = await apart(agent_step().run(name, attempt, raises=(AgentError,), **options))
    except AgentError as recorded:
        raise recorded.original() from recorded
    current_body().reach(datetime.fromisoformat(ended))
    return result


def _for_the_engine(error: Exception, options: Options) -> Exception:
    # The numbers go on when a failed run is retried.
    is_last = "retries" in options and current_attempt().number % check_retries(options["retries"]).attempts == 0
    if can_be_kept(error) and (is_final(error) or is_last):
        return AgentError(error)
    if is_final(error):
        return NonRetryableError(f"{type(error).__name__}: {error}")
    if (seconds := model_error_retry_after(error, maximum=_LONGEST_REQUESTED_DELAY)) is not None:
        return RetryAfterError(seconds, str(error))
    return error
