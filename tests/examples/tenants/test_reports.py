from datetime import UTC, datetime

import pytest

from examples.tenants.reports import app, sent, subscribe


@pytest.fixture
def cloud(local_cloud):
    sent.clear()
    return local_cloud(app, start=datetime(2030, 1, 6, tzinfo=UTC))


def test_a_new_choice_replaces_the_old_and_a_bad_one_leaves_it(cloud):
    subscribe("acme", "0 6 * * *", "UTC")
    subscribe("acme", "0 6 * * MON", "UTC")
    assert "five fields" in subscribe("acme", "weekly", "UTC")
    cloud.advance("7d")
    assert sent == ["acme"]


def test_erasing_a_customer_ends_their_reports(cloud):
    for customer in ("acme", "globex"):
        subscribe(customer, "0 6 * * *", "UTC")
    app.runs.erase(tags={"customer": "acme"})
    cloud.advance("1d")
    assert sent == ["globex"]
