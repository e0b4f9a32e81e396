"""For each safeguard, a scripted interleaving in which it alone keeps a promise.

A script returns what it saw. None depends on a seed, or on how many requests the engine makes.
"""

from contextlib import nullcontext

import pytest

from crux_cloud import App
from crux_cloud.testing import LocalCloud
from tests.soak.safeguards import Safeguard, without
from tests.support import Crash, answer_lost, before_request, conflict, crash, failing, kind_of, relay, work


def queued_wait(app, cloud, timeout=None):
    """A run that a worker is about to take, and that will then wait. Its shape is already in use."""

    @app.workflow("w")
    def body(step, key):
        event = step.wait_for_event("w", "e", match={"key": key}, timeout=timeout)
        return event.payload["n"] if event else "timed out"

    body.trigger("another")
    cloud.advance("2m")
    run = body.trigger("k")
    relay(cloud)
    return run


def just_before_the_commit(cloud, function, action):
    return failing(cloud, "TransactWriteItems", lambda _, send: [action(), send()][1], function=function)


def arm_just_after_an_event(app, cloud, then=lambda: None):
    with just_before_the_commit(cloud, "worker", lambda: [app.emit("e", {"key": "k", "n": 1}), then()]):
        work(cloud)


def an_emit_misses_a_waiter_that_has_been_checked(app, cloud):
    run = queued_wait(app, cloud)
    with just_before_the_commit(cloud, None, cloud.drain):
        app.emit("e", {"key": "k", "n": 1})
    cloud.drain()
    return app.runs.get(run.id).output


def a_scan_misses_an_event_that_has_been_checked(app, cloud):
    run = queued_wait(app, cloud)
    arm_just_after_an_event(app, cloud, then=lambda: relay(cloud))
    cloud.drain()
    return app.runs.get(run.id).output


def a_second_event_finds_a_waiter_that_missed_the_first(app, cloud):
    run = queued_wait(app, cloud)
    arm_just_after_an_event(app, cloud)
    app.emit("e", {"key": "k", "n": 2})
    cloud.drain()
    return app.runs.get(run.id).output


def a_deadline_passes_with_a_missed_event_unchecked(app, cloud):
    run = queued_wait(app, cloud, timeout="1m")
    arm_just_after_an_event(app, cloud)
    cloud.invoke("relay", {"Records": [record for record in cloud.take_records() if kind_of(record) == "run"]})
    cloud.advance("1m")
    return app.runs.get(run.id).output


def a_run_is_woken_while_its_worker_is_in_another_branch(app, cloud):
    went_on = []

    def emit_and_wait(step):
        step.sleep("until the other is armed", "1m")
        step.run("emit", app.emit, "e")
        step.wait_for_event("w", "never")

    def wait(step):
        step.wait_for_event("w", "e")
        step.run("go on", went_on.append, True)

    app.workflow("w")(lambda step, _: step.all("all", [wait, emit_and_wait], limit=1)).trigger()
    cloud.advance("5m")
    return went_on


def a_frozen_worker_records_a_step_after_its_successor(app, cloud):
    results = ["frozen", "successor"]
    run = app.workflow("w")(
        lambda step, _: [step.run("s", results.pop, 0), step.wait_for_event("w", "never")]
    ).trigger()
    with failing(cloud, "PutItem", lambda _, send: cloud.advance("1h") or send(), function="worker"):
        cloud.drain()
    return app.runs.get(run.id).steps[0].result


def the_stream_loses_a_new_run(app, cloud):
    run = app.workflow("w")(lambda step, _: None).trigger()
    cloud.take_records()
    cloud.advance("1h")
    return app.runs.get(run.id).status


def a_long_timers_message_is_lost(app, cloud):
    run = app.workflow("w")(lambda step, _: step.sleep("nap", "1h")).trigger()
    cloud.advance("59m")
    cloud.skip("1m")
    assert cloud.take_messages()
    cloud.advance("1h")
    return app.runs.get(run.id).status


def a_worker_dies_with_the_news_of_an_answer(app, cloud):
    tokens = []

    @app.workflow("w")
    def body(step, _):
        tokens.append((question := step.question("q")).token)
        return step.wait_for_answer("a", question).value

    run = body.trigger()
    cloud.drain()
    app.answer(tokens[0], "yes")
    with pytest.raises(Crash), before_request(cloud, 1, "worker", crash):
        cloud.drain()
    cloud.advance("1d")
    return app.runs.get(run.id).output


def an_emit_loses_its_answer_and_then_conflicts(app, cloud):
    faults = [answer_lost, conflict]
    with failing(cloud, "TransactWriteItems", lambda request, send: faults.pop(0)(request, send), times=2):
        app.emit("e")
    return len(list(app.events.list("e")))


# The script, what it sees with the safeguard, and what it sees without.
SCRIPTS = {
    "reconcile-events": (an_emit_misses_a_waiter_that_has_been_checked, 1, None),
    "reconcile-waiters": (a_scan_misses_an_event_that_has_been_checked, 1, None),
    "seen-check": (a_second_event_finds_a_waiter_that_missed_the_first, 1, 2),
    "scan-before-timeout": (a_deadline_passes_with_a_missed_event_unchecked, 1, "timed out"),
    "suspend-guard": (a_run_is_woken_while_its_worker_is_in_another_branch, [True], []),
    "first-writer-wins": (a_frozen_worker_records_a_step_after_its_successor, "successor", "frozen"),
    "watchdog": (the_stream_loses_a_new_run, "completed", "queued"),
    "second-walk": (a_long_timers_message_is_lost, "completed", "waiting"),
    "put-back": (a_worker_dies_with_the_news_of_an_answer, "yes", None),
    "same-id-retry": (an_emit_loses_its_answer_and_then_conflicts, 1, 2),
}


@pytest.mark.parametrize("safeguard", Safeguard)
@pytest.mark.parametrize("is_on", [True, False], ids=["on", "off"])
def test_a_promise_rests_on_each_safeguard(safeguard, is_on):
    script, kept, broken = SCRIPTS[safeguard]
    with nullcontext() if is_on else without(safeguard), LocalCloud(app := App("test")) as cloud:
        assert script(app, cloud) == (kept if is_on else broken)
