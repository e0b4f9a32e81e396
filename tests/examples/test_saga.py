from decimal import Decimal

import pytest

from examples import saga
from examples.saga import Order, Services, app, checkout

ORDER = Order(id="7", total=Decimal("19.90"))


@pytest.fixture
def cloud(local_cloud, faults):
    return local_cloud(app, faults=faults)


@pytest.fixture
def services(monkeypatch):
    monkeypatch.setattr(saga, "services", Services())
    return saga.services


def undone(run):
    steps = [step for step in app.runs.get(run.id).steps if step.kind == "undo" and step.status == "completed"]
    return {step.name for step in steps}


def test_an_order_is_charged_once_and_shipped(cloud, services):
    run = checkout.trigger(ORDER)
    app.emit("order.packed", {"order": "7"})
    cloud.advance("1d")
    assert app.runs.wait(run.id) == "parcel-7"
    assert (services.reserved, list(services.charges.values()), undone(run)) == ({"7"}, [ORDER.total], set())


def test_a_declined_card_releases_the_stock(cloud, services):
    services.card_limit = Decimal(10)
    run = checkout.trigger(ORDER)
    cloud.advance("1d")
    assert app.runs.get(run.id).error.cause_type == "DeclinedError"
    assert (services.reserved, undone(run)) == (set(), {"undo reserve"})


@pytest.mark.parametrize("code", ["step_failed", "cancelled", "timed_out"])
def test_an_order_that_is_not_shipped_is_refunded_and_released(cloud, services, code):
    services.carrier_is_down = True
    run = checkout.trigger(ORDER)
    cloud.advance("1d")
    assert (services.reserved, len(services.charges)) == ({"7"}, 1)
    if code == "step_failed":
        app.emit("order.packed", {"order": "7"})
    elif code == "cancelled":
        app.runs.cancel(run.id)
    cloud.advance("3d")

    assert app.runs.get(run.id).error.code == code
    assert (services.reserved, services.charges, undone(run)) == (set(), {}, {"undo charge", "undo reserve"})
