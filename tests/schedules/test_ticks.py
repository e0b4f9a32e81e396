"""Each tick gets one run, whatever happens as it comes due."""

import json
from datetime import UTC, datetime
from itertools import count
from zoneinfo import ZoneInfo

import pytest

from crux_cloud import App, Batch
from crux_cloud._background import due_schedules
from tests.support import answer_lost, before_request, failing, items, make_newer, relay, traces_of

HOURLY = "0 * * * *"


@pytest.mark.slow
@pytest.mark.parametrize("change", ["delete", "same", "input", "times", "delete and put"])
def test_a_change_at_any_point_of_the_sweep_fires_once_or_not_at_all(app, cloud, report, change, either_way):
    def inputs():
        return [run.input for run in app.runs.list(tags={"try": number})]

    def put(cron=HOURLY, given="old"):
        app.schedules.put("s", report, cron=cron, input=given, tags={"try": number})

    def act():
        if "delete" in change:
            app.schedules.delete("s")
        if change != "delete":
            put("0 0-23 * * *" if change == "times" else HOURLY, "old" if change == "same" else "new")
        before.extend(inputs())

    outcomes = set()
    for number in count():
        before = []
        put()
        cloud.advance("25m")
        with before_request(cloud, number, "sweeper", act) as done:
            cloud.advance("6m")
        if not done:
            break
        if change == "delete":
            assert inputs() == before
        assert len(inputs()) == 1 or (change not in ("same", "input") and not inputs())
        outcomes.add(tuple(inputs()))
        app.schedules.delete("s")
        cloud.advance("29m")
    # An early run is still to come when its schedule changes, so the change always wins.
    if_it_wins = {"delete": (), "same": ("old",)}.get(change, ("new",))
    at_its_tick = {if_it_wins, ("old",), *([()] if change in ("times", "delete and put") else [])}
    assert outcomes == ({if_it_wins} if due_schedules.CROWD == 1 else at_its_tick)


@pytest.mark.parametrize("change", ["delete", "input"])
def test_a_change_just_before_the_sweeps_commit_wins(app, cloud, report, fired, change):
    def act(_request, send):
        app.schedules.delete("s") if change == "delete" else app.schedules.put("s", report, cron=HOURLY, input="new")
        return send()

    app.schedules.put("s", report, cron=HOURLY, input="old" * 30_000)
    with failing(cloud, "TransactWriteItems", act):
        cloud.advance("35m")
    assert [given for _, given in fired()] == ([] if change == "delete" else ["new"])
    assert traces_of(cloud, "oldold") == []


def test_putting_a_schedule_again_keeps_a_tick_that_is_due_and_repeats_none(app, cloud, report, fired):
    app.schedules.put("s", report, cron=HOURLY, input=1)
    cloud.skip("31m")
    app.schedules.put("s", report, cron=HOURLY, input=2)
    cloud.drain()
    app.schedules.put("s", report, cron=HOURLY, input=3)
    cloud.advance("1h")
    assert fired() == [("01:01", 2), ("02:00", 3)]


def test_new_times_start_no_tick_from_before_the_change(app, cloud, report, fired):
    app.schedules.put("s", report, cron="0 0 1 6 *", input=1)
    cloud.advance("2h")
    app.schedules.put("s", report, cron=HOURLY, input=2)
    cloud.advance("1h")
    assert fired() == [("03:00", 2)]


def test_a_schedule_for_each_minute_misses_none(app, cloud, report, fired, either_way):
    app.schedules.put("s", report, cron="* * * * *", input=1)
    cloud.advance("6m")
    assert fired() == [(f"00:3{minute}", 1) for minute in range(1, 7)]


@pytest.mark.parametrize("begins_after", ["1m", "28m"])
def test_after_an_outage_only_the_latest_tick_runs(app, cloud, report, fired, begins_after, either_way):
    app.schedules.put("s", report, cron=HOURLY)
    cloud.advance(begins_after)
    cloud.skip("400d5h")
    cloud.drain()
    assert [tick for _, tick in fired()] == [cloud.now.replace(minute=0)]


