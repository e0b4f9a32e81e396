"""Declaring a workflow, triggering a run and getting its output."""

from datetime import timedelta

import pytest
from pydantic import BaseModel

from crux_cloud import ConfigError, RunError, SignalError
from tests.support import answer_lost, failing, items
from tests.workflows.support import statuses


def test_a_run_goes_from_queued_to_completed(app, cloud):
    statuses = []

    @app.workflow("w", version=3)
    def body(step, given):
        statuses.append(app.runs.get(step.run_id).status)
        step.sleep("nap", 1)
        return (given, step.version)

    run = body.trigger({"a": 1})
    assert run == app.runs.get(run.id)
    assert (run.status, run.workflow, run.input, run.created_at) == ("queued", "w", {"a": 1}, cloud.now)
    cloud.drain()
    assert app.runs.get(run.id).status == "waiting"
    cloud.advance(1)
    assert app.runs.wait(run.id) == ({"a": 1}, 3)
    assert statuses == ["running", "running"]


def test_a_repeated_key_gives_the_same_run(app, cloud, collect):
    run = collect.trigger({"a": 1, "b": 2}, idempotency_key="k")
    assert collect.trigger({"b": 2, "a": 1}, idempotency_key="k").id == run.id
    with pytest.raises(SignalError) as refusal:
        collect.trigger({}, idempotency_key="k")
    assert refusal.value.code == "idempotency_conflict"
    assert len(list(app.runs.list())) == 1


def test_a_trigger_whose_answer_is_lost_starts_one_run(app, cloud, collect):
    with failing(cloud, "PutItem", answer_lost):
        run = collect.trigger("a")
    assert [found.id for found in app.runs.list()] == [run.id]


def test_an_annotated_input_is_validated_at_the_trigger(app, cloud):
    class Order(BaseModel):
        amount: int

    @app.workflow("w")
    def body(step, order: Order):
        return order.amount + 1

    with pytest.raises(SignalError, match="amount"):
        body.trigger({"amount": "many"})
    run = body.trigger({"amount": "41"})
    cloud.drain()
    assert (run.input, app.runs.wait(run.id)) == (Order(amount=41), 42)


def test_the_run_item_stays_within_one_write_unit(app, cloud, collect):
    run = collect.trigger("x" * 5000)
    cloud.advance("1h")
    (item,) = items(cloud, "run")
    assert sum(len(name) + len(str(*value.values())) for name, value in item.items()) < 1024
    assert app.runs.get(run.id).input == "x" * 5000


def test_waiting_for_a_run_raises_if_it_gives_no_output(app, cloud):
    run = app.workflow("w")(lambda step, _: 1 / 0).trigger()
    with pytest.raises(RunError, match="still queued") as timeout:
        app.runs.wait(run.id, timeout=timedelta(0))
    cloud.drain()
    with pytest.raises(RunError, match="ZeroDivisionError") as failure:
        app.runs.wait(run.id)
    with pytest.raises(RunError, match="no run") as missing:
        app.runs.wait("unknown")
    assert [error.value.code for error in (timeout, failure, missing)] == ["timeout", "run_failed", "not_found"]


def test_bad_arguments_are_refused(app, cloud):
    with cloud.record() as requests:
        with pytest.raises(RunError, match="empty"):
            app.runs.get("")
        with pytest.raises(ConfigError, match="not a status"):
            app.runs.list(status="done")
        assert app.runs.get("unknown") is None
    assert requests == []


def test_bad_declarations_are_refused(app):
    async def generator(step, _):
        yield

    app.workflow("w")(lambda step, _: None)
    for name, options, fn, cause in [
        ("w", {}, lambda step, _: None, "already a workflow"),
        ("", {}, lambda step, _: None, "empty"),
        ("x", {"retries": "2"}, lambda step, _: None, "retries"),
        ("x", {"on": []}, lambda step, _: None, "empty"),
        ("x", {}, lambda step: None, r"\(step, input\)"),
        ("x", {}, generator, "generator"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            app.workflow(name, **options)(fn)


@pytest.mark.parametrize("delay", ["90s", "3d"])
def test_a_delayed_run_starts_on_time(app, cloud, delay):
    run = app.workflow("w")(lambda step, _: step.now("start")).trigger(delay=delay)
    cloud.advance("1m")
    assert [run.status, *statuses(app, run)] == ["queued", "queued"]
    cloud.advance("3d")
    assert app.runs.wait(run.id) - run.created_at == {"90s": timedelta(seconds=90), "3d": timedelta(days=3)}[delay]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cron": "61 * * * *"}, "minute"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "* * * * *", "timezone": "Mars/Olympus"}, "not a time zone"),
        ({"on_conflict": "queue"}, "needs a key="),
        ({"key": "id"}, "must be a function"),
    ],
)
def test_bad_options_are_refused(app, options, cause):
    with pytest.raises(ConfigError, match=cause):
        app.workflow("w", **options)(lambda step, _: None)


# So that users' tests on a local cloud come out the same each time.
def test_without_faults_runs_start_in_the_order_of_their_triggers(app, cloud):
    started = []
    workflow = app.workflow("w")(lambda step, number: step.run("note", started.append, number))
    for number in range(100):
        workflow.trigger(number)
    cloud.drain()
    assert started == list(range(100))
