"""Putting, reading, listing and deleting schedules."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime

import boto3
import pytest

from crux_cloud import Batch, ConfigError, CruxError
from tests.support import answer_lost, failing, items, traces_of, writes

HOURLY = "0 * * * *"


@dataclass
class Request:
    customer: str
    pages: int = 1


def test_a_schedule_starts_its_workflow_until_it_is_deleted(app, cloud, report, fired, either_way):
    put = app.schedules.put("acme", report, cron="0 2,3,4 * * *", timezone="Europe/Paris", input="a", tags={"n": 7})
    assert put == app.schedules.get("acme")
    assert (put.workflow, put.input, put.tags, put.error, put.last_run_id) == ("report", "a", {"n": "7"}, None, None)
    assert put.next_at == datetime(2030, 1, 1, 1, tzinfo=UTC)
    cloud.advance("2h")
    assert fired() == [("01:00", "a"), ("02:00", "a")]
    latest, _ = app.runs.list(tags={"n": 7})
    assert (latest.output, app.schedules.get("acme").last_run_id) == ("a", latest.id)

    assert (app.schedules.delete("acme"), app.schedules.delete("acme")) == (True, False)
    assert (app.schedules.get("acme"), list(app.schedules.list())) == (None, [])
    cloud.advance("2h")
    assert (len(fired()), traces_of(cloud, "acme")) == (2, [])


def test_without_an_input_a_run_is_given_its_tick(app, cloud, report, fired, either_way):
    assert app.schedules.put("s", "report", cron=HOURLY).input is None
    cloud.advance("1h")
    assert fired() == [("01:00", datetime(2030, 1, 1, 1, tzinfo=UTC))]


def test_an_input_keeps_its_type(app, cloud):
    @app.workflow("typed")
    def typed(step, request: Request):
        return request.pages

    app.schedules.put("s", typed, cron=HOURLY, input=Request("acme", 3))
    reader = app.workflow("reader")(lambda step, _: step.run("get", app.schedules.get, "s").input).trigger()
    cloud.advance("1h")
    assert app.schedules.get("s").input == Request("acme", 3)
    assert [run.output for run in app.runs.list("typed")] == [3]
    assert app.runs.wait(reader.id) == {"customer": "acme", "pages": 3}


@pytest.mark.parametrize(
    ("wrong", "says"),
    [
        ({"cron": "hourly"}, "five fields"),
        ({"cron": None}, "five fields"),
        ({"cron": "61 * * * *"}, "minute"),
        ({"cron": "0 0 30 2 *"}, "day-of-month"),
        ({"cron": "0 0 */20 2 1#2"}, "no date fits"),
        ({"cron": "0," * 600 + "0 * * * *"}, "1,000 characters"),
        ({"timezone": "Mars/Olympus"}, "not a time zone"),
        ({"timezone": None}, "not a time zone"),
        ({"id": ""}, "empty"),
        ({"id": 7}, "not text"),
        ({"id": "x" * 201}, "201 characters"),
        ({"id": "a\nb"}, "control"),
        ({"id": "crux.cron.typed"}, "belong to the code"),
        ({"tags": {"a:b": "c"}}, "tags are refused"),
        ({"input": {"pages": 1}}, "customer"),
        ({"input": None}, "input of 'typed'"),
        ({"workflow": "report", "input": object()}, "input of 'report'"),
        ({"workflow": "missing"}, "no workflow named"),
        ({"workflow": print}, "not text"),
        ({"workflow": "batched"}, "batch="),
        ({"every": "1h"}, "every"),
    ],
)
def test_put_refuses_what_is_wrong_and_writes_nothing(app, cloud, report, wrong, says):
    @app.workflow("typed")
    def typed(step, request: Request): ...

    app.workflow("batched", on="e", batch=Batch(5, "1s"))(lambda step, events: None)
    with cloud.record() as requests, pytest.raises(CruxError, match=says):
        app.schedules.put(**{"id": "s", "workflow": typed, "cron": HOURLY, "input": Request("x" * 70_000)} | wrong)
    assert requests == []


def test_list_is_in_order_and_filters_by_workflow_and_tags(app, cloud, report):
    other = app.workflow("other", cron=HOURLY, tags=lambda name: {"tenant": str(name)})(lambda step, _: None)
    cloud.drain()
    app.schedules.put("é #2", report, cron=HOURLY, tags={"tenant": "a", "plan": "pro"})
    app.schedules.put("b", other, cron=HOURLY, input="a")
    app.schedules.put("a", report, cron=HOURLY, tags={"tenant": "b", "plan": "pro"})

    def ids(*workflow, **tags):
        return [each.id for each in app.schedules.list(*workflow, tags=tags)]

    assert ids() == ["a", "b", "crux.cron.other", "é #2"]
    assert (ids(report), ids("other"), ids("none")) == (["a", "é #2"], ["b", "crux.cron.other"], [])
    assert (ids(tenant="a"), ids(tenant="a", plan="pro"), ids(other, tenant="a")) == (["b", "é #2"], ["é #2"], ["b"])
    app.schedules.put("a", other, cron=HOURLY, input="c")
    assert (ids(report), ids(plan="pro"), ids(tenant="c")) == (["é #2"], ["é #2"], ["a"])


@pytest.mark.slow
def test_list_reads_a_page_at_a_time(app, cloud, report):
    ids = [f"{number:03}" for number in range(450)]
    for id_ in ids:
        app.schedules.put(id_, report, cron=HOURLY, tags={"plan": "pro", "odd": int(id_) % 2})
    assert [each.id for each in app.schedules.list()] == ids
    assert [each.id for each in app.schedules.list(tags={"plan": "pro", "odd": 1})] == ids[1::2]
    with cloud.record() as requests:
        next(app.schedules.list())
    assert sum(request.operation == "BatchGetItem" for request in requests) == 1


def test_steps_and_async_code_may_put_and_delete_but_a_body_may_not(app, cloud, report, fired):
    async def put(id_):
        return app.schedules.put(id_, report, cron=HOURLY, input=id_)

    @app.workflow("sign-up")
    async def sign_up(step, _):
        kept = await step.run("put", put, "kept")
        await step.run("put another", put, "deleted")
        return kept.next_at.hour, await step.run("delete", app.schedules.delete, "deleted")

    careless = app.workflow("careless")(lambda step, _: app.schedules.put("s", report, cron=HOURLY))
    runs = [sign_up.trigger(), careless.trigger()]
    asyncio.run(put("outside"))
    cloud.advance("1h")
    assert app.runs.wait(runs[0].id) == (1, True)
    assert "would repeat on every replay" in app.runs.get(runs[1].id).error.message
    assert sorted(fired()[2:]) == [("01:00", "kept"), ("01:00", "outside")]


def test_each_run_has_its_own_copy_of_a_large_input(app, local_cloud, report, either_way):
    cloud = local_cloud(app, parameters={"RetentionDays": "1"}, start=datetime(2030, 1, 1, 12, tzinfo=UTC))
    app.schedules.put("s", report, cron="0 0 */3 * *", input="old" * 30_000)
    app.schedules.put("s", report, cron="0 0 */3 * *", input="new" * 30_000)
    assert traces_of(cloud, "oldold") == []
    cloud.advance("5d")
    for _ in range(3):
        cloud.skip("1h")
        cloud.invoke("sweeper", {})
    assert list(app.runs.list()) == []
    cloud.advance("1d")
    assert [run.output for run in app.runs.list()] == [app.schedules.get("s").input] == ["new" * 30_000]
    app.schedules.delete("s")
    assert next(app.runs.list()).input == "new" * 30_000
    assert boto3.client("s3").list_objects_v2(Bucket=cloud.bucket_name, Prefix="values/schedule")["KeyCount"] == 0


def test_putting_the_same_schedule_again_writes_nothing(app, cloud, report):
    app.schedules.put("s", report, cron=HOURLY, input="a", tags={"n": 1})
    with cloud.record() as requests:
        app.schedules.put("s", report, cron=HOURLY, input="a", tags={"n": 1})
    assert writes(requests) == []


@pytest.mark.parametrize("exists", [False, True])
def test_two_puts_at_once_leave_one(app, cloud, report, fired, exists):
    def put(name):
        app.schedules.put("s", report, cron=HOURLY, input=name * 70_000, tags={"by": name})

    if exists:
        put("x")
    with failing(cloud, "TransactWriteItems", lambda _, send: put("y") or send()):
        put("z")
    assert [each.tags for each in app.schedules.list()] == [{"by": "z"}]
    assert (len(items(cloud, "tag")), traces_of(cloud, "xxx"), traces_of(cloud, "yyy")) == (1, [], [])
    cloud.advance("1h")
    assert fired() == [("01:00", "z" * 70_000)]


def test_a_put_and_a_delete_whose_answers_are_lost_count_once(app, cloud, report):
    app.schedules.put("s", report, cron=HOURLY, input="x" * 70_000)
    with failing(cloud, "PutItem", answer_lost):
        app.schedules.put("s", report, cron=HOURLY, input="y" * 70_000)
    assert (app.schedules.get("s").input, traces_of(cloud, "xxx")) == ("y" * 70_000, [])
    with failing(cloud, "PutItem", answer_lost):
        assert app.schedules.delete("s")
    assert traces_of(cloud, "yyy") == []


def test_a_try_of_put_that_lands_late_brings_no_deleted_schedule_back(app, cloud, report, fired):
    held = []

    def hold(request, _send):
        held.append(request.params)
        return request.fail("InternalServerError", status=500)

    with failing(cloud, "PutItem", hold):
        app.schedules.put("s", report, cron=HOURLY)
    app.schedules.delete("s")
    cloud.advance("50s")
    with pytest.raises(Exception, match="ConditionalCheckFailed"):
        boto3.client("dynamodb").put_item(**held[0])
    cloud.advance("1h")
    assert (fired(), items(cloud, "schedule")) == ([], [])


def test_a_schedule_of_cron_belongs_to_the_code(app, cloud):
    app.workflow("nightly", cron="0 0 * * *")(lambda step, _: None)
    cloud.drain()
    assert app.schedules.get("crux.cron.nightly").is_declared
    with pytest.raises(ConfigError, match="change its workflow and deploy"):
        app.schedules.delete("crux.cron.nightly")
