"""Send each customer a report at the times that they choose, in their own time zone."""

from crux_cloud import App, ConfigError, Step

app = App("reports")
sent: list[str] = []


@app.step
def send_report(customer: str) -> None:
    sent.append(customer)


@app.workflow("report", key=lambda customer: customer, tags=lambda customer: {"customer": customer})
def report(_step: Step, customer: str) -> None:
    send_report(customer)


def subscribe(customer: str, cron: str, timezone: str) -> str:
    """Save the customer's choice, and return what their settings page should say."""
    try:
        schedule = app.schedules.put(f"report-{customer}", report, cron=cron, timezone=timezone, input=customer)
    except ConfigError as refusal:
        return str(refusal)
    return f"Your next report comes on {schedule.next_at:%A at %H:%M} UTC."


def unsubscribe(customer: str) -> None:
    app.schedules.delete(f"report-{customer}")


def main() -> None:
    from datetime import UTC, datetime

    from crux_cloud.testing import LocalCloud  # A deployed function doesn't carry it.

    with LocalCloud(app, start=datetime(2030, 1, 6, tzinfo=UTC)) as cloud:
        print("acme:", subscribe("acme", "0 6 * * MON", "Europe/Paris"))
        print("globex:", subscribe("globex", "30 8 * * MON-FRI", "New York"))
        print("globex:", subscribe("globex", "30 8 * * MON-FRI", "America/New_York"))
        cloud.advance("7d")
        unsubscribe("globex")
        cloud.advance("7d")
        print(f"In two weeks acme got {sent.count('acme')} reports, and globex {sent.count('globex')}.")


if __name__ == "__main__":
    main()
