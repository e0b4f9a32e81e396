"""Bill every customer each night, a few at a time, and try again only those whose billing failed."""

from datetime import datetime

from crux_cloud import App, NonRetryableError, Step, current_attempt

app = App("nightly")

usage = {f"customer-{number}": 10 * number for number in range(1, 31)}
declined = {"customer-7", "customer-21"}
invoices: dict[str, int] = {}


def list_customers() -> list[str]:
    return list(usage)


def charge(customer: str) -> int:
    if customer in declined:
        raise NonRetryableError(f"The card of {customer} was declined.")
    return invoices.setdefault(current_attempt().key, usage[customer])


@app.workflow("bill", tags=lambda customer: {"customer": customer})
def bill(step: Step, customer: str) -> int:
    return step.run("charge", charge, customer)


@app.workflow("nightly", cron="0 2 * * *", key=lambda _: "billing")
def nightly(step: Step, _night: datetime) -> int:
    customers = step.run("customers", list_customers)
    return sum(step.map("bill", bill, customers, concurrency=10))


def main() -> None:
    from crux_cloud.testing import LocalCloud  # A deployed function doesn't carry it.

    with LocalCloud(app, start=datetime.fromisoformat("2030-01-01T01:59Z")) as cloud:
        cloud.advance("5m")
        (night,) = app.runs.list("nightly")
        failed = sorted(run.tags["customer"] for run in app.runs.list("bill", status="failed"))
        print(f"The night's run has {night.status}, with {len(invoices)} invoices and none for {' or '.join(failed)}.")

        declined.clear()
        app.runs.retry(night.id)
        cloud.drain()
        print(f"After a retry there are {len(invoices)} invoices, for {app.runs.wait(night.id)} in all.")


if __name__ == "__main__":
    main()
