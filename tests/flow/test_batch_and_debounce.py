"""Batches and debounces: each event is accounted for."""

import json
from datetime import timedelta

import pytest
from pydantic import BaseModel

from crux_cloud import App, Batch, ConfigError, Debounce, Event
from crux_cloud.testing import Faults, replay
from tests.support import before_request, crash, failing, items, through_deaths


class Comment(BaseModel):
    user: str
    n: int


def numbers(given):
    return [event.payload["n"] for event in given] if isinstance(given, list) else given.payload["n"]


def declare(app, on="e", **options):
    app.workflow("w", on=on, **options)(lambda step, given: numbers(given))


def outputs(app):
    return [run.output for run in app.runs.list("w", "completed")][::-1]


def emit(app, *ns, user="a", **more):
    return [app.emit("e", {"user": user, "n": n, **more}) for n in ns]


def by_user(event):
    return event.payload["user"]


def test_a_batch_closes_at_its_size_or_after_its_time_for_each_key(app, cloud):
    declare(app, batch=Batch(3, within="1h", key=by_user))
    (receipt, *_) = emit(app, *range(7))
    emit(app, 100, user="b")
    cloud.advance("59m")
    (wait,) = next(run for run in app.runs.list(status="waiting")).waiting_on
    assert (outputs(app), receipt.run_ids) == ([[0, 1, 2], [3, 4, 5]], ())
    assert (wait.kind, wait.match, (wait.deadline - cloud.now).seconds) == ("batch", {"key": "b"}, 60)
    emit(app, 7)
    cloud.advance("1m")
    assert (outputs(app)[2:], len(list(app.runs.list()))) == ([[6, 7], [100]], 4)
    cloud.advance("1h")
    assert items(cloud, "entry") + items(cloud, "line") == []


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("on_a_signal", [False, True])
def test_a_batch_is_a_list_of_typed_events_on_every_replay(app, cloud, on_a_signal, is_async):
    def plain(step, events: list[Event[Comment]]):
        step.sleep("nap", "1m")
        return [event.payload.n for event in events]

    async def awaiting(step, events: list[Event[Comment]]):
        await step.sleep("nap", "1m")
        return [event.payload.n for event in events]

    on = app.signal("e", Comment) if on_a_signal else "e"
    app.workflow("w", on=on, batch=Batch(2, "1h", key=lambda event: event.payload.user))(
        awaiting if is_async else plain
    )
    emit(app, 1, 2)
    cloud.drain()
    (run,) = app.runs.list()
    assert replay(app, json.loads(json.dumps(app.runs.export(run.id)))) == "waiting"
    cloud.deploy(app)
    cloud.advance("1m")
    assert (app.runs.wait(run.id), run.input[0].payload) == ([1, 2], Comment(user="a", n=1))
    assert [event.payload["n"] for event in cloud.client().runs.get(run.id).input] == [1, 2]


def test_a_late_worker_does_not_stretch_a_batch(app, cloud):
    declare(app, batch=Batch(10, within="1m"))
    for n in range(5):
        emit(app, n)
        cloud.skip("40s")
    cloud.advance("1m")
    assert outputs(app) == [[0, 1], [2, 3], [4]]


def test_a_batch_that_would_be_too_large_for_a_worker_closes_early(app, cloud):
    declare(app, batch=Batch(100, within="1h"))
    emit(app, 0, 1, 2, text="x" * 1_500_000)
    emit(app, 3, text="x" * 5_000_000)
    cloud.drain()
    assert outputs(app) == [[0, 1], [2], [3]]


def test_a_debounce_runs_the_newest_once_it_is_quiet_or_has_waited_long_enough(app, cloud):
    declare(app, debounce=Debounce("30s", key=by_user, max_wait="2m"))
    emit(app, 100, user="b")
    for n in range(8):
        emit(app, n)
        cloud.advance("20s")
    assert outputs(app) == [100, 5]
    cloud.advance("9s")
    assert outputs(app) == [100, 5]
    cloud.advance("1s")
    assert (outputs(app), len(list(app.runs.list()))) == ([100, 5, 7], 3)
    cloud.advance("2d")
    assert items(cloud, "entry") + items(cloud, "line") == []


@pytest.mark.parametrize("late_by", ["1s", "12s"])
def test_a_late_older_event_never_replaces_the_newer(app, cloud, late_by):
    declare(app, debounce=Debounce("5s"))

    def overtaken(_request, send):
        emit(app, 2)
        cloud.advance(late_by)
        return send()

    with failing(cloud, "TransactWriteItems", overtaken):
        emit(app, 1)
    cloud.advance("1h")
    assert (outputs(app), items(cloud, "entry")) == ([2], [])


def test_events_that_a_predicate_refuses_count_for_nothing(app, cloud):
    declare(app, on=app.signal("e").when(lambda payload: payload["n"] % 2), batch=Batch(2, "1h"))
    emit(app, *range(5))
    cloud.advance("2h")
    assert [run.output for run in app.runs.list()] == [[1, 3]]


@pytest.mark.parametrize("key", [lambda: 1 / 0, lambda: 7.5])
def test_an_event_whose_key_fails_gets_a_failed_run_whose_retry_bundles_it(app, cloud, key):
    mended = []
    declare(app, batch=Batch(3, "1h", key=lambda event: "k" if mended or event.payload["n"] != 1 else key()))
    emit(app, 0, 1, 2)
    cloud.drain()
    (failed,) = app.runs.list(status="failed")
    assert failed.input.payload["n"] == 1
    mended.append(True)
    app.runs.retry(failed.id)
    cloud.drain()
    assert (outputs(app), app.runs.get(failed.id).error.code) == ([[0, 1, 2]], "bundled")


