import pytest
from fastapi.testclient import TestClient

from crux_cloud import AsyncClient, SignalError
from examples.fastapi_orders import api, app, shop


@pytest.fixture
def cloud(local_cloud, monkeypatch):
    cloud = local_cloud(app)
    monkeypatch.setitem(api.dependency_overrides, shop, lambda: cloud.async_client())
    return cloud


def post(key, quantity=1):
    headers = {} if key is None else {"Idempotency-Key": key}
    return TestClient(api).post("/orders", json={"id": "A1", "quantity": quantity}, headers=headers)


def test_a_request_that_is_sent_twice_starts_one_run(cloud):
    assert [post("cart-7").json()["duplicate"] for _ in range(2)] == [False, True]
    cloud.drain()
    assert [run.status for run in app.runs.list()] == ["completed"]


def test_a_key_is_not_taken_for_another_order(cloud):
    assert [post("cart-7", quantity).status_code for quantity in (1, 2)] == [202, 409]


@pytest.mark.parametrize("key", [None, "", "x" * 101])
def test_a_request_needs_a_usable_key(cloud, key):
    assert (post(key).status_code, list(app.runs.list())) == (422, [])


def test_an_outage_asks_for_the_request_again(cloud, monkeypatch):
    async def emit(*_, **__):
        error = SignalError("The request was not confirmed.", code="publication_rejected")
        error.transient = True
        raise error

    monkeypatch.setattr(AsyncClient, "emit", emit)
    assert post("cart-7").status_code == 503
