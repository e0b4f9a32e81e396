"""Reading a span of stored events, and giving them to one consumer again."""

from datetime import timedelta

import pytest
from pydantic import BaseModel

from crux_cloud import App, Batch, ConfigError, Event
from crux_cloud.testing import Faults
from tests.support import items


class Order(BaseModel):
    n: int


def emit(app, cloud, count, gap="1s", **more):
    began = cloud.now
    for n in range(count):
        app.emit("e", {"n": n, "who": {"is": "ab"[n % 2]}, **more})
        cloud.advance(gap)
    return began


def noting(app, seen, name="w", on="e", **options):
    return app.workflow(name, on=on, **options)(lambda step, event: step.run("s", seen.append, event.payload["n"]))


def test_events_are_listed_by_time_and_match(app, cloud):
    began = emit(app, cloud, 6)
    span = {"since": began + timedelta(seconds=1), "until": began + timedelta(seconds=5)}
    assert [event.payload["n"] for event in app.events.list("e", **span)] == [4, 3, 2, 1]
    assert [event.payload["n"] for event in app.events.list("e", **span, match={"who": {"is": "a"}})] == [4, 2]


def test_a_replay_reaches_one_consumer_and_wakes_and_emits_nothing(app, cloud):
    mine, others, heard = [], [], []
    noting(app, mine)
    noting(app, others, "other")
    app.subscriber("s", on="e")(heard.append)
    began = emit(app, cloud, 6)
    waiter = app.workflow("waiter")(lambda step, _: step.wait_for_event("w", "e")).trigger()
    run = app.events.replay("e", to="w", since=began + timedelta(seconds=1), match={"who": {"is": "a"}})
    cloud.drain()

    assert (mine[6:], len(others), len(heard), len(list(app.events.list("e")))) == ([2, 4], 6, 6, 6)
    assert app.runs.get(waiter.id).status == "waiting"
    assert (
        app.runs.wait(run.id)
        == app.runs.get(run.id).progress
        == {"read": 5, "replayed": 2, "failed": 0, "failed_runs": []}
    )
    assert items(cloud, "job") == []


def test_it_backfills_a_new_workflow_whose_waits_see_what_followed_each_event(app, cloud):
    began = emit(app, cloud, 3, text="x" * 100_000)
    app.emit("paid", {"n": 2})
    cloud.advance("30d")
    newer = App("test")

    @newer.workflow("new", on=newer.signal("e", Order).when(lambda order: order.n > 0), timeout="1h")
    async def body(step, event: Event[Order]):
        return event.payload.n, bool(await step.wait_for_event("paid", "paid", match={"n": event.payload.n}, timeout=1))

    cloud.deploy(newer)
    newer.events.replay("e", to="new", since=began)
    cloud.advance("1m")
    assert sorted(run.output for run in newer.runs.list(status="completed")) == [(1, False), (2, True)]


def test_its_range_is_fixed_when_it_starts(app, cloud):
    noting(app, seen := [])
    began = emit(app, cloud, 2)
    app.events.replay("e", to="w", since=began, until=began + timedelta(days=1))
    app.emit("e", {"n": "later"})
    cloud.advance("2d")
    assert sorted(seen, key=str) == [0, 0, 1, 1, "later"]


@pytest.mark.parametrize("level", ["run", "step"])
@pytest.mark.slow
def test_it_keeps_to_a_limit_and_lets_live_traffic_go_first(app, cloud, level):
    began, starts, limits = emit(app, cloud, 120, gap=0), {}, {level: app.limit("l", rate="1/s")}
    app.workflow("w", on="e", limit=limits.get("run"))(
        lambda step, event: step.run(
            "s", lambda: starts.update({event.payload["n"]: cloud.now}), limit=limits.get("step")
        )
    )
    app.events.replay("e", to="w", since=began)
    cloud.advance("10s")
    assert len(list(app.runs.list("w", "waiting"))) <= 50
    app.emit("e", {"n": "live"})
    cloud.advance("2s")
    assert "live" in starts
    cloud.advance("10m")
    assert (len(starts), timedelta(seconds=120) <= max(starts.values()) - began < timedelta(seconds=130)) == (121, True)


