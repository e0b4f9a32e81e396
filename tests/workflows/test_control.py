from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from crux_cloud import App, ConfigError, NonRetryableError, RetryAfterError, RunError, StepError
from crux_cloud.testing import LocalCloud
from tests.support import Crash, crash, failing, items


def statuses(app, *runs):
    return [app.runs.get(run.id).status for run in runs]


def is_clean(cloud):
    return items(cloud, "waiter") == [] and not any("due_at" in run for run in items(cloud, "run"))


@pytest.fixture
def family(app):
    """A run with two children that each have 60 waits and a grandchild."""
    cleanups = []
    grandchild = app.workflow("grandchild")(lambda step, _: step.sleep("nap", "1d"))

    @app.workflow("child")
    def child(step, _):
        step.all("all", [lambda s: s.invoke("i", grandchild), *[lambda s: s.wait_for_event("w", "e")] * 60])

    @app.workflow("parent")
    def parent(step, _):
        try:
            step.all("children", [lambda s: s.invoke("i", child)] * 2)
        finally:
            step.run("cleanup", cleanups.append, 1)

    yield parent
    assert cleanups == []


def test_cancelling_takes_descendants_and_waiters_too(app, cloud, family):
    run = family.trigger()
    cloud.drain()

    assert app.runs.cancel(run.id) == 5

    assert is_clean(cloud)
    assert (app.runs.cancel(run.id), app.emit("e").woken) == (0, 0)
    cloud.advance("2d")
    assert [found.status for found in app.runs.list()] == ["cancelled"] * 5
    assert len(list(app.events.list("crux.run.cancelled"))) == 5
    with pytest.raises(RunError, match="was cancelled"):
        app.runs.wait(run.id)


def test_a_cancel_that_is_cut_short_is_finished_by_a_worker(app, cloud, family):
    run = family.trigger()
    cloud.drain()
    with failing(cloud, "TransactWriteItems", lambda _, send: send() and crash()), pytest.raises(Crash):
        app.runs.cancel(run.id)
    cloud.drain()
    assert is_clean(cloud)


@pytest.mark.parametrize("how", ["cancel", "cancel_on"])
def test_a_cancellation_is_noticed_between_steps(app, cloud, how):
    calls = []

    @app.workflow("w", cancel_on=lambda _: "stop")
    def body(step, _):
        step.run("first", lambda: (app.runs.cancel(step.run_id) if how == "cancel" else app.emit("stop")) and None)
        step.run("second", calls.append, 2)

    run = body.trigger()
    cloud.drain()
    assert (statuses(app, run), calls, is_clean(cloud)) == (["cancelled"], [], True)


def test_cancel_on_leaves_nothing_behind_a_run_that_completes(app, cloud):
    stop = app.signal("stop")
    body = app.workflow("w", cancel_on=lambda id: stop.when(lambda p: p == id))(lambda step, _: step.sleep("nap", "1d"))
    kept, stopped = body.trigger(1), body.trigger(2)
    cloud.advance("1h")
    assert stop.publish(2).woken == 0
    cloud.drain()
    assert statuses(app, kept, stopped) == ["waiting", "cancelled"]
    cloud.advance("1d")
    assert (statuses(app, kept), is_clean(cloud)) == (["completed"], True)
    assert [step.name for step in app.runs.get(kept.id).steps] == ["nap"]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("skip", ["waiting", "skipped", "waiting"]), ("replace", ["cancelled", "waiting", "waiting"])],
)
def test_one_live_run_a_key(app, cloud, rule, expected):
    body = app.workflow("w", key=lambda key: key, on_conflict=rule)(lambda step, _: step.sleep("nap", "1h"))
    runs = [body.trigger("a"), body.trigger("a"), body.trigger("b")]
    cloud.drain()
    assert statuses(app, *runs) == expected
    cloud.advance("1h")
    after_the_end = body.trigger("a")
    cloud.drain()
    assert statuses(app, after_the_end) == ["waiting"]


def test_a_key_holds_however_late_the_workers_are(app, cloud):
    body = app.workflow("w", key=lambda _: "k")(lambda step, _: None)
    first = body.trigger()
    cloud.skip("1m")
    second = body.trigger()
    cloud.skip("200ms")
    cloud.drain()
    assert statuses(app, first, second) == ["completed", "skipped"]


