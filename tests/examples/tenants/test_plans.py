import pytest

from examples.tenants.plans import app, downgrade, export, paying, upgrade


@pytest.fixture
def cloud(local_cloud):
    paying.clear()
    return local_cloud(app)


def running():
    return [run.input for run in app.runs.list(status="waiting") if run.steps]


def test_a_change_of_plan_applies_to_the_exports_that_are_waiting(cloud):
    for _ in range(7):
        export.trigger("acme")
    cloud.drain()
    counts = [len(running())]
    upgrade("acme")
    cloud.drain()
    counts.append(len(running()))
    downgrade("acme")
    cloud.advance("11s")
    assert [*counts, len(running())] == [1, 4, 1]


def test_a_paying_tenant_gets_the_next_free_renderer(cloud):
    upgrade("acme")
    for number in range(9):
        export.trigger(f"free-{number}")
    cloud.advance("1s")
    export.trigger("acme")
    cloud.advance("10s")
    assert sorted(running()) == ["acme", "free-4", "free-5", "free-6"]