def test_a_queue_gets_them_in_order(app, cloud):
    began = emit(app, cloud, 60, gap=0)
    noting(app, seen := [], key=lambda _: "k", on_conflict="queue")
    app.events.replay("e", to="w", since=began)
    cloud.advance("1m")
    assert seen == list(range(60))


def test_a_subscriber_gets_each_and_its_failures_are_counted(app, cloud):
    began, heard = emit(app, cloud, 3), []
    app.subscriber("s", on="e")(lambda event: heard.append(1 // (event.payload["n"] != 1)))
    run = app.events.replay("e", to="s", since=began)
    cloud.advance("1d")
    output = app.runs.wait(run.id)
    assert (len(heard), output["replayed"], output["failed"]) == (2, 3, 1)
    assert app.runs.get(output["failed_runs"][0]).error.cause_type == "ZeroDivisionError"


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("option", [{}, {"batch": Batch(20, "1m")}])
def test_each_event_is_given_once_under_faults(app, local_cloud, seed, option):
    cloud = local_cloud(app, faults=Faults.only(seed))
    began = emit(app, cloud, 60, gap=0)
    cloud.drain()
    app.workflow("w", on="e", **option)(
        lambda step, given: [event.payload["n"] for event in (given if option else [given])]
    )
    cloud.faults = Faults(seed=seed, crash_after=0.01)
    run = app.events.replay("e", to="w", since=began - timedelta(hours=2))
    cloud.advance("3d")
    assert sorted(n for each in app.runs.list("w") for n in each.output) == list(range(60))
    assert app.runs.wait(run.id)["replayed"] == 60


def test_it_can_be_cancelled_and_a_dry_run_only_counts(app, cloud):
    began = emit(app, cloud, 120, gap=0)
    noting(app, seen := [], limit=app.limit("l", rate="1/s"))
    dry = app.events.replay("e", to="w", since=began, dry_run=True)
    cloud.drain()
    assert (app.runs.wait(dry.id)["replayed"], seen) == (120, [])
    run = app.events.replay("e", to="w", since=began)
    cloud.advance("5s")
    app.runs.cancel(run.id)
    cloud.advance("1h")
    assert (len(seen), app.runs.get(run.id).progress["replayed"], items(cloud, "job")) == (50, 50, [])


def test_a_consumer_that_is_unknown_or_ambiguous_is_refused(app, cloud):
    noting(app, [], "both")
    noting(app, [], "deaf", on="other")
    app.subscriber("both", on="*")(lambda event: None)
    for to, told in (("typo", "Those that do: both"), ("deaf", "listens to 'e'"), ("both", "'subscriber/both'")):
        with pytest.raises(ConfigError, match=told):
            app.events.replay("e", to=to, since=cloud.now)
    assert app.events.replay("e", to="subscriber/both", since=cloud.now).workflow == "crux.replay"


@pytest.mark.parametrize("workflow", ["crux.replay", "crux.erasure"])
def test_the_api_can_start_neither_a_replay_nor_an_erasure(app, cloud, workflow):
    assert cloud.http("POST", f"/workflows/{workflow}/runs", json={}).status_code == 404
    assert cloud.http("POST", f"/events/{workflow}", json={}).status_code == 400


def test_under_retention_a_replayed_run_misses_nothing_in_silence(app, local_cloud):
    cloud = local_cloud(app, parameters={"RetentionDays": "1"})

    @app.workflow("w", on="order")
    def body(step, _):
        step.sleep("nap", "9h")
        return step.wait_for_event("paid", "paid", timeout="1m") is not None

    def sweep():
        cloud.invoke("sweeper", {})
        cloud.advance("61m")

    began = cloud.now
    for name, wait in [("order", "4h"), ("order", "1m"), ("paid", "22h")]:
        app.emit(name, {})
        cloud.advance(wait)
    sweep()
    job = app.events.replay("order", to="w", since=began)
    for _ in range(9):
        sweep()
    newest = next(app.runs.list("w"))
    assert (app.runs.wait(job.id)["replayed"], newest.error.code) == (1, "event_expired")
