"""A match on part of a nested value."""

import pytest
from pydantic import BaseModel

from crux_cloud import RunError
from crux_cloud._codec import Match, canonical
from crux_cloud._events import Selector


class Customer(BaseModel):
    id: str
    name: str
    tier: str = "free"


class Order(BaseModel):
    customer: Customer
    paid: bool = True


ADA, BOB = ({"customer": {"id": id, "name": "Someone", "tier": "gold"}, "paid": True} for id in ("c1", "c2"))
HERS = {"customer": {"id": "c1"}}


@pytest.mark.parametrize("is_early", [False, True])
@pytest.mark.parametrize("model", [None, Order])
@pytest.mark.parametrize(
    "source",
    [
        lambda _: "order",
        lambda order: order,
        lambda order: [order, "other"],
        lambda order: order.when(bool),
        lambda order: order.when(customer={"tier": "gold"}),
        lambda order: order.when(customer={}),
    ],
)
def test_a_match_takes_part_of_a_nested_value(app, cloud, source, model, is_early):
    sources = source(app.signal("order", model))
    run = app.workflow("w")(lambda step, _: step.wait_for_event("w", sources, match=HERS).id).trigger()
    if not is_early:
        cloud.drain()
    _, hers = app.emit("order", BOB), app.emit("order", ADA)
    cloud.drain()
    assert app.runs.wait(run.id) == hers.id


def test_a_nested_field_that_the_schema_lacks_is_refused(app, cloud):
    order = app.signal("order", Order)
    run = app.workflow("w")(lambda step, _: step.wait_for_event("w", order, match={"customer": {"di": 1}})).trigger()
    cloud.drain()
    with pytest.raises(RunError, match=r"customer\.di.*no such field"):
        app.runs.wait(run.id)


def whole_values(_selector, fields):
    """A match as the releases up to 0.2 stored it."""
    return Match(tuple(((key,), canonical(value)) for key, value in fields.items()))


@pytest.mark.parametrize("continues", [False, True])
def test_a_run_that_matched_whole_values_goes_on_and_gets_each_event_once(app, cloud, monkeypatch, continues):
    @app.workflow("w")
    def body(step, found):
        while event := step.wait_for_event("next", "order", match=HERS, timeout="1d"):
            found = [*found, event.id]
            if continues:
                step.continue_as_new(found)
        return found

    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(Selector, "match_for", whole_values)
        run, ids = body.trigger([]), []
        for _ in range(3):
            ids.append(app.emit("order", HERS).id)
            cloud.advance("1h")
    ids.append(app.emit("order", ADA).id)
    cloud.advance("3d")
    assert app.runs.wait(run.id) == ids
