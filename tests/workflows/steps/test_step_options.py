"""`@app.step`, and the options of a step that calls a function."""

import asyncio
import errno
import time
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import pytest

from crux_cloud import ConfigError, NonRetryableError, Retry, RetryAfterError, StepError, current_attempt
from tests.support import Crash, kill_worker


class Declined(Exception):
    def __init__(self, code, *, amount):
        super().__init__(f"declined: {code}")
        self.amount = amount


class Stolen(Declined):
    pass


@dataclass(frozen=True, slots=True)
class Frozen(Exception):
    why: str


def start(app, cloud, body, **options):
    run = app.workflow("w", **options)(lambda step, _: body(step)).trigger()
    cloud.drain()
    return run.id


def test_a_declared_function_is_a_step_in_a_body_and_a_plain_call_elsewhere(app, cloud):
    keys = []

    @app.step
    def charge(order, *, amount):
        keys.append(current_attempt().key)
        return amount * 2

    def body(step):
        results = [charge("a", amount=Decimal(1)), charge("a", amount=Decimal(2))]
        step.sleep("nap", 1)
        return [*results, step.run("outer", lambda: charge("b", amount=3) + charge("b", amount=4))]

    run = start(app, cloud, body)
    cloud.advance("1s")
    assert app.runs.wait(run) == [Decimal(2), Decimal(4), 14]
    assert [step.name for step in app.runs.get(run).steps] == ["charge", "charge#2", "nap", "outer"]
    assert charge("c", amount=5) == 10
    assert len(set(keys)) == len(keys) == 5


def test_a_repeated_name_passes_over_a_number_that_the_code_uses(app, cloud):
    run = start(app, cloud, lambda step: [step.run(name, str, n) for n, name in enumerate(["a#2", "a", "a", "a#3"])])
    assert app.runs.wait(run) == ["0", "1", "2", "3"]
    assert [step.name for step in app.runs.get(run).steps] == ["a#2", "a", "a#3", "a#3#2"]


def test_attempts_follow_their_policy_and_share_a_key(app, cloud):
    seen = []

    @app.step(retries=Retry(attempts=4, first="10s", factor=3, longest="1m", on=ConnectionError))
    def flaky():
        seen.append((current_attempt(), cloud.now))
        raise ConnectionError

    run = start(app, cloud, lambda _: flaky())
    cloud.advance("1h")
    assert [attempt.number for attempt, _ in seen] == [1, 2, 3, 4]
    assert len({attempt.key for attempt, _ in seen}) == 1
    assert all(now < attempt.deadline < now + timedelta(minutes=5) for attempt, now in seen)
    for (_, before), (_, after), full in zip(seen, seen[1:], [10, 30, 60], strict=False):
        assert 0.8 * full <= (after - before).total_seconds() <= full + 1
    assert app.runs.get(run).error.attempts == 4


def test_an_error_outside_on_is_not_retried(app, cloud):
    run = start(app, cloud, lambda step: step.run("a", int, "x", retries=Retry(on=ConnectionError)))
    assert (app.runs.get(run).status, app.runs.get(run).error.attempts) == ("failed", 1)


@pytest.mark.parametrize("is_async", [False, True])
def test_an_attempt_that_outlasts_its_timeout_is_retried(app, cloud, is_async):
    cancelled = []

    def plain():
        time.sleep(1 if current_attempt().number == 1 else 0)
        return current_attempt().number

    async def awaited():
        try:
            await asyncio.sleep(60 if current_attempt().number == 1 else 0)
        except asyncio.CancelledError:
            cancelled.append(True)
            raise
        return current_attempt().number

    run = start(app, cloud, lambda step: step.run("a", awaited if is_async else plain, timeout="300ms"))
    assert app.runs.get(run).steps[0].error.cause_type == "TimeoutError"
    cloud.advance("5s")
    assert (app.runs.wait(run), cancelled) == (2, [True] * is_async)


@pytest.mark.parametrize(
    "error", [Stolen("lost", amount=Decimal("1.50")), Frozen("no"), FileNotFoundError(errno.ENOENT, "gone", "f")]
)
def test_a_declared_exception_is_an_outcome_that_every_replay_gets(app, cloud, error):
    calls, caught = [], []

    @app.step(raises=(Declined, Frozen, OSError))
    def charge():
        calls.append(1)
        raise error

    def body(step):
        try:
            charge()
        except type(error) as again:
            caught.append((type(again), again.args, str(again), repr(again), getattr(again, "amount", None)))
        step.sleep("nap", 1)

    start(app, cloud, body)
    cloud.advance("1m")
    assert calls == [1]
    assert caught == [(type(error), error.args, str(error), repr(error), getattr(error, "amount", None))] * 2


def test_an_uncaught_declared_exception_fails_the_run_which_can_be_retried(app, cloud):
    cards = ["stolen"]

    def charge():
        if cards.pop() == "stolen":
            raise Declined("stolen", amount=1)
        return "paid"

    run = start(app, cloud, lambda step: step.run("charge", charge, raises=Declined))
    assert (app.runs.get(run).error.step, app.runs.get(run).error.cause_type) == ("charge", "Declined")
    cards.append("new")
    app.runs.retry(run)
    cloud.drain()
    assert app.runs.wait(run) == "paid"


def test_an_attempt_that_may_have_begun_is_never_repeated(app, cloud):
    calls = []

    def body(step):
        try:
            step.run("text", lambda: [calls.append(1), kill_worker()], at_most_once=True)
        except StepError as error:
            return error.code

    with pytest.raises(Crash):
        start(app, cloud, body)
    cloud.advance("1h")
    assert ([run.output for run in app.runs.list()], calls) == (["interrupted"], [1])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"amount": 5}, "functools.partial"),
        ({"timeout": 0}, "more than zero"),
        ({"raises": "no"}, "class of exception"),
    ],
)
def test_a_bad_option_is_refused_with_its_remedy(app, cloud, options, cause):
    assert cause in app.runs.get(start(app, cloud, lambda step: step.run("a", int, **options))).error.message
    with pytest.raises(ConfigError, match=cause):
        app.step(**options)(int)


def test_there_is_no_attempt_outside_a_step():
    with pytest.raises(ConfigError, match="only in a step"):
        current_attempt()


def test_a_step_with_a_long_timeout_gets_an_invocation_that_has_time_for_it(app, cloud):
    def body(step):
        step.run("first", cloud.skip, "100s")
        return step.run("long", lambda: current_attempt().deadline - cloud.now, timeout="4m")

    assert app.runs.wait(start(app, cloud, body)) == timedelta(minutes=4)


def test_a_step_can_stop_or_time_its_retries(app, cloud):
    times = []

    def attempt():
        times.append(cloud.now)
        raise RetryAfterError("2h") if len(times) == 1 else NonRetryableError("card declined")

    run = app.workflow("w", retries=9)(lambda step, _: step.run("s", attempt)).trigger()
    cloud.advance("1d")
    assert times == [run.created_at, run.created_at + timedelta(hours=2)]
    assert "card declined" in str(app.runs.get(run.id).error)
