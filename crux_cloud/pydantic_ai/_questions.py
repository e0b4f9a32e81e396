"""What an agent waits for from outside, as questions."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from pydantic import JsonValue
from pydantic_ai import ToolCallPart, ToolDenied
from pydantic_ai.durable_exec import ExternalEventError, ExternalEventWaiter, durable_unit_scope

from crux_cloud import Question, StepError
from crux_cloud._util import Duration

from ._body import agent_step, apart, current_body
from ._steps import run_as_step

Ask = Callable[[ToolCallPart, Question[bool]], object]
"""The type of `ask=`: it gets a tool call that needs approval and its question, and tells somebody."""


async def approval_of(call: ToolCallPart, ask: Ask | None, timeout: Duration | None) -> bool | ToolDenied:
    step = agent_step()
    name = f"approve {call.tool_name}"
    question = await step.question(name, returns=bool)
    if ask:
        await step.run(f"ask to {name}", _without_its_result(ask), call, question)
    try:
        approved: bool = await _answer_to(question, name, timeout)
    except ExternalEventError as error:
        return ToolDenied(f"The call was not approved: {error}")
    return approved


def _without_its_result(ask: Ask) -> Callable[[ToolCallPart, Question[bool]], Any]:
    """Wrap `ask` to return None. What a mail or chat client returns may be impossible to record, or have the token."""

    async def finish(sent: Awaitable[object]) -> None:
        await sent

    def call_ask(call: ToolCallPart, question: Question[bool]) -> Any:
        sent = ask(call, question)
        return finish(sent) if isinstance(sent, Awaitable) else None

    return call_ask


class QuestionWaiter(ExternalEventWaiter):
    """The resume token is a question's."""

    async def wait(
        self, name: str, *, ask: Callable[[str], Awaitable[JsonValue]], timeout: timedelta | None
    ) -> JsonValue:
        async def hand_over() -> JsonValue:
            with durable_unit_scope():
                return await ask(question.token)

        question = await apart(agent_step().question(name))
        answer: JsonValue = await run_as_step(f"ask {name}", hand_over, {})
        return await apart(_answer_to(question, name, timeout)) if answer is None else answer


async def _answer_to(question: Question[Any], name: str, timeout: Duration | None) -> Any:
    step = agent_step()
    try:
        answer = await step.wait_for_answer(f"answer to {name}", question, timeout=timeout)
    except StepError as error:
        raise ExternalEventError(error.cause_message or str(error)) from error
    current_body().reach(answer.at if answer else await step.now(f"timeout of {name}"))
    if answer is None:
        raise ExternalEventError("No answer came in time.")
    return answer.value
