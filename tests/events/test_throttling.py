"""How long, and how politely, a throttled call keeps trying. The time is the simulator's."""

from functools import partial

import pytest

from crux_cloud import CruxError
from crux_cloud.testing import Faults


def seconds_taken(cloud, call):
    taken = []

    def timed():
        began = cloud.now
        call()
        taken.append((cloud.now - began).total_seconds())

    cloud.spawn(timed)
    cloud.advance("5m")
    return taken[0]


def refused(call):
    with pytest.raises(CruxError, match="stayed unavailable"):
        call()


@pytest.mark.parametrize("seed", range(3))
def test_a_call_gives_up_after_15_seconds(app, local_cloud, seed):
    flow = app.workflow("w")(lambda step, _: None)
    order = app.machine("order", initial="new", states={"new": {"on": {"PAY": "new"}}})
    cloud = local_cloud(app, faults=Faults.only(seed))
    cloud.faults = Faults.only(seed, throttle=1)
    for call in (
        lambda: app.emit("e"),
        lambda: app.emit("e", "x" * 100_000),
        flow.trigger,
        lambda: order.create("1"),
        lambda: order.send("1", "PAY"),
        lambda: order.state("1"),
    ):
        assert round(seconds_taken(cloud, partial(refused, call))) == 15


def test_unprocessed_items_are_asked_for_ever_more_slowly_and_all_arrive(app, local_cloud):
    cloud, found = local_cloud(app, faults=Faults.only()), []
    for n in range(60):
        app.emit("e", n)
    cloud.drain()
    cloud.faults = Faults.only(partial_batch=1)  # Each request gets one item.

    def list_events():
        found.extend(event.payload for event in app.events.list("e"))

    assert seconds_taken(cloud, list_events) > 15
    assert found == list(range(60))[::-1]
