"""How dump.json was made: `python -m tests.formats.v3.make`. It holds what version 3 adds to version 2."""

import asyncio
import sys
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

from crux_cloud import App, RetryAfterError, current_attempt
from crux_cloud.testing import LocalCloud
from tests.formats import dumps

DUMP = Path(__file__).with_name("dump.json")


class Declined(Exception):
    pass


def decline():
    raise Declined("stolen")


def build():
    app, tokens, undone = App("formats"), [], []

    def refund(result):
        if current_attempt().number == 1:
            raise RetryAfterError("1h")
        undone.append(result)

    @app.workflow("chain", timeout="30d", key=lambda _: "k")
    def chain(step, got):
        step.progress(len(got))
        got = [*got, step.wait_for_event("next", "e").payload]
        return step.continue_as_new(got) if len(got) < 3 else got

    @app.workflow("saga")
    def saga(step, _):
        for n in range(2):
            step.run("charge", str, n, undo=refund)
        step.sleep("nap", "9d")

    @app.workflow("tasks")
    async def tasks(step, _):
        order = []

        async def nap(seconds):
            await step.sleep("nap", seconds)
            order.append(seconds)

        await asyncio.gather(nap(2), nap(1))
        try:
            await step.run("charge", decline, raises=Declined)
        except Declined as error:
            order.append(error.args[0])
        won = await step.race("race", {"no": lambda s: s.wait_for_event("no", "no"), "nap": lambda s: s.sleep("n", 1)})
        question = await step.question("approve", returns=bool)
        await step.run("mail", lambda: tokens.append(question.token))
        return [*order, won[0], (await step.wait_for_answer("answer", question, timeout="7d")).value]

    return SimpleNamespace(app=app, chain=chain, saga=saga, tasks=tasks, tokens=tokens, undone=undone)


def main():
    if DUMP.exists():
        sys.exit(f"{DUMP} exists. Users have data like it, so it must never be made again.")
    world = build()
    with LocalCloud(world.app, start=datetime(2030, 1, 1, tzinfo=UTC)) as cloud:
        runs = {name: getattr(world, name).trigger([]).id for name in ("chain", "saga", "tasks")}
        for n in range(2):
            world.app.emit("e", n)
            cloud.advance("5m")
        world.app.runs.cancel(runs["saga"])
        cloud.drain()
        dumps.save(cloud, DUMP, {"runs": runs, "token": world.tokens[0]})


if __name__ == "__main__":
    main()
