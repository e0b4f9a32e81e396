"""`step.run`: recording, failures and retries."""

from collections import OrderedDict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from crux_cloud import StepError
from tests.support import dynamodb
from tests.workflows.support import finish


def test_a_recorded_step_never_runs_again(app, cloud):
    calls = []

    def body(step, _):
        total = step.run("add", lambda a, b: calls.append(1) or a + b, 1, 2)
        step.sleep("nap", "5m")
        return total

    run = finish(app, cloud, body)

    assert (run.status, run.output, calls) == ("completed", 3, [1])
    assert [(s.name, s.status, s.attempts, s.result) for s in run.steps] == [
        ("add", "completed", 1, 3),
        ("nap", "completed", 0, None),
    ]
    assert run.finished_at - run.created_at == timedelta(minutes=5)


@pytest.mark.parametrize(
    "value",
    [
        {1: (2, 3), "d": Decimal("1.10")},
        [True, 1, 1.0, -0.0, None, "", 10**40],
        {"$": "tuple", "v": [1]},
        ({1}, frozenset({(1, 2)}), b"\x00\xff", date(2030, 1, 1), UUID(int=5), timedelta(days=-1, microseconds=3)),
        [datetime(2030, 1, 1, tzinfo=UTC), datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))],
        "@values/not-a-reference",
        "typed:1",
    ],
    ids=range(7),
)
def test_a_result_is_identical_on_every_pass(app, cloud, value):
    seen = []

    def body(step, _):
        seen.append(repr(step.run("make", lambda: value)))
        step.sleep("nap", 1)

    finish(app, cloud, body)
    assert seen == [repr(value)] * 2


@pytest.mark.parametrize("value", [object(), OrderedDict(a=1), float("nan"), {"a": [range(3)]}])
def test_a_result_that_would_change_is_refused_at_once(app, cloud, value):
    calls = []
    run = finish(app, cloud, lambda step, _: step.run("make", lambda: calls.append(1) or value))
    assert (run.status, run.error.code, run.error.step, calls) == ("failed", "invalid_result", "make", [1])


def fail():
    raise ValueError("no funds")


def test_a_caught_failure_is_the_same_on_every_pass(app, cloud):
    caught = []

    def body(step, _):
        try:
            step.run("charge", fail, retries=0)
        except Exception as error:
            caught.append((type(error), str(error), error.cause_type, error.__cause__, error.__context__))
        step.sleep("nap", 1)

    assert finish(app, cloud, body).status == "completed"
    message = "Step 'charge' failed after 1 attempt: ValueError: no funds"
    assert caught == [(StepError, message, "ValueError", None, None)] * 2


def test_a_failure_can_be_compensated(app, cloud):
    calls = []

    def body(step, _):
        try:
            step.run("charge", lambda: calls.append("charge") or fail())
        except StepError:
            step.run("refund", calls.append, "refund")
        step.sleep("nap", 1)

    assert finish(app, cloud, body).status == "completed"
    assert calls == ["charge"] * 3 + ["refund"]


def test_backoff_doubles_to_a_minute(app, cloud):
    times = []
    run = finish(app, cloud, lambda step, _: step.run("s", lambda: times.append(cloud.now) or fail()), retries=8)

    gaps = [(later - earlier).total_seconds() for earlier, later in pairwise(times)]
    assert all(0.8 * most <= gap <= most for gap, most in zip(gaps, [1, 2, 4, 8, 16, 32, 60, 60], strict=True))
    assert str(run.error) == "Step 's' failed after 9 attempts: ValueError: no funds"
    assert "in fail" in run.error.traceback


def test_a_step_that_recovers_completes(app, cloud):
    outcomes = iter([fail, lambda: "ok"])
    run = finish(app, cloud, lambda step, _: step.run("s", lambda: next(outcomes)()))
    assert (run.output, run.steps[0].attempts, run.steps[0].error) == ("ok", 2, None)


def test_an_async_step_is_awaited(app, cloud):
    async def double(n):
        return n * 2

    assert finish(app, cloud, lambda step, _: step.run("s", double, 21)).output == 42


def test_no_handler_or_finally_gets_past_a_suspension(app, cloud):
    calls = []

    def body(step, _):
        try:
            step.sleep("nap", "10m")
        except Exception:
            calls.append("except Exception")
        except BaseException:
            return "swallowed"
        finally:
            step.run("cleanup", lambda: calls.append(cloud.now))
        return "slept"

    run = finish(app, cloud, body)
    assert (run.output, calls) == ("slept", [run.created_at + timedelta(minutes=10)])


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (lambda step, _: step.run("", int), "invalid_name"),
        (lambda step, _: step.run("outer", lambda: step.run("inner", int)), "nested_step"),
        (lambda step, _: step.run("s", 5), "invalid_config"),
        (lambda step, _: step.run("s", int, retries=-1), "invalid_config"),
        (lambda step, _: step.sleep("s", -1), "invalid_duration"),
        (lambda step, _: step.sleep("s", "5 parsecs"), "invalid_duration"),
        (lambda step, _: step.sleep_until("s", datetime(2030, 1, 1)), "invalid_time"),  # noqa: DTZ001
        (lambda step, _: object(), "invalid_payload"),
        (lambda step, _: 1 / 0, "workflow_failed"),
    ],
)
def test_a_mistake_in_the_body_fails_the_run_with_its_code(app, cloud, body, code):
    run = finish(app, cloud, body)
    assert (run.status, run.error.code) == ("failed", code)
    assert run.steps == []


def test_a_step_takes_at_most_two_requests(app, cloud):
    @app.workflow("w")
    def steps(step, count):
        for n in range(count):
            step.run(f"step-{n}", int)

    def requests_for(count):
        steps.trigger(count)
        with cloud.record() as requests:
            cloud.drain()
        return len(dynamodb(requests))

    requests_for(1)
    assert requests_for(11) - requests_for(1) == 20
