"""Workers that meet a fault, hang or are killed: how soon the run goes on, and which step is to blame."""

import asyncio
import os
import sqlite3
import threading
from contextlib import suppress
from datetime import timedelta

import pytest

from benchmarks.load import scenarios
from crux_cloud import StepError, StoreError, current_attempt
from crux_cloud.testing import Faults
from tests.support import Context, Crash, crash, failing, kill_worker, relay, through_deaths, writes


@pytest.mark.parametrize("error", [("ThrottlingException", 400), ("InternalServerError", 500)])
@pytest.mark.parametrize("seconds", [20, 200])
@pytest.mark.slow
def test_a_run_goes_on_within_half_a_minute_of_an_outage_that_begins_at_any_request(seconds, error):
    assert scenarios.after_an_outage(seconds, error) < 30


@pytest.mark.slow
def test_a_run_goes_on_soon_after_the_timeout_of_a_worker_that_is_killed_at_any_request():
    assert scenarios.after_a_kill() < 300 + 45


@pytest.mark.parametrize("good_requests", [0, 1, 3])
def test_a_worker_that_cannot_reach_the_table_hands_the_run_back(app, cloud, good_requests):
    run = app.workflow("w", retries=0)(lambda step, _: [step.run(name, str, name) for name in "ab"]).trigger()
    relay(cloud)
    seen = []

    def outage(request, send):
        seen.append(request)
        is_out = request.service == "dynamodb" and len(seen) > good_requests
        return request.fail("ThrottlingException") if is_out else send()

    with cloud.intercept(outage):
        cloud.drain()
    cloud.advance("5s")
    assert app.runs.get(run.id).output == ["a", "b"]


def test_a_message_that_comes_again_takes_no_run_from_a_live_worker(app, cloud):
    calls = []

    def deliver_again():
        calls.append(message)
        again = message | {"attributes": {"ApproximateReceiveCount": "2"}}
        return len(cloud.invoke("worker", {"Records": [again]})["batchItemFailures"])

    run = app.workflow("w")(lambda step, _: step.run("s", deliver_again)).trigger()
    (message,) = cloud.take_messages()
    cloud.invoke("worker", {"Records": [message]})
    assert (app.runs.get(run.id).output, len(calls)) == (1, 1)


def test_a_cancel_waits_for_a_dead_worker_only_until_its_timeout(app, cloud):
    run = app.workflow("w")(lambda step, _: step.run("s", kill_worker)).trigger()
    with pytest.raises(Crash):
        cloud.drain()
    app.runs.cancel(run.id)
    cloud.advance("310s")
    assert app.runs.get(run.id).finished_at


@pytest.mark.parametrize("killer", range(3))
def test_a_step_that_kills_its_worker_three_times_fails_and_its_siblings_go_on(app, local_cloud, killer):
    calls = []

    def work(number):
        calls.append(number)
        if number == killer:
            cloud._simulator.scheduler.current.invocation.dead = True
        return number

    @app.workflow("w", retries=0)
    def body(step, _):
        branches = [lambda step, n=n: step.run(f"step-{n}", work, n) for n in range(3)]
        results = step.all(
            "all", [*branches, lambda step: step.wait_for_event("w", "e", timeout="1m")], return_exceptions=True
        )
        return [[each.code, each.step] if isinstance(each, StepError) else each for each in results]

    cloud = local_cloud(app, faults=Faults.only(killer))
    run = body.trigger()
    cloud.advance("30m")
    assert app.runs.get(run.id).output == [
        *(["worker_died", f"step-{n}"] if n == killer else n for n in range(3)),
        None,
    ]
    assert calls.count(killer) == 3


def test_a_run_that_a_deadly_step_has_failed_names_it_and_can_be_retried(app, cloud):
    deaths = [kill_worker] * 5
    run = app.workflow("w")(
        lambda step, _: [step.run("a", int), step.run("b", lambda: deaths and deaths.pop()())]
    ).trigger()
    through_deaths(cloud, timedelta(minutes=16))
    error = app.runs.get(run.id).error
    assert (error.code, error.step, len(deaths), "MemorySize" in error.message) == ("worker_died", "b", 2, True)

    app.runs.retry(run.id)
    through_deaths(cloud, timedelta(minutes=16))
    assert app.runs.get(run.id).output == [0, []]


