"""A slot is never left with a holder that doesn't use it."""

import asyncio
from contextlib import suppress
from datetime import timedelta

import boto3
import pytest
from botocore.exceptions import ClientError

from crux_cloud import App
from tests.flow.interference import is_a_wake_up, wake_ups_lost
from tests.support import Crash, answer_lost, crash, items, kill_worker, relay, through_deaths, work


def one_slot(app, limit, started):
    """A workflow whose run holds the slot until its event, and one whose step needs it."""
    holder = app.workflow("holder", limit=limit)(lambda step, _: step.wait_for_event("end", "end") and None)
    return holder, app.workflow("w")(lambda step, name: step.run("s", started.append, name, limit=limit))


def test_a_claim_that_comes_late_does_not_take_the_grant_of_a_slot(app, cloud):
    """The late claim would give the worker its lease back, and the repeat of its release would then succeed."""
    started, claims, releases = [], [], []
    holder, workflow = one_slot(app, app.limit("l", concurrency=1), started)
    holder.trigger()
    cloud.drain()
    run = workflow.trigger("called")

    def interfere(request, send):
        is_of_the_run = request.params.get("Key", {}).get("pk") == {"S": f"run#{run.id}"}
        change = request.params.get("UpdateExpression", "") if is_of_the_run else ""
        if "#lease = :new_lease" in change:
            claims.append(send)
        if "#suspended_at = :new" not in change or releases:
            return send()
        releases.append(answer_lost(request, send))
        app.emit("end")
        relay(cloud)
        work(cloud)
        claims[0]()
        return releases[0]

    with cloud.intercept(interfere):
        cloud.drain()
    assert started == ["called"]


def test_a_grant_that_is_cut_short_is_finished_though_an_older_ticket_has_come_in_front(app, cloud):
    started, late = [], []
    limit = app.limit("l", concurrency=1)

    def work_on(name):
        if name == "first" and not started:
            runs.append(workflow.trigger("second"))
            relay(cloud)
            work(cloud)
        started.append(name)

    workflow = app.workflow("w")(lambda step, name: step.run("s", work_on, name, limit=limit))
    blocker = app.workflow("blocker", limit=limit)(lambda step, _: step.sleep("nap", "1s"))

    def interfere(request, send):
        if not late and request.params.get("Item", {}).get("sk", {}).get("S", "").startswith("w#"):
            late.append(send)
        if len(runs) == 2 and is_a_wake_up(request, runs[1]) and len(late) == 1:
            late.append(late[0]())  # The first step's ticket is put again, after it has left the wait queue.
            crash()
        return send()

    blocker.trigger()
    cloud.drain()
    runs = [workflow.trigger("first")]
    with cloud.intercept(interfere):
        with pytest.raises(Crash):
            cloud.advance("2s")
        through_deaths(cloud, timedelta(minutes=6))  # Before any audit.
    assert started == ["first", "second", "first"]


def version(started, level, *, timeout=None, **settings):
    app = App("test")
    limits = [app.limit(name, **each) for name, each in settings.items()]

    def body(step, name):
        step.run("s", started.append, name, limit=limits if level == "step" else None)

    blocker = app.workflow("blocker", limit=limits[-1])(lambda step, _: step.sleep("nap", "50m"))
    return app, blocker, app.workflow("w", limit=limits if level == "run" else None, timeout=timeout)(body)


@pytest.mark.parametrize("level", ["run", "step"])
@pytest.mark.parametrize(("followers", "timeout"), [(0, "30d"), (2, None)])
@pytest.mark.parametrize(
    "limits",
    [{"a": {"concurrency": 1}}, {"a": {"rate": "1/20m"}}, {"a": {"concurrency": 1, "rate": "1/20m"}}],
    ids=["slots", "rate", "both"],
)
def test_the_audit_wakes_a_holder_that_never_heard_of_its_grant(local_cloud, level, followers, timeout, limits):
    started = []
    app, blocker, workflow = version(started, level, timeout=timeout, **limits)
    cloud = local_cloud(app)
    blocker.trigger()
    cloud.drain()
    runs = [workflow.trigger(number) for number in range(2 + followers)]
    with wake_ups_lost(cloud, runs[1]):
        cloud.advance("80m")
    assert started == [0]
    cloud.advance("1h")
    assert (sorted(started), items(cloud, "ticket")) == (list(range(2 + followers)), [])


