"""`step.emit`, `step.send` and `step.invoke` take effect exactly once."""

from functools import partial

import pytest

from crux_cloud import SignalError, TransitionError, WriteError
from tests.support import Crash, answer_lost, crash, failing
from tests.workflows.support import Total


@pytest.mark.parametrize("fault", [answer_lost, lambda _, send: send() and crash(), crash])
@pytest.mark.parametrize("method", ["emit", "send", "invoke"])
def test_an_effect_happens_exactly_once(app, cloud, rows, method, fault):
    machine = app.machine("m", initial="a", states={"a": {"on": {"GO": "a"}}})
    machine.create("1")
    child = app.workflow("child")(lambda step, _: "done")
    effect, count = {
        "emit": (lambda step: step.emit("s", "e", writes=[rows.insert("1")]), lambda: app.events.list("e")),
        "send": (lambda step: step.send("s", machine, "1", "GO"), lambda: machine.history("1")),
        "invoke": (lambda step: step.invoke("s", child), lambda: app.runs.list("child")),
    }[method]
    seen = []
    run = app.workflow("w")(lambda step, _: seen.append(effect(step)) or step.sleep("nap", 1)).trigger()

    with failing(cloud, "TransactWriteItems", fault, function="worker"):
        try:
            cloud.drain()
        except Crash:
            pass
    cloud.advance("1h")

    assert len(list(count())) == 1
    assert seen == [app.runs.get(run.id).steps[0].result] * 2


def test_a_refused_effect_is_recorded_and_raised_alike_on_every_pass(app, cloud, rows):
    machine = app.machine("m", initial="a", states={"a": {"on": {"NEXT": "b"}}, "b": {"on": {"GO": "a"}}})
    machine.create("1")
    signal, caught = app.signal("typed", Total), []
    app.emit("e", writes=[rows.insert("taken")])

    @app.workflow("w")
    def body(step, _):
        for effect in [
            partial(step.send, "send", machine, "1", "GO"),
            partial(step.emit, "write", "e", writes=[rows.insert("free"), rows.insert("taken")]),
            partial(step.emit, "publish", signal, {}),
        ]:
            try:
                effect()
            except (TransitionError, WriteError, SignalError) as error:
                caught.append(
                    (type(error), str(error), error.code, {k: v for k, v in vars(error).items() if k[0] != "_"})
                )
        step.sleep("nap", "1m")

    body.trigger()
    cloud.drain()
    machine.send("1", "NEXT")  # GO would be taken now.
    cloud.advance("1m")

    assert caught[:3] == caught[3:]
    assert (caught[0][3]["allowed"], caught[1][3]["index"], caught[2][3]["issues"][0].path) == (("NEXT",), 1, "cents")


def test_an_effect_outside_a_step_is_refused_and_names_the_step_to_use(app, cloud):
    machine = app.machine("m", initial="a", states={"a": {"on": {"GO": "a"}}})
    signal, other = app.signal("s"), app.workflow("other")(lambda step, _: None)
    effects = [lambda: app.emit("e"), signal.publish, other.trigger, lambda: machine.send("1", "GO")]
    bare = app.workflow("bare")(lambda step, n: step.all("in-a-branch", [lambda _: effects[n]()] * 2))
    inside = app.workflow("inside")(lambda step, _: step.run("s", app.emit, "e").name).trigger()
    runs = [bare.trigger(n) for n in range(4)]
    cloud.drain()

    for run, remedy in zip(runs, ["step.emit", "step.emit", "step.invoke", "step.send"], strict=True):
        assert remedy in str(app.runs.get(run.id).error)
    assert (app.runs.wait(inside.id), len(list(app.events.list("e")))) == ("e", 1)
