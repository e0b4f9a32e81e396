"""An agent's requests and tools are steps, so middleware surrounds them."""

from contextvars import ContextVar

from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

from crux_cloud.pydantic_ai import CruxDurability

tenant = ContextVar("tenant")


def test_plain_and_async_tools_have_their_runs_tenant(app, cloud):
    names, seen = [], []

    @app.middleware
    def enter_tenant(attempt):
        names.append(attempt.name)
        tenant.set(attempt.tags["tenant"])
        yield

    def plain() -> None:
        seen.append(tenant.get())

    async def awaiting() -> None:
        seen.append(tenant.get())

    agent = Agent(TestModel(), name="a", tools=[plain, awaiting], capabilities=[CruxDurability(stream=True)])

    @app.workflow("w")
    async def body(step, _):
        await agent.run("go")

    run = body.trigger(tags={"tenant": "acme"})
    cloud.drain()

    assert seen == ["acme", "acme"]
    assert sorted(names) == sorted(step.name for step in app.runs.get(run.id).steps)
