"""pydantic-ai's own suite for durable engines, against the real handlers."""

import asyncio
import re

import boto3
import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from crux_cloud.pydantic_ai import CruxDurability


def steps_put(requests):
    for request in requests:
        writes = [each.get("Put", {}) for each in request.params.get("TransactItems", ())] or [request.params]
        yield from (write["Item"] for write in writes if write.get("Item", {}).get("kind") == {"S": "step"})


def is_a_unit(item, status="completed"):
    return (item["method"]["S"], item["status"]["S"]) == ("run", status)


class Engine:
    """To recover a run is to give a new one its steps, as far as they had been stored when its worker died."""

    name = "crux-cloud"
    durability = CruxDurability

    def __init__(self, app, cloud):
        self.app, self.cloud, self.stored = app, cloud, {}
        self.workflow = app.workflow("agent")(self.body)

    async def body(self, step, prompt):
        await step.sleep("while steps are copied", 1)
        try:
            self.output = (await self.agent.run(prompt)).output
        except Exception as error:
            self.output = error

    async def run(self, agent, prompt):
        self.agent, self.prompt = agent, prompt
        return await asyncio.to_thread(self.go_on_from, [])

    async def recover(self, run, *, after=None):
        stored = self.stored[run.id]
        ends = [at + 1 for at, item in enumerate(stored) if is_a_unit(item)]
        return await asyncio.to_thread(self.go_on_from, stored[: after and ends[after - 1]])

    def go_on_from(self, stored):
        run, self.output = self.workflow.trigger(self.prompt), None
        self.cloud.drain()
        for item in stored:
            copy = item | {"pk": {"S": f"run#{run.id}"}, "run": {"S": run.id}}
            boto3.client("dynamodb").put_item(TableName=self.cloud.table_name, Item=copy)
        self.cloud.deploy(self.app)
        with self.cloud.record() as requests:
            self.cloud.advance("1h")
        self.app.runs.wait(run.id)
        self.stored[run.id] = stored = [*stored, *steps_put(requests)]

        def names(status):
            return [re.sub(r"^.*?__|#\d+$", "", item["name"]["S"]) for item in stored if is_a_unit(item, status)]

        return EngineRun(run.id, self.output, names("completed"), failed=names("failed"))


class TestCruxCloud(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, app, cloud):
        return Engine(app, cloud)
