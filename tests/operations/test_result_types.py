"""What the operations really return fits the types that they declare."""

import json
from dataclasses import replace
from typing import get_args, get_type_hints

import boto3
from pydantic import BaseModel, ConfigDict, TypeAdapter

from crux_cloud import Batch, Debounce, NonRetryableError
from crux_cloud.operations import OPERATIONS, DeadLetterKind, Operator, Outdated, RunEnd, deployed
from tests.support import as_deployed


class Checked:
    """An operator that holds each result against its operation's return type."""

    def __init__(self, operator):
        self.operator = operator
        self.called = set()

    def __getattr__(self, name):
        operation = getattr(self.operator, name)
        result_type = get_type_hints(operation)["return"]
        # In a list, because a TypedDict takes a config only from what encloses it.
        adapter = TypeAdapter(list[result_type], config=ConfigDict(extra="forbid", strict=True))

        def call(*arguments, **keywords):
            result = operation(*arguments, **keywords)
            adapter.validate_python([result])
            assert json.loads(json.dumps(result)) == result
            self.called.add(name)
            return result

        return call


class Order(BaseModel):
    total: int


def declare(app):
    app.signal("placed", Order)
    app.subscriber("broken", on="placed")(lambda event: 1 / 0)
    app.source("outside")(lambda event: 1 / 0)
    app.workflow("digest", on="placed", batch=Batch(10, "9d"))(lambda step, events: None)
    app.workflow("sync", on="placed", debounce=Debounce("9d"))(lambda step, event: None)
    app.workflow("greet", on="placed")(lambda step, event: step.run("hello", str))
    app.workflow("limited", limit=app.limit("slots", concurrency=1))(lambda step, _: step.sleep("nap", "9d"))
    app.workflow("paced", limit=app.limit("pace", rate="1/1d"))(lambda step, _: None)
    app.workflow("again")(lambda step, n: step.continue_as_new(n + 1) if n < 2 else n)
    app.workflow("ask", cancel_on=lambda _: "stop")(
        lambda step, _: step.wait_for_answer("a", step.question("q", returns=Order))
    )
    app.machine(
        "order",
        initial="new",
        states={"new": {"on": {"PAY": "paid"}}, "paid": {"on": {"SHIP": "new"}, "after": {"9d": "SHIP"}}},
    ).create("1")

    def refuse():
        raise NonRetryableError("no")

    child = app.workflow("child")(lambda step, _: step.run("refuse", refuse))
    app.workflow("parent")(lambda step, _: step.invoke("child", child, None))

    @app.workflow("buggy")
    def buggy(step, _):
        step.run("book", str, undo=str)
        return {}["missing"]


def test_every_result_fits_its_type(app, cloud, collect):
    declare(app)
    cloud.invoke("sweeper", {})
    with as_deployed(cloud):
        target = replace(deployed("shop"), skip=cloud.advance, outdated=lambda: [Outdated("Saved since.")])
        operator = Checked(Operator(target))

        app.schedules.put("weekly", collect, cron="0 0 1 1 *", input=1, tags={"plan": "pro"})
        assert operator.change_schedule("weekly", cron="0 0 2 1 *") == operator.schedules()["schedules"][0]
        assert operator.schedule("weekly")["input"] == 1
        operator.delete_schedule("weekly")

        operator.pause("again")
        names = ["collect", "limited", "limited", "paced", "paced", "again", "ask", "parent", "buggy"]
        started = {name: operator.trigger(name, 0, tags={"customer": "c7"})["id"] for name in names}
        placed = operator.emit("placed", {"total": 1})
        missed = {"name": "invoice.paid", "payload": {"invoice": "0"}}
        results = operator.emit_many([missed, {"name": "placed", "payload": {}}])["results"]
        assert [result["status"] for result in results] == [202, 422]
        operator.send("order", "1", "PAY")
        cloud.invoke("ingest", {"name": "outside", "payload": 1})
        cloud.drain()
        kinds = {queue["kind"] for queue in operator.limits(run=started["limited"])["lines"]}
        assert kinds == {"slots", "rate", "pause", "batch", "debounce"}
        operator.set_limit("slots", "c7", concurrency=2)
        assert operator.limits()["overrides"]
        operator.reset_limit("slots", "c7")
        operator.resume("again")
        operator.skip("1h")

        runs = {run["id"]: operator.run(run["id"]) for run in operator.runs()["runs"]}
        for field in ("collecting", "child_at_fault", "generations", "questions", "on_cancel", "cancel_on", "events"):
            assert any(run[field] for run in runs.values()), field
        assert runs[started["collect"]]["waiting_on"][0]["recent_events"][0]["fields"]
        operator.latest(started["again"])
        (end,) = operator.updates(started["again"])["updates"]
        assert TypeAdapter(RunEnd).validate_python(end["value"], strict=True, extra="forbid")["output"] == 2
        operator.answer(started["ask"], runs[started["ask"]]["questions"][0]["position"], {"total": 1})
        assert operator.select("cancel", status="failed")["on_cancel"]["undos"] == {"book": 1}
        operator.begin_cancel(started["limited"])
        operator.cancel(started["limited"])
        operator.retry(started["parent"])
        assert operator.preview_repair(started["buggy"], "book", undo=True)
        repair = operator.repair("book", "buggy", dry_run=True)
        cloud.deploy(app)
        assert len(operator.builds()["builds"]) == 2
        operator.prune_builds(dry_run=True)

        assert operator.overview()["machines"]
        assert operator.activity()["workflows"]
        assert operator.find("customer=c7")["tagged"]["runs"]
        assert operator.find(placed["id"])["events"]
        assert operator.events()["events"]
        assert operator.read_events(operator.event_ids(after="0")["ids"])["events"]
        event = operator.event(placed["id"])
        assert event["started"] and event["joined"] and event["failed_subscribers"]
        assert operator.machine("order", "1")["timer"]
        assert operator.instances("order")["instances"]
        assert operator.transitions("order")["transitions"]

        boto3.client("s3").put_object(Bucket=cloud.outputs["FailureBucketName"], Key="aws/lambda/u/shard/1", Body="{}")
        assert {letter["kind"] for letter in operator.dead_letters()["letters"]} == set(get_args(DeadLetterKind))
        cloud.skip(1)  # moto shows a message again only after its visibility time, not at it.
        operator.redrive("subscribers")
        assert operator.dead_letters()["being_tried"]

        operator.cancel(started["collect"])
        cloud.drain()
        (shape,) = (shape for shape in operator.doctor()["shapes"] if shape["fields"] == ["invoice"])
        operator.set_shards(shape["name"], shape["id"], 2)
        operator.retire_shape(shape["name"], shape["id"])

        job = operator.replay("placed", "greet", after="0", dry_run=True)
        operator.pause_job(job["id"], paused=False)
        operator.erase("placed", {"total": 1}, dry_run=True)
        operator.erase_run(started["buggy"], dry_run=True)
        operator.erase_tagged({"customer": "c7"}, dry_run=True)
        operator.erase_instance("order", "1", dry_run=True)
        cloud.drain()
        assert operator.job(job["id"])["counts"]
        assert operator.job(repair["id"])["counts"]
        operator.run(job["id"])

        key = operator.create_key("acme", ["**"], tags={"tenant": "acme"})
        assert operator.keys()["keys"] == [operator.revoke_key(key["id"])]

    assert operator.called == set(OPERATIONS)
