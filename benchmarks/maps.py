"""`step.map` over 5,000 items and over 50,000: do the requests for an item, and the worker's memory, stay the same?

The run fetches a list of ids and maps over it, 50 at once. Each child takes a nap of 1 to 60 seconds, so that
the children end one by one and not in waves. Every function's requests are counted, the children's own too.

Memory is that of a started worker, plus what its caches hold as an invocation begins, plus the most that this
allocates. The run that takes the step is given apart, since its lists of items and of outputs must grow with them.
Tracing is slow and the pages are alike, so for memory only the first runs children, and the rest just give outputs.
"""

import gc
import logging
import sys
import tracemalloc
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.report import table
from benchmarks.speed import cold_starts
from crux_cloud import App
from crux_cloud._codec import write_outcomes
from crux_cloud._observer import RunCreated, listen
from crux_cloud._store import MAP_PAGE, MAP_ROOT, MapTerms, connect
from crux_cloud._store.values import Values
from crux_cloud._workflows import Worker, maps
from crux_cloud.testing import LocalCloud
from crux_cloud.testing._account import requests as local_requests

SIZES = (5_000, 50_000)
MEGABYTE = 2**20
CONCURRENCY = 50

app = App("maps")
workflows = {}
listen(RunCreated, lambda created: workflows.update({created.run.id: created.run.workflow}))


@app.workflow("bill")
def bill(step, customer):
    number = int(customer.removeprefix("cus_"))
    step.sleep("settle", 1 + number * 37 % 60)
    return number


def list_customers(size):
    return [f"cus_{number:07}" for number in range(size)]


@app.workflow("nightly")
def nightly(step, size):
    outputs = step.map("bill", bill, step.run("list", list_customers, size), concurrency=CONCURRENCY)
    return len(outputs) == size and all(output == number for number, output in enumerate(outputs))


@app.workflow("lists")
def lists(step, size):
    """This has the same two lists, and no map."""
    return len(step.run("list", list_customers, size)) == len(list(range(size)))


def run_map(size):
    """Return the number of the functions' requests, and their cost."""
    requests = Counter()

    def count(request, send):
        requests[request.function] += 1
        return send()

    with LocalCloud(app, max_invocations=sys.maxsize) as cloud:
        before, run = cloud.cost(), nightly.trigger(size)
        with cloud.intercept(count):
            while app.runs.get(run.id, steps=False).finished_at is None:
                cloud.advance("1m")
        assert app.runs.wait(run.id, timeout=0)
        return requests.total() - requests[None], cloud.cost() - before


def requests_an_item(size):
    requests, cost = run_map(size)
    return [requests / size, cost.units["read units"] / size, cost.units["table write units"] / size]


@contextmanager
def bucket_on_disk():
    """Keep large values in files, since the copies that the emulator of S3 makes would count as the worker's."""

    def call(_values, operation, stored, **request):
        file = Path(folder, stored.replace("/", "-"))
        if operation == "get_object":
            return {"Body": file.read_bytes()}
        assert operation == "put_object"
        file.write_bytes(request["Body"])
        return {}

    with TemporaryDirectory() as folder, patch.object(Values, "_call", call):
        yield


def megabytes(size, started):
    peaks, work, plan_page = Counter(), Worker.work, maps.plan_page

    def traced_work(worker, message, invocation):
        workflow = workflows[message.run]
        caches = [worker._journals, connect(worker._bus.location).values._recent]
        cached = sum(size for cache in caches for _, size in cache._entries.values())
        tracemalloc.start()
        try:
            return work(worker, message, invocation)
        finally:
            peaks[workflow] = max(peaks[workflow], started + (cached + tracemalloc.get_traced_memory()[1]) / MEGABYTE)
            tracemalloc.stop()

    def quick_after_the_first(branch, *arguments):
        terms = MapTerms.read(branch.lease.run.map_terms)
        if terms.first == 0:
            return (yield from plan_page(branch, *arguments))
        return write_outcomes(terms.first, [str(terms.first + at) for at in range(terms.size)], [])

    with patch.object(Worker, "work", traced_work), patch.object(maps, "plan_page", quick_after_the_first):
        run_map(size)
        with LocalCloud(app) as cloud:
            lists.trigger(size)
            cloud.drain()
    return [max(peaks[MAP_ROOT], peaks[MAP_PAGE]), peaks["nightly"], peaks["lists"]]


def rows(names, few, many):
    return [[name, f"{a:.1f}", f"{b:.1f}", f"{b / a:.2f}"] for name, a, b in zip(names, few, many, strict=True)]


def memory_rows(started):
    names = [
        "Worker's MB, for the map's own runs",
        "Worker's MB, for the run that takes the step",
        "The same, with only its lists",
    ]
    with bucket_on_disk():
        megabytes(SIZES[0], started)  # What the first run imports would count against the smaller map.
        return rows(names, *(megabytes(size, started) for size in SIZES))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    local_requests.validate_parameters = lambda *_: None  # It takes a quarter of the time.
    _, (_, started) = cold_starts()
    of_memory = memory_rows(started)
    gc.set_threshold(50_000, 20, 100)  # The collector would go through the emulator's whole table again and again.
    names = ["Requests an item", "Read units an item", "Write units an item"]
    header = ["A map", *(f"{size:,} items" for size in SIZES), "Ratio"]
    table(header, [*rows(names, *map(requests_an_item, SIZES)), *of_memory])