def test_an_early_run_is_skipped_also_if_the_sweeper_recovers_first(app, cloud, report, fired, crowded):
    app.schedules.put("s", report, cron="*/2 * * * *")
    cloud.advance("1m")
    cloud.skip("1h")
    for _ in range(2):
        cloud.invoke("sweeper", {})
    cloud.drain()
    assert [f"{tick:%H:%M}" for _, tick in fired()] == ["01:30"]


def test_a_backlog_of_the_workers_skips_no_early_run(app, cloud, report, crowded):
    app.schedules.put("s", report, cron="*/2 * * * *")
    for _ in range(9):
        cloud.invoke("sweeper", {})
        relay(cloud)
        cloud.skip("1m")
    cloud.drain()
    assert [run.status for run in app.runs.list()] == ["completed"] * 4


def test_a_workflow_that_goes_after_its_early_run_was_stored_is_reported(app, cloud, report, crowded):
    app.schedules.put("s", report, cron=HOURLY)
    cloud.advance("28m")
    cloud.deploy(App("test"))
    cloud.advance("3m")
    assert app.schedules.get("s").error.code == "unknown_workflow"


def test_daylight_saving_neither_skips_nor_repeats_a_tick(app, local_cloud, report, either_way):
    cloud = local_cloud(app, start=datetime(2030, 3, 30, tzinfo=UTC))
    for id_, days in (("spring", "30,31 3"), ("autumn", "26,27 10")):
        app.schedules.put(id_, report, cron=f"30 2 {days} *", timezone="Europe/Berlin")
    cloud.advance("220d")
    ticks = [f"{run.output.astimezone(ZoneInfo('Europe/Berlin')):%d %H:%M%z}" for run in app.runs.list()]
    assert ticks[::-1] == ["30 02:30+0100", "31 03:00+0200", "26 02:30+0200", "27 02:30+0200"]


def test_a_zone_whose_rules_change_repeats_no_tick(app, cloud, report, fired, either_way, monkeypatch):
    app.schedules.put("s", report, cron="0 2 * * *", timezone="Europe/Paris", input=1)
    monkeypatch.setattr("crux_cloud._workflows.declaring.cron.ZoneInfo", lambda _: ZoneInfo("UTC"))
    cloud.advance("2h")
    assert fired() == [("02:00", 1)]


def test_a_tick_whose_answer_is_lost_starts_one_run_with_its_input(app, cloud, report, fired):
    app.schedules.put("s", report, cron=HOURLY, input="x" * 70_000)
    with failing(cloud, "TransactWriteItems", answer_lost):
        cloud.advance("1h")
    assert fired() == [("01:00", "x" * 70_000)]


def test_a_lost_batch_of_checks_is_made_up_for_by_the_next_sweep(app, cloud, report, fired, monkeypatch):
    monkeypatch.setattr(due_schedules, "BATCH", 2)
    for number in range(3):
        app.schedules.put(f"s{number}", report, cron=HOURLY, input=number)
    cloud.skip("30m")
    cloud.invoke("sweeper", {})
    (lost,) = cloud.take_messages("sweeper")
    assert json.loads(lost["body"])["visit"] == []  # All that release 0.2 would look at.
    cloud.skip("1m")
    cloud.invoke("sweeper", {})
    cloud.drain()
    cloud.invoke("sweeper", {"Records": [lost]})
    assert sorted(fired()) == [("01:00", 2), ("01:01", 0), ("01:01", 1)]


def test_an_early_run_is_hidden_until_its_tick_and_goes_with_its_schedule(app, cloud, report, fired, crowded):
    for id_ in ("kept", "deleted", "changed"):
        app.schedules.put(id_, report, cron=HOURLY, input=id_ * 20_000, tags={"of": id_})
    cloud.advance("28m")
    assert (len(items(cloud, "run")), fired()) == (3, [])
    kept = app.schedules.get("kept")
    assert (kept.next_at.hour, kept.last_run_id) == (1, None)
    app.schedules.delete("deleted")
    app.schedules.put("changed", report, cron=HOURLY, input="new")
    cloud.advance("10m")
    assert sorted(fired()) == [("01:00", "kept" * 20_000), ("01:00", "new")]
    assert traces_of(cloud, "deleted") == traces_of(cloud, "changedchanged") == []
    assert app.schedules.get("kept").last_run_id == next(app.runs.list(tags={"of": "kept"})).id


