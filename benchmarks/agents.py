"""What a long conversation stores and costs. A turn is a response of about 0.5 KB, and a tool's result of 1 KB."""

import random

import boto3
from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart, UsageLimits
from pydantic_ai.models.function import FunctionModel

from benchmarks.report import table
from crux_cloud import App
from crux_cloud.pydantic_ai import CruxDurability
from crux_cloud.testing import LocalCloud


def conversation(turns):
    """The bytes of its items and objects, and the dollars for a thousand."""
    app, text = App("agents"), random.Random(0).randbytes

    def respond(messages, _info):
        calls = [ToolCallPart("look_up", {})] if len(messages) < 2 * turns - 1 else []
        return ModelResponse([TextPart(text(250).hex()), *calls])

    agent = Agent(FunctionModel(respond), name="a", capabilities=[CruxDurability()])
    agent.tool_plain(name="look_up")(lambda: text(500).hex())

    @app.workflow("talk")
    async def talk(_step, _input):
        return (await agent.run("Begin.", usage_limits=UsageLimits(request_limit=None))).usage.requests

    with LocalCloud(app) as cloud:
        before, run = cloud.cost(), talk.trigger()
        cloud.drain()
        dollars = (cloud.cost() - before).dollars
        assert app.runs.wait(run.id, timeout=0) == turns
        pages = boto3.client("dynamodb").get_paginator("scan").paginate(TableName=cloud.table_name)
        items = [item for page in pages for item in page["Items"] if run.id in item["pk"]["S"]]
        values = [name + str(*value.values()) for item in items for name, value in item.items()]
        in_s3 = boto3.client("s3").get_paginator("list_objects_v2").paginate(Bucket=cloud.outputs["BucketName"])
        stored = sum(map(len, values)) + sum(each["Size"] for page in in_s3 for each in page.get("Contents", ()))
    return stored, 1000 * dollars


if __name__ == "__main__":
    rows = [(turns, *conversation(turns)) for turns in (50, 500)]
    table(
        ["Turns", "Stored", "Stored a turn", "A thousand conversations"],
        [
            [str(turns), f"{size / 1000:,.0f} KB", f"{size / turns / 1000:.2f} KB", f"${it:.2f}"]
            for turns, size, it in rows
        ],
    )
