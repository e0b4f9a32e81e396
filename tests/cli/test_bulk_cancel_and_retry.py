"""Cancelling and retrying many runs starts no step by mistake, and is counted truly."""

import asyncio
import itertools
import json
from contextlib import nullcontext

import pytest
from click.testing import CliRunner

from crux_cloud import Batch
from crux_cloud.cli._main import crux as main
from crux_cloud.operations import Operator
from tests.support import answer_lost, as_deployed


@pytest.fixture
def crux(cloud, monkeypatch):
    """The stack does all that it can between one call of a command's and the next."""

    def slowly(operation):
        def call(*arguments, **keywords):
            result = operation(*arguments, **keywords)
            cloud.drain()
            return result

        return call

    for name in ("select", "begin_cancel", "cancel", "retry"):
        monkeypatch.setattr(Operator, name, slowly(getattr(Operator, name)))

    def run(*arguments, exits=0):
        cloud.invoke("sweeper", {})  # It publishes the names that the app declares.
        result = CliRunner().invoke(main, [*arguments, "--stack", "shop"], catch_exceptions=False)
        assert result.exit_code == exits, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    with as_deployed(cloud):
        yield run


@pytest.fixture
def started():
    return []


@pytest.fixture
def body(started):
    def body(step, _):
        step.run("begin", started.append, step.run_id)
        step.sleep("nap", "1d")

    return body


@pytest.mark.parametrize("held_by", ["limit", "key", "a child's limit"])
def test_no_run_starts_with_the_slot_of_a_newer_one_that_was_cancelled(app, cloud, crux, body, started, held_by):
    options = {"key": str, "on_conflict": "queue"} if held_by == "key" else {"limit": app.limit("l", concurrency=1)}
    held = app.workflow("held", **options)(body)

    @app.workflow("parent")
    def parent(step, delay):
        step.sleep("first", delay)
        step.invoke("c", held)

    for minutes in (5, 4, 3, 2, 1):
        if held_by == "a child's limit":
            parent.trigger(f"{minutes}m")
        else:
            held.trigger(delay=f"{minutes}m")
    cloud.advance("6m")
    workflow = "parent" if held_by == "a child's limit" else "held"
    result = crux("runs", "cancel", "--workflow", workflow, "--yes", "--json")
    assert (len(result["cancelled"]), result["refused"], len(started)) == (5, [], 1)
    assert all(run.status == "cancelled" and run.finished_at for run in app.runs.list())


def test_runs_whose_canceller_died_between_its_passes_end_and_hand_on_their_slots(app, cloud, operator, body, started):
    workflow = app.workflow("w", limit=app.limit("l", concurrency=1))(body)
    holder = workflow.trigger()
    cloud.drain()
    spared = workflow.trigger()
    operator.begin_cancel(holder.id)
    cloud.advance("9m")
    assert started == [holder.id]
    cloud.advance("2m")
    assert started == [holder.id, spared.id]
    assert app.runs.get(holder.id).status == "cancelled"


def test_a_parents_children_are_all_told_before_any_can_hand_on_its_slot(app, cloud, body, started):
    child = app.workflow("child", limit=app.limit("l", concurrency=1))(body)
    parent = app.workflow("parent")(lambda step, _: step.all("all", [lambda step: step.invoke("c", child)] * 4))
    run, moments = parent.trigger(), []
    cloud.drain()

    def look_after_each_write(request, send):
        answer = send()
        if request.operation in ("UpdateItem", "TransactWriteItems"):
            moments.append(list(app.runs.list("child")))
        return answer

    with cloud.intercept(look_after_each_write):
        assert app.runs.cancel(run.id) == 5
    once_one_has_ended = [children for children in moments if any(each.finished_at for each in children)]
    assert {each.status for children in once_one_has_ended for each in children} == {"cancelled"}
    cloud.drain()
    assert len(started) == 1


@pytest.mark.parametrize("by_a_filter", [True, False])
def test_a_child_that_its_parent_takes_along_counts_and_is_acted_on_once(app, cloud, crux, by_a_filter):
    attempts = []

    @app.workflow("child", retries=0)
    def child(step, _):
        step.run("s", lambda: attempts.append(1) or int("no number" if len(attempts) < 3 else "1"))
        step.sleep("nap", "1d")

    app.workflow("parent")(lambda step, _: step.invoke("c", child)).trigger()
    cloud.drain()
    ids = sorted(run.id for run in app.runs.list())
    for total in (2, 3):
        result = crux("runs", "retry", *(["--all"] if by_a_filter else reversed(ids)), "--json")
        assert (result, len(attempts)) == ({"retried": ids, "refused": []}, total)
    result = crux("runs", "cancel", *(["--status", "waiting", "--yes"] if by_a_filter else ids), "--json")
    assert result == {"cancelled": ids, "refused": []}


