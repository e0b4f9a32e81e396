"""`step.all` and its branches."""

import threading
import time
from datetime import timedelta

import pytest

from crux_cloud import NonRetryableError
from tests.support import items


def test_branches_sleep_wait_retry_and_nest_side_by_side(app, cloud):
    attempts = iter([lambda: 1 / 0, lambda: "retried"])

    @app.workflow("w")
    def body(step, _):
        def nap(step):
            return step.sleep("s", "1h") or "slept"

        return step.all(
            "outer",
            [
                nap,
                lambda step: step.wait_for_event("s", "e").payload,
                lambda step: step.run("s", lambda: next(attempts)()),
                lambda step: step.all("s", [nap, nap]),
                lambda step: step.all("s", []),
            ],
            limit=1,
        )

    run = body.trigger()
    cloud.advance("30m")
    assert [wait.branch for wait in app.runs.get(run.id).waiting_on] == [
        "outer[0]",
        "outer[1]",
        "outer[3].s[0]",
        "outer[3].s[1]",
    ]
    app.emit("e", "woken")
    cloud.advance("30m")
    assert app.runs.get(run.id).output == ["slept", "woken", "retried", ["slept", "slept"], []]


@pytest.mark.parametrize("return_exceptions", [False, True])
def test_all_branches_end_before_the_first_failure_in_order_is_raised(app, cloud, return_exceptions):
    @app.workflow("w", retries=0)
    def body(step, _):
        branches = [
            lambda step: step.sleep("nap", "1m") or step.run("late", int, "x"),
            lambda step: {}["early"],
            lambda step: step.sleep("nap", "1h") or "fine",
        ]
        return [type(each).__name__ for each in step.all("all", branches, return_exceptions=return_exceptions)]

    run = body.trigger()
    cloud.advance("1h")
    run = app.runs.get(run.id)
    assert run.finished_at - run.created_at == timedelta(hours=1)
    if return_exceptions:
        assert run.output == ["StepError", "KeyError", "str"]
    else:
        assert str(run.error).startswith("Step 'late' failed after 1 attempt: ValueError")


def test_each_branch_gets_an_event_once_and_later_steps_do_not_get_it_again(app, cloud):
    @app.workflow("w")
    def body(step, _):
        def take(step):
            return step.wait_for_event("take", "e").payload

        return [take(step), step.all("first", [take, take]), step.all("second", [take, take])]

    run = body.trigger()
    for n in (1, 2, 3):
        cloud.drain()
        assert app.emit("e", n).woken == min(n, 2)
    cloud.drain()
    assert app.runs.wait(run.id) == [1, [2, 2], [3, 3]]


def test_a_branch_must_use_its_own_step(app, cloud):
    run = app.workflow("w")(lambda step, _: step.all("all", [lambda _: step.run("s", int)])).trigger()
    cloud.drain()
    assert app.runs.get(run.id).error.code == "nested_step"


def test_one_branch_can_wake_another(app, cloud):
    @app.workflow("w")
    def body(step, _):
        branches = [
            lambda s: s.wait_for_event("w", "e").payload,
            lambda s: s.sleep("nap", 1) or s.emit("e", "e", 7).woken,
        ]
        return step.all("both", branches)

    run = body.trigger()
    cloud.advance(1)
    assert app.runs.wait(run.id) == [7, 1]


@pytest.mark.slow
def test_nested_branches_stay_within_lambdas_threads(app, cloud):
    counts = []

    def slow():
        time.sleep(0.2)
        counts.append(threading.active_count())

    run = app.workflow("w")(
        lambda step, _: step.all("a", [lambda s: s.all("b", [lambda s: s.run("s", slow)] * 32)] * 32)
    )
    run.trigger()
    cloud.drain()
    assert (len(counts), max(counts) < 400) == (1024, True)


def nested(step, _=None):
    return step.all("inner", [nested])


@pytest.mark.parametrize(
    ("body", "told"),
    [
        (lambda step, _: step.all("bill", [repr] * 50_000), "step.all('bill') was given more than 1,000 branches"),
        (lambda step, _: step.race("bid", dict.fromkeys(map(str, range(1001)), repr)), "step.race('bid') was given"),
        (nested, "step.all('inner') is inside 16 groups or tasks"),
    ],
)
def test_the_message_names_the_call_the_limit_and_the_remedy(app, cloud, body, told):
    run = app.workflow("w")(body).trigger()
    cloud.drain()
    error = app.runs.get(run.id).error
    assert error.code == "too_many_branches"
    assert told in error.message
    assert "child workflow" in error.message
    assert ("step.map" in error.message) == ("branches" in error.message)


@pytest.fixture
def log():
    return []


def test_concurrency_counts_branches_that_wait(app, cloud, log):
    def branch(n):
        return lambda step: [step.run("begin", log.append, n), step.wait_for_event("go", "go", match={"n": n})] and n

    run = app.workflow("w")(lambda step, _: step.all("a", map(branch, range(5)), concurrency=2)).trigger()
    for n, begun in [(1, 2), (0, 3), (3, 4), (4, 5), (2, 5)]:
        cloud.drain()
        assert sorted(log) == list(range(begun))
        app.emit("go", {"n": n})
    cloud.drain()
    assert app.runs.wait(run.id) == list(range(5))


def test_fail_fast_stops_the_others_until_a_retry(app, cloud, log):
    is_broken = [True]

    def check():
        if is_broken:
            raise NonRetryableError("broken")

    branches = [
        lambda step: [step.wait_for_event("go", "go", timeout="1d"), step.run("on", log.append, "on")][1],
        lambda step: [step.sleep("nap", 5), step.run("check", check)] and 1,
    ]
    run = app.workflow("w")(lambda step, _: step.all("a", branches, fail_fast=True)).trigger()
    cloud.advance("1m")
    assert (app.runs.get(run.id).error.step, items(cloud, "waiter")) == ("check", [])
    app.emit("go")
    is_broken.clear()
    app.runs.retry(run.id)
    cloud.drain()
    assert (app.runs.wait(run.id), log) == ([None, 1], ["on"])
