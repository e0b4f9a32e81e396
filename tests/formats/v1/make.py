"""How dump.json was made: `python -m tests.formats.v1.make`. A new format gets a new folder."""

import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from crux_cloud._app import runtime_of
from crux_cloud._http import create_key
from crux_cloud._store.dynamodb.items import FORMAT_VERSION
from crux_cloud.testing import LocalCloud
from tests.formats import dumps
from tests.formats.v1.app import LARGE, build
from tests.support import Crash, conflict, crash, failing

DUMP = Path(__file__).with_name("dump.json")


def park_runs(world, cloud):
    world.order.create("o-2")
    runs = {
        "completed": world.plain.trigger("done", idempotency_key="start-1"),
        "delayed": world.plain.trigger("delayed", delay="3h"),
        "short_sleep": world.sleeping.trigger("5m"),
        "long_sleep": world.sleeping.trigger("10d"),
        "matching": world.matching.trigger("a"),
        "timing_out": world.matching.trigger("b"),
        "fanned_out": world.matching.trigger("c"),
        "woken": world.matching.trigger("d"),
        "keyed": world.keyed.trigger("k"),
        "parent": world.parent.trigger("child"),
        "closing": world.parent.trigger("orphan"),
        "typed": world.typed.trigger({"id": "i", "total": "1.00"}),
        "large": world.large.trigger(LARGE),
    }
    for name in ("retrying", "failed", "looping", "judging", "several", "cancellable", "branches"):
        runs[name] = getattr(world, name).trigger()
    cloud.drain()
    world.app.emit("tick", 1)
    world.app.emit("large", LARGE)
    world.invoiced.publish({"id": "small", "total": "5"})
    cloud.advance("2m")
    return {name: run.id for name, run in runs.items()}


def interrupt_runs(world, cloud, runs):
    """Nothing is delivered from here on."""
    runs["abandoned"] = world.abandoned.trigger().id
    cloud.invoke("relay", {"Records": cloud.take_records()})

    def die_once_a_step_is_recorded(request, send):
        return crash() if "before-death" in world.ran and request.operation == "GetItem" else send()

    with suppress(Crash), cloud.intercept(die_once_a_step_is_recorded):
        cloud.invoke("worker", {"Records": cloud.take_messages()})

    def die_once_it_has_ended(request, send):
        return crash() if request.operation == "Query" and f"run#{runs['closing']}" in str(request.params) else send()

    with suppress(Crash), cloud.intercept(die_once_it_has_ended):
        world.app.runs.cancel(runs["closing"])
    with failing(cloud, "TransactWriteItems", conflict, times=3):
        assert world.app.emit("matched", {"key": "c"}).deferred == 1
    world.app.emit("matched", {"key": "d"})
    runs["queued"] = world.plain.trigger("queued " * 50).id
    (runs["triggered"],) = world.app.emit("started", {"n": 1}).run_ids


def main():
    if DUMP.exists():
        sys.exit(f"{DUMP} exists. Users have data like it, so it must never be made again.")
    if FORMAT_VERSION != 1:
        sys.exit(f"This code writes format version {FORMAT_VERSION}, not 1.")
    world = build(mended=False)
    with LocalCloud(world.app, start=datetime(2029, 12, 31, 23, 59, tzinfo=UTC)) as cloud:
        runs = park_runs(world, cloud)
        world.order.create("o-1")
        world.order.send("o-1", "PAY", idempotency_key="pay-1")
        events = {
            "plain": world.app.emit("noted", {"a": 1, "é": [None]}, idempotency_key="note-1").id,
            "typed": world.invoiced.publish({"id": "keyed", "total": "7.50"}, idempotency_key="invoice-1").id,
        }
        _, api_key = create_key(runtime_of(world.app).store, "partner", ["go"])
        interrupt_runs(world, cloud, runs)
        dumps.save(cloud, DUMP, {"runs": runs, "events": events, "api_key": api_key})


if __name__ == "__main__":
    main()