def test_the_newer_run_wins_a_replace_even_if_it_reaches_a_worker_first(app, cloud):
    body = app.workflow("w", key=lambda _: "k", on_conflict="replace")(lambda step, _: step.sleep("nap", "1h"))
    older, newer = body.trigger(), body.trigger()
    cloud.invoke("relay", {"Records": cloud.take_records()[::-1]})
    cloud.drain()
    assert statuses(app, older, newer) == ["cancelled", "waiting"]


@pytest.mark.parametrize("delay", ["90s", "3d"])
def test_a_delayed_run_starts_on_time(app, cloud, delay):
    run = app.workflow("w")(lambda step, _: step.now("start")).trigger(delay=delay)
    cloud.advance("1m")
    assert [run.status, *statuses(app, run)] == ["queued", "queued"]
    cloud.advance("3d")
    assert app.runs.wait(run.id) - run.created_at == {"90s": timedelta(seconds=90), "3d": timedelta(days=3)}[delay]


def test_delay_with_replace_debounces(app, cloud):
    started = []
    body = app.workflow("w", key=lambda _: "k", on_conflict="replace")(lambda step, n: step.run("s", started.append, n))
    for n in range(3):
        body.trigger(n, delay="1m")
        cloud.advance("30s")
    cloud.advance("1h")
    assert started == [2]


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


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cron": "61 * * * *"}, "minute"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "* * * * *", "timezone": "Mars/Olympus"}, "not a time zone"),
        ({"on_conflict": "queue"}, "needs a key="),
        ({"key": "id"}, "must be a function"),
    ],
)
def test_bad_options_are_refused(app, options, cause):
    with pytest.raises(ConfigError, match=cause):
        app.workflow("w", **options)(lambda step, _: None)


def test_a_step_can_stop_or_time_its_retries(app, cloud):
    times = []

    def attempt():
        times.append(cloud.now)
        raise RetryAfterError("2h") if len(times) == 1 else NonRetryableError("card declined")

    run = app.workflow("w", retries=9)(lambda step, _: step.run("s", attempt)).trigger()
    cloud.advance("1d")
    assert times == [run.created_at, run.created_at + timedelta(hours=2)]
    assert "card declined" in str(app.runs.get(run.id).error)


def test_a_failure_is_announced_to_those_who_ask_for_it(app, cloud):
    heard = []
    app.subscriber("everything", on="**")(heard.append)
    app.workflow("alert", on="crux.run.*")(lambda step, event: event.payload)
    run = app.workflow("w", retries=0)(lambda step, _: step.run("s", int, "x")).trigger()
    cloud.drain()

    (alert,) = app.runs.list("alert")
    assert (alert.output["run_id"], alert.output["workflow"], alert.output["error"]["step"]) == (run.id, "w", "s")
    assert heard == []


@pytest.mark.parametrize("way", ["step.emit", "app.emit", "invoke", "subscriber", "failure"])
def test_a_loop_stops_with_its_chain_named(local_cloud, way):
    app = App("test", max_depth=5)
    cloud = local_cloud(app)

    @app.workflow("again", on="crux.run.failed" if way == "failure" else "ping", retries=0)
    def again(step, _):
        {
            "step.emit": lambda: step.emit("s", "ping"),
            "app.emit": lambda: step.run("s", app.emit, "ping"),
            "invoke": lambda: step.invoke("s", again),
            "subscriber": lambda: step.emit("s", "pong"),
            "failure": lambda: 1 / 0,
        }[way]()

    app.subscriber("back", on="pong")(lambda event: app.emit("ping"))
    again.trigger()
    cloud.advance("1h")

    runs = list(app.runs.list())
    assert len(runs) == {"failure": 4, "subscriber": 3}.get(way, 6)
    if way == "subscriber":
        assert len(cloud.dead_letters) == 1
    elif way != "failure":
        assert "more than 5 causes" in str(runs[0].error)
        assert "→ workflow again → " in str(runs[0].error)