def test_an_early_run_takes_its_key_and_its_timeout_only_at_its_tick(app, cloud, crowded):
    keyed = app.workflow("keyed", key=lambda _: "k", timeout="1m")(lambda step, given: step.sleep("s", 50) or given)
    app.schedules.put("s", keyed, cron=HOURLY, input="scheduled")
    cloud.advance("28m")
    keyed.trigger("triggered")
    cloud.advance("5m")
    assert [run.output for run in app.runs.list()] == ["scheduled", "triggered"]


def test_runs_of_a_schedule_obey_keys_limits_and_pauses(app, cloud, operator, either_way):
    def slow(step, _):
        step.sleep("work", "90m")

    app.workflow("keyed", key=lambda _: "k")(slow)
    app.workflow("limited", limit=app.limit("one", concurrency=1))(slow)
    app.workflow("paused")(lambda step, _: None)
    for name in ("keyed", "limited", "paused"):
        app.schedules.put(name, name, cron="0 1,2 * * *")
    cloud.invoke("sweeper", {})
    operator.pause("paused")
    cloud.advance("2h10m")

    def statuses(name):
        return [run.status for run in app.runs.list(name)]

    assert statuses("keyed") == ["skipped", "completed"]
    assert statuses("paused") == ["waiting", "waiting"]
    operator.resume("paused")
    cloud.advance("2h")
    assert statuses("paused") == ["completed", "completed"]
    assert [f"{run.finished_at:%H:%M}" for run in app.runs.list("limited")] == ["04:00", "02:30"]


def broken(how):
    app = App("test")
    app.workflow("other")(lambda step, given: given)
    options = {"invalid_key": {"key": lambda given: given["id"]}, "invalid_tags": {"tags": lambda given: given["id"]}}
    options["invalid_workflow"] = {"on": "e", "batch": Batch(5, "1s")}

    def typed(step, given: datetime): ...

    if how != "unknown_workflow":
        app.workflow("report", **options.get(how, {}))(typed if how == "invalid_input" else lambda step, given: given)
    return app


@pytest.mark.parametrize(
    "how", ["unknown_workflow", "invalid_workflow", "invalid_input", "invalid_key", "invalid_tags"]
)
def test_a_broken_schedule_is_reported_and_holds_up_no_other(app, cloud, report, how, caplog, capsys, monkeypatch):
    monkeypatch.setenv("POWERTOOLS_METRICS_DISABLED", "false")
    app.schedules.put("a", report, cron=HOURLY, input="secret")
    cloud.deploy(new := broken(how))
    new.schedules.put("b", "other", cron=HOURLY, input="fine")
    cloud.advance("1h")
    assert [each.error and each.error.code for each in new.schedules.list()] == [how, None]
    assert "'report'" in new.schedules.get("a").error.message
    assert [run.output for run in new.runs.list("other")] == ["fine"]
    assert [run.status for run in new.runs.list("report")] == ([] if how.endswith("workflow") else ["failed"])
    logged = "".join(capsys.readouterr()) + caplog.text
    assert f"Schedule failed: report a ({how})" in logged
    assert ('"SchedulesFailed"' in logged, "secret" in logged) == (True, False)

    cloud.deploy(app)
    cloud.advance("1h")
    assert (app.schedules.get("a").error, next(app.runs.list("report")).output) == (None, "secret")


def test_a_schedule_of_a_newer_format_holds_up_no_other(app, cloud, report, fired):
    for id_ in "ab":
        app.schedules.put(id_, report, cron=HOURLY, input=id_)
    make_newer(cloud, "schedule#a", "schedule")
    cloud.advance("40m")
    assert fired() == [("01:00", "b")]


def test_schedules_that_are_not_due_cost_no_request(app, cloud, report):
    def requests_of_a_sweep():
        cloud.skip("1m")
        with cloud.record() as requests:
            cloud.invoke("sweeper", {})
            list(app.runs.list(status="waiting"))
        return [request.operation for request in requests]

    requests_of_a_sweep()
    with_none = requests_of_a_sweep()
    for number in range(60):
        app.schedules.put(f"s{number}", report, cron="0 0 1 6 *")
    assert requests_of_a_sweep() == with_none