def test_deaths_in_different_steps_are_not_added_up(app, cloud):
    deaths = {name: [kill_worker] * 2 for name in "abc"}
    body = app.workflow("w")(lambda step, _: [step.run(n, lambda n=n: deaths[n] and deaths[n].pop()()) for n in "abc"])
    run = body.trigger()
    through_deaths(cloud, timedelta(hours=1))
    assert app.runs.get(run.id).output == [[], [], []]


def test_a_deadly_step_is_blamed_although_workers_keep_handing_the_run_on(app, cloud):
    stop = app.signal("e").when(lambda payload: False)
    body = app.workflow("w", cancel_on=lambda _: stop)(lambda step, _: step.run("s", kill_worker, timeout="5m"))
    run = body.trigger()
    for _ in range(6):
        through_deaths(cloud, timedelta(minutes=4))
        app.emit("e")
    assert app.runs.get(run.id).error.code == "worker_died"


def test_an_outage_after_two_deaths_is_not_a_third(app, cloud):
    deaths, calls = [kill_worker] * 2, []
    run = app.workflow("w")(
        lambda step, _: step.run("s", lambda: deaths.pop()() if deaths else calls.append(1))
    ).trigger()

    def out_after_the_first_success(request, send):
        is_out = request.service == "dynamodb" and len(calls) == 1 and cloud.now == outage.setdefault("at", cloud.now)
        return request.fail("ThrottlingException") if is_out else send()

    outage = {}
    with cloud.intercept(out_after_the_first_success):
        through_deaths(cloud, timedelta(minutes=20))
    assert (app.runs.get(run.id).status, len(calls)) == ("completed", 2)


def test_a_lasting_fault_after_a_death_still_backs_off(app, cloud):
    calls = []
    body = app.workflow("w")(
        lambda step, _: step.run("s", lambda: calls.append(1) or (calls[1:] or kill_worker()) * 50_000)
    )
    body.trigger()
    end = cloud.now + timedelta(minutes=20)
    with cloud.intercept(lambda request, send: request.fail("AccessDenied") if request.service == "s3" else send()):
        while cloud.now < end:
            with suppress(Crash, StoreError):
                cloud.advance(end - cloud.now)
    assert 3 < len(calls) < 10


def test_a_body_that_kills_every_worker_fails_only_after_hours(app, cloud):
    run = app.workflow("w")(lambda step, _: kill_worker()).trigger()
    through_deaths(cloud, timedelta(hours=9))
    run = app.runs.get(run.id)
    assert run.error.code == "stalled"
    assert timedelta(hours=6) <= run.finished_at - run.created_at < timedelta(hours=8)


@pytest.mark.parametrize(("deaths", "status"), [(7, "completed"), (8, "failed")])
def test_an_outage_uses_up_none_of_a_runs_tries(app, cloud, deaths, status):
    deaths_to_come = []

    @app.workflow("w")
    def body(step, _):
        if deaths_to_come:
            deaths_to_come.pop()
            kill_worker()
        step.run("s", lambda: "x" * 100_000)

    run = body.trigger()
    with cloud.intercept(
        lambda request, send: request.fail("InternalError", status=500) if request.service == "s3" else send()
    ):
        cloud.advance("3m")
    deaths_to_come.extend(range(deaths))
    cloud.skip("6h")
    through_deaths(cloud, timedelta(hours=6))
    assert (deaths_to_come, app.runs.get(run.id).status) == ([], status)


def test_only_a_run_whose_worker_has_died_records_its_attempts_beforehand(app, cloud):
    body = app.workflow("w")(lambda step, _: step.run("s", int))

    def crash_after_its_claim(_request, send):
        send()
        crash()

    def step_writes(requests):
        return sum(request.params.get("Item", {}).get("kind") == {"S": "step"} for request in writes(requests))

    with cloud.record() as healthy:
        body.trigger()
        cloud.drain()
    with cloud.record() as troubled:
        body.trigger()
        with failing(cloud, "UpdateItem", crash_after_its_claim, function="worker"):
            through_deaths(cloud, timedelta(minutes=6))
    assert (step_writes(healthy), step_writes(troubled)) == (1, 2)


