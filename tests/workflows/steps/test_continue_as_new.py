"""`continue_as_new`: a run and its successors."""

from datetime import timedelta

import pytest

from crux_cloud import App, RunError
from tests.support import before_request


def relay_of(app, got, batch=2, **options):
    @app.workflow("w", **options)
    def body(step, left):
        for _ in range(batch):
            step.run("note", got.append, step.wait_for_event("next", "e").payload)
        return step.continue_as_new(left - 1) if left else "done"

    return body


@pytest.mark.parametrize("pause", [0, "5m"])
def test_every_event_reaches_the_chain_once_and_in_order(local_cloud, pause):
    app, got = App("a", max_depth=3), []
    body, cloud = relay_of(app, got), local_cloud(app)
    run = body.trigger(5)
    for n in range(12):
        app.emit("e", n)
        (cloud.skip if n % 5 else cloud.advance)(pause)
    cloud.drain()
    assert (app.runs.wait(run.id), got) == ("done", list(range(12)))
    first = app.runs.get(run.id)
    assert (first.status, len(app.runs.get(first.continued_as).steps)) == ("completed", 4)


@pytest.mark.parametrize("number", range(12))
@pytest.mark.parametrize("what", ["event", "cancel"])
def test_what_comes_as_a_run_continues_reaches_its_successor(app, cloud, what, number):
    got = []
    run = relay_of(app, got, batch=1).trigger(9)
    cloud.advance("2m")
    app.emit("e", 0)
    action = (lambda: app.emit("e", 1)) if what == "event" else lambda: got.append(f"{app.runs.cancel(run.id)}")
    with before_request(cloud, number, "worker", action) as done:
        cloud.drain()
    assert done
    if what == "event":
        assert got == [0, 1]
    else:
        assert "1" in got
        with pytest.raises(RunError, match="cancelled"):
            app.runs.wait(run.id, timeout=0)


def test_an_event_does_not_come_again_by_another_match(app, cloud):
    @app.workflow("w")
    def body(step, match):
        got = [step.wait_for_event("next", "e", match=match or None).payload["n"] for _ in range(2)]
        return step.continue_as_new({}) if match else got

    run = body.trigger({"k": 1})
    for n, k in enumerate([1, 2, 1, 2]):
        app.emit("e", {"n": n, "k": k})
        cloud.advance("10m")
    assert app.runs.wait(run.id) == [1, 3]


def test_a_successor_takes_over_the_key_the_parent_and_the_deadline(app, cloud):
    @app.workflow("w", key=lambda _: "k", timeout="10d")
    def body(step, days):
        step.sleep("day", "1d")
        return step.continue_as_new(days - 1) if days else "done"

    parent = app.workflow("parent")(lambda step, _: step.invoke("child", body, 3)).trigger()
    cloud.advance("36h")
    rival = body.trigger(0)
    cloud.advance("3d")
    assert (app.runs.wait(parent.id), app.runs.get(rival.id).status) == ("done", "skipped")
    endless = body.trigger(99)
    cloud.advance("11d")
    with pytest.raises(RunError, match="timeout="):
        app.runs.wait(endless.id)


def test_steady_traffic_does_not_keep_a_run_from_continuing(app, cloud):
    got, sent = [], []
    run = relay_of(app, got).trigger(3)

    def emit_first(request, send):
        if request.function == "worker" and not is_emitting:
            is_emitting.append(True)
            sent.append(app.emit("e", len(sent)))
            is_emitting.clear()
        return send()

    is_emitting = []
    with cloud.intercept(emit_first):
        cloud.drain()
    assert (app.runs.wait(run.id, timeout=0), got) == ("done", list(range(8)))


def test_a_successor_can_reach_back_to_events_from_before_its_chain(app, cloud):
    @app.workflow("w")
    def body(step, is_successor):
        since = step.started_at - timedelta(days=1) if is_successor else None
        event = step.wait_for_event("next", "e", timeout="1h", since=since)
        return event and event.payload if is_successor else step.continue_as_new(True)

    app.emit("e", "old")
    run = body.trigger(False)
    cloud.advance("3h")
    assert app.runs.wait(run.id) == "old"
