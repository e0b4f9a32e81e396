"""Runs and events that cause each other without end are stopped."""

import pytest

from crux_cloud import App
from tests.workflows.support import statuses


@pytest.mark.parametrize("way", ["step.emit", "app.emit", "invoke", "subscriber", "failure"])
def test_a_loop_stops_with_its_chain_named(local_cloud, way):
    app = App("test", max_depth=5)
    cloud = local_cloud(app)

    @app.workflow("again", on="crux.run.failed" if way == "failure" else "ping", retries=0)
    def again(step, _):
        {
            "step.emit": lambda: step.emit("s", "ping"),
            "app.emit": lambda: step.run("s", app.emit, "ping"),
            "invoke": lambda: step.invoke("s", again),
            "subscriber": lambda: step.emit("s", "pong"),
            "failure": lambda: 1 / 0,
        }[way]()

    app.subscriber("back", on="pong")(lambda event: app.emit("ping"))
    again.trigger()
    cloud.advance("1h")

    runs = list(app.runs.list())
    assert len(runs) == {"failure": 4, "subscriber": 3}.get(way, 6)
    if way == "subscriber":
        assert len(cloud.dead_letters) == 1
    elif way != "failure":
        assert "more than 5 causes" in str(runs[0].error)
        assert "→ workflow again → " in str(runs[0].error)


def test_wake_ups_do_not_raise_the_depth(local_cloud):
    app = App("test", max_depth=3)
    cloud = local_cloud(app)

    @app.workflow("player")
    def player(step, names):
        for n in range(10):
            step.emit(f"hit-{n}", names[0])
            step.wait_for_event(f"wait-{n}", names[1])

    runs = [player.trigger(["ping", "pong"]), player.trigger(["pong", "ping"])]
    cloud.drain()
    assert statuses(app, *runs) == ["completed"] * 2