@pytest.mark.parametrize(("takes", "error"), [("299s", None), ("20m", "TimeoutError")])
def test_a_step_that_outlasts_the_function_times_out_as_it_would_on_aws(app, cloud, takes, error):
    attempts = []
    body = app.workflow("w", retries=1)(
        lambda step, _: step.run("slow", lambda: attempts.append(current_attempt().number) or cloud.skip(takes))
    )
    run = body.trigger()
    cloud.advance("2h")
    found = app.runs.get(run.id).error
    assert (found and found.cause_type, attempts) == (error, [1, 2] if error else [1])


def test_a_step_that_hangs_is_a_failed_attempt_and_ends_its_process(app, cloud, monkeypatch):
    ended = threading.Event()
    monkeypatch.setenv("AWS_LAMBDA_RUNTIME_API", "127.0.0.1:9")
    monkeypatch.setattr(os, "_exit", lambda code: ended.set())

    @app.workflow("w", retries=0)
    def body(step, _):
        branches = [
            lambda step: step.wait_for_event("w", "e", timeout="1m"),
            lambda step: step.run("hang", ended.wait, 60),
        ]
        waited, error = step.all("all", branches, limit=1, return_exceptions=True)
        return [waited, error.cause_type]

    run = body.trigger()
    relay(cloud)
    cloud.invoke("worker", {"Records": cloud.take_messages()}, Context(100))
    cloud.skip("1m")  # The wait has kept its deadline.
    cloud.drain()
    assert (ended.is_set(), app.runs.get(run.id).output) == (True, [None, "TimeoutError"])


def test_an_async_step_that_hangs_is_cancelled_in_time(app, cloud):
    run = app.workflow("w", retries=0)(lambda step, _: step.run("hang", asyncio.sleep, 60)).trigger()
    relay(cloud)
    cloud.invoke("worker", {"Records": cloud.take_messages()}, Context(100))
    assert "outlasted its timeout" in app.runs.get(run.id).error.message


def test_a_step_without_a_timeout_stays_on_its_callers_thread(app, cloud):
    database = sqlite3.connect(":memory:")
    run = app.workflow("w", retries=0)(
        lambda step, _: step.run("s", lambda: database.execute("SELECT 1").fetchone()[0])
    ).trigger()
    cloud.drain()
    database.close()
    assert app.runs.wait(run.id) == 1


def test_on_lambda_a_step_that_timed_out_does_not_live_into_the_next_invocation(app, cloud, monkeypatch):
    released, exits = threading.Event(), []
    monkeypatch.setenv("AWS_LAMBDA_RUNTIME_API", "127.0.0.1:9")
    monkeypatch.setattr(os, "_exit", lambda code: exits.append(app.runs.get(run.id).status))
    run = app.workflow("w", retries=0)(lambda step, _: step.run("hang", released.wait, 60, timeout="10ms")).trigger()
    cloud.drain()
    released.set()
    assert exits == ["failed"]


@pytest.mark.slow
def test_hundreds_of_waits_are_armed_although_workers_keep_dying(app, local_cloud):
    @app.workflow("w")
    def body(step, _):
        waits = [lambda step, n=n: step.wait_for_event("w", "e", match={"n": n}).payload["n"] for n in range(300)]
        return sum(step.all("all", waits))

    cloud = local_cloud(app, faults=Faults())
    run = body.trigger()
    cloud.advance("5h")
    assert len(app.runs.get(run.id).waiting_on) == 300
    for n in range(300):
        app.emit("e", {"n": n}, idempotency_key=str(n))
    cloud.advance("1d")
    assert app.runs.get(run.id).output == sum(range(300))
    assert cloud.faults_injected["crash_before"] + cloud.faults_injected["crash_after"] > 10