@pytest.mark.parametrize("emitter_knows", ["nothing", "the trigger"])
def test_an_emitter_with_older_code_loses_and_repeats_nothing(app, cloud, emitter_knows):
    declare(app, batch=Batch(2, "1h"))
    older = App("older")
    if emitter_knows == "the trigger":
        declare(older)
    emit(older, 0, 1)
    records = cloud.take_records()
    for _ in range(2):
        cloud.invoke("relay", {"Records": records})
        cloud.advance("2h")
    assert outputs(app) == [[0, 1]]


def test_a_batch_needs_no_stream(app, local_cloud):
    declare(app, batch=Batch(2, "1m"))
    cloud = local_cloud(app, faults=Faults.only(lost_record=1))
    emit(app, 0, 1, 2)
    cloud.advance("3h")
    assert outputs(app) == [[0, 1], [2]]


def test_cancelling_an_open_batchs_run_drops_no_event(app, cloud):
    declare(app, batch=Batch(3, "1h"), timeout="1m")
    emit(app, 0, 1)
    cloud.drain()
    app.runs.cancel(next(app.runs.list()).id)
    cloud.advance("1h")
    assert outputs(app) == [[0, 1]]


def test_a_close_that_is_cut_short_anywhere_gives_each_event_to_one_run(app, cloud):
    declare(app, batch=Batch(2, "1m"))
    for requests in range(100):
        emit(app, *range(3 * requests, 3 * requests + 3))
        with before_request(cloud, requests, "worker", crash) as crashed:
            through_deaths(cloud, timedelta(minutes=7))
        if not crashed:
            break
    assert (requests > 15, sorted(n for batch in outputs(app) for n in batch)) == (True, list(range(3 * requests + 3)))


def test_the_options_combine_in_their_order(app, cloud):
    log = []

    @app.workflow(
        "w",
        on="e",
        batch=Batch(2, "1h"),
        key=lambda events: events[0].payload["user"],
        on_conflict="queue",
        limit=app.limit("l", rate="1/m"),
    )
    def body(step, events):
        step.run("note", lambda: log.append((numbers(events), (cloud.now - began).seconds)))
        step.sleep("nap", "90s" if numbers(events) == [0, 1] else 0)

    began = cloud.now
    emit(app, *range(6))
    cloud.advance("1h")
    assert log == [([0, 1], 0), ([2, 3], 90), ([4, 5], 150)]


def test_a_deploy_that_removes_the_batch_gives_each_waiting_event_a_run(app, cloud):
    declare(app, batch=Batch(10, "1m"))
    emit(app, 0, 1)
    cloud.drain()
    declare(newer := App("test"))
    cloud.deploy(newer)
    cloud.advance("1m")
    assert outputs(newer) == [0, 1]


@pytest.mark.parametrize(
    ("options", "told"),
    [
        (lambda: {"batch": Batch(0, "1h")}, "from 1 to 1,000"),
        (lambda: {"batch": Batch(5, 0)}, "more than zero"),
        (lambda: {"debounce": Debounce("soon")}, "not a duration"),
        (lambda: {"debounce": Debounce("1s", key="user")}, "must be a function"),
        (lambda: {"debounce": "30s"}, "Debounce"),
        (lambda: {"debounce": Debounce("1s"), "batch": Batch(5, "1h")}, "not both"),
        (lambda: {"batch": Batch(5, "1h"), "on": None}, "needs an on="),
        (lambda: {"batch": Batch(5, "1h"), "cron": "0 0 * * *"}, "can't have a cron="),
    ],
)
def test_a_bad_declaration_is_refused(app, options, told):
    with pytest.raises(ConfigError, match=told):
        declare(app, **options())


@pytest.mark.parametrize(
    ("option", "ran"), [({"debounce": Debounce("10m")}, [0, 1]), ({"batch": Batch(9, "10m")}, [[0], [1]])]
)
def test_a_key_counts_from_when_a_run_has_its_events(app, cloud, option, ran):
    app.workflow("w", on="e", key=lambda _: "k", **option)(
        lambda step, given: step.sleep("nap", "1m") or numbers(given)
    )
    for n in range(2):
        emit(app, n)
        cloud.advance("630s")
    cloud.advance("1h")
    assert outputs(app) == ran


def test_the_run_that_got_its_events_last_replaces_the_other(app, cloud):
    options = {"debounce": Debounce("1m", key=by_user), "key": lambda _: "k", "on_conflict": "replace"}
    app.workflow("w", on="e", **options)(lambda step, given: step.sleep("nap", "1h") or numbers(given))
    for n, user in enumerate("aba"):
        emit(app, n, user=user)
        cloud.advance("20s")
    cloud.advance("2h")
    assert outputs(app) == [2]


@pytest.mark.parametrize("option", [{"debounce": Debounce("1m")}, {"batch": Batch(9, "1m")}])
@pytest.mark.parametrize("cancels", [False, True])
def test_a_run_does_not_receive_the_events_of_its_own_bundle(app, cloud, option, cancels):
    app.workflow("w", on="e", cancel_on=(lambda _: "e") if cancels else None, **option)(
        lambda step, _: step.wait_for_event("next", "e", timeout="1h") or "none"
    )
    emit(app, 0, 1, 2)
    cloud.advance("2h")
    assert outputs(app) == ["none"]
