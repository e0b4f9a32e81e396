"""What a replay reads and keeps in memory, however long the run is."""

import gc
import weakref
from functools import partial

import pytest

from crux_cloud import StepError
from tests.support import dynamodb


def test_a_warm_worker_reads_only_what_changed(app, cloud):
    @app.workflow("w")
    def loop(step, _):
        for n in range(60):
            step.wait_for_event(f"wait-{n}", "e", match={"n": n})

    loop.trigger()
    read = []

    def count_steps(request, send):
        reply = send()
        found = reply.get("Items") or next(iter(reply.get("Responses", {"": []}).values()))
        read.extend(item for item in found if item.get("kind") == {"S": "step"})
        return reply

    with cloud.intercept(count_steps):
        for n in range(60):
            cloud.drain()
            app.emit("e", {"n": n})
    assert len(read) == 59


def test_a_replay_asks_nothing_about_untouched_branches(app, cloud):
    @app.workflow("w")
    def wide(step, count):
        def wait(n, step):
            return step.wait_for_event("wait", "e", match={"n": n, "of": count}).payload["n"]

        return step.all("all", [partial(wait, n) for n in range(count)])

    def requests_to_wake_one_of(count):
        wide.trigger(count)
        cloud.drain()
        app.emit("e", {"n": 1, "of": count})
        with cloud.record() as requests:
            cloud.drain()
        return len(dynamodb(requests, "worker"))

    assert requests_to_wake_one_of(1000) == requests_to_wake_one_of(2) == 3
    too_wide = wide.trigger(1001)
    cloud.drain()
    assert app.runs.get(too_wide.id).error.code == "too_many_branches"


@pytest.mark.slow
def test_a_run_holds_ten_thousand_steps(app, cloud):
    @app.workflow("w")
    def endless(step, _):
        for n in range(20_000):
            try:
                step.now(f"step-{n}")
            except StepError:
                continue

    run = endless.trigger()
    cloud.drain()
    run = app.runs.get(run.id)
    assert (run.error.code, run.error.step, len(run.steps)) == ("too_many_steps", "step-10000", 10_000)


@pytest.mark.parametrize("in_a_branch", [False, True])
def test_a_suspended_pass_is_freed_at_once(app, cloud, in_a_branch):
    steps = []

    def wait(step):
        steps.append(weakref.ref(step))
        step.wait_for_event("wait", "e")

    app.workflow("w")(lambda step, _: step.all("all", [wait]) if in_a_branch else wait(step)).trigger()
    gc.disable()
    try:
        cloud.drain()
        assert [step() for step in steps] == [None]
    finally:
        gc.enable()
