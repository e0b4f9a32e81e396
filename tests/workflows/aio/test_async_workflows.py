"""`async def` workflows, with asyncio's own tasks."""

import asyncio
import gc
import warnings
from contextvars import ContextVar

import pytest

from crux_cloud import NonRetryableError, RunError
from tests.support import body_tasks, dynamodb, items


def start(app, cloud, body, advance="1h"):
    @app.workflow("w")
    async def flow(step, _):
        return await body(step)

    run = flow.trigger()
    cloud.advance(advance)
    return app.runs.get(run.id)


def fail():
    raise NonRetryableError("out of stock")


def test_it_makes_the_requests_of_its_plain_twin(app, cloud):
    child = app.workflow("child")(lambda *_: 1)

    @app.workflow("plain")
    def plain(step, _):
        step.run("a", int)
        step.all("b", [lambda step: step.sleep("nap", 1)] * 2, limit=1)
        step.emit("c", "other")
        return step.invoke("d", child), step.wait_for_event("e", "e", match={"k": 1}).payload

    @app.workflow("twin")
    async def twin(step, _):
        await step.run("a", int)
        await step.all("b", [lambda step: step.sleep("nap", 1)] * 2, limit=1)
        await step.emit("c", "other")
        return await step.invoke("d", child), (await step.wait_for_event("e", "e", match={"k": 1})).payload

    made = []
    for workflow in (plain, plain, twin):
        with cloud.record() as requests:
            run = workflow.trigger()
            cloud.advance("3m")
            app.emit("e", {"k": 1})
            cloud.drain()
        assert app.runs.wait(run.id) == (1, {"k": 1})
        made.append([request.operation for request in dynamodb(requests, "worker")])
    assert made[1] == made[2]


def test_gathered_tasks_keep_their_results_and_their_order_of_ending(app, cloud):
    orders = []

    @app.step
    async def double(n):
        await asyncio.sleep(0.03 * (3 - n))
        return 2 * n

    async def body(step):
        order = []

        async def task(n):
            doubled = await double(n)
            await step.sleep("nap", [30, 10, 20][n])
            order.append(n)
            return await step.run("add", lambda: doubled + 1)

        results = await asyncio.gather(*map(task, range(3)))
        orders.append(order)
        await step.sleep("again", 1)
        return results

    assert (start(app, cloud, body).output, orders) == ([1, 3, 5], [[1, 2, 0]] * 2)


def test_a_suspension_is_nothing_to_the_code_and_leaves_nothing(app, cloud, caplog):
    seen = []

    async def body(step):
        async def task():
            try:
                await step.sleep("nap", "1d")
            except (Exception, asyncio.CancelledError):
                seen.append("caught")
            except BaseException:
                await step.run("swallowed", seen.append, "swallowed")
            finally:
                await step.run("finally", seen.append, "finally")

        later = step.run("later", int)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(task())
                await asyncio.gather(task(), task(), return_exceptions=True)
                seen.append("went on")
        except asyncio.CancelledError:
            seen.append("cancelled")
        await later

    before = body_tasks()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run = start(app, cloud, body)
        gc.collect()
    assert (run.status, seen, [each.message for each in caught if "asyncio" in str(each) or "await" in str(each)]) == (
        "waiting",
        [],
        [],
    )
    assert not [record for record in caplog.records if record.name == "asyncio"]
    assert body_tasks() <= before
    cloud.advance("1d")
    assert seen.count("finally") == 3


def test_a_failure_in_a_task_group_fails_the_run_with_its_own_message_and_can_be_retried(app, cloud):
    checks = [int, fail]

    async def body(step):
        async with asyncio.TaskGroup() as group:
            group.create_task(step.wait_for_event("e", "e"))
            group.create_task(step.run("check", lambda: checks.pop()()))

    run = start(app, cloud, body)
    assert (run.error.step, run.error.cause_message, items(cloud, "waiter")) == ("check", "out of stock", [])
    app.runs.retry(run.id)
    app.emit("e")
    cloud.drain()
    assert app.runs.get(run.id).status == "completed"


def test_the_first_to_complete_is_the_same_on_every_replay_and_the_rest_can_be_cancelled(app, cloud):
    child, firsts = app.workflow("child")(lambda step, _: step.sleep("nap", "9d")), []

    async def body(step):
        async def wait():
            try:
                await step.wait_for_event("e", "e")
            finally:
                await step.run("clean", int)

        steps = {"event": wait(), "child": step.invoke("c", child), "timer": step.sleep("nap", 5)}
        tasks = [asyncio.create_task(each, name=name) for name, each in steps.items()]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        firsts.append(" ".join(task.get_name() for task in (*done, *pending)))
        for task in pending:
            task.cancel()
        await step.sleep("again", "1d")

    run = start(app, cloud, body)
    assert (items(cloud, "waiter"), [each.status for each in app.runs.list("child")]) == ([], ["cancelled"])
    app.emit("e")
    cloud.advance("1d")
    assert (app.runs.get(run.id).status, set(firsts)) == ("completed", {"timer event child"})
    assert len(firsts) > 1


