from datetime import UTC, datetime

from examples.tenants import nightly
from examples.tenants.nightly import app


def test_a_failed_night_does_not_hold_up_the_next(local_cloud, monkeypatch):
    monkeypatch.setattr(nightly, "usage", {"ada": 10, "bob": 20})
    monkeypatch.setattr(nightly, "declined", {"bob"})
    monkeypatch.setattr(nightly, "invoices", {})
    cloud = local_cloud(app, start=datetime(2030, 1, 1, 1, 59, tzinfo=UTC))
    cloud.advance("5m")
    nightly.declined.clear()
    cloud.advance("1d")

    assert [(run.status, run.output) for run in app.runs.list("nightly")] == [("completed", 30), ("failed", None)]
    assert sorted(nightly.invoices.values()) == [10, 10, 20]
