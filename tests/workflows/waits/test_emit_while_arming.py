"""An emit and the arming of a wait, crossed at every gap between their requests."""

from itertools import count, product

import pytest

from crux_cloud import App
from crux_cloud.testing import LocalCloud
from tests.support import before_request, drain, failing, relay, work

SHAPES = ["new", "known", "sealed", "no match"]


def cross(shape, interrupted, gap, without):
    """Returns the events that the run's two waits got, or None if there is no such gap."""
    app = App("test")
    got = []

    @app.workflow("w")
    def wait(step, key):
        for name in ("first", "second"):
            event = step.wait_for_event(name, "e", match=None if shape == "no match" else {"key": key})
            step.run(f"note-{name}", got.append, event.payload["key"])

    with LocalCloud(app) as cloud:
        for _ in range({"known": 1, "sealed": 2}.get(shape, 0)):
            wait.trigger("other")
            cloud.advance("2m")
        wait.trigger("mine")
        relay(cloud)

        # Each side is reconciled as soon as it can be, which is the order in which reconciling sees least.
        def emit():
            app.emit("e", {"key": "mine"})
            relay(cloud, without)

        def arm():
            work(cloud)
            relay(cloud, without)

        outer, inner = (arm, emit) if interrupted == "worker" else (emit, arm)
        with before_request(cloud, gap, interrupted, inner) as crossed:
            outer()
        drain(cloud, without)
    return got if crossed else None


def outcomes(shape, interrupted, without=None):
    for gap in count():
        got = cross(shape, interrupted, gap, without)
        if got is None:
            assert gap >= 2
            return
        yield got


@pytest.mark.parametrize(("shape", "interrupted"), list(product(SHAPES, ["worker", None])))
def test_every_order_gives_one_wake_up(shape, interrupted):
    assert all(got == ["mine"] for got in outcomes(shape, interrupted))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("without", "interrupted"), [("waiter", "worker"), ("event", None)])
def test_without_either_half_of_reconciling_some_order_loses_it(shape, without, interrupted):
    assert [] in list(outcomes(shape, interrupted, without))


def test_an_event_that_a_wait_found_is_left_for_the_next_if_an_emit_ends_the_wait_first(app, cloud):
    run = app.workflow("w")(lambda step, _: [step.wait_for_event("w", "e").payload for _ in range(3)]).trigger()
    cloud.drain()

    def let_another_producer_and_the_worker_in(_request, send):
        with failing(cloud, "Query", lambda *_: {"Items": []}, times=2, function=None):  # They miss the waiter.
            app.emit("e", "first")
            app.emit("e", "second")
        with failing(cloud, "TransactWriteItems", lambda _, save: replies.append(send()) or save(), function="worker"):
            drain(cloud)
        return replies[0]

    replies = []
    with failing(cloud, "TransactWriteItems", let_another_producer_and_the_worker_in, function=None):
        app.emit("e", "delivered")
    cloud.drain()
    assert app.runs.get(run.id).output == ["delivered", "first", "second"]
