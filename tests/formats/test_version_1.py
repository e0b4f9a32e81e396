"""Every release must open format version 1. If one of these fails, mend the engine, and never the dump."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import boto3
import pytest

from crux_cloud import SignalError
from crux_cloud._store.dynamodb.items import FORMAT_VERSION
from tests.formats import dumps
from tests.formats.v1 import make
from tests.formats.v1.app import TAGGED, build
from tests.support import items

DUMP = json.loads(make.DUMP.read_text())
RUNS, EVENTS = DUMP["facts"]["runs"], DUMP["facts"]["events"]
BEGAN = datetime(2029, 12, 31, 23, 59, tzinfo=UTC)
OUTPUTS = {
    "abandoned": ["before-death", "after-death"],
    "branches": ["branch", ["now"], "late-branch"],
    "completed": ["done", "plain-done"],
    "delayed": ["delayed", "plain-delayed"],
    "failed": ["before-failed", "failed"],
    "fanned_out": {"key": "c"},
    "judging": "big",
    "keyed": "k",
    "large": [True, True, True],
    "long_sleep": ["before-10d", BEGAN, "after-10d"],
    "looping": [1, 2, 3],
    "matching": {"key": "a"},
    "parent": "child",
    "queued": ["queued " * 50, "plain-queued "],
    "retrying": ["before-retrying", "retrying"],
    "several": "rejected",
    "short_sleep": ["before-5m", BEGAN, "after-5m"],
    "timing_out": None,
    "triggered": [{"n": 1}, "triggered"],
    "typed": [
        "Invoice(id='i', total=Decimal('1.00'))",
        "Invoice(id='m', total=Decimal('2.50'))",
        "Point(x=1)",
        TAGGED,
        "announced",
        "paid",
    ],
    "woken": {"key": "d"},
}


@pytest.fixture
def world():
    return build(mended=True)


@pytest.fixture
def cloud(world, local_cloud):
    cloud = local_cloud(world.app, start=datetime.fromisoformat(DUMP["at"]) + timedelta(seconds=1))
    dumps.load(cloud, DUMP)
    return cloud


def test_the_dump_holds_each_kind_of_item_and_of_run():
    runs = {item["pk"]["S"].removeprefix("run#"): item for item in DUMP["items"] if item["kind"]["S"] == "run"}
    assert {item["v"]["N"] for item in DUMP["items"]} == {"1"}
    assert len({item["kind"]["S"] for item in DUMP["items"]}) == 14
    assert {run["status"]["S"] for run in runs.values()} == {
        *("queued", "running", "waiting", "completed", "failed", "cancelled")
    }
    assert "closing" in runs[RUNS["closing"]]
    assert "lease" in runs[RUNS["abandoned"]]
    assert [run["status"]["S"] for run in runs.values() if run["workflow"]["S"].startswith("crux.")] == ["queued"]


def test_every_run_finishes_and_no_recorded_step_runs_again(world, cloud):
    app = world.app
    rival = world.keyed.trigger("k")
    cloud.advance("1h")
    assert app.runs.get(rival.id).status == "skipped"
    assert app.runs.get(RUNS["fanned_out"]).status == "completed"

    app.runs.retry(RUNS["failed"])
    assert app.emit("matched", {"key": "a"}).woken == 1
    for name, payload in (("tick", 2), ("tick", 3), ("rejected", {"key": 1}), ("withdrawn", None), ("go", "now")):
        app.emit(name, payload)
    world.invoiced.publish({"id": "big", "total": "500"})
    cloud.advance("32d")

    runs = {name: app.runs.get(run_id) for name, run_id in RUNS.items()}
    assert {name: run.output for name, run in runs.items() if run.status == "completed"} == OUTPUTS
    assert (runs["cancellable"].status, runs["closing"].status) == ("cancelled", "cancelled")
    assert [run.input for run in app.runs.list("keyed", "cancelled")] == ["orphan"]
    assert runs["delayed"].finished_at == BEGAN + timedelta(hours=3)
    assert runs["timing_out"].finished_at == BEGAN + timedelta(days=2)
    assert runs["long_sleep"].finished_at == BEGAN + timedelta(days=10)
    assert [run.output.month for run in app.runs.list("monthly")] == [2, 1]
    assert Counter(world.ran) == Counter(
        [
            *("after-10d", "after-5m", "after-death", "failed", "late-branch"),
            *("plain-delayed", "plain-queued ", "retrying", "triggered"),
        ]
    )
    assert (len(list(app.events.list("announced"))), len(world.order.history("o-2"))) == (1, 1)
    pending = [item["pk"]["S"] for item in items(cloud) if item["kind"]["S"] == "waiter" or "due_at" in item]
    assert pending == ["schedule#crux.cron.monthly"]


def test_keys_replay_and_events_read_back(world, cloud):
    app, payload = world.app, {"é": [None], "a": 1.0}
    plain = app.emit("noted", payload, idempotency_key="note-1")
    typed = world.invoiced.publish({"id": "keyed", "total": "7.5"}, idempotency_key="invoice-1")
    assert [(each.id, each.duplicate) for each in (plain, typed)] == [(EVENTS["plain"], True), (EVENTS["typed"], True)]
    assert [event.payload for event in app.events.list("noted")] == [payload]
    assert world.plain.trigger("done", idempotency_key="start-1").id == RUNS["completed"]
    with pytest.raises(SignalError, match="different data"):
        app.emit("noted", {}, idempotency_key="note-1")


def test_a_machine_goes_on(world, cloud):
    assert world.order.send("o-1", "SHIP").from_state == "paid"
    assert world.order.send("o-1", "PAY", idempotency_key="pay-1").to_state == "paid"
    assert [each.to_state for each in world.order.history("o-1")] == ["sent", "paid"]


def test_an_api_key_keeps_its_rights(world, local_cloud):
    cloud = local_cloud(world.app, start=datetime.fromisoformat(DUMP["at"]), parameters={"Auth": "ApiKey"})
    dumps.load(cloud, DUMP)
    headers = {"authorization": f"Bearer {DUMP['facts']['api_key']}"}
    answers = [cloud.http("POST", f"/events/{name}", headers=headers, signed=False) for name in ("go", "tick")]
    assert [answer.status_code for answer in answers] == [202, 403]


def test_the_dump_is_never_made_again():
    with pytest.raises(SystemExit, match="never be made again"):
        make.main()


def test_the_present_format_has_a_dump():
    assert (make.DUMP.parents[1] / f"v{FORMAT_VERSION}/dump.json").exists()


def test_a_migration_lists_its_instances_and_the_names_that_it_had_not_noted(world, cloud):
    name = {"pk": {"S": "catalog#events"}, "sk": {"S": "noted"}}
    boto3.client("dynamodb").delete_item(TableName=cloud.table_name, Key=name)
    for _ in range(2):
        cloud.deploy(world.app)
        cloud.invoke("sweeper", {})
        cloud.drain()

    stored = sorted((item["id"]["S"], item["state"]["S"]) for item in DUMP["items"] if item["kind"]["S"] == "machine")
    assert [(each.id, each.state) for each in world.order.list()] == stored
    assert next(world.order.list("paid")).since == world.order.history("o-1")[0].at
    assert name["sk"] in [item["sk"] for item in items(cloud, "name")]
    assert len(list(world.app.runs.list("crux.migration", "completed"))) == 1


def test_an_instance_that_the_release_moves_after_the_migration_is_listed_too(world, cloud):
    key = {"pk": {"S": "machine#order/o-1"}, "sk": {"S": "state"}}
    change = {"UpdateExpression": "SET #s = :s", "ExpressionAttributeNames": {"#s": "state"}}
    cloud.advance("1h")
    boto3.client("dynamodb").update_item(
        TableName=cloud.table_name, Key=key, ExpressionAttributeValues={":s": {"S": "sent"}}, **change
    )
    cloud.drain()
    assert "o-1" in [each.id for each in world.order.list("sent")]


def test_its_events_and_runs_are_erased(world, cloud):
    cloud.advance("1h")
    jobs = [world.app.erase("noted", match={"a": 1}), world.app.runs.erase(RUNS["completed"])]
    cloud.drain()
    assert ([world.app.runs.wait(job.id)["live"] for job in jobs], world.app.runs.wait(RUNS["completed"])) == (
        [0, 0],
        "erased",
    )
    assert world.app.events.get(EVENTS["plain"]).payload == "erased"