def test_the_audit_leaves_alone_those_who_have_a_reason_to_hold_a_slot(app, cloud, tickets):
    tenants, shared, slow = app.limit("t", concurrency=1), app.limit("s", concurrency=1), app.limit("r", rate="1/1d")
    limited = app.workflow("limited", limit=[tenants.per(str), shared])(lambda step, _: step.sleep("nap", "1d"))
    stepping = app.workflow("stepping")(lambda step, _: step.run("s", int, limit=[tenants.per("c"), shared]))
    paced = app.workflow("paced", limit=slow)(lambda step, _: None)
    queued = app.workflow("queued", key=str, on_conflict="queue")(lambda step, _: None)
    for workflow, given in [(limited, "a"), (limited, "b"), (stepping, None), *[(paced, None)] * 3]:
        workflow.trigger(given)
    queued.trigger(delay="1d")
    queued.trigger()
    cloud.advance("1m")
    before = tickets()
    with cloud.record() as requests:
        cloud.advance("2h")
    assert (tickets(), [each for each in requests if each.function == "worker"]) == (before, [])


def test_the_audit_takes_a_slot_back_from_a_step_that_the_code_no_longer_comes_to(local_cloud):
    def build(has_the_task):
        app = App("test")
        limit = app.limit("l", concurrency=1)
        holder, workflow = one_slot(app, limit, started)

        @app.workflow("tasks")
        async def tasks(step, _):
            napping = asyncio.ensure_future(step.sleep("nap", "30d"))
            if has_the_task:
                await asyncio.ensure_future(step.run("s", int, limit=limit))
            await napping

        return app, holder, tasks, workflow

    started = []
    app, holder, tasks, workflow = build(True)
    cloud = local_cloud(app)
    for each in (holder, tasks, workflow):
        each.trigger("behind")
        cloud.drain()
    cloud.deploy(new := build(False)[0])
    new.emit("end")
    cloud.advance("20m")
    assert started == ["behind"]


def test_a_frozen_worker_leaves_the_ticket_with_which_its_step_is_waiting(app, cloud):
    """It thaws as the slot is free, and would take that and give it up again."""
    one = app.limit("one", concurrency=1)
    app.workflow("hold", limit=one)(lambda step, _: step.sleep("nap", "9d")).trigger()
    cloud.drain()
    run = app.workflow("call")(lambda step, _: step.run("call", int, limit=one)).trigger()
    holders = items(cloud, "ticket")

    def freeze(request, send):
        reply = send()
        if holders and request.params.get("Item", {}).get("sk", {}).get("S", "").startswith("w#"):
            holder = holders.pop()
            cloud.advance("20m")
            key = {name: holder[name] for name in ("pk", "sk")}
            boto3.client("dynamodb").delete_item(TableName=cloud.table_name, Key=key)
        return reply

    with cloud.intercept(freeze):
        cloud.drain()
    cloud.advance("1d")
    assert (holders, app.runs.get(run.id).status) == ([], "completed")


def test_a_frozen_worker_that_turns_back_leaves_the_slot_on_which_its_run_has_since_started(app, cloud):
    first, second = app.limit("first", concurrency=1), app.limit("second", concurrency=1)
    started, frozen = [], []

    def body(step, name):
        step.run("start", started.append, name)
        step.wait_for_event("end", f"end.{name}")

    def freeze_as_it_frees_a_slot(request, send):
        if "Delete" in f"{request.operation} {request.params}" and "'h#" in str(request.params) and not frozen:
            frozen.append(request)
            app.emit("end.blocker")
            cloud.advance("20m")
        return send()

    app.workflow("blocker", limit=second)(body).trigger("blocker")
    cloud.drain()
    app.workflow("both", limit=[first, second])(body).trigger("both")
    with cloud.intercept(freeze_as_it_frees_a_slot):
        cloud.drain()
    app.workflow("later", limit=first)(body).trigger("later")
    cloud.advance("1h")
    assert frozen
    assert started == ["blocker", "both"]
    app.emit("end.both")
    cloud.drain()
    assert started == ["blocker", "both", "later"]


def test_a_worker_that_was_frozen_in_an_attempt_does_not_free_the_slot_of_the_next(app, cloud):
    one, releases, holders = app.limit("one", concurrency=1), [], []

    def held():
        return [each for each in items(cloud, "ticket") if each["sk"]["S"].startswith("h#")]

    def call():
        if releases:
            with suppress(ClientError):
                releases[0]()
            holders.append(len(held()))

    def freeze_as_it_frees_the_slot(request, send):
        if request.operation == "DeleteItem" and "'h#" in str(request.params) and not releases:
            releases.append(send)
            kill_worker()
        return send()

    run = app.workflow("call")(lambda step, _: step.run("call", call, limit=one)).trigger()
    with cloud.intercept(freeze_as_it_frees_the_slot), pytest.raises(Crash):
        cloud.drain()
    cloud.advance("1h")
    assert (holders, held(), app.runs.get(run.id).status) == ([1], [], "completed")
