"""A map stops its children with its run, and a retry repeats none that has finished."""

import asyncio

import pytest

from crux_cloud import NonRetryableError, RetryAfterError, RunError, current_attempt
from crux_cloud._workflows.maps import root
from tests.support import items
from tests.workflows.maps.support import output_of
from tests.workflows.support import finish, is_clean


def test_a_cancel_stops_the_live_children_and_starts_no_more(app, cloud, billing):
    billing.waiting = {1, 2, 3, 4}
    run = billing.start(9, concurrency=4)
    cloud.drain()
    assert app.runs.cancel(run) == 5
    cloud.drain()
    assert (billing.items_that_are("cancelled"), billing.items_that_are()) == ([1, 2, 3, 4], [0, 1, 2, 3, 4])
    assert is_clean(cloud)


def test_children_undo_their_own_steps_first_and_completed_ones_are_reported_as_kept(app, cloud, billing):
    billing.has_undo, billing.waiting = True, {1, 4}
    undos = []
    app.subscriber("ends", on="crux.run.cancelled")(lambda event: undos.append(event.payload["undo"]["kept"]))

    def body(step, _):
        step.run("open", str, undo=lambda _: billing.undone.append("parent"))
        step.map("bill", billing.child, range(5))

    app.runs.cancel(finish(app, cloud, body, after="1s").id)
    cloud.drain()
    assert (sorted(billing.undone[:2]), billing.undone[2:]) == ([1, 4], ["parent"])
    assert sorted(undos) == [[], [], ["bill"]]


@pytest.mark.parametrize("how", ["timeout", "race", "task"])
def test_a_timeout_or_a_lost_race_stops_the_children(app, cloud, billing, how):
    billing.waiting = set(range(9))

    def take_map(step, _=None):
        return step.map("bill", billing.child, range(9), concurrency=4)

    async def with_a_task(step, _):
        task = asyncio.ensure_future(take_map(step))
        await step.sleep("patience", "1m")
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    bodies = {
        "timeout": take_map,
        "race": lambda step, _: step.race("race", {"map": take_map, "late": lambda step: step.sleep("s", "1m")}),
        "task": with_a_task,
    }
    finish(app, cloud, bodies[how], after="2m", timeout="1m" if how == "timeout" else None)
    assert billing.items_that_are("cancelled") == billing.items_that_are() == [0, 1, 2, 3]
    assert is_clean(cloud)


def test_fail_fast_stops_the_others_and_a_retry_resumes_them(app, cloud, billing):
    billing.waiting, billing.failing = {1, 3, 4, 5}, {4}
    run = billing.start(8, concurrency=4, fail_fast=True)
    cloud.drain()
    billing.release(4)
    cloud.drain()
    assert "Card 4 is declined" in app.runs.get(run).error.message
    assert (billing.items_that_are("cancelled"), billing.items_that_are()) == ([1, 3, 5], [0, 1, 2, 3, 4, 5])
    assert is_clean(cloud)

    billing.failing = set()
    app.runs.retry(run)
    billing.release(1, 3, 5)
    assert output_of(app, cloud, run) == [item * 10 for item in range(8)]
    assert billing.calls == {item: 1 + (item == 4) for item in range(8)}


def test_a_child_that_fail_fast_cancelled_keeps_the_keys_of_what_was_not_undone(app, cloud, billing):
    billing.waiting, billing.failing = {0, 1}, {1}
    keys = {"hold": [], "pay": []}

    def note(name, item):
        if item == 0:
            keys[name].append(current_attempt().key)

    @app.workflow("order")
    def order(step, item):
        step.run("hold", note, "hold", item, undo=str if item == 0 else None)
        step.run("pay", note, "pay", item)
        return billing.bill(step, item)

    run = finish(app, cloud, lambda step, _: step.map("all", order, [0, 1], fail_fast=True), after="1s")
    billing.release(1)
    cloud.drain()
    billing.failing = set()
    app.runs.retry(run.id)
    billing.release(0)
    assert output_of(app, cloud, run.id) == [0, 10]
    assert [(len(each), len(set(each))) for each in keys.values()] == [(2, 2), (2, 1)]


