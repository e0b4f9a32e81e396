"""Retention removes what has expired, and nothing that a run still needs."""

import json

import boto3
import pytest

from crux_cloud import App, Batch
from tests.support import Context, Crash, before_request, crash, drain, items, make_newer, traces_of

LARGE = "x" * 100_000
KEPT_FOR_EVER = {"shapes", "manifest", "name", "machine", "transition"}


@pytest.fixture
def cloud(app, local_cloud):
    return local_cloud(app, parameters={"RetentionDays": "30"})


def after(cloud, duration):
    """Events go in the second round that finds them unneeded."""
    for wait in (duration, "1h"):
        cloud.advance(wait)
        cloud.invoke("sweeper", {})


def what_is_left(cloud):
    left = [item["pk"]["S"] for item in items(cloud) if item["kind"]["S"] not in KEPT_FOR_EVER]
    left = [key for key in left if key not in ("lock#retention", "lock#sweep")]
    return left, boto3.client("s3").list_objects_v2(Bucket=cloud.bucket_name)["KeyCount"]


def use_everything(app, cloud):
    child = app.workflow("child")(lambda step, given: given)

    @app.workflow("w", key=lambda _: "k")
    def body(step, given):
        step.wait_for_event("wait", "e", match={"n": 1})
        return step.invoke("child", child, given)

    app.workflow("failing", on="e")(lambda step, event: 1 / 0)
    runs = [body.trigger(LARGE, idempotency_key="k"), child.trigger("y" * 1000)]
    cloud.drain()
    app.emit("e", {"n": 1, "text": LARGE}, idempotency_key="k")
    cloud.drain()
    return runs


def test_everything_that_has_expired_goes(app, cloud):
    run, _ = use_everything(app, cloud)
    after(cloud, "29d")
    assert app.runs.get(run.id).output == LARGE
    after(cloud, "2d")

    assert what_is_left(cloud) == ([], 0)
    assert (app.runs.get(run.id), list(app.runs.list()), list(app.events.list("e"))) == (None, [], [])
    assert not app.emit("e", idempotency_key="k").duplicate


def test_a_removal_that_is_cut_short_anywhere_is_finished(app, cloud):
    use_everything(app, cloud)
    crashes = 0
    for wait in ("31d", "1h"):
        cloud.skip(wait)
        for requests in range(200):
            try:
                with before_request(cloud, requests, "sweeper", crash):
                    cloud.invoke("sweeper", {})
                break
            except Crash:
                crashes += 1
                list(app.runs.list()), list(app.events.list("e"))
                cloud.invoke("relay", {"Records": cloud.take_records()})
    assert crashes > 40
    assert what_is_left(cloud) == ([], 0)


def test_a_round_goes_on_from_where_its_time_ran_out(app, cloud):
    sleeper = app.workflow("sleeper")(lambda step, days: step.sleep("nap", f"{days}d"))
    *kept, expired = [sleeper.trigger(days) for days in [999] * 100 + [0]]
    cloud.invoke("sweeper", {})
    cloud.drain()
    cloud.skip("31d")
    cloud.invoke("sweeper", {}, Context(0))
    assert app.runs.get(expired.id)
    cloud.invoke("sweeper", {}, Context(0))
    assert [run.id for run in app.runs.list()] == [run.id for run in kept][::-1]


def test_a_run_that_one_round_misses_keeps_its_events(app, cloud):
    app.workflow("w", on="start")(lambda step, event: step.wait_for_event("go", "go") and 1 / 0)
    (run_id,) = app.emit("start", "needed").run_ids
    after(cloud, "40d")
    cloud.skip("1h")

    def fail_between_the_partitions(request, send):
        reply = send()
        if request.params.get("ExpressionAttributeValues", {}).get(":listing") == {"S": "w#failed"}:
            app.emit("go")
            drain(cloud)
        return reply

    with cloud.intercept(fail_between_the_partitions):
        cloud.invoke("sweeper", {})
    assert (app.runs.get(run_id).status, [event.payload for event in app.events.list("start")]) == (
        "failed",
        ["needed"],
    )


def test_a_wait_that_outlives_retention_loses_nothing(app, cloud):
    child = app.workflow("child")(lambda step, _: LARGE)

    @app.workflow("w", on="start")
    def body(step, event):
        old = step.wait_for_event("old", "old", since=step.started_at.replace(year=2000))
        from_child = step.invoke("child", child)
        step.wait_for_event("first", "early")
        step.wait_for_event("go", "go")
        return [
            len(each)
            for each in (event.payload, old.payload, from_child, step.wait_for_event("first", "early").payload)
        ]

    app.emit("old", LARGE)
    cloud.advance("20d")
    (run_id,) = app.emit("start", LARGE).run_ids
    app.emit("early", LARGE)
    app.emit("early", LARGE)
    for _ in range(4):
        after(cloud, "30d")
    assert list(app.events.list("old")) == []

    cloud.deploy(app)
    app.emit("go")
    after(cloud, "29d")
    assert app.runs.get(run_id).output == [100_000] * 4
    after(cloud, "2d")
    assert what_is_left(cloud) == ([], 0)


