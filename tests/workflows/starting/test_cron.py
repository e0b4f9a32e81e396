"""Workflows that start on a cron schedule."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from crux_cloud import App
from crux_cloud.testing import LocalCloud
from tests.support import failing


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
