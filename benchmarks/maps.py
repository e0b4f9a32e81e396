"""`step.map` over 5,000 items and over 50,000: do the requests for an item, and the worker's memory, stay the same?

The run fetches a list of ids and maps over it, 50 at once. Each child takes a nap of 1 to 60 seconds, so that
the children end one by one and not in waves. Every function's requests are counted, the children's own too.

Memory is that of a started worker, plus the most that one invocation allocates, plus the most that the worker's caches
hold. The run that takes the step is given apart, since its lists of items and of outputs must grow with their number.
"""

import gc
import logging
import sys
import tracemalloc
from collections import Counter
from unittest.mock import patch

from benchmarks.report import table
from benchmarks.speed import cold_starts
from crux_cloud import App
from crux_cloud._observer import RunCreated, listen
from crux_cloud._store import MAP_PAGE, MAP_ROOT, connect
from crux_cloud._workflows import Worker
from crux_cloud.testing import LocalCloud
from crux_cloud.testing._account import requests as local_requests

SIZES = (5_000, 50_000)
MEGABYTE = 2**20
CONCURRENCY = 50
_INVOCATIONS_A_SAMPLE = 10

app = App("maps")
workflows = {}
listen(RunCreated, lambda created: workflows.update({created.run.id: created.run.workflow}))


@app.workflow("bill")
def bill(step, customer):
    number = int(customer.removeprefix("cus_"))
    step.sleep("settle", 1 + number * 37 % 60)
    return number


@app.workflow("nightly")
def nightly(step, size):
    customers = step.run("list", lambda: [f"cus_{number:07}" for number in range(size)])
    return step.map("bill", bill, customers, concurrency=CONCURRENCY) == list(range(size))


def measure(size):
    """Return the number of requests, the cost, and the most bytes for each workflow's invocations and for caches."""
    requests, invocations, peaks, work = Counter(), Counter(), Counter(), Worker.work

    def count(request, send):
        requests[request.function] += 1
        return send()

    def traced_work(worker, message, invocation):
        workflow = workflows[message.run]
        invocations[workflow] += 1
        # Tracing is slow, and the invocations between the first and the last few are alike.
        is_near_the_end = invocations["bill"] >= 2 * size - CONCURRENCY
        if workflow == "bill" or not (is_near_the_end or invocations[workflow] % _INVOCATIONS_A_SAMPLE == 1):
            return work(worker, message, invocation)
        tracemalloc.start()
        try:
            return work(worker, message, invocation)
        finally:
            peaks[workflow] = max(peaks[workflow], tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
            caches = [worker._journals, connect(worker._bus.location).values._recent]
            cached = sum(size for cache in caches for _, size in cache._entries.values())
            peaks["caches"] = max(peaks["caches"], cached)

    with LocalCloud(app, max_invocations=sys.maxsize) as cloud, patch.object(Worker, "work", traced_work):
        before, run = cloud.cost(), nightly.trigger(size)
        with cloud.intercept(count):
            while app.runs.get(run.id, steps=False).finished_at is None:
                cloud.advance("1m")
        assert app.runs.wait(run.id, timeout=0)
        return requests.total() - requests[None], cloud.cost() - before, peaks


def figures(size, started):
    requests, cost, peaks = measure(size)
    warm = started + peaks["caches"] / MEGABYTE
    return [
        requests / size,
        cost.units["read units"] / size,
        cost.units["table write units"] / size,
        warm + max(peaks[MAP_ROOT], peaks[MAP_PAGE]) / MEGABYTE,
        warm + peaks["nightly"] / MEGABYTE,
    ]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    local_requests.validate_parameters = lambda *_: None  # It takes a quarter of the time.
    gc.set_threshold(50_000, 20, 100)  # The collector would go through the emulator's whole table again and again.
    sizes = [int(size) for size in sys.argv[1:]] or SIZES
    _, (_, started) = cold_starts()
    few, many = (figures(size, started) for size in sizes)
    names = [
        "Requests an item",
        "Read units an item",
        "Write units an item",
        "Worker's MB, for the map's own runs",
        "Worker's MB, for the run that takes the step",
    ]
    table(
        ["A map", *(f"{size:,} items" for size in sizes), "Ratio"],
        [[name, f"{a:.1f}", f"{b:.1f}", f"{b / a:.2f}"] for name, a, b in zip(names, few, many, strict=True)],
    )