def test_wake_ups_do_not_raise_the_depth(local_cloud):
    app = App("test", max_depth=3)
    cloud = local_cloud(app)

    @app.workflow("player")
    def player(step, names):
        for n in range(10):
            step.emit(f"hit-{n}", names[0])
            step.wait_for_event(f"wait-{n}", names[1])

    runs = [player.trigger(["ping", "pong"]), player.trigger(["pong", "ping"])]
    cloud.drain()
    assert statuses(app, *runs) == ["completed"] * 2


class Flaky:
    def __init__(self):
        self.calls, self.broken = [], True

    def __call__(self, name, fails=True):
        self.calls.append(name)
        if fails and self.broken:
            raise ValueError(name)
        return name


@pytest.mark.parametrize("wrapped", [False, True])
def test_retry_goes_on_from_the_failure(app, cloud, wrapped):
    service = Flaky()

    @app.workflow("w", retries=1)
    def body(step, _):
        step.run("done", service, "done", False)
        try:
            step.run("ignored", service, "ignored", retries=0)
        except StepError:
            pass
        try:
            return step.run("fatal", service, "fatal")
        except StepError as error:
            raise RuntimeError("could not") if wrapped else error  # noqa: B904

    run = body.trigger()
    cloud.advance("1m")
    app.runs.retry(run.id)
    cloud.advance("1m")
    service.broken = False

    assert app.runs.retry(run.id).status == "queued"
    cloud.drain()
    assert (app.runs.wait(run.id), service.calls) == ("fatal", ["done", "ignored", *["fatal"] * 5])
    assert (list(app.runs.list(status="failed")), len(list(app.runs.list()))) == ([], 1)
    with pytest.raises(RunError, match="only a failed run"):
        app.runs.retry(run.id)


def test_retry_is_refused_after_a_compensation(app, cloud):
    @app.workflow("w", retries=0)
    def body(step, _):
        try:
            step.run("ship", int, "x")
        except StepError:
            step.run("refund", int)
            raise

    run = body.trigger()
    cloud.drain()
    with pytest.raises(RunError, match="went on to step 'refund'"):
        app.runs.retry(run.id)


def test_retry_reaches_every_failed_branch_and_child(app, cloud):
    service = Flaky()
    child = app.workflow("child", retries=0)(lambda step, _: step.run("s", service, "child"))

    @app.workflow("w", retries=0)
    def body(step, _):
        def handled(step):
            try:
                step.run("s", service, "handled")
            except StepError:
                return "fallback"

        many = [lambda s: s.run("s", service, "many")] * 120
        return step.all("all", [lambda s: s.invoke("i", child), handled, lambda s: s.all("many", many)[0]])

    run = body.trigger()
    cloud.drain()
    service.broken = False
    app.runs.retry(run.id)
    cloud.drain()

    assert app.runs.wait(run.id) == ["child", "fallback", "many"]
    assert [service.calls.count(name) for name in ("child", "handled", "many")] == [2, 1, 240]
    assert len(list(app.runs.list("child"))) == 1


def test_retry_respects_the_key(app, cloud):
    body = app.workflow("w", key=lambda _: "k")(lambda step, n: 1 / n and step.sleep("nap", "1h"))
    failed = body.trigger(0)
    cloud.advance(1)
    body.trigger(1)
    cloud.drain()
    with pytest.raises(RunError, match="now has its key"):
        app.runs.retry(failed.id)


def test_a_failing_handler_of_failures_does_not_multiply(app, cloud):
    page = app.workflow("page")(lambda step, _: 1 / 0)
    app.workflow("alert", on="crux.run.failed")(lambda step, event: step.invoke("page", page))
    page.trigger()
    cloud.drain()
    assert len(list(app.runs.list("alert"))) == 1 + 2 + 4


def test_a_run_that_is_cancelled_during_its_replay_starts_no_step(app, cloud):
    run = app.workflow("w")(lambda step, _: step.emit("s", "shipped")).trigger()

    def cancel_after_the_claim(_request, send):
        claimed = send()
        app.runs.cancel(run.id)
        return claimed

    with failing(cloud, "UpdateItem", cancel_after_the_claim, function="worker"):
        cloud.drain()
    assert list(app.events.list("shipped")) == []
