"""Rates at which the busiest partition would be full, calculated from metered load."""

from collections import Counter

from benchmarks.job import warm_cloud
from crux_cloud._background.sweeper import LOOK_AHEAD

A_PARTITION_TAKES = {"read units": 3000, "table write units": 1000, "index write units": 1000}
COUNT = 2000
# At these rates the relay's batches are full.
BATCH = 100
SWEEP_SECONDS = 45
ROUND_TRIP = 0.02


def ceiling(cloud, action):
    """How many of `action(n)` a second, and what limits that."""
    load = Counter()
    cloud._stack.meter.on_load = lambda unit, partition, count: load.update({(unit, partition): count})
    for n in range(COUNT):
        action(n)
        if n % BATCH == BATCH - 1:
            cloud.advance("1s")
    cloud._stack.meter.on_load = None
    rate, unit, partition = min(
        (A_PARTITION_TAKES[unit] * COUNT / count, unit, name) for (unit, name), count in load.items()
    )
    return rate, f"{unit} of one `{partition.replace('#', ' ').split()[0]}` partition"


def rates():
    with warm_cloud() as (app, cloud, _):
        yield "Events a second on one name", *ceiling(cloud, lambda n: app.emit("reference.released", {"job": n}))
        yield (
            "Events a second on one match value",
            *ceiling(cloud, lambda _: app.emit("reference.released", {"job": "same"})),
        )
        waiter = app.workflow("waiter")(lambda step, n: step.wait_for_event("w", f"name-{n % 20}", match={"n": n}))
        for n in range(COUNT):
            waiter.trigger(n)
        cloud.advance("2m")
        yield (
            "Wake-ups a second, over 20 names, each ending its run",
            *ceiling(cloud, lambda n: app.emit(f"name-{n % 20}", {"n": n})),
        )
        quick = app.workflow("quick")(lambda step, _: None)
        yield "Runs a second of one workflow", *ceiling(cloud, lambda _: quick.trigger())


def long_timers_a_minute():
    """Those over 15 minutes go through one sweeper, which sends each batch's messages side by side."""
    with warm_cloud() as (app, cloud, _):
        sleeper = app.workflow("sleeper")(lambda step, _: step.sleep("nap", "1h"))
        for _ in range(COUNT):
            sleeper.trigger()
        cloud.drain()
        cloud.skip("59m")
        with cloud.record() as requests:
            cloud.invoke("sweeper", {})
    counts = Counter(request.operation for request in requests)
    in_a_row = counts["Query"] + counts["BatchGetItem"] + counts["SendMessageBatch"] / 10
    return COUNT * SWEEP_SECONDS / (in_a_row * ROUND_TRIP) / (LOOK_AHEAD / 60_000)