async def completed_in_any_order(step):
    for each in asyncio.as_completed([step.now("a"), step.now("b")]):
        await each


async def forgetful(step):
    step.sleep("nap", 1)


@pytest.mark.parametrize(
    ("body", "code", "remedy"),
    [
        (lambda _: asyncio.sleep(1), "not_durable", "step.sleep"),
        (lambda step: asyncio.wait_for(step.sleep("a", 9), 1), "not_durable", "step.race"),
        (lambda _: asyncio.to_thread(int), "not_durable", "step.run"),
        (lambda _: asyncio.Event().wait(), "not_durable", "no step"),
        (completed_in_any_order, "not_durable", "create_task"),
        (forgetful, "not_awaited", "await"),
    ],
)
def test_what_a_replay_could_not_repeat_is_refused_with_the_durable_form(app, cloud, body, code, remedy):
    error = start(app, cloud, body).error
    assert (error.code, remedy in error.message) == (code, True)


def test_steps_that_move_into_tasks_are_changed_code(app, cloud):
    calls, is_gathered = [], []

    async def body(step):
        charge = step.run("charge", calls.append, 1)
        await (asyncio.gather(charge) if is_gathered else charge)
        await step.sleep("nap", "2h")

    run = start(app, cloud, body)
    is_gathered.append(True)
    cloud.advance("2h")
    assert (app.runs.get(run.id).error.code, calls) == ("code_changed", [1])


def test_races_undos_and_successors_work_there_too(app, cloud):
    undone = []

    @app.workflow("w")
    async def flow(step, generation):
        if generation == 0:
            return await step.continue_as_new(1)
        await asyncio.gather(*(step.run("book", str, n, undo=undone.append) for n in range(2)))
        winner, _ = await step.race("r", {"e": lambda s: s.wait_for_event("e", "e"), "late": lambda s: s.sleep("n", 5)})
        raise ValueError(winner)

    run = flow.trigger(0)
    cloud.advance("1m")
    assert (app.runs.get(app.runs.get(run.id).continued_as).error.cause_message, sorted(undone)) == ("late", ["0", "1"])


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_the_events_of_a_task_that_never_ends_come_once(app, cloud, is_cancelled):
    got = []

    @app.workflow("w")
    async def flow(step, _):
        async def consume():
            while True:
                await step.run("handle", got.append, (await step.wait_for_event("next", "e")).payload)

        task = asyncio.create_task(consume())
        await step.sleep("nap", "1h")
        if is_cancelled:
            task.cancel()
        await step.continue_as_new()

    flow.trigger()
    for n in range(8):
        app.emit("e", n)
        cloud.advance("25m")
    assert got == list(range(8))


def test_a_branch_that_fails_beside_its_tasks_replays_and_leaves_nothing(app, cloud):
    async def branch(step):
        async def busy():
            await step.now("first")
            await step.now("never begun")

        await asyncio.gather(busy(), step.wait_for_event("e", "e"), step.run("check", fail))

    async def body(step):
        (error,) = await step.all("a", [branch], return_exceptions=True)
        await step.sleep("nap", "2h")
        return error.code

    run = start(app, cloud, body)
    assert items(cloud, "waiter") == []
    cloud.advance("2h")
    assert app.runs.wait(run.id) == "step_failed"


def test_one_retry_mends_all_the_tasks_that_failed_together(app, cloud):
    is_down = [True]
    run = start(app, cloud, lambda step: asyncio.gather(*(step.run("call", lambda: is_down and fail()) for _ in "abc")))
    is_down.clear()
    app.runs.retry(run.id)
    cloud.drain()
    assert app.runs.wait(run.id) == [[], [], []]


def test_a_run_that_has_cleaned_up_after_its_failure_cannot_be_retried(app, cloud):
    async def body(step):
        async def careful():
            try:
                await step.sleep("nap", "9d")
            finally:
                await step.run("clean", int)

        async with asyncio.TaskGroup() as group:
            group.create_task(careful())
            group.create_task(step.run("check", fail))

    with pytest.raises(RunError, match="went on to step 'clean'"):
        app.runs.retry(start(app, cloud, body).id)


def test_a_step_starts_with_the_context_variables_of_its_task(app, cloud):
    tenant = ContextVar("tenant")

    async def body(step):
        async def as_tenant(name):
            tenant.set(name)
            return await step.run("read", tenant.get)

        return await asyncio.gather(*map(as_tenant, "ab"))

    assert start(app, cloud, body).output == ["a", "b"]
