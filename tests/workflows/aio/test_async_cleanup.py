"""What an async body leaves unfinished: `async with` blocks at a suspension, generators and tasks."""

import asyncio
import threading
from contextlib import aclosing, asynccontextmanager, suppress

import anyio
import pytest

from crux_cloud._workflows.aio import async_driver
from crux_cloud.testing import replay
from tests.support import items


def start(app, cloud, body, advance="1d"):
    run = app.workflow("w")(body).trigger()
    cloud.advance(advance)
    return app.runs.get(run.id)


class Shared:
    """Like an agent, it outlives runs and counts its users under a lock."""

    def __init__(self, clean_up=lambda: asyncio.sleep(0)):
        self.lock, self.users, self.clean_up = anyio.Lock(), 0, clean_up

    async def __aenter__(self):
        async with self.lock:
            self.users += 1

    async def __aexit__(self, *_):
        async with self.lock:
            await self.clean_up()
            self.users -= 1


async def in_a_task_group():
    async with anyio.create_task_group() as group:
        group.start_soon(anyio.lowlevel.checkpoint)


async def stopping_a_task():
    task = asyncio.create_task(asyncio.Event().wait())
    await asyncio.sleep(0)
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


@pytest.mark.parametrize(
    "clean_up",
    [
        lambda: asyncio.sleep(0),
        lambda: asyncio.gather(asyncio.sleep(0), asyncio.sleep(0)),
        lambda: asyncio.shield(asyncio.sleep(0)),
        in_a_task_group,
        stopping_a_task,
    ],
)
def test_cleanup_that_waits_for_no_step_finishes_at_a_suspension(app, cloud, clean_up):
    shared = Shared(clean_up)

    async def body(step, _):
        async def task():
            async with shared:
                await step.sleep("nap", "2d")

        async with shared, asyncio.TaskGroup() as group, anyio.create_task_group() as other:
            group.create_task(task())
            other.start_soon(task)
            await asyncio.gather(task(), task())

    run = start(app, cloud, body)
    assert (run.status, shared.users, shared.lock.locked()) == ("waiting", 0, False)
    cloud.advance("2d")
    assert (app.runs.get(run.id).status, shared.users) == ("completed", 0)


@pytest.mark.parametrize("make", [anyio.Lock, asyncio.Lock, lambda: anyio.Semaphore(1)])
def test_a_lock_that_tasks_hold_and_wait_for_is_free_after_a_suspension(app, cloud, make):
    locks = [make()]

    async def body(step, _):
        if make is asyncio.Lock:  # It belongs to the first loop that waits for it.
            assert not locks[-1].locked()
            locks.append(make())

        async def task(turns):
            for _ in range(turns):
                await asyncio.sleep(0)
            async with locks[-1]:
                await step.sleep("nap", "1h")

        await asyncio.gather(task(5), task(0), task(9))

    assert start(app, cloud, body).status == "completed"


def test_a_refusal_leaves_no_lock_half_taken(app, cloud):
    shared = Shared()

    async def body(step, _):
        async def task():
            async with shared:
                await step.sleep("nap", "1h")

        await asyncio.gather(task(), asyncio.sleep(1))

    assert (start(app, cloud, body).error.code, shared.users, shared.lock.locked()) == ("not_durable", 0, False)


def test_branches_on_different_threads_can_share_a_lock(app, cloud):
    lock, together, both_want_it = anyio.Lock(), threading.Barrier(2, timeout=10), threading.Barrier(2, timeout=0.2)

    async def branch(step):
        await step.run("meet", lambda: together.wait() and None)
        async with lock:
            with suppress(threading.BrokenBarrierError):
                both_want_it.wait()  # It gives the other thread time to find the lock taken.

    async def body(step, _):
        await step.all("both", [branch, branch])

    assert start(app, cloud, body).status == "completed"


def test_cleanup_that_never_ends_does_not_hold_the_worker(app, cloud):
    async def body(step, _):
        try:
            await step.sleep("nap", "2d")
        finally:
            while True:
                try:
                    await asyncio.Event().wait()
                except GeneratorExit:
                    raise
                except BaseException:
                    pass

    assert start(app, cloud, body).status == "waiting"


def pages_of(step, done):
    async def pages():
        try:
            yield 1
            yield 2
        finally:
            await step.run("close", done.append, "close")
            await step.run("log", done.append, "log")

    return pages


async def breaking(step, pages):
    async for _ in pages():
        break


async def breaking_and_going_on(step, pages):
    await breaking(step, pages)
    await step.sleep("nap", "1h")


async def catching(step, pages):
    with suppress(ValueError):
        async for _ in pages():
            raise ValueError


async def keeping_it_in_a_cycle(step, pages):
    cycle = [pages()]
    cycle.append(cycle)
    await anext(cycle[0])


async def in_a_task(step, pages):
    await asyncio.gather(breaking(step, pages))


