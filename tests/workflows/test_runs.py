from datetime import timedelta

import pytest
from pydantic import BaseModel

from crux_cloud import App, ConfigError, RunError, SignalError
from tests.support import answer_lost, failing, items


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


def test_runs_are_listed_newest_first_by_workflow_and_status(app, cloud, collect):
    divide = app.workflow("divide")(lambda step, n: 1 / n)
    ids = [divide.trigger(n % 3).id for n in range(450)] + [collect.trigger("a").id]
    cloud.drain()

    def listed(**filters):
        return [run.id for run in app.runs.list(**filters)]

    assert listed() == ids[::-1]
    assert listed(workflow="collect") == listed(status="waiting") == ids[-1:]
    assert listed(status="failed") == ids[:450:3][::-1]
    assert len(listed(workflow="divide", status="completed")) == 300
    assert listed(workflow="divide", status="waiting") == []


def test_runs_are_listed_without_the_apps_code(app, cloud, collect):
    run = collect.trigger("a")
    cloud.advance("1h")
    assert [found.id for found in App("observer").runs.list()] == [run.id]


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
