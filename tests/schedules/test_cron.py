"""The schedules of `cron=`, across deploys and releases."""

from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from crux_cloud import App
from crux_cloud._app import runtime_of
from crux_cloud._events import Origin
from crux_cloud._store import RefusedError
from crux_cloud._util import now_millis
from crux_cloud._workflows import Cron, new_run
from crux_cloud.testing import LocalCloud
from tests.support import failing, items


def ticks(expression, start, duration, outage=None):
    app, zone = App("test"), ZoneInfo("Europe/Berlin")
    app.workflow("w", cron=expression, timezone="Europe/Berlin")(lambda step, tick: tick)
    with LocalCloud(app, start=start) as cloud:
        cloud.skip(outage or 0)
        cloud.advance(duration)
        return [run.output.astimezone(zone).strftime("%d %H:%M%z") for run in app.runs.list()][::-1]


def test_cron_ticks_once_across_both_changes_of_the_clocks():
    spring, autumn = datetime(2030, 3, 30, tzinfo=UTC), datetime(2030, 10, 26, tzinfo=UTC)
    assert ticks("30 2 * * *", spring, "3d") == ["30 02:30+0100", "31 03:00+0200", "01 02:30+0200"]
    assert ticks("30 2 * * *", autumn, "3d") == ["26 02:30+0200", "27 02:30+0200", "28 02:30+0100"]
    assert len(set(ticks("0 * * * *", spring, "2d"))) == len(set(ticks("0 * * * *", autumn, "2d"))) == 48


def test_after_an_outage_cron_starts_only_the_latest_missed_tick():
    assert ticks("0 * * * *", datetime(2030, 1, 1, tzinfo=UTC), "1h", outage="5h30m") == [
        "01 06:00+0100",
        "01 07:00+0100",
    ]


def test_overlapping_sweeps_start_a_tick_once(app, cloud):
    app.workflow("w", cron="* * * * *")(lambda step, _: None)
    cloud.drain()
    cloud.skip("1m")
    with failing(cloud, "TransactWriteItems", lambda _, send: cloud.invoke("sweeper", {}) or send()):
        cloud.drain()
    assert len(list(app.runs.list())) == 1


def test_a_changed_schedule_starts_no_tick_from_before_the_change(local_cloud):
    def monthly(day):
        app = App("test")
        app.workflow("w", cron=f"0 0 {day} * *")(lambda step, tick: tick.day)
        return app

    cloud = local_cloud(monthly(1), start=datetime(2030, 1, 20, tzinfo=UTC))
    cloud.advance("31d")
    cloud.deploy(app := monthly(5))
    cloud.advance("20d")
    assert [(run.created_at.month, run.output) for run in app.runs.list()] == [(3, 5), (2, 1)]


def declaring(**crons):
    app = App("test")
    for name, cron in crons.items():
        app.workflow(name, cron=cron)(lambda step, tick: f"{tick:%H:%M}")
    return app


def outputs(app, workflow):
    return [run.output for run in app.runs.list(workflow)][::-1]


def test_a_deploy_keeps_schedules_and_follows_cron(local_cloud):
    first = declaring(kept="0 * * * *", changed="0 * * * *", removed="0 * * * *", added=None)
    cloud = local_cloud(first, start=datetime(2030, 1, 1, 0, 30, tzinfo=UTC))
    first.schedules.put("own", "removed", cron="15 * * * *")
    cloud.advance("1h")
    cloud.deploy(app := declaring(kept="0 * * * *", changed="5 * * * *", removed=None, added="10 * * * *"))
    cloud.advance("1h")
    assert {each.id: each.cron for each in app.schedules.list()} == {
        "crux.cron.added": "10 * * * *",
        "crux.cron.changed": "5 * * * *",
        "crux.cron.kept": "0 * * * *",
        "own": "15 * * * *",
    }
    assert [outputs(app, name) for name in ("kept", "changed", "removed", "added")] == [
        ["01:00", "02:00"],
        ["01:00", "02:05"],
        ["01:00", "01:15", "02:15"],
        ["02:10"],
    ]
    cloud.deploy(first)  # A `cron=` that comes back begins anew.
    cloud.advance("10m")
    assert outputs(app, "removed") == ["01:00", "01:15", "02:15"]


def sweep_as_release_0_2(app, name, cron):
    """It keeps a workflow's last tick in a lock, and knows nothing of schedules' items."""
    runtime, now = runtime_of(app), now_millis()
    store, schedule = runtime.store, Cron(cron, "UTC")
    lock = store.locks.get(f"cron#{name}")
    if lock.tick is None or lock.cursor != f"{cron} UTC":
        store.commit(store.locks.take(lock, None, now, f"{cron} UTC"))
    elif tick := schedule.latest_tick(lock.tick, now):
        run = new_run(store, runtime.workflows.definitions[name], Origin(), tick=tick)
        store.commit(store.locks.take(lock, run.record.id, tick, lock.cursor), *run.writes)


@pytest.mark.parametrize("releases", ["old new old new", "old old new new", "old both both new", "new old old new"])
def test_neither_an_upgrade_from_0_2_nor_a_rollback_loses_or_repeats_a_tick(app, local_cloud, releases):
    cloud = local_cloud(app, start=datetime(2030, 1, 1, 0, 30, tzinfo=UTC))
    app.workflow("w", cron="0 * * * *")(lambda step, tick: f"{tick:%H:%M}")
    for release in releases.split() * 2:
        if release == "both":
            overtaken = failing(cloud, "TransactWriteItems", lambda _, send: cloud.invoke("sweeper", {}) or send())
            with overtaken, suppress(RefusedError):
                sweep_as_release_0_2(app, "w", "0 * * * *")
        else:
            sweep_as_release_0_2(app, "w", "0 * * * *") if release == "old" else cloud.invoke("sweeper", {})
        cloud.skip("1h")
    cloud.drain()
    assert outputs(app, "w") == [f"0{hour}:00" for hour in range(1, 9)]
    assert all(item["due_shard"]["S"].startswith("schedules#") for item in items(cloud, "schedule"))


def test_an_upgrade_after_a_rollback_to_another_expression_loses_no_tick(local_cloud):
    cloud = local_cloud(app := declaring(w="0 * * * *"), start=datetime(2030, 1, 1, 0, 30, tzinfo=UTC))
    sweep_as_release_0_2(app, "w", "0 0 * * *")
    cloud.invoke("sweeper", {})
    cloud.advance("1h")
    assert outputs(app, "w") == ["01:00"]
