"""Reserve, charge and ship an order. If it fails or is cancelled, what was done is undone, the last first."""

from dataclasses import dataclass, field
from decimal import Decimal

from pydantic import BaseModel

from crux_cloud import App, Retry, Step, current_attempt

app = App("orders")


class Order(BaseModel):
    id: str
    total: Decimal


class DeclinedError(Exception):
    """The bank's "no", which another attempt wouldn't change."""


@dataclass
class Services:
    """Stand-ins for the outside world. Each call is safe to repeat."""

    reserved: set[str] = field(default_factory=set)
    charges: dict[str, Decimal] = field(default_factory=dict)
    card_limit: Decimal = Decimal(1000)
    carrier_is_down: bool = False


services = Services()


def release(order: str) -> None:
    services.reserved.discard(order)


def refund(charge: str) -> None:
    services.charges.pop(charge, None)


@app.step(undo=release)
def reserve(order: str) -> str:
    services.reserved.add(order)
    return order


@app.step(undo=refund, raises=(DeclinedError,))
def charge(amount: Decimal) -> str:
    if amount > services.card_limit:
        raise DeclinedError("over the limit")
    key = current_attempt().key  # The same for each attempt, so a repeat charges nothing more.
    services.charges[key] = amount
    return key


@app.step(retries=Retry(attempts=5, first="1m", longest="10m"))
def ship(order: str) -> str:
    if services.carrier_is_down:
        raise ConnectionError("the carrier is down")
    return f"parcel-{order}"


@app.workflow("checkout", timeout="3d")
def checkout(step: Step, order: Order) -> str:
    reserve(order.id)
    charge(order.total)
    step.wait_for_event("packed", "order.packed", match={"order": order.id})
    return ship(order.id)


def main() -> None:
    from crux_cloud.testing import LocalCloud  # A deployed function doesn't carry it.

    with LocalCloud(app) as cloud:
        for order, carrier_is_down in [("A1", False), ("A2", True)]:
            services.carrier_is_down = carrier_is_down
            started = checkout.trigger(Order(id=order, total=Decimal(40)))
            app.emit("order.packed", {"order": order})
            cloud.advance("1h")
            if run := app.runs.get(started.id):
                undone = [step.name for step in run.steps if step.kind == "undo"]
                print(f"{order} {run.status}: {run.output or ', '.join(undone)}")
        print(f"Still reserved: {sorted(services.reserved)}. Charges kept: {len(services.charges)}.")


if __name__ == "__main__":
    main()