@pytest.mark.parametrize("leave", [breaking, breaking_and_going_on, catching, keeping_it_in_a_cycle, in_a_task])
def test_steps_in_the_cleanup_of_a_dropped_generator_fail_the_run_with_the_remedy(app, cloud, leave):
    done = []

    async def body(step, _):
        await leave(step, pages_of(step, done))

    error = start(app, cloud, body).error
    assert (error.code, done) == ("not_durable", [])
    assert all(part in error.message for part in ("pages()", "step.run('close')", "contextlib.aclosing"))


def test_they_run_once_if_the_generator_is_closed(app, cloud):
    done = []

    async def body(step, _):
        async with aclosing(pages_of(step, done)()) as pages:
            async for _ in pages:
                await step.sleep("nap", "1h")
                break
        await step.sleep("nap", "1h")

    assert (start(app, cloud, body).status, done) == ("completed", ["close", "log"])


def test_a_body_that_fails_inside_a_generators_loop_keeps_its_own_error(app, cloud):
    async def body(step, _):
        async for _ in pages_of(step, [])():
            raise ValueError("declined")

    assert start(app, cloud, body).error.cause_message == "declined"


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_generator_without_steps_in_its_cleanup_may_be_dropped_or_suspended(app, cloud):
    shared = Shared()

    async def pages():
        async with shared:
            yield 1

    async def body(step, _):
        await breaking(step, pages)
        async with asynccontextmanager(pages)():
            async for _ in pages():
                await step.sleep("nap", "2d")

    run = start(app, cloud, body)
    assert (run.status, shared.users) == ("waiting", 0)
    cloud.advance("2d")
    assert (app.runs.get(run.id).status, shared.users) == ("completed", 0)


@pytest.mark.parametrize("in_a_branch", [False, True])
@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_task_that_outlives_the_body_cleans_up_with_steps(app, cloud, is_cancelled, in_a_branch):
    done, tasks = [], []

    async def leaving_a_task(step):
        async def watch():
            try:
                await step.wait_for_event("e", "e")
            finally:
                await step.run("close", done.append, "close")
                await step.sleep("settle", "1h")
                await step.run("log", done.append, "log")

        tasks.append(asyncio.create_task(watch()))
        await step.sleep("nap", "1h")
        if is_cancelled:
            tasks[-1].cancel()

    async def body(step, _):
        if not in_a_branch:
            return await leaving_a_task(step)
        await step.all("one", [leaving_a_task])
        await step.sleep("after", "1h")

    run = start(app, cloud, body)
    assert (run.status, done, items(cloud, "waiter")) == ("completed", ["close", "log"], [])
    assert replay(app, app.runs.export(run.id)) == "completed"


def test_a_branch_that_ended_before_tasks_cleaned_up_still_replays(app, cloud, monkeypatch):
    done, tasks = [], []

    async def branch(step):
        async def watch():
            try:
                await step.wait_for_event("e", "e")
            finally:
                await step.run("close", done.append, "close")

        tasks.append(asyncio.create_task(watch()))
        await step.sleep("nap", "1h")

    async def body(step, _):
        await step.all("one", [branch])
        await step.sleep("after", "2d")

    with monkeypatch.context() as as_released:
        as_released.setattr(async_driver.AsyncDriver, "_wind_down", lambda _: None)
        run = start(app, cloud, body)
    cloud.advance("2d")
    assert (app.runs.get(run.id).status, done) == ("completed", [])


def test_a_step_that_is_never_awaited_is_named_with_its_line(app, cloud):
    @app.step
    def charge():
        pass

    async def body(step, _):
        await step.now("first")
        charge()

    error = start(app, cloud, body).error
    call = f"step.run('charge') at test_async_cleanup.py:{body.__code__.co_firstlineno + 2}"
    assert (error.code, call in error.message, "`await`" in error.message) == ("not_awaited", True, True)


async def too_wide(step, _):
    await asyncio.gather(*(step.now("now") for _ in range(11)))


async def too_deep(step, _):
    await asyncio.create_task(too_deep(step, _))


@pytest.mark.parametrize(("body", "cause", "other"), [(too_wide, "10 tasks", "nest"), (too_deep, "nested", "started")])
def test_too_many_tasks_are_told_from_too_deep_ones(app, cloud, monkeypatch, body, cause, other):
    monkeypatch.setattr(async_driver, "MAX_TASKS", 10)
    error = start(app, cloud, body).error
    assert (error.code, cause in error.message, other in error.message) == ("too_many_branches", True, False)


def test_a_cloud_can_be_drained_from_a_coroutine(app, cloud):
    async def body(step, _):
        await asyncio.gather(step.sleep("nap", "1h"), step.run("own", int))
        await breaking(step, pages_of(step, []))

    async def test():
        task, run = asyncio.current_task(), start(app, cloud, body)
        await asyncio.sleep(0)
        return asyncio.current_task() is task, "aclosing" in run.error.message

    assert asyncio.run(test()) == (True, True)
