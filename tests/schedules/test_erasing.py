"""An erasure removes a person's schedules, and nobody else's."""

import pytest

from crux_cloud import App
from tests.support import traces_of

HOURLY = "0 * * * *"


def output_of(app, cloud, job):
    cloud.drain()
    return app.runs.wait(job.id, timeout=0)


def ids(app):
    return [each.id for each in app.schedules.list()]


@pytest.mark.parametrize("size", [1, 20_000])
def test_an_erasure_by_tag_removes_a_schedule_and_its_runs(app, cloud, report, size, either_way):
    tagging = app.workflow("tagging", tags=lambda given: {"customer": given["id"]})(lambda step, _: None)
    for name in ("ada", "bob"):
        app.schedules.put(f"{name}-1", report, cron=HOURLY, input=f"{name}@x" * size, tags={"customer": name})
        app.schedules.put(f"{name}-2", tagging, cron=HOURLY, input={"id": name})
    cloud.advance("88m")
    counted = output_of(app, cloud, app.runs.erase(tags={"customer": "ada"}, dry_run=True))
    assert (counted["schedules"], len(ids(app))) == (2, 4)
    with cloud.record() as requests:
        counts = output_of(app, cloud, app.runs.erase(tags={"customer": "ada"}))
    assert (counts["schedules"], counts["runs"], counts["live"]) == (2, 2, 0)
    assert "Scan" not in [request.operation for request in requests]
    cloud.advance("5m")
    assert (ids(app), traces_of(cloud, "ada@"), traces_of(cloud, "ada-")) == (["bob-1", "bob-2"], [], [])
    assert [len(list(app.runs.list(tags={"customer": name}))) for name in ("ada", "bob")] == [0, 4]


def test_an_erasure_by_tag_finds_a_schedule_from_before_its_workflow_had_tags(app, cloud, report):
    for name in ("ada", "bob"):
        app.schedules.put(name, report, cron=HOURLY, input=name)
    cloud.deploy(new := App("test"))
    new.workflow("report", tags=lambda name: {"customer": name})(lambda step, _: None)
    assert output_of(new, cloud, new.runs.erase(tags={"customer": "ada"}))["schedules"] == 1
    assert ids(new) == ["bob"]


@pytest.mark.parametrize("by", ["tag", "match"])
def test_a_run_that_starts_while_the_erasure_waits_is_erased_too(app, cloud, report, by):
    app.schedules.put("s", report, cron=HOURLY, input={"customer": "c7", "name": "lovelace"}, tags={"customer": "c7"})
    job = app.runs.erase(tags={"customer": "c7"}) if by == "tag" else app.erase("**", {"customer": "c7"})
    (message,) = cloud.take_messages()
    cloud.take_records()
    cloud.skip("30m")
    cloud.invoke("sweeper", {})
    for each in [*(each for each in cloud.take_messages() if job.id not in each["body"]), message]:
        cloud.invoke("worker", {"Records": [each]})
    assert (output_of(app, cloud, job)["runs"], traces_of(cloud, "lovelace")) == (1, [])


def test_an_erasure_by_match_judges_a_schedules_input_as_it_would_a_runs(app, cloud, report):
    padding = "." * 70_000
    app.schedules.put("hers", report, cron=HOURLY, input={"customer": "c7", "name": "lovelace", "more": padding})
    app.schedules.put("his", report, cron=HOURLY, input={"customer": "c8"})
    app.schedules.put("theirs", report, cron=HOURLY, input=[{"customer": "c7"}, {"customer": "c8"}, padding])
    cloud.advance("1h")
    assert "schedules" not in output_of(app, cloud, app.erase("order.*", {"customer": "c7"}))
    counts = output_of(app, cloud, app.erase("**", {"customer": "c7"}))
    assert (counts["schedules"], counts["schedules_left"]) == (1, {"count": 1, "ids": ["theirs"]})
    assert (ids(app), traces_of(cloud, "lovelace")) == (["his", "theirs"], [])
    assert app.schedules.get("theirs").input[2] == padding


@pytest.mark.parametrize("by", ["tag", "match"])
def test_a_schedule_that_her_run_has_put_goes_with_that_run(app, cloud, report, by):
    def put(payload):
        app.schedules.put(f"weekly-{payload['id']}", report, cron=HOURLY, input=payload["email"])
        app.schedules.put("everyones", report, cron=HOURLY)

    @app.workflow("sign-up", on="user.created", tags=lambda event: {"user": event.payload["id"]})
    def sign_up(step, event):
        step.run("put", put, event.payload)

    app.emit("user.created", {"id": 7, "email": "ada@x"})
    cloud.drain()
    app.emit("user.created", {"id": 8, "email": "bob@x"})
    cloud.advance("1h")
    job = app.runs.erase(tags={"user": 7}) if by == "tag" else app.erase("user.*", {"id": 7})
    assert output_of(app, cloud, job)["schedules"] == 1
    assert (ids(app), traces_of(cloud, "ada@x")) == (["everyones", "weekly-8"], [])
    assert "bob@x" in [run.output for run in app.runs.list("report")]
