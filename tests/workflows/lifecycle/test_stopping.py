"""A run that is cancelled, times out or fails: what is under way stops, and is undone, before its end is told."""

import pytest

from crux_cloud import NonRetryableError, RunError
from tests.support import Crash, failing, items, kill_worker


@pytest.fixture
def log(app):
    log = []

    @app.subscriber("ends", on="crux.run.*")
    def note(event):
        log.append((event.name.removeprefix("crux.run."), event.payload["workflow"], event.payload.get("undo")))

    return log


@pytest.fixture
def do(log):
    def do(step, name, during=lambda: None, undoing=lambda: None):
        def undo(result):
            undoing()
            log.append(f"undo {result}")
            return object()

        return step.run(name, lambda: [during(), log.append(name), name][2], undo=undo)

    return do


def fail():
    raise NonRetryableError("no stock")


CLEAN = {"failed": [], "uncertain": [], "pending": [], "kept": []}


def test_a_failure_undoes_the_last_first_and_then_is_told(app, cloud, log, do):
    @app.workflow("w")
    def body(step, _):
        do(step, "a")
        step.all("both", [lambda step: do(step, "b"), lambda step: [step.sleep("nap", 5), do(step, "c")]])
        do(step, "d", undoing=fail)
        do(step, "e", during=fail)

    run = body.trigger()
    cloud.advance("1m")
    told = ("failed", "w", CLEAN | {"failed": ["undo d"]})
    assert log == ["a", "b", "c", "d", "undo c", "undo b", "undo a", told]
    run = app.runs.get(run.id)
    assert (run.error.step, [step.status for step in run.steps if step.name == "undo d"]) == ("e", ["failed"])
    assert [step.name for step in run.steps][-4:] == ["undo d", "undo c", "undo b", "undo a"]
    with pytest.raises(RunError, match="undone"):
        app.runs.retry(run.id)


def test_the_event_of_a_cancel_comes_after_the_step_in_flight(app, cloud):
    @app.workflow("w")
    def body(step, _):
        def charge():
            app.runs.cancel(step.run_id)
            return app.runs.get(step.run_id).status, len([*app.events.list("crux.run.cancelled")])

        step.run("charge", charge)

    run = body.trigger()
    cloud.drain()
    run = app.runs.get(run.id)
    assert (run.status, run.steps[0].result) == ("cancelled", ("cancelled", 0))
    assert len([*app.events.list("crux.run.cancelled")]) == 1


@pytest.mark.parametrize("when", ["waiting", "in a step", "in an undo"])
def test_a_cancel_undoes_each_completed_step_once(app, cloud, log, do, when):
    def cancel_if(now):
        return lambda: now == when and app.runs.cancel(run.id)

    @app.workflow("w")
    def body(step, _):
        do(step, "a")
        do(step, "b", during=cancel_if("in a step"), undoing=cancel_if("in an undo"))
        step.wait_for_event("never", "never")

    run = body.trigger()
    cloud.drain()
    assert app.runs.cancel(run.id) == (when != "in a step")
    cloud.drain()
    assert log == ["a", "b", "undo b", "undo a", ("cancelled", "w", CLEAN)]
    assert items(cloud, "waiter") == []


def test_children_are_undone_before_their_parent(app, cloud, log, do):
    child = app.workflow("child")(lambda step, _: [do(step, "inner"), step.sleep("nap", "9d")])
    run = app.workflow("w", timeout="1d")(lambda step, _: [do(step, "outer"), step.invoke("c", child)]).trigger()
    cloud.advance("23h")
    assert log == ["outer", "inner"]
    cloud.advance("61m")
    assert [each for each in log if isinstance(each, str)][2:] == ["undo inner", "undo outer"]
    assert (log[-1], app.runs.get(run.id).error.code) == (("failed", "w", CLEAN), "timed_out")


