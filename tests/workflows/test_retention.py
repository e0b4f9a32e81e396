import boto3
import pytest

from tests.support import Context, Crash, before_request, crash, drain, items, make_newer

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
        step.wait_for_event("go", "go")
        return [
            len(each)
            for each in (event.payload, old.payload, from_child, step.wait_for_event("early", "early").payload)
        ]

    app.emit("old", LARGE)
    cloud.advance("20d")
    (run_id,) = app.emit("start", LARGE).run_ids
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
    for _ in range(4):
        with cloud.intercept(slowly):
            cloud.invoke("sweeper", {})
        batches = cloud.take_messages("sweeper")
        handed_out += len(batches)
        cloud.invoke("sweeper", {"Records": batches * 2})
        cloud.skip("61m")
    assert (handed_out, what_is_left(cloud)) == (4, ([], 0))


def test_what_a_newer_version_wrote_stays_and_holds_up_no_other_run(app, cloud):
    workflow = app.workflow("w")(lambda step, _: step.run("s", int))
    newer, with_newer_step, _ = (workflow.trigger().id for _ in range(3))
    cloud.invoke("sweeper", {})
    cloud.drain()
    make_newer(cloud, f"run#{newer}", "run")
    make_newer(cloud, f"run#{with_newer_step}", "s#0001")
    after(cloud, "31d")
    assert set(what_is_left(cloud)[0]) == {f"run#{newer}", f"run#{with_newer_step}"}
