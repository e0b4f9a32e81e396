"""`after`: a state's timers."""

from datetime import timedelta

import pytest

from crux_cloud import App, ConfigError, TransitionError
from crux_cloud.testing import Faults
from tests.support import failing


def declare(app, after=None):
    on = {"PAY": "paid", "EXPIRE": "expired", "TOUCH": "created", "REMIND": "created"}
    created = {"on": on, "after": {"24h": "EXPIRE"} if after is None else after}
    states = {"created": created, "paid": {"on": {"REFUND": "created"}}, "expired": {}}
    return app.machine("order", initial="created", states=states)


def story(order, began):
    return [(each.event, (each.at - began) / timedelta(hours=1)) for each in order.history("1")[::-1]]


def test_a_timer_of_the_initial_state_fires_on_time_and_its_event_has_its_consequences(app, cloud):
    order, began = declare(app), cloud.now
    app.workflow("w", on="order.expired")(lambda step, event: event.payload["id"])
    order.create("1")
    cloud.advance("23h59m")
    assert order.state("1") == "created"
    cloud.advance("3d")
    assert (story(order, began), [run.output for run in app.runs.list()]) == ([("EXPIRE", 24)], ["1"])


@pytest.mark.parametrize("events", [["PAY", "REFUND"], ["TOUCH"]])
def test_a_timer_of_a_state_that_was_left_never_fires_though_it_is_entered_again(app, cloud, events):
    order, began = declare(app), cloud.now
    order.create("1")
    cloud.advance("10h")
    for event in events:
        order.send("1", event)
    cloud.advance("3d")
    assert story(order, began)[-1] == ("EXPIRE", 34)


def test_a_reminder_does_not_put_off_a_later_timer(app, cloud):
    order, began = declare(app, {"24h": "EXPIRE", "1h": "REMIND", timedelta(hours=5): "REMIND"}), cloud.now
    order.create("1")
    cloud.advance("6h")
    assert order.get("1").since == began
    cloud.advance("3d")
    assert story(order, began) == [("REMIND", 1), ("REMIND", 5), ("EXPIRE", 24)]


def test_a_last_timer_that_leads_back_to_its_state_repeats_without_a_chain_of_causes(app, cloud):
    order = declare(app, {"1m": "REMIND"})
    order.create("1")
    cloud.advance("2h")
    assert len(order.history("1")) == 120


@pytest.mark.parametrize("winner", ["send", "timer"])
def test_a_timer_and_a_send_that_race_have_one_outcome(app, cloud, winner):
    order = declare(app)
    order.create("1")
    cloud.drain()
    if winner == "send":
        with failing(cloud, "TransactWriteItems", lambda _, send: order.send("1", "PAY") and send(), function="worker"):
            cloud.advance("2d")
    else:
        with (
            failing(cloud, "TransactWriteItems", lambda _, send: cloud.advance("11s") or send(), function=None),
            pytest.raises(TransitionError, match="is 'expired'"),
        ):
            cloud.advance("23h59m50s")
            order.send("1", "PAY")
    assert [each.event for each in order.history("1")] == ["PAY" if winner == "send" else "EXPIRE"]


@pytest.mark.parametrize("seed", range(3))
def test_a_timer_fires_once_under_faults(app, local_cloud, seed):
    order = declare(app, {"1h": "REMIND", "2h": "EXPIRE"})
    cloud = local_cloud(app, faults=Faults(seed=seed, lost_record=0.3, lost_message=0.3))
    for number in range(5):
        order.create(str(number))
    cloud.advance("10d")
    assert [[each.event for each in order.history(str(number))] for number in range(5)] == [["EXPIRE", "REMIND"]] * 5


@pytest.mark.parametrize(
    ("before", "after", "told"),
    [
        ({}, None, []),
        (None, {}, []),
        (None, {"1h": "EXPIRE"}, [("EXPIRE", 24)]),
        ({"1h": "REMIND", "24h": "EXPIRE"}, None, [("EXPIRE", 24)]),
    ],
)
def test_an_instance_keeps_the_timer_that_it_entered_with_unless_a_deploy_removes_it(app, cloud, before, after, told):
    began = cloud.now
    declare(app, before).create("1")
    order = declare(newer := App("test"), after)
    cloud.deploy(newer)
    cloud.advance("3d")
    assert story(order, began) == told


@pytest.mark.parametrize(
    ("after", "told"),
    [
        ({"1h": "TYPO"}, "doesn't take"),
        ({"soon": "EXPIRE"}, "not a duration"),
        ({0: "EXPIRE"}, "more than zero"),
        ({"1h": "EXPIRE", "60m": "PAY"}, "different duration"),
        ("24h", "duration: event"),
    ],
)
def test_a_bad_timer_is_refused(app, after, told):
    with pytest.raises(ConfigError, match=told):
        declare(app, after)
