"""What is caused comes after its cause, whichever host's clock is behind."""

import pytest

from crux_cloud.testing import Faults

SEEDS = range(15)
STATES = {"new": {"on": {"PAY": "paid"}}, "paid": {"on": {"SHIP": "shipped"}}, "shipped": {}}


def listener(app, names):
    def body(step, _):
        step.sleep("late", "10m")
        return [step.wait_for_event(f"w-{n}", names).name for n in range(len(names))]

    return app.workflow("listener")(body)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_instances_transitions_come_in_order(app, local_cloud, seed):
    order, names = app.machine("order", initial="new", states=STATES), ["order.paid", "order.shipped"]
    listening = listener(app, names)
    cloud = local_cloud(app, faults=Faults.only(seed, clock_skew=1))
    run = listening.trigger()
    order.create("1")
    cloud.advance("1m")
    for event in ("PAY", "SHIP"):
        cloud.spawn(lambda event=event: order.send("1", event))
        cloud.advance("100ms")
    cloud.advance("1h")
    assert app.runs.wait(run.id) == names


@pytest.mark.parametrize("seed", SEEDS)
def test_a_chain_through_subscribers_runs_and_waits_comes_in_order(app, local_cloud, seed):
    names = ["a", "b", "c", "d", "e", "f"]
    listening = listener(app, names)
    app.subscriber("s", on="a")(lambda event: app.emit("b"))

    @app.workflow("triggered", on="b")
    def triggered(step, _):
        step.run("c", app.emit, "c")
        step.sleep("another-worker", "1ms")
        step.emit("d", "d")

    waiting = app.workflow("waiting")(lambda step, _: step.wait_for_event("d", "d") and step.emit("e", "e"))
    parent = app.workflow("parent")(lambda step, _: [step.invoke("child", waiting), step.emit("f", "f")])
    cloud = local_cloud(app, faults=Faults.only(seed, clock_skew=1))
    run = listening.trigger()
    parent.trigger()
    cloud.advance("1m")
    cloud.spawn(lambda: app.emit("a"))
    cloud.advance("1h")
    assert app.runs.wait(run.id) == names
