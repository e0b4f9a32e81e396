"""A limit's slots: who gets them, and that every way to end gives back exactly one."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest

from crux_cloud import App, ConfigError, RunError
from crux_cloud.testing import LocalCloud
from tests.flow.limited_app import family
from tests.support import Crash, before_request, crash, dynamodb, items, kill_worker, relay, through_deaths


def gated(app, started, name="w", **options):
    """Its runs note their start, and then do what the event `go` for their input says."""

    def body(step, given):
        step.run(
            "start", started.append, given, undo=lambda _: started.append(f"undo {given}") if given == "undo" else None
        )
        how = step.wait_for_event("go", "go", match={"for": given}).payload.get("how")
        return step.run("end", {"fail": lambda: 1 / 0, "die": kill_worker}.get(how, int), retries=0)

    return app.workflow(name, **options)(body)


def finish(app, cloud, given, how=None):
    app.emit("go", {"for": given, "how": how})
    cloud.drain()


def test_runs_hold_their_slots_through_waits_and_start_oldest_first(app, cloud, tickets):
    started = []
    workflow = gated(app, started, limit=app.limit("l", concurrency=2))
    runs = [workflow.trigger(number) for number in range(6)]
    cloud.advance("3d")
    (wait,) = app.runs.get(runs[4].id).waiting_on
    assert (started, wait.kind, wait.source, wait.step) == ([0, 1], "limit", "l", "")
    assert [wait.kind for wait in app.runs.get(runs[0].id).waiting_on] == ["event"]

    for number in (1, 2, 0, 3, 4, 5):
        finish(app, cloud, number)
        assert tickets()[0] <= 2
    assert (started, tickets()) == (list(range(6)), (0, 0))
    cloud.advance("1h")
    assert items(cloud, "line") == []


def test_each_key_has_its_own_slots_and_all_that_name_a_limit_share_it(app, cloud):
    started, limit = [], app.limit("l", concurrency=1)
    first = gated(app, started, "first", limit=limit.per(lambda given: given[0]))
    second = gated(app, started, "second", limit=limit.per("a"))
    runs = [first.trigger("a1"), first.trigger("b1"), second.trigger("x"), first.trigger("b2")]
    cloud.drain()
    assert started == ["a1", "b1"]
    assert app.runs.get(runs[2].id).waiting_on[0].match == {"key": "a"}
    finish(app, cloud, "a1")
    assert started == ["a1", "b1", "x"]


@pytest.mark.parametrize("how", ["complete", "fail", "cancel", "timeout", "undo", "die", "continue"])
def test_every_way_to_end_frees_exactly_one_slot(app, cloud, tickets, how):
    started, limit = [], app.limit("l", concurrency=1)
    if how == "continue":
        first = app.workflow("first", limit=limit)(
            lambda step, n: n == 2 or step.sleep("nap", "1m") or step.continue_as_new(n + 1)
        ).trigger(0)
    else:
        first = gated(app, started, "first", limit=limit, timeout="1h" if how == "timeout" else None).trigger(how)
    workflow = gated(app, started, limit=limit)
    for number in range(3):
        workflow.trigger(number)
    cloud.advance("90s")
    assert 0 not in started
    if how in ("cancel", "undo"):
        app.runs.cancel(first.id)
    elif how != "timeout":
        app.emit("go", {"for": how, "how": how})
    through_deaths(cloud, timedelta(hours=2))

    assert [each for each in started if each != how] == ["undo undo"] * (how == "undo") + [0]
    assert tickets() == (1, 2)


def test_a_cancel_before_the_start_frees_no_slot_and_leaves_no_ticket(app, cloud, tickets):
    started = []
    workflow = gated(app, started, limit=app.limit("l", concurrency=1))
    runs = [workflow.trigger(number) for number in range(4)]
    cloud.drain()
    app.runs.cancel(runs[1].id)
    cloud.drain()
    assert (started, tickets()) == ([0], (1, 2))

    app.emit("go", {"for": 0})
    relay(cloud)
    cloud.invoke("worker", {"Records": cloud.take_messages()})
    app.runs.cancel(runs[2].id)  # It has been granted a slot, and no worker has it yet.
    cloud.drain()
    assert (started, tickets()) == ([0, 3], (1, 0))


def test_an_end_that_is_cut_short_anywhere_and_repeated_frees_one_slot():
    for requests in range(100):
        app, started = App("test"), []
        workflow = gated(app, started, limit=app.limit("l", concurrency=1))
        with LocalCloud(app) as cloud:
            for number in range(3):
                workflow.trigger(number)
            cloud.drain()
            app.emit("go", {"for": 0})
            with before_request(cloud, requests, "worker", crash) as crashed:
                through_deaths(cloud, timedelta(minutes=6))
            assert list(dict.fromkeys(started)) == [0, 1]
            assert sorted(item["sk"]["S"][0] for item in items(cloud, "ticket")) == ["h", "w"]
        if not crashed:
            assert requests > 15
            break


def test_a_holder_whose_worker_died_is_not_blocked_by_itself(app, cloud):
    deaths, limit = [], app.limit("l", concurrency=1)
    of_run = app.workflow("run", limit=limit)(lambda step, _: step.run("s", lambda: deaths and deaths.pop()()))
    of_step = app.workflow("step")(lambda step, _: step.run("s", lambda: deaths and deaths.pop()(), limit=limit))
    for workflow in (of_run, of_step):
        deaths[:] = [kill_worker]
        runs = [workflow.trigger(), workflow.trigger()]
        with pytest.raises(Crash):
            cloud.drain()
        cloud.advance("4m")
        assert app.runs.get(runs[1].id).waiting_on[0].kind == "limit"
        cloud.advance("2m")
        assert [app.runs.get(run.id).status for run in runs] == ["completed"] * 2


def test_a_retried_run_queues_for_a_slot_again(app, cloud, tickets):
    mended, limit, started = [], app.limit("l", concurrency=1), []
    failing = app.workflow("f", limit=limit, retries=0)(
        lambda step, _: [step.run("a", int), step.run("b", mended.pop), step.sleep("c", "1m")]
    )
    run = failing.trigger()
    gated(app, started, limit=limit).trigger(0)
    cloud.drain()
    mended.append(1)
    app.runs.retry(run.id)
    cloud.advance("1h")
    assert (mended, app.runs.get(run.id).waiting_on[0].kind) == ([1], "limit")
    finish(app, cloud, 0)
    assert [wait.kind for wait in app.runs.get(run.id).waiting_on] == ["timer"]
    cloud.advance("1m")
    assert (app.runs.get(run.id).status, tickets()) == ("completed", (0, 0))


@pytest.mark.parametrize("is_async", [False, True])
def test_a_step_holds_a_slot_for_one_attempt_and_waiting_spends_none(app, cloud, tickets, is_async):
    limit, tries = app.limit("l", concurrency=2), Counter()

    @app.step(limit=limit.per(lambda number, *, tenant: tenant), retries=1)
    def work(number, *, tenant):
        tries[number] += 1
        return number / (tries[number] - 1)

    async def in_tasks(step, _):
        return await asyncio.gather(*(work(number, tenant="a") for number in range(8)))

    def in_branches(step, _):
        return step.all("all", [lambda step, n=n: work(n, tenant="a") for n in range(8)])

    run = app.workflow("w")(in_tasks if is_async else in_branches).trigger()
    cloud.advance("1m")
    assert (app.runs.wait(run.id), set(tries.values()), tickets()) == (list(range(8)), {2}, (0, 0))
    assert {step.attempts for step in app.runs.get(run.id).steps if step.kind == "run"} == {2}


@pytest.mark.parametrize("how", ["lose a race", "cancel", "fail"])
def test_a_step_that_is_no_longer_wanted_leaves_the_wait_queue(app, cloud, tickets, how):
    limit, started = app.limit("l", concurrency=1), []
    gated(app, started, "holder", limit=limit).trigger(0)

    async def body(step, _):
        async def give_up(step):
            await step.sleep("nap", "1m")
            return 1 / (how != "fail")

        async def limited(step):
            await step.run("limited", started.append, "never", limit=limit)

        if how == "fail":
            await asyncio.gather(limited(step), give_up(step))
        await step.race("r", {"limited": limited, "other": give_up})

    run = app.workflow("w")(body).trigger()
    cloud.drain()
    assert (tickets(), app.runs.get(run.id).waiting_on[0].kind in ("limit", "timer")) == ((1, 1), True)
    if how == "cancel":
        app.runs.cancel(run.id)
    cloud.advance("1m")
    assert tickets() == (1, 0)
    finish(app, cloud, 0)
    assert (started, tickets()) == ([0], (0, 0))


def test_an_undo_takes_its_own_limit(app, cloud):
    limit, started = app.limit("l", concurrency=1), []
    gated(app, started, "holder", limit=limit.per("k")).trigger(0)
    refund = app.step(limit=limit.per(lambda charge: charge))(lambda charge: started.append("refund"))
    run = app.workflow("w")(lambda step, _: [step.run("charge", lambda: "k", undo=refund), int("x")]).trigger()
    cloud.advance("1h")
    assert (started, app.runs.get(run.id).finished_at) == ([0], None)
    finish(app, cloud, 0)
    assert (started, app.runs.get(run.id).status) == ([0, "refund"], "failed")


@pytest.mark.parametrize("parents", [1, 2])
def test_a_child_that_needs_a_slot_which_only_waiting_ancestors_hold_fails(app, cloud, tickets, parents):
    limit = app.limit("l", concurrency=parents)
    child = app.workflow("child", limit=limit)(lambda step, _: "done")

    @app.workflow("parent", limit=limit)
    def parent(step, _):
        step.sleep("nap", "1s")
        try:
            return step.invoke("child", child)
        except RunError as error:
            return str(error)

    runs = [parent.trigger() for _ in range(parents)]
    cloud.advance("1s")
    *others, refused = (app.runs.wait(run.id) for run in runs)
    assert (others, tickets()) == (["done"] * (parents - 1), (0, 0))
    assert "a slot of limit 'l'" in refused
    assert "ancestor" in refused


def test_children_share_what_their_parent_leaves_free_and_go_before_other_runs(app, cloud):
    limit, order = app.limit("l", concurrency=2), []
    child = app.workflow("child", limit=limit)(
        lambda step, n: [step.run("s", order.append, n), step.sleep("nap", "1s")]
    )
    parent = app.workflow("parent", limit=limit)(
        lambda step, _: step.all(
            "all", [lambda step, n=n: step.sleep("nap", n) or step.invoke("c", child, n) for n in (0, 0.5, 0.7)]
        )
    )
    run = parent.trigger()
    cloud.advance("100ms")
    child.trigger("stranger")
    cloud.advance("1m")
    assert (app.runs.get(run.id).status, order) == ("completed", [0, 0.5, 0.7, "stranger"])


def test_a_step_that_needs_its_own_runs_only_slot_fails(app, cloud):
    limit = app.limit("l", concurrency=1)
    run = app.workflow("w", limit=limit)(lambda step, _: step.run("s", int, limit=limit)).trigger()
    cloud.drain()
    assert app.runs.get(run.id).error.code == "deadlock"


def test_limits_named_in_opposite_orders_both_hold_and_never_deadlock(app, cloud):
    a, b, running, most = app.limit("a", concurrency=1), app.limit("b", concurrency=2), Counter(), Counter()

    def enter(names):
        running.update(names)
        most.update(running - most)

    def using(names):
        def body(step, _):
            step.run("in", enter, names)
            step.sleep("nap", "1s")
            step.run("out", running.subtract, names)

        return body

    kinds = {"ab": [a, b], "ba": [b, a], "a": a, "b": b}
    workflows = [app.workflow(names, limit=limit)(using(names)) for names, limit in kinds.items()]
    runs = [workflow.trigger() for _ in range(6) for workflow in workflows]
    cloud.advance("1m")
    assert ({app.runs.get(run.id).status for run in runs}, most) == ({"completed"}, {"a": 1, "b": 2})


@pytest.mark.parametrize(
    ("key", "cause"),
    [(lambda _: 1 / 0, "ZeroDivisionError"), (lambda _: None, "not NoneType"), (lambda _: "", "empty text")],
)
def test_a_key_that_fails_affects_only_that_run_or_step(app, cloud, tickets, key, cause):
    mended = []
    limit = app.limit("l", concurrency=1).per(lambda given: "k" if given or mended else key(given))
    of_run = app.workflow("run", limit=limit)(lambda step, given: given)
    of_step = app.workflow("step")(lambda step, given: step.run("s", int, given, limit=limit))
    runs = [workflow.trigger(given) for workflow in (of_run, of_step) for given in (0, 1)]
    cloud.drain()
    assert [app.runs.get(run.id).status for run in runs] == ["failed", "completed"] * 2
    mended.append(True)
    for run in runs[::2]:
        assert cause in app.runs.get(run.id).error.message
        app.runs.retry(run.id)
    cloud.drain()
    assert ([app.runs.wait(run.id) for run in runs], tickets()) == ([0, 1, 0, 1], (0, 0))


def test_a_run_costs_the_same_behind_any_backlog_and_nothing_polls(app, cloud):
    workflow, counts = gated(app, [], limit=app.limit("l", concurrency=1)), []
    workflow.trigger(0)
    for done, more in enumerate((12, 300)):
        for number in range(more):
            workflow.trigger(1 + number + 100 * done)
        cloud.advance("30m")
        with cloud.record() as requests:
            finish(app, cloud, done)
        counts.append(len(requests))
    with cloud.record() as requests:
        cloud.advance("1d")
    assert (counts[0], dynamodb(requests, "worker")) == (counts[1], [])


def test_a_workflow_without_these_options_makes_no_request_for_them(app, cloud):
    workflow = app.workflow("w")(lambda step, _: step.run("s", int))
    with cloud.record() as requests:
        for _ in range(5):
            workflow.trigger()
            cloud.advance("1m")
    assert len(dynamodb(requests, "worker")) == 5 * 4


@pytest.mark.parametrize(
    ("declare", "told"),
    [
        (lambda app: app.limit("l"), "needs a concurrency=, a rate= or both"),
        (lambda app: app.limit("l", concurrency=0), "from 1 to 1,000"),
        (lambda app: app.limit("l", concurrency=True), "whole number"),
        (lambda app: app.limit("l", concurrency=1, burst=2), "no rate="),
        (lambda app: [app.limit("l", concurrency=1), app.limit("l", rate="1/s")], "already a limit"),
        *[
            (lambda app, rate=rate: app.limit("l", rate=rate), "is not a rate")
            for rate in (10, "10", "0/s", "1/0s", "1/x", "1.5/s")
        ],
        (lambda app: app.limit("l", rate="2000/s"), "over 1,000 a second"),
        (lambda app: app.limit("l", concurrency=1).per(7), "must be a function"),
        (lambda app: app.workflow("w", limit=5), "what app.limit returns"),
        (lambda app: app.step(limit="l")(int), "what app.limit returns"),
        (lambda app: app.workflow("w", limit=App("other").limit("l", concurrency=1))(lambda step, _: 0), "another app"),
        (lambda app: app.workflow("w", on_conflict="queue")(lambda step, _: 0), "needs a key="),
    ],
)
def test_a_bad_declaration_is_refused_with_its_remedy(app, declare, told):
    with pytest.raises(ConfigError, match=told):
        declare(app)


def test_a_child_goes_before_a_run_that_is_older_than_its_parent(local_cloud):
    app, other, parent = family(2)
    cloud = local_cloud(app)
    runs = [parent.trigger(delay="1m"), other.trigger("1h"), parent.trigger()]
    cloud.advance("2h")
    assert {app.runs.get(run.id).status for run in runs} == {"completed"}
