"""Rates: in any span no more start than the burst and the span's share."""

from itertools import combinations

import pytest

from crux_cloud.testing import Faults
from tests.support import dynamodb


def excess(times, per_second, burst=1):
    """The most seconds by which any span holds more starts than it should."""
    pairs = combinations(enumerate(sorted(times)), 2)
    return max((j - i + 1 - burst) / per_second - (late - early).total_seconds() for (i, early), (j, late) in pairs)


def paced(app, cloud, times, level, limit, name="w"):
    def note(given):
        times[given] = cloud.now

    limits = {level: limit}
    return app.workflow(name, limit=limits.get("run"))(lambda step, n: step.run("s", note, n, limit=limits.get("step")))


@pytest.mark.parametrize("level", ["run", "step"])
@pytest.mark.parametrize(
    ("rate", "per_second", "burst"), [("10/s", 10, 1), ("100/m", 100 / 60, 5), ("3/1h", 3 / 3600, 1)]
)
def test_a_backlog_starts_in_order_at_exactly_the_rate(app, cloud, tickets, level, rate, per_second, burst):
    times = {}
    workflow = paced(app, cloud, times, level, app.limit("l", rate=rate, burst=burst))
    runs = [workflow.trigger(number) for number in range(30)]
    began = cloud.now
    cloud.drain()
    assert len(times) == burst
    assert {(wait.kind, wait.source) for run in runs[burst:] for wait in app.runs.get(run.id).waiting_on} == {
        ("limit", "l")
    }
    cloud.advance((30 - burst) / per_second + 0.01)

    assert (list(times), tickets()) == (list(range(30)), (0, 0))
    assert excess(times.values(), per_second, burst) <= 0.001
    assert times[burst - 1] == began
    assert {step.attempts for run in runs for step in app.runs.get(run.id).steps} == {1}


@pytest.mark.parametrize("level", ["run", "step"])
def test_after_an_outage_the_backlog_does_not_start_at_once(app, cloud, level):
    times = {}
    workflow = paced(app, cloud, times, level, app.limit("l", rate="10/s"))
    for number in range(40):
        workflow.trigger(number)
    cloud.advance("500ms")
    cloud.skip("2h")
    cloud.advance("1m")
    assert (len(times), excess(times.values(), 10) <= 0.001) == (40, True)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("level", ["run", "step"])
def test_a_rate_holds_under_faults(app, local_cloud, level, seed):
    starts, limit = [], app.limit("l", rate="5/s", burst=2)

    def body(step, _):
        if level == "run" and not step._branch.is_repeating:
            starts.append(cloud.now)
        return step.run(
            "s", lambda: level == "step" and starts.append(cloud.now), limit=limit if level == "step" else None
        )

    workflow = app.workflow("w", limit=limit if level == "run" else None)(body)
    cloud = local_cloud(app, faults=Faults(seed=seed, clock_skew=0))
    runs = [workflow.trigger() for _ in range(25)]
    cloud.advance("6h")
    assert {app.runs.get(run.id).status for run in runs} == {"completed"}
    assert excess(starts, 5, burst=2) <= 0.051


def test_each_retry_of_a_step_takes_its_turn_too(app, cloud):
    times = []
    fail = app.step(limit=app.limit("l", rate="1/m"), retries=2)(lambda: times.append(cloud.now) or 1 / 0)
    app.workflow("w")(lambda step, _: fail()).trigger()
    cloud.advance("1h")
    assert [(time - times[0]).total_seconds() for time in times] == [0, 60, 120]


def test_two_rates_hold_together(app, cloud):
    times, others = {}, {}
    fast, slow = app.limit("fast", rate="4/s"), app.limit("slow", rate="1/s")
    both, one = paced(app, cloud, times, "step", [fast, slow]), paced(app, cloud, others, "step", fast, "other")
    for number in range(8):
        both.trigger(number)
        one.trigger(number)
    cloud.advance("1m")
    assert (len(times), len(others)) == (8, 8)
    assert max(excess(times.values(), 1), excess([*times.values(), *others.values()], 4)) <= 0.001


def test_a_throttled_run_holds_no_slot_that_another_workflow_could_use(app, cloud):
    slots, times, others = app.limit("slots", concurrency=1), {}, {}
    throttled = paced(app, cloud, times, "run", [slots, app.limit("slow", rate="1/h")])
    other = paced(app, cloud, others, "run", slots, "other")
    for number in range(4):
        throttled.trigger(number)
    for hour in range(3):
        cloud.advance("30m")
        other.trigger(hour)
        cloud.drain()
        assert (len(times), len(others)) == (hour + 1, hour + 1)
        cloud.advance("30m")
    assert list(times) == [0, 1, 2, 3]


def test_a_tenants_own_limit_keeps_its_backlog_out_of_a_shared_rate(app, cloud):
    times = {}
    limits = [app.limit("shared", rate="1/s"), app.limit("tenant", concurrency=1).per(lambda given: given[0])]
    workflow = paced(app, cloud, times, "run", limits)
    for number in range(30):
        workflow.trigger(f"a{number}")
    cloud.drain()
    workflow.trigger("b")
    cloud.advance("2s")
    assert "b" in times


def test_a_slow_rate_wakes_nobody_but_the_next(app, cloud):
    workflow = paced(app, cloud, {}, "run", app.limit("l", rate="1/d"))
    for number in range(20):
        workflow.trigger(number)
    cloud.advance("1h")
    with cloud.record() as requests:
        cloud.advance("22h")
    assert dynamodb(requests, "worker") == []
