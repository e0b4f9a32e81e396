from tempfile import TemporaryDirectory

import pytest
import sentry_sdk

from crux_cloud import App
from examples.tenants import sessions
from examples.tenants.sessions import Inbox, app, entries_of, import_entries, report_to_sentry, session


@pytest.fixture
def reported(monkeypatch):
    """Gives each event's tenant, with its breadcrumbs."""
    inbox = Inbox()
    sentry_sdk.init(transport=inbox, default_integrations=False)

    def reported():
        events = filter(None, (envelope.get_event() for envelope in inbox.envelopes))
        return [
            (event.get("tags", {}).get("tenant"), *(each["message"] for each in event["breadcrumbs"]["values"]))
            for event in events
        ]

    with TemporaryDirectory() as folder, sentry_sdk.isolation_scope():
        monkeypatch.setattr(sessions.databases, "name", folder)
        yield reported
    sentry_sdk.get_global_scope().set_client(None)


def test_each_tenant_has_only_its_own_rows_and_reports(local_cloud, faults, reported):
    cloud = local_cloud(app, faults=faults)
    amounts = {"acme": [1, 2, -3], "../globex": [10, -20], "initech": [100, 200]}
    for tenant, each in amounts.items():
        import_entries.trigger(each, tags={"tenant": tenant}, idempotency_key=tenant)
    cloud.advance("1d")

    assert [entries_of(tenant) for tenant in amounts] == [[1, 2], [10], [100, 200]]
    assert set(reported()) == {("acme", "Booking -3"), ("../globex", "Booking -20")}


def test_nothing_of_a_tenant_is_left_for_other_work(local_cloud, reported):
    other = App("other")
    other.middleware(report_to_sentry)
    other.middleware(sessions.tenant_session)

    async def fail():
        session.get().execute("SELECT 1")
        sentry_sdk.add_breadcrumb(message="In a step")
        raise OSError

    @other.workflow("w", retries=0)
    def body(step, _):
        step.all("all", [lambda step: step.run("a", fail), lambda step: step.run("b", fail, timeout="1m")])

    cloud = local_cloud(other)
    sentry_sdk.add_breadcrumb(message="Outside")
    for tags in ({"tenant": "acme"}, {}):
        body.trigger(tags=tags)
        cloud.drain()
    sentry_sdk.capture_message("Afterwards")

    assert reported() == [("acme", "In a step")] * 2 + [(None,)] * 2 + [(None, "Outside")]