def test_the_commands_tell_of_batches_timers_and_failed_subscribers(app, cloud, crux):
    app.workflow("digest", on="e", batch=Batch(10, "1d"))(lambda step, events: None)
    app.subscriber("audit", on="e")(lambda event: int("no ledger"))
    app.machine("cart", initial="a", states={"a": {"on": {"END": "b"}, "after": {"3d": "END"}}, "b": {}}).create("c")
    event = app.emit("e")
    assert "collected for digest" in crux("emit", "e", "null")
    cloud.advance("1h")
    (run,) = app.runs.list("digest")
    assert "Events in its batch so far: 2. It closes at" in crux("runs", "show", run.id)
    shown = crux("events", "show", event.id)
    assert (run.id in shown, "no ledger" in shown, "started no run" in shown) == (True, True, False)
    assert "sends END at" in crux("machines", "show", "cart", "c")
    assert "New runs will take those events over" in crux("runs", "cancel", "--workflow", "digest", "--yes")
    assert "crux emit e" in crux("runs", "start", "digest")


def test_only_a_cancel_of_failed_runs_takes_those_that_a_bug_has_left(app, cloud, crux):
    refunded = []
    nap = app.workflow("nap")(lambda step, _: step.sleep("nap", "1d"))

    @app.workflow("order", retries=0)
    async def order(step, has_a_bug):
        async def fail():
            await step.sleep("moment", "1s")
            raise KeyError if has_a_bug else ValueError

        await step.run("charge", lambda: has_a_bug, undo=refunded.append)
        await asyncio.gather(step.invoke("c", nap), fail())

    left, declined = order.trigger(True), order.trigger(False)
    cloud.advance("1m")
    shown = crux("runs", "show", left.id)
    assert "Not undone until the run is cancelled: charge" in shown
    assert f"A cancel undoes charge and cancels 1 child. To give the run up: crux runs cancel {left.id}" in shown
    assert f"crux runs retry {left.id}" in shown
    assert "Not undone until the run is cancelled: charge" in crux("runs", "list")
    assert crux("runs", "cancel", "--workflow", "order", "--yes", "--json")["cancelled"] == []
    assert "nothing left to undo" in crux("runs", "cancel", declined.id, exits=1)

    assert "A cancel undoes charge (1) and cancels 1 child." in crux("runs", "cancel", "--status", "failed", "--yes")
    assert refunded == [False, True]
    assert [run.status for run in app.runs.list("nap")] == ["cancelled", "cancelled"]
    assert app.runs.get(declined.id).status == "failed"


def test_a_retry_is_offered_after_the_bodys_own_undo(app, cloud, crux):
    @app.workflow("w")
    def body(step, _):
        step.run("charge", int, undo=str)
        step.undo("give up")
        raise KeyError

    run = body.trigger()
    cloud.drain()
    assert f"crux runs retry {run.id}" in crux("runs", "show", run.id)


@pytest.mark.parametrize("operation", ["begin_cancel", "cancel"])
@pytest.mark.parametrize("lost", [1, 2, 3])
def test_a_lost_answer_in_either_pass_changes_nothing(app, cloud, operator, body, operation, lost):
    child = app.workflow("child")(body)
    run = app.workflow("parent")(lambda step, _: step.all("all", [lambda step: step.invoke("c", child)] * 2)).trigger()
    cloud.drain()
    updates = itertools.count(1)

    def lose_one(request, send):
        is_lost = request.operation == "UpdateItem" and next(updates) == lost
        return answer_lost(request, send) if is_lost else send()

    for each in ("begin_cancel", "cancel"):
        with cloud.intercept(lose_one) if each == operation else nullcontext():
            getattr(operator, each)(run.id)
        cloud.drain()
    assert next(updates) > lost
    runs = [*app.runs.list("parent"), *app.runs.list("child")]
    assert [(each.status, bool(each.finished_at)) for each in runs] == [("cancelled", True)] * 3
