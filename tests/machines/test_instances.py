"""An instance's data, `expect=`, and listing."""

from decimal import Decimal
from itertools import islice

import pytest
from pydantic import BaseModel

from crux_cloud import Instance, SignalError, StepError, TransitionError

STATES = {"draft": {"on": {"NEXT": "review"}}, "review": {"on": {"NEXT": "approved"}}, "approved": {}}


class Order(BaseModel):
    total: Decimal


@pytest.fixture
def order(app):
    return app.machine("order", initial="draft", states=STATES, data=Order)


def test_data_is_validated_stored_with_the_transition_and_in_its_event(app, cloud, order):
    order.create("1", data={"total": "1.50"})
    assert order.get("1") == Instance("1", "draft", Order(total="1.50"), cloud.now)
    cloud.advance("1h")
    order.send("1", "NEXT")
    for bad, code in (({"total": "much"}, "invalid_payload"), ({"total": "1" * 70_000}, "too_large")):
        with pytest.raises(SignalError) as refusal:
            order.send("1", "NEXT", data=bad)
        assert refusal.value.code == code
    order.send("1", "NEXT", data=Order(total=2))

    assert (order.get("1"), order.get("2")) == (Instance("1", "approved", Order(total=2), cloud.now), None)
    payloads = [next(app.events.list(f"order.{state}")).payload["data"] for state in ("review", "approved")]
    assert payloads == [{"total": "1.50"}, {"total": "2"}]


def test_a_machine_without_data_refuses_it_and_has_none_in_its_events(app, cloud):
    plain = app.machine("plain", initial="draft", states=STATES)
    with pytest.raises(SignalError, match="holds no data"):
        plain.create("1", data={})
    plain.create("1")
    plain.send("1", "NEXT")
    assert "data" not in next(app.events.list("plain.review")).payload


def test_a_key_that_is_repeated_with_other_data_is_refused(cloud, order):
    order.create("1")
    first = order.send("1", "NEXT", data={"total": 1}, expect="draft", idempotency_key="k")
    assert order.send("1", "NEXT", data=Order(total=1), expect="draft", idempotency_key="k") == first
    with pytest.raises(SignalError, match="different data"):
        order.send("1", "NEXT", data={"total": 2}, idempotency_key="k")


def test_expect_refuses_any_other_state_in_code_in_a_step_and_over_http(app, cloud, order):
    client = cloud.client()
    client.create("order", "1", data=Order(total=1))
    client.send("order", "1", "NEXT", expect="draft", data={"total": 2})
    for send in (order.send, lambda *args, **options: client.send("order", *args, **options)):
        with pytest.raises(TransitionError, match="is 'review', and not 'draft'") as refusal:
            send("1", "NEXT", expect="draft")
        assert refusal.value.state == "review"
    with pytest.raises(TransitionError, match="no state 'typo'"):
        order.send("1", "NEXT", expect="typo")

    @app.workflow("w")
    def body(step, _):
        with pytest.raises((TransitionError, StepError)):
            step.send("stale", order, "1", "NEXT", expect="draft")
        step.send("fresh", order, "1", "NEXT", expect="review", data=Order(total=3))
        return step.run("read", order.get, "1")

    run = body.trigger()
    cloud.drain()
    assert app.runs.wait(run.id).data == {"total": "3"}
    assert cloud.http("GET", "/machines/order/1").json()["data"] == {"total": "3"}


def test_instances_are_listed_by_state_for_the_price_of_a_page(cloud, order):
    ids, counts = [f"é {number:03}" for number in range(450)], []
    for some in (ids[:150], ids[150:]):
        for id in some:
            order.create(id)
        with cloud.record() as requests:
            assert [each.id for each in islice(order.list("draft"), 50)] == ids[:50]
        counts.append(len(requests))
    for id in ids[::100]:
        order.send(id, "NEXT")

    assert counts == [2, 2]
    assert ([each.id for each in order.list("review")], list(order.list("approved"))) == (ids[::100], [])
    assert [each.id for each in order.list()] == ids
    with pytest.raises(TransitionError, match="no state 'typo'"):
        order.list("typo")
