"""Runs with the same key: their order, and what `on_conflict=` does with them."""

import threading

import pytest

from crux_cloud import App, RunError
from crux_cloud.testing import Faults, LocalCloud
from tests.support import items, relay
from tests.workflows.support import statuses


def newest_first(cloud):
    relay(cloud)
    for message in cloud.take_messages()[::-1]:
        cloud.invoke("worker", {"Records": [message]})


@pytest.mark.parametrize("how", ["trigger", "event", "async key"])
def test_of_two_runs_with_one_key_the_newer_is_skipped_whichever_reaches_a_worker_first(app, cloud, how):
    async def key(_):
        return "k"

    workflow = app.workflow("w", on="e", key=key if how == "async key" else lambda _: "k")(
        lambda step, _: step.sleep("nap", "1m")
    )
    ids = [app.emit("e").run_ids[0] if how == "event" else workflow.trigger().id for _ in range(3)]
    newest_first(cloud)
    cloud.advance("1m")
    assert ([app.runs.get(id).status for id in ids], items(cloud, "arrival")) == (
        ["completed", "skipped", "skipped"],
        [],
    )


def test_the_same_under_faults():
    for seed in range(25):
        workflow = (app := App("test")).workflow("w", key=lambda _: "k")(lambda step, _: step.sleep("nap", "1h"))
        with LocalCloud(app, faults=Faults(seed=seed)) as cloud:
            runs = [workflow.trigger(), workflow.trigger()]
            cloud.advance("1d")
            assert [app.runs.get(run.id).status for run in runs] == ["completed", "skipped"]


def test_an_older_run_that_will_not_start_keeps_no_key(app, cloud):
    workflow = app.workflow("w", on=app.signal("e").when(bool), key=lambda _: "k")(lambda step, _: None)
    app.runs.cancel(workflow.trigger().id)
    ids = [app.emit("e", wanted).run_ids[0] for wanted in (False, True)]
    newest_first(cloud)
    assert [app.runs.get(id).status for id in ids] == ["skipped", "completed"]


@pytest.mark.parametrize("goes_on_for", [0, 3600])
@pytest.mark.parametrize("how", ["trigger", "emit"])
def test_a_run_that_a_keyed_run_starts_with_its_own_key_runs_after_it(app, cloud, how, goes_on_for):
    starts = []

    @app.workflow("w", on="e", key=lambda _: "k")
    def body(step, _):
        step.run("note", lambda: starts.append(cloud.now))
        if step.run("is last", lambda: len(starts) == 3):
            return
        step.emit("next", "e") if how == "emit" else step.run("next", lambda: body.trigger().id)
        step.sleep("more", goes_on_for)

    body.trigger()
    cloud.advance("1d")
    assert [(start - starts[0]).total_seconds() for start in starts] == [0, goes_on_for, 2 * goes_on_for]


@pytest.mark.parametrize(("on_conflict", "code"), [("skip", "run_skipped"), ("replace", "run_cancelled")])
def test_a_child_that_is_skipped_or_replaced_wakes_its_parent(app, cloud, on_conflict, code):
    child = app.workflow("child", key=lambda _: "k", on_conflict=on_conflict)(lambda step, _: step.sleep("nap", "1d"))
    parent = app.workflow("parent")(lambda step, _: step.invoke("child", child))
    runs = []
    for _ in range(2):
        runs.append(parent.trigger())
        cloud.drain()
    assert [app.runs.get(run.id).error.code for run in runs if app.runs.get(run.id).error] == [code]


def queued(app, log, **options):
    @app.workflow("w", key=lambda given: given[0], on_conflict="queue", **options)
    def body(step, given):
        step.run("in", log.append, f"+{given}")
        step.sleep("nap", "1m")
        step.run("out", log.append, f"-{given}")

    return body


