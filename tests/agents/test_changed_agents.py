"""An agent's code changes under a live run."""

import pytest
from pydantic_ai import Agent, ModelRequest, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from crux_cloud import App
from crux_cloud.pydantic_ai import CruxDurability


def respond(messages, _info):
    if messages[-1].parts[-1].part_kind == "user-prompt":
        return ModelResponse([ToolCallPart("look_up", {})])
    return ModelResponse([TextPart(messages[-1].parts[0].content)])


def release(asks, tool=lambda ctx: f"{ctx.prompt} {ctx.deps}", undo=print):
    app, agent = App("test"), Agent(FunctionModel(respond), name="a", capabilities=[CruxDurability()])
    agent.tool(name="look_up")(tool)

    @app.workflow("w")
    async def body(step, _):
        await step.run("charge", str, "paid", undo=undo)
        answers = [(await agent.run(prompt, **{"deps": 1} | options)).output for prompt, options in asks]
        await step.sleep("nap", "1h")
        return answers

    return app, body


def after_a_deploy(local_cloud, old, new):
    app, body = release(old)
    cloud, run = local_cloud(app), body.trigger()
    cloud.drain()
    cloud.deploy(release(new)[0], keep=False)
    cloud.advance("1h")
    return app.runs.get(run.id)


@pytest.mark.parametrize(
    "asks",
    [
        [("tea", {}), ("milk", {})],
        *([("price", {option: sku}) for sku in ("tea", "milk")] for option in ("deps", "instructions")),
        [
            ("price", {"message_history": [ModelRequest.user_text_prompt(sku), ModelResponse([TextPart("ok")])]})
            for sku in ("tea", "milk")
        ],
    ],
)
def test_two_runs_of_an_agent_do_not_swap_answers(local_cloud, asks):
    assert after_a_deploy(local_cloud, asks, asks[::-1]).error.code == "code_changed"


def test_the_prompt_of_an_agent_that_is_run_once_may_change(local_cloud):
    assert after_a_deploy(local_cloud, [("tea", {})], [("Tea, please", {})]).output == ["tea 1"]


def test_a_bug_in_a_tool_undoes_nothing(local_cloud):
    undone = []
    app, body = release([("tea", {})], tool=lambda ctx: {}[ctx.prompt], undo=undone.append)
    cloud, run = local_cloud(app), body.trigger()
    cloud.advance("10m")
    assert (app.runs.get(run.id).error.is_bug, undone) == (True, [])
