"""Listing runs."""

import pytest

from crux_cloud import App


def test_runs_are_listed_newest_first_by_workflow_and_status(app, cloud, collect):
    divide = app.workflow("divide")(lambda step, n: 1 / n)
    ids = [divide.trigger(n % 3).id for n in range(450)] + [collect.trigger("a").id]
    cloud.drain()

    def listed(**filters):
        return [run.id for run in app.runs.list(**filters)]

    assert listed() == ids[::-1]
    assert listed(workflow="collect") == listed(status="waiting") == ids[-1:]
    assert listed(status="failed") == ids[:450:3][::-1]
    assert len(listed(workflow="divide", status="completed")) == 300
    assert listed(workflow="divide", status="waiting") == []


def test_runs_are_listed_without_the_apps_code(app, cloud, collect):
    run = collect.trigger("a")
    cloud.advance("1h")
    assert [found.id for found in App("observer").runs.list()] == [run.id]


@pytest.mark.parametrize(("waiting", "finished"), [(1000, 0), (10, 900), (150, 150)])
@pytest.mark.slow
def test_a_page_of_waiting_runs_reads_about_a_page(app, cloud, waiting, finished):
    sleeper = app.workflow("sleeper")(lambda step, days: step.sleep("nap", f"{days}d"))
    ids = [sleeper.trigger(1 + number % 7).id for number in range(waiting)]
    for _ in range(finished):
        sleeper.trigger(0)
    cloud.drain()
    read = []

    def count(request, send):
        reply = send()
        read.extend(reply.get("Items", ()))
        return reply

    with cloud.intercept(count):
        page = cloud.http("GET", "/runs?status=waiting").json()
    assert len(read) < 800
    found = page["runs"]
    while page["next"]:
        page = cloud.http("GET", f"/runs?status=waiting&before={page['next']}").json()
        found += page["runs"]
    assert [run["id"] for run in found] == ids[::-1]