def test_a_queue_runs_one_a_key_at_a_time_oldest_first_and_drops_none(app, cloud, tickets):
    log = []
    workflow = queued(app, log)
    runs = [workflow.trigger(given) for given in ("a1", "a2", "b1", "a3", "a4")]
    newest_first(cloud)
    cloud.drain()
    (wait,) = app.runs.get(runs[1].id).waiting_on
    assert (sorted(log), wait.kind, wait.source, wait.match) == (["+a1", "+b1"], "key", "w", {"key": "a"})
    app.runs.cancel(runs[3].id)
    cloud.advance("1h")
    assert ([each for each in log if "a" in each], tickets()) == (["+a1", "-a1", "+a2", "-a2", "+a4", "-a4"], (0, 0))


@pytest.mark.parametrize("seed", range(4))
def test_a_queue_keeps_its_order_under_faults(app, local_cloud, seed):
    log = []
    workflow = queued(app, log)
    cloud = local_cloud(app, faults=Faults(seed=seed))
    for number in range(8):
        workflow.trigger(f"a{number}")
    cloud.advance("1d")
    assert list(dict.fromkeys(log)) == [f"{sign}a{number}" for number in range(8) for sign in "+-"]


def test_a_queued_child_with_its_ancestors_key_fails_and_does_not_hang(app, cloud):
    @app.workflow("w", key=lambda _: "k", on_conflict="queue")
    def body(step, is_child):
        return is_child or step.invoke("child", body, True)

    run = body.trigger(False)
    cloud.drain()
    with pytest.raises(RunError, match="needs the key of workflow 'w'"):
        app.runs.wait(run.id)


def test_a_failed_run_of_a_queue_is_retried_only_while_no_newer_has_had_its_key(app, cloud):
    results = []
    workflow = app.workflow("w", key=lambda _: "k", on_conflict="queue", retries=0)(
        lambda step, _: [step.run("s", results.pop), step.sleep("nap", "1m")]
    )
    first = workflow.trigger()
    cloud.drain()
    results += [2, 1]
    app.runs.retry(first.id)
    second, third = workflow.trigger(), workflow.trigger()
    cloud.advance("30s")
    assert results == [2]
    cloud.advance("5m")
    assert [app.runs.get(run.id).status for run in (first, second, third)] == ["completed", "completed", "failed"]
    workflow.trigger()
    cloud.drain()
    with pytest.raises(RunError, match="has since had its key"):
        app.runs.retry(third.id)


@pytest.mark.parametrize("on_conflict", ["skip", "queue"])
def test_a_key_function_that_hangs_or_fails_for_the_emitter_costs_no_event(app, cloud, on_conflict):
    released, is_emitting = threading.Event(), [True]

    def key(event):
        return "k" if not is_emitting else released.wait(60) if event.payload else 1 / 0

    app.workflow("w", on="e", key=key, on_conflict=on_conflict)(lambda step, _: None)
    ids = [app.emit("e", hangs).run_ids[0] for hangs in (True, False)]
    is_emitting.clear()
    released.set()
    cloud.drain()
    assert app.runs.get(ids[0]).status == "completed"
    assert app.runs.get(ids[1]).status == {"skip": "skipped", "queue": "completed"}[on_conflict]


def test_cancel_on_applies_to_a_run_that_is_queued_for_its_key(app, cloud, tickets):
    workflow = queued(app, [], cancel_on=lambda given: f"stop.{given}")
    runs = [workflow.trigger("a1"), workflow.trigger("a2")]
    cloud.drain()
    app.emit("stop.a2")
    cloud.drain()
    assert ([app.runs.get(run.id).status for run in runs], tickets()) == (["waiting", "cancelled"], (1, 0))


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


def test_delay_with_replace_debounces(app, cloud):
    started = []
    body = app.workflow("w", key=lambda _: "k", on_conflict="replace")(lambda step, n: step.run("s", started.append, n))
    for n in range(3):
        body.trigger(n, delay="1m")
        cloud.advance("30s")
    cloud.advance("1h")
    assert started == [2]
