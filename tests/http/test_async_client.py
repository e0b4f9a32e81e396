"""`AsyncClient`, and the clients that a local cloud gives."""

import asyncio
import inspect
import subprocess
import sys
import threading

import pytest

from crux_cloud import AsyncClient, Client, CruxError, RunError
from crux_cloud._app import runtime_of
from crux_cloud._http import create_key
from crux_cloud.testing import Faults


def test_it_has_every_method_of_client():
    def methods(owner):
        found = inspect.getmembers(type(owner), inspect.isfunction)
        return {name: inspect.signature(method).parameters for name, method in found if not name.startswith("_")}

    plain, awaited = Client(stack="shop"), AsyncClient(stack="shop")
    assert (methods(awaited), methods(awaited.runs)) == (methods(plain), methods(plain.runs))


def test_importing_the_library_does_not_import_asyncio():
    code = "import sys, crux_cloud; crux_cloud.AsyncClient(stack='s'); sys.exit('asyncio' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("faults", [None, Faults.only()])
def test_it_gives_the_apps_results(app, local_cloud, order, faults):
    tokens = []

    @app.workflow("w")
    def body(step, n):
        question = step.question("q")
        step.run("mail", tokens.append, question.token)
        return step.wait_for_answer("a", question).value / n

    cloud = local_cloud(app, faults=faults)
    client = cloud.async_client()

    async def main():
        receipts = await asyncio.gather(*(client.emit("e", 1, idempotency_key="k") for _ in range(5)))
        assert sorted(receipt.duplicate for receipt in receipts) == [False, *[True] * 4]
        assert await client.create("order", "1") == "new"
        assert [await client.send("order", "1", "PAY")] == order.history("1")
        good, bad = await client.trigger("w", 2), await client.trigger("w", 1, delay="1s")
        cloud.advance("1s")
        await client.heartbeat(tokens[0])
        await client.answer(tokens[0], 6)
        await client.answer(tokens[1], error="No.")
        cloud.drain()

        assert await client.runs.wait(good.id) == 3
        with pytest.raises(RunError, match="No."):
            await client.runs.wait(bad.id)
        assert [run async for run in client.runs.list("w")] == list(app.runs.list("w"))
        assert await client.runs.get(good.id, steps=False) == app.runs.get(good.id, steps=False)
        assert await client.runs.get("unknown") is None

        broken = await client.trigger("w", 0)
        cloud.drain()
        await client.answer(tokens[2], 1)
        cloud.drain()
        assert ((await client.runs.retry(broken.id)).status, await client.runs.cancel(broken.id)) == ("queued", 1)

    asyncio.run(main())


def test_the_loop_turns_while_a_request_is_under_way(cloud, collect):
    client, run = cloud.async_client(), collect.trigger("a")

    async def listed():
        return [each async for each in client.runs.list()]

    async def main():
        loop = asyncio.get_running_loop()

        def after_a_turn(_request, send):
            loop.call_soon_threadsafe((turned := threading.Event()).set)
            assert turned.wait(30)
            return send()

        with cloud.intercept(after_a_turn):
            await asyncio.gather(client.emit("e"), listed(), client.runs.cancel(run.id))

    asyncio.run(main())


def test_a_wait_times_out_is_cancelled_or_follows_the_chain(app, cloud):
    @app.workflow("w")
    def body(step, n):
        step.sleep("nap", "1h")
        return step.continue_as_new(n - 1) if n else "done"

    client, run = cloud.async_client(), body.trigger(2)

    async def main():
        with pytest.raises(RunError, match="still queued") as caught:
            await client.runs.wait(run.id, "50ms")
        assert caught.value.code == "timeout"
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.runs.wait(run.id, None), 0.1)

    asyncio.run(main())  # It waits for its threads, so it would hang if one still polled.

    async def wait_meanwhile():
        waiting = asyncio.create_task(client.runs.wait(run.id))
        for _ in range(3):
            await client.runs.get(run.id)
            cloud.advance("1h")
        return await waiting

    assert asyncio.run(wait_meanwhile()) == cloud.client().runs.wait(run.id) == "done"


def test_a_local_clouds_clients_pass_the_gateways_checks(app, local_cloud):
    cloud = local_cloud(app, parameters={"Auth": "ApiKey"})
    _, key = create_key(runtime_of(app).store, "test", ["e"], [])
    assert cloud.client(api_key=key).emit("e").name == asyncio.run(cloud.async_client(api_key=key).emit("e")).name
    with pytest.raises(CruxError) as caught:
        cloud.client().emit("e")
    assert caught.value.code == "unauthorized"