def test_a_retry_reruns_only_the_failed_children_and_keeps_to_the_concurrency(app, cloud):
    calls, broken = [], {0, 2, 3, 7}

    def charge(item):
        calls.append(item)
        if item in broken:
            raise NonRetryableError("Declined.")

    child = app.workflow("bill")(lambda step, item: step.run("charge", charge, item) or step.sleep("s", 10) or item)
    run = finish(app, cloud, lambda step, _: step.map("bill", child, range(8), concurrency=2), after="1m")
    assert "4 of 8 items failed" in run.error.message

    broken -= {0, 2, 3}
    calls.clear()
    app.runs.retry(run.id)
    cloud.drain()
    assert sorted(calls) == [0, 2]
    cloud.advance("1m")
    assert sorted(calls) == [0, 2, 3, 7]
    assert "item 7. In all, 1 of 8 items failed" in app.runs.get(run.id).error.message

    broken.clear()
    app.runs.retry(run.id)
    assert (output_of(app, cloud, run.id), len(list(app.runs.list("bill")))) == (list(range(8)), 8)


@pytest.mark.parametrize("fail_fast", [False, True])
def test_a_map_that_another_branchs_failure_had_stopped_goes_on_where_it_was(app, cloud, billing, fail_fast):
    billing.waiting, billing.failing = {2, 4}, {99}

    def take_map(step):
        return step.map("bill", billing.child, range(7), concurrency=2)

    def fail(step):
        step.sleep("later", 5)
        return step.run("other", billing.charge, 99)

    async def with_tasks(step, _):
        async def fail_later():
            await step.sleep("later", 5)
            return await step.run("other", billing.charge, 99)

        return await asyncio.gather(take_map(step), fail_later())

    body = (lambda step, _: step.all("both", [take_map, fail], fail_fast=True)) if fail_fast else with_tasks
    run = finish(app, cloud, body, after="1m")
    assert (run.status, billing.items_that_are("cancelled")) == ("failed", [2, 4])

    billing.failing = set()
    app.runs.retry(run.id)
    billing.release(2, 4)
    assert output_of(app, cloud, run.id) == [[item * 10 for item in range(7)], 990]
    assert [billing.calls[item] for item in range(7)] == [1] * 7


@pytest.mark.parametrize("fail_fast", [False, True])
@pytest.mark.parametrize("remedy", ["retry", "cancel"])
def test_a_childs_bug_undoes_nothing_until_the_run_is_cancelled(app, cloud, billing, fail_fast, remedy):
    billing.has_undo, billing.buggy, billing.waiting = True, {1}, {1, 4} if fail_fast else {1}
    run = billing.start(5, fail_fast=fail_fast)
    cloud.drain()
    billing.release(1)
    cloud.drain()
    assert (app.runs.get(run).error.is_bug, billing.undone) == (True, [])

    billing.buggy = set()
    getattr(app.runs, remedy)(run)
    cloud.drain()
    billing.release(4)
    cloud.drain()
    if remedy == "retry":
        assert (app.runs.get(run).output, billing.undone) == ([0, 10, 20, 30, 40], [])
    else:
        assert sorted(billing.undone) == ([1, 4] if fail_fast else [1])
    assert is_clean(cloud)


def test_a_child_that_has_undone_its_steps_stays_failed_and_return_exceptions_gets_past_it(app, cloud, billing):
    billing.has_undo, billing.failing = True, {3}
    options = {}

    def body(step, _):
        return [type(each).__name__ for each in step.map("bill", billing.child, range(4), **options)]

    run = finish(app, cloud, body, after="1s")
    app.runs.retry(run.id)
    cloud.drain()
    assert "some of its steps have been undone" in app.runs.get(run.id).error.message

    options["return_exceptions"] = True
    app.runs.retry(run.id)
    assert (output_of(app, cloud, run.id), billing.calls[3]) == (["int", "int", "int", "RunError"], 1)


@pytest.mark.parametrize("from_step", [None, "charge"])
def test_a_child_that_was_mended_by_hand_is_not_run_again(app, cloud, billing, from_step):
    billing.failing = {0}
    run = billing.start(3)
    cloud.drain()
    billing.failing = set()
    app.runs.retry(billing.children()[0].id, from_step)
    cloud.drain()
    app.runs.retry(run)
    assert (output_of(app, cloud, run), billing.calls[0]) == ([0, 10, 20], 2)


