"""Users' async functions are awaited on one event loop, and a function whose code would never run is refused."""

import asyncio
import sys
from functools import partial

import pytest

from crux_cloud import ConfigError, StepError
from crux_cloud.testing import Faults


def finished(app, cloud, body, **options):
    run = app.workflow("w", **options)(body).trigger()
    cloud.advance("1h")
    return app.runs.get(run.id)


def test_every_async_function_runs_on_the_same_loop(app, cloud):
    loops = {}

    def on_loop(role, result=None):
        async def fn(*_):
            await asyncio.sleep(0)
            loops.setdefault(role, set()).add(asyncio.get_running_loop())
            return result

        return fn

    signal = app.signal("e")
    app.source("outside")(on_loop("source", {"name": "e"}))
    app.on("e", on_loop("callback"))
    app.subscriber("s", on="e")(on_loop("subscriber"))
    options = {"key": on_loop("key", "k"), "cancel_on": on_loop("cancel_on", "never")}

    @app.workflow("w", on=signal.when(on_loop("predicate", True)), **options)
    def body(step, _):
        step.all("both", [lambda step: step.run("s", on_loop("step"))] * 2)

    for _ in range(2):
        cloud.invoke("ingest", {"name": "outside"})
        cloud.drain()
    assert [run.status for run in app.runs.list()] == ["completed"] * 2
    assert len(loops) == 7
    (loop,) = set.union(*loops.values())
    assert loop.is_running()


def test_steps_share_a_connection_and_a_lock(app, cloud):
    lock, shared, received = asyncio.Lock(), {}, []

    async def echo(reader, writer):
        while line := await reader.readline():
            received.append(line)
            writer.write(line)
        writer.close()

    async def request(text):
        async with lock:
            if not shared:
                shared["server"] = await asyncio.start_server(echo, "127.0.0.1", 0)
                shared["streams"] = await asyncio.open_connection(*shared["server"].sockets[0].getsockname())
            reader, writer = shared["streams"]
            writer.write(f"{text}\n".encode())
            return (await reader.readline()).decode().strip()

    async def close():
        shared["streams"][1].close()
        shared["server"].close()

    def body(step, _):
        answers = step.all("all", [partial(lambda n, step: step.run("ask", request, n), n) for n in range(3)])
        step.sleep("nap", "1m")
        return [*answers, step.run("again", request, 3), step.run("close", close)]

    assert finished(app, cloud, body, retries=0).output == ["0", "1", "2", "3", None]
    assert len(received) == 4


def test_a_failed_attempts_tasks_end_with_it_and_a_successful_ones_go_on(app, cloud):
    ended, kept, gate = [], [], asyncio.Event()

    async def wait(name):
        try:
            await gate.wait()
        finally:
            ended.append(name)

    async def fail():
        raise ValueError

    async def open_client():
        kept.append(asyncio.create_task(wait("keep-alive")))

    async def charge_and_check():
        await asyncio.gather(wait("charge"), fail())

    def body(step, _):
        step.run("open", open_client)
        step.run("charge", charge_and_check, retries=1)

    assert finished(app, cloud, body).error.cause_type == "ValueError"
    assert ended == ["charge", "charge"]
    kept[0].get_loop().call_soon_threadsafe(gate.set)


def test_the_loop_outlives_a_task_that_exits(app, cloud):
    async def leave():
        sys.exit(3)

    async def leave_in_a_task():
        await asyncio.create_task(leave())

    def body(step, _):
        try:
            step.run("leave", leave_in_a_task)
        except StepError as error:
            return [error.cause_type, step.run("after", asyncio.sleep, 0, "alive")]

    assert finished(app, cloud, body, retries=0).output == ["SystemExit", "alive"]


async def is_large(payload):
    return payload["amount"] > 1000


async def forgets_to_await(payload):
    return is_large(payload)


class IsLarge:
    async def __call__(self, payload):
        return payload["amount"] > 1000


@pytest.mark.parametrize("predicate", [is_large, forgets_to_await, IsLarge(), lambda payload: is_large(payload)])
def test_an_async_predicate_is_awaited_wherever_its_view_is_used(app, cloud, predicate):
    signal, heard = app.signal("paid"), []
    large = signal.when(predicate)
    app.workflow("triggered", on=large)(lambda step, event: None)
    app.subscriber("s", on=large)(lambda event: heard.append(event.payload["amount"]))
    waiting = app.workflow("waiting")(lambda step, _: step.wait_for_event("w", large).payload).trigger()
    guarded = app.workflow("guarded", cancel_on=lambda _: large)(lambda step, _: step.sleep("s", "1d")).trigger()

    def after(amount):
        (triggered,) = signal.publish({"amount": amount}).run_ids
        cloud.drain()
        return [app.runs.get(id).status for id in (triggered, waiting.id, guarded.id)]

    assert after(1) == ["skipped", "waiting", "waiting"]
    assert after(2000) == ["completed", "completed", "cancelled"]
    assert heard == [2000]


def generator(*_):
    yield


async def async_generator(*_):
    yield


@pytest.mark.parametrize("fn", [generator, async_generator, partial(generator), "text"])
def test_a_function_that_would_never_run_is_refused_where_it_is_given(app, fn):
    signal = app.signal("e")
    for give in (
        app.subscriber("s", on="e"),
        app.source("e"),
        app.on("e"),
        app.workflow("w"),
        signal.subscribe,
        signal.when,
        lambda fn: app.workflow("w", key=fn)(lambda step, _: None),
        lambda fn: app.workflow("w", cancel_on=fn)(lambda step, _: None),
    ):
        with pytest.raises(ConfigError, match="generator|not str"):
            give(fn)


def test_a_generator_behind_a_wrapper_is_not_taken_for_a_result(app, cloud):
    app.subscriber("s", on="e")(lambda event: generator())
    app.workflow("w", on=app.signal("e").when(lambda payload: generator()))(lambda step, _: None)
    (run_id,) = app.emit("e").run_ids
    cloud.advance("1h")
    assert (app.runs.get(run_id).error.code, len(cloud.dead_letters)) == ("predicate_failed", 1)


async def async_body(*_):
    return 1


@pytest.mark.parametrize(
    "body",
    [
        lambda step, _: step.all("all", [async_body]),
        lambda step, _: step.all("all", [lambda step: async_body()]),
        lambda step, _: async_body(),
    ],
)
def test_an_async_body_or_branch_fails_its_run_by_name(app, cloud, body):
    assert "must be a plain function" in finished(app, cloud, body).error.message


def test_the_local_cloud_refuses_async_helpers(app, local_cloud):
    cloud = local_cloud(app, faults=Faults.only())
    for give in (cloud.spawn, lambda fn: cloud.intercept(fn).__enter__()):
        with pytest.raises(ConfigError, match="plain function"):
            give(async_body)
