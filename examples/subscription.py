"""Bill each month for ten years, or until the customer leaves. Each year is a new run, so no journal grows long."""

from datetime import UTC, datetime

from pydantic import BaseModel

from crux_cloud import App, Step, current_attempt

app = App("subscriptions")
invoices: dict[str, tuple[str, int]] = {}
"""A stand-in for the billing service: the customer and the month, by idempotency key."""

TERM = 120


class Subscription(BaseModel):
    customer: str
    first_year: int
    months_billed: int = 0


class Customer(BaseModel):
    id: str


customer_left = app.signal("customer.left", Customer)


@app.step
def bill(customer: str, month: int) -> None:
    invoices[current_attempt().key] = (customer, month)


def stays_until(step: Step, customer: str, when: datetime) -> bool:
    winner, _ = step.race(
        "month",
        {
            "due": lambda step: step.sleep_until("first-of-the-month", when),
            "left": lambda step: step.wait_for_event("left", customer_left.when(id=customer)),
        },
    )
    return winner == "due"


@app.workflow("subscription", key=lambda plan: plan.customer)
def subscription(step: Step, plan: Subscription) -> int:
    """Returns how many months were billed."""
    billed = plan.months_billed
    for month in range(1, 13):
        if not stays_until(step, plan.customer, datetime(plan.first_year + billed // 12, month, 1, tzinfo=UTC)):
            return billed
        billed += 1
        bill(plan.customer, billed)
    if billed < TERM:
        step.continue_as_new(plan.model_copy(update={"months_billed": billed}))
    return billed


def main() -> None:
    from crux_cloud.testing import LocalCloud  # A deployed function doesn't carry it.

    with LocalCloud(app, start=datetime(2029, 12, 15, tzinfo=UTC)) as cloud:
        run = subscription.trigger(Subscription(customer="ada", first_year=2030))
        cloud.advance("430d")
        customer_left.publish(Customer(id="ada"))
        cloud.drain()
        print(f"Ada left on {cloud.now:%Y-%m-%d}, after {app.runs.wait(run.id)} invoices.")
        print(f"That took {len(list(app.runs.list('subscription')))} runs.")


if __name__ == "__main__":
    main()