@pytest.mark.parametrize("workflow", ["crux.map", "crux.map-page"])
def test_a_cancel_of_one_of_the_maps_own_runs_fails_the_step_until_a_retry(app, cloud, billing, workflow):
    billing.waiting = {1, 4}
    run = billing.start(5)
    cloud.drain()
    app.runs.cancel(next(iter(app.runs.list(workflow))).id)
    cloud.drain()
    assert (app.runs.get(run).error.code, billing.items_that_are("cancelled")) == ("run_cancelled", [1, 4])

    app.runs.retry(run)
    billing.release(1, 4)
    assert (output_of(app, cloud, run), set(billing.calls.values())) == ([0, 10, 20, 30, 40], {1})


def test_a_maps_own_run_is_retried_only_through_the_run_that_took_the_step(app, cloud, billing):
    billing.failing = {0}
    run = billing.start(1)
    cloud.drain()
    with pytest.raises(RunError, match=f"Retry run {run}"):
        app.runs.retry(app.runs.get(run).steps[0].child_id)


def test_a_retry_counts_the_children_that_were_left_live_on_later_pages(app, cloud, billing, monkeypatch):
    def most_live_during(action):
        counts = []

        def count(request, send):
            reply = send()
            runs = (each for each in items(cloud, "run") if each["workflow"]["S"] == "bill")
            counts.append(sum("ended" not in each for each in runs))
            return reply

        with cloud.intercept(lambda request, send: count(request, send) if request.function else send()):
            action()
            cloud.drain()
        return max(counts)

    billing.failing, billing.waiting = {0}, set(range(3, 9))
    monkeypatch.setattr(root, "MAX_BYTES", 7)  # The outputs of items 1 to 3 pass it.
    run = billing.start(9, concurrency=2)
    cloud.drain()
    billing.release(3)
    cloud.drain()
    assert (app.runs.get(run).error.code, billing.items_that_are("waiting")) == ("too_large", [4, 5])

    billing.failing, billing.options["keep_outputs"] = set(), False
    assert most_live_during(lambda: app.runs.retry(run)) == 2
    assert most_live_during(lambda: billing.release(5)) == 2
    assert billing.items_that_are("completed") == [0, 1, 2, 3, 5]
    billing.release(4, 6, 7, 8)
    assert output_of(app, cloud, run) == [None] * 9


@pytest.mark.parametrize("return_exceptions", [False, True])
def test_a_retry_takes_no_erased_output_for_an_items(app, cloud, return_exceptions):
    is_mended = []

    def undo_once_mended(_):
        if not is_mended:
            raise RetryAfterError("10m")

    @app.workflow("child", tags=lambda name: {"customer": name})
    def child(step, name):
        if name == "d":  # Its undo keeps the run live, so that the erasure leaves that.
            step.run("hold", str, undo=undo_once_mended)
        if name in "ad":
            step.wait_for_event("go", "go", match={"name": name})
        return name.upper()

    def check():
        if not is_mended:
            raise NonRetryableError("The shop is closed")

    def take_map(step):
        outputs = step.map("each", child, list("abcd"), return_exceptions=return_exceptions)
        return [each if isinstance(each, str) else [each.code] for each in outputs]

    def fail(step):
        step.wait_for_event("fail", "fail")
        step.run("check", check)

    run = finish(app, cloud, lambda step, _: step.all("both", [take_map, fail], fail_fast=True)[0], after="1s")
    first_page = min(each.id for each in app.runs.list("crux.map-page"))

    def hold_the_page_back(request, send):
        """The page isn't woken, so it is cancelled before it has read the child's output."""
        is_to_it = request.operation == "UpdateItem" and request.params["Key"]["pk"]["S"] == f"run#{first_page}"
        is_a_claim = "#lease_until" in request.params.get("UpdateExpression", "")
        return {} if is_to_it and not is_a_claim else send()

    with cloud.intercept(hold_the_page_back):
        app.emit("go", {"name": "a"})
        cloud.drain()
    app.emit("fail", None)
    cloud.drain()
    app.runs.erase(tags={"customer": "a"})
    cloud.drain()
    is_mended.append(True)
    cloud.advance("15m")
    app.runs.retry(run.id)
    cloud.drain()
    app.emit("go", {"name": "d"})
    cloud.drain()

    run = app.runs.get(run.id)
    if return_exceptions:
        assert run.output == [["erased"], "B", "C", "D"]
    else:
        assert (run.status, "its output has been erased" in run.error.message) == ("failed", True)