def test_a_run_that_times_out_in_its_last_step_undoes_that_too(app, cloud, log, do):
    run = app.workflow("w", timeout="10s")(lambda step, _: do(step, "a", during=lambda: cloud.skip("20s"))).trigger()
    cloud.advance("1m")
    assert (log, app.runs.get(run.id).error.code) == (["a", "undo a", ("failed", "w", CLEAN)], "timed_out")


def test_a_step_whose_worker_died_is_uncertain(app, cloud, log, do):
    run = app.workflow("w")(lambda step, _: [do(step, "a"), do(step, "b", during=kill_worker)]).trigger()
    with pytest.raises(Crash):
        cloud.drain()
    assert app.runs.cancel(run.id) == 1
    cloud.advance("1h")
    assert log == ["a", "undo a", ("cancelled", "w", CLEAN | {"uncertain": ["b"]})]
    assert [step.status for step in app.runs.get(run.id).steps] == ["completed", "uncertain", "completed"]


def test_an_undo_is_retried_and_outlives_its_worker(app, cloud, log, do):
    troubles = [lambda: 1 / 0, kill_worker]
    body = app.workflow("w", retries=0)(
        lambda step, _: [do(step, "a", undoing=lambda: troubles and troubles.pop()()), fail()]
    )
    body.trigger()
    with pytest.raises(Crash):
        cloud.drain()
    cloud.advance("1h")
    assert log == ["a", "undo a", ("failed", "w", CLEAN)]


def test_a_replacing_run_starts_once_the_old_one_is_undone(app, cloud, log, do):
    @app.workflow("w", key=lambda _: "k", on_conflict="replace")
    def body(step, name):
        do(step, name)
        step.sleep("nap", "1d")

    body.trigger("old")
    cloud.drain()
    body.trigger("new")
    cloud.drain()
    assert [each for each in log if isinstance(each, str)] == ["old", "undo old", "new"]


def test_a_cancel_at_the_last_moment_counts(app, cloud, log, do):
    run = app.workflow("w")(lambda step, _: do(step, "a")).trigger()
    counts = []

    def cancel_first(request, send):
        if not counts and ":new_ended" in request.params["ExpressionAttributeValues"]:
            counts.append(None)
            counts.append(app.runs.cancel(run.id))
        return send()

    with failing(cloud, "UpdateItem", cancel_first, times=9, function="worker"):
        cloud.drain()
    assert (counts, log) == ([None, 1], ["a", "undo a", ("cancelled", "w", CLEAN)])


def test_changed_code_undoes_nothing_so_that_the_run_can_be_retried(app, cloud, log, do):
    names = ["nap"]
    run = app.workflow("w")(lambda step, _: [do(step, "a"), step.sleep(names[-1], 5)]).trigger()
    cloud.drain()
    names.append("renamed")
    cloud.advance("1m")
    names.pop()
    app.runs.retry(run.id)
    cloud.drain()
    assert (app.runs.wait(run.id), "undo a" in log) == (["a", None], False)


def test_a_step_deep_in_the_loser_of_a_race_is_undone(app, cloud, log, do):
    def loser(step):
        step.all("nested", [lambda step: [do(step, "deep"), step.sleep("nap", "9d")]])

    @app.workflow("w")
    def body(step, _):
        step.race("r", {"loser": loser, "winner": lambda step: step.sleep("nap", 5)})
        fail()

    body.trigger()
    cloud.advance("1m")
    assert log == ["deep", "undo deep", ("failed", "w", CLEAN)]


def test_the_child_of_a_stopped_branch_is_undone_before_its_parent_ends(app, cloud, log, do):
    child = app.workflow("child")(lambda step, _: [do(step, "inner"), step.sleep("nap", "9d")])
    branches = [lambda step: step.invoke("c", child), lambda step: [step.sleep("nap", 5), fail()]]
    app.workflow("w")(lambda step, _: [do(step, "outer"), step.all("a", branches, fail_fast=True)]).trigger()
    cloud.advance("1m")
    assert [each for each in log if isinstance(each, str)] == ["outer", "inner", "undo inner", "undo outer"]
