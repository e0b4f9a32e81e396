"""The loads of flow control. None is scaled down."""

import json

import boto3

from benchmarks.load.cloud import timed_cloud
from benchmarks.load.scenarios import reset_usage, settle, usage
from crux_cloud import App, Batch
from crux_cloud.testing import LocalCloud


class Tenants:
    """An app whose runs have one step, under a limit for each tenant that is the run's or the step's."""

    def __init__(self, level, settings, on_start=lambda _tenant: None):
        self.app = app = App("tenants")
        self.limit = limit = app.limit("l", **settings).per(lambda tenant: tenant) if settings else None
        work = app.step(name="work", limit=limit if level == "step" else None)(on_start)
        self.workflow = app.workflow("w", limit=limit if level == "run" else None)(lambda step, tenant: work(tenant))
        self.gate = app.workflow("gate", limit=limit)(lambda step, _: step.wait_for_event("open", "open") and None)


def _price_of_runs(level, settings, tenants, each):
    """A gate's run goes first, so that every other is held back: until it ends an hour later, or by the rate."""
    made, names = Tenants(level, settings), [f"tenant-{number}" for number in range(tenants)]
    with timed_cloud(made.app) as (cloud, simulator):
        for name in names:
            made.gate.trigger(name)
        settle(cloud, simulator)
        before = cloud.cost()
        for name in names * each:
            made.workflow.trigger(name)
            cloud.advance("260ms")  # Longer than the stream's poll, so that no invocation is shared.
        cloud.advance("1h")
        made.app.emit("open")
        cloud.advance("10m")
        assert len(list(made.app.runs.list("w", "completed"))) == tenants * each
        return (cloud.cost() - before).dollars / (tenants * each) * 1e6


def added_price(level, settings, tenants=1, each=200):
    """Of a million runs that are all held back."""
    return _price_of_runs(level, settings, tenants, each) - _price_of_runs(level, {}, tenants, each)


def price_of_batches(count=500):
    """Of a million events with idempotency keys, which come one at a time, and of their runs of one step."""
    app = App("batches")
    app.workflow("w", on="e", batch=Batch(100, "1h"))(lambda step, events: step.run("count", len, events))
    with LocalCloud(app) as cloud:
        before = cloud.cost()
        for number in range(count):
            app.emit("e", {"n": number}, idempotency_key=str(number))
            cloud.drain()
        assert [run.output for run in app.runs.list()] == [100] * (count // 100)
        return (cloud.cost() - before).dollars / count * 1e6


def starts_a_second(level, settings, count, **model):
    """Under one key, from when half of a backlog has started until nine tenths have. Also gives the usage."""
    times = []
    made = Tenants(level, settings, lambda _: times.append(cloud.now))
    with timed_cloud(made.app, **model) as (cloud, simulator):
        for _ in range(count):
            made.workflow.trigger("a")
        while len(times) < count // 2:
            cloud.advance("200ms")
        reset_usage(simulator)
        first = len(times)
        while len(times) < count * 0.9:
            cloud.advance("200ms")
        seconds = (times[-1] - times[first - 1]).total_seconds()
        return (len(times) - first) / seconds, usage(simulator, seconds)


def beside_a_backlog(backlog, **model):
    """While tenant a's backlog moves: the seconds that it delays a run of b's, and the requests for one of a's.

    Twenty of a's runs are real and go first. The rest are copies of the items of one more, which never has its turn.
    """
    started = {}
    made = Tenants("run", {"concurrency": 1}, lambda tenant: started.update({tenant: cloud.now}))
    blocker = made.app.workflow("blocker", limit=made.limit)(lambda step, _: step.wait_for_event("w", "never"))

    def seconds_to_start():
        began = cloud.now
        made.workflow.trigger("b")
        cloud.advance("1m")
        return (started["b"] - began).total_seconds()

    def requests_of_workers(action):
        with cloud.record() as requests:
            result = action()
            settle(cloud, simulator)
        return result, sum(request.function == "worker" for request in requests)

    with timed_cloud(made.app, **model) as (cloud, simulator):
        alone = min(seconds_to_start(), seconds_to_start())
        for workflow in (made.gate, *[made.workflow] * 20, blocker, made.workflow):
            last = workflow.trigger("a")
            settle(cloud, simulator)
        cloud.advance("20m")
        _copy(cloud, last.id, backlog - 22)
        _, to_join = requests_of_workers(lambda: made.workflow.trigger("a"))
        beside, to_run = requests_of_workers(lambda: made.app.emit("open") and seconds_to_start())
        return beside - alone, to_join + to_run / 20


def _copy(cloud, run_id, copies):
    """Making each of so many runs through the engine would take minutes."""
    pages = boto3.client("dynamodb").get_paginator("scan").paginate(TableName=cloud.table_name)
    items = [json.dumps(item) for page in pages for item in page["Items"] if item["kind"]["S"] in ("run", "ticket")]
    run, ticket = sorted((item for item in items if run_id in item), key=lambda item: '"ticket"' in item)
    order = json.loads(ticket)["sk"]["S"].removeprefix("w#")
    for number in range(copies):
        for text in (run, ticket):
            own = text.replace(run_id, f"{run_id[:16]}{number:016x}").replace(order, f"{order[:16]}{number:08x}")
            item = json.loads(own)
            cloud._stack.account.dynamodb.pretend(cloud.table_name, {"pk": item["pk"], "sk": item["sk"]}, item)