def test_nothing_expires_by_default(app, local_cloud):
    cloud = local_cloud(app)
    use_everything(app, cloud)
    before = what_is_left(cloud)
    after(cloud, "3650d")
    assert what_is_left(cloud) == before


def test_a_sweep_hands_out_what_it_has_no_time_to_remove(app, cloud):
    app.workflow("w", on="e")(lambda step, _: step.run("s", int))
    for number in range(350):
        app.emit("e", idempotency_key=str(number))
    cloud.invoke("sweeper", {})
    cloud.drain()
    cloud.skip("31d")

    def slowly(request, send):
        cloud.skip("5s" if request.operation == "BatchGetItem" else 0)
        return send()

    handed_out = 0
    for _ in range(5):
        with cloud.intercept(slowly):
            cloud.invoke("sweeper", {})
        batches = cloud.take_messages("sweeper")
        handed_out += len(batches)
        cloud.invoke("sweeper", {"Records": batches * 2})
        cloud.skip("61m")
    assert (handed_out > 3, what_is_left(cloud)) == (True, ([], 0))


def test_what_a_newer_version_wrote_stays_and_holds_up_no_other_run(app, cloud):
    workflow = app.workflow("w")(lambda step, _: step.run("s", int))
    newer, with_newer_step, _ = (workflow.trigger().id for _ in range(3))
    cloud.invoke("sweeper", {})
    cloud.drain()
    make_newer(cloud, f"run#{newer}", "run")
    make_newer(cloud, f"run#{with_newer_step}", "s#0001")
    after(cloud, "31d")
    assert set(what_is_left(cloud)[0]) == {f"run#{newer}", f"run#{with_newer_step}", "hold#0", "hold#1"}


def test_a_sleeping_run_holds_back_no_payload_but_its_own_trigger(app, cloud):
    app.workflow("w", on="e.start")(lambda step, event: step.sleep("nap", "100d") or event.payload)
    app.emit("e.start", "mine")
    App("older").emit("e.start", "the relay's")
    cloud.drain()
    app.runs.cancel(app.emit("e.start", "secret").run_ids[0])
    for number in range(20):
        app.emit("e.other", f"secret {LARGE * (number % 2)}", idempotency_key=str(number))
    after(cloud, "31d")
    assert (traces_of(cloud, "secret"), list(app.events.list("e.other"))) == ([], [])
    assert not app.emit("e.other", idempotency_key="0").duplicate

    cloud.deploy(app)
    after(cloud, "70d")
    assert sorted(run.output for run in app.runs.list()) == ["mine", "the relay's"]
    after(cloud, "31d")
    assert what_is_left(cloud) == ([], 0)


@pytest.mark.parametrize(
    ("is_known", "match", "misses"),
    [(True, {"n": 1}, True), (True, {"n": 2}, False), (False, {"n": 2}, True), (False, None, True)],
)
def test_a_wait_that_may_have_missed_an_expired_event_fails_and_can_be_mended(app, cloud, is_known, match, misses):
    mended = []

    @app.workflow("w")
    def body(step, nap):
        step.sleep("nap", nap)
        return step.wait_for_event("w", "e", match=match, timeout=0, since=step.now("now") if mended else None)

    run = body.trigger("40d")
    cloud.advance("1h")
    app.emit("e", {"n": 1})
    cloud.advance("1h")
    if is_known:
        body.trigger(0)
    after(cloud, "35d")
    cloud.deploy(app)
    cloud.advance("5d")
    error = app.runs.get(run.id).error
    assert (error and error.code) == ("event_expired" if misses else None)
    if misses:
        mended.append(app.runs.retry(run.id))
        cloud.drain()
    assert app.runs.wait(run.id) is None


def test_a_batch_keeps_its_events_while_it_is_open_and_while_it_runs(app, cloud):
    began = cloud.now
    app.emit("e", "replayed")
    after(cloud, "29d")
    app.workflow("w", on="e", batch=Batch(9, "40d"))(lambda step, given: step.sleep("nap", "40d") or len(given))
    app.emit("e", "live")
    app.events.replay("e", to="w", since=began, until=cloud.now)
    for _ in range(4):
        cloud.deploy(app)
        after(cloud, "21d")
    assert [run.output for run in app.runs.list("w")] == [2]


def test_a_name_whose_stream_records_were_all_lost_expires(app, cloud):
    app.emit("unheard", LARGE)
    cloud.take_records()
    after(cloud, "31d")
    assert what_is_left(cloud) == ([], 0)


def test_no_payload_goes_in_a_round_that_has_not_heard_from_every_batch_of_runs(app, cloud, monkeypatch):
    app.workflow("w")(lambda step, _: [step.wait_for_event("w", "e"), step.sleep("nap", "100d")][0].payload).trigger()
    app.emit("e", LARGE)
    cloud.advance("31d")
    monkeypatch.setattr("crux_cloud._background.sweeper._TIME_FOR_OWN_REMOVALS", 0)
    for _ in range(8):
        cloud.invoke("sweeper", {})
        assert all(json.loads(message["body"])["remove"][2] is None for message in cloud.take_messages("sweeper"))
        cloud.skip("2h")
    assert len(list(app.events.list("e"))) == 1
