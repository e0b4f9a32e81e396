"""Pausing a workflow."""

import pytest

from crux_cloud import ConfigError
from crux_cloud.operations import Operator, deployed
from tests.flow.limited_app import held_back
from tests.support import as_deployed


@pytest.mark.slow
def test_a_pause_holds_back_new_runs_and_drops_none(app, cloud, operator, tickets):
    started = []
    workflow = app.workflow("w")(lambda step, n: [step.sleep("nap", "1m"), step.run("s", started.append, n)][1])
    other = app.workflow("other")(lambda step, _: "done")
    cloud.invoke("sweeper", {})
    workflow.trigger("under way")
    cloud.drain()
    operator.pause("w")
    runs, unpaused = [workflow.trigger(number) for number in range(130)], other.trigger()
    cloud.advance("2d")
    (wait,) = app.runs.get(runs[0].id).waiting_on
    assert (started, wait.kind, wait.source, app.runs.wait(unpaused.id)) == (["under way"], "pause", "w", "done")
    assert (operator.limits()["paused"], operator.limits()["lines"][0]["waiting"]) == (["w"], 130)

    operator.resume("w")
    cloud.advance("1m")
    assert (started[1:], tickets(), operator.limits()["paused"]) == (list(range(130)), (0, 0), [])
    with pytest.raises(ConfigError, match="no workflow named 'typo'"):
        operator.pause("typo")


def test_a_pause_also_holds_back_a_run_that_was_waiting_for_a_limit(local_cloud):
    started = []
    app, cloud = held_back(local_cloud, started, 3, concurrency=1)
    cloud.invoke("sweeper", {})
    with as_deployed(cloud):
        operator = Operator(deployed("shop"))
    operator.pause("w")
    app.emit("go", {"n": 0})
    cloud.advance("1h")
    assert started == [0]
    operator.resume("w")
    cloud.drain()
    assert started == [0, 1]


def test_a_pause_lets_a_chain_of_successors_go_on(app, cloud, operator):
    chain = app.workflow("w")(lambda step, n: n == 3 or step.sleep("nap", "1m") or step.continue_as_new(n + 1))
    cloud.invoke("sweeper", {})
    run = chain.trigger(0)
    cloud.drain()
    operator.pause("w")
    cloud.advance("1h")
    assert app.runs.wait(run.id) is True
