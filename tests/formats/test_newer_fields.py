"""A later version may add fields without raising an item's format, so this one ignores those it doesn't know."""

import json

import boto3

from crux_cloud import TransitionError
from tests.support import items

ROWS = {"receipt", "answer"}


def with_novelties(value):
    """In each record of the engine's."""
    if isinstance(value, list):
        return list(map(with_novelties, value))
    if not isinstance(value, dict):
        return value
    fields = {name: with_novelties(part) for name, part in value.items()}
    return fields if "$" in value else fields | {"novel": {"$": "Novel", "v": 1}}


def test_stored_records_with_unknown_fields_open(app, local_cloud):
    order = app.machine("order", initial="new", states={"new": {"on": {"PAY": "paid"}}, "paid": {}})
    broken = app.workflow("broken")(lambda step, _: 1 / 0)

    @app.workflow("w")
    def body(step, broken_id):
        results = [step.run("receipt", app.emit, "e"), step.run("failure", lambda: app.runs.get(broken_id).error)]
        results += [step.emit("emit", "e"), step.send("send", order, "1", "PAY")]
        try:
            step.send("refused", order, "1", "PAY")
        except TransitionError as error:
            step.wait_for_event("go", "go", match={"n": 1})
            return [*results, error.state]

    cloud = local_cloud(app, parameters={"RetentionDays": "30"})
    order.create("1")
    broken_id = broken.trigger().id
    cloud.drain()
    run, receipt = body.trigger(broken_id), app.emit("keyed", idempotency_key="k")
    cloud.drain()
    before = app.runs.get(run.id)

    for item in items(cloud):
        for name in {"result", "error", "shapes", "cursor", *ROWS} & item.keys():
            if (text := item[name].get("S", "")).startswith(("{", "[")):
                is_row = name in ROWS or (name == "result" and item["method"]["S"] in ("emit", "send"))
                item[name] = {
                    "S": json.dumps([*json.loads(text), "novel"] if is_row else with_novelties(json.loads(text)))
                }
        boto3.client("dynamodb").put_item(TableName=cloud.table_name, Item=item | {"novel": {"M": {}}})
    cloud.deploy(app)

    assert app.runs.get(run.id) == before
    assert app.emit("keyed", idempotency_key="k") == receipt
    app.emit("go", {"n": 1})
    cloud.advance("2h")
    cloud.invoke("sweeper", {})
    assert app.runs.wait(run.id) == [*(step.result for step in before.steps[:4]), "paid"]
