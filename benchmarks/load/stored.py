"""Replaying and erasing many stored events. They are copies of one real event's items, and of its run's."""

import json
from typing import NamedTuple

import boto3

from crux_cloud import App
from crux_cloud._store.channels import LOG_SHARDS
from crux_cloud._store.items import shard_of
from crux_cloud.testing import LocalCloud


class Job(NamedTuple):
    requests: float
    """For each event. The next is for a million."""
    dollars: float
    largest_page: int
    """The most bytes that the job read between two records of how far it had got. It keeps none of them."""


def _with_copies(app, cloud, count):
    receipt = app.emit("e", {"who": "someone", "text": "x" * 200}, idempotency_key="k")
    cloud.drain()
    pages = boto3.client("dynamodb").get_paginator("scan").paginate(TableName=cloud.table_name)
    ids = [receipt.id, *receipt.run_ids]
    items = [text for page in pages for text in map(json.dumps, page["Items"]) if any(each in text for each in ids)]
    key = next(json.loads(text)["key_hash"]["S"] for text in items if "key_hash" in text)
    for number in range(1, count):
        for text in items:
            own = text.replace(key, f"{key[:-8]}{number:08x}")
            for each in ids:
                own = own.replace(each, f"{each[:24]}{number:08x}")
            item = json.loads(own)
            if item["kind"]["S"] == "pointer":
                item["pk"]["S"] = f"{item['pk']['S'][:-1]}{shard_of(item['sk']['S'], LOG_SHARDS)}"
            cloud._stack.account.dynamodb.pretend(cloud.table_name, {"pk": item["pk"], "sk": item["sk"]}, item)
    cloud.take_records()
    cloud.skip("1h")


def _measure(count, start, counted, expected=None):
    app, requests, page, largest = App("stored"), [0], [0], [0]
    app.workflow("w", on="e")(lambda step, event: step.run("s", len, event.payload))

    def note(request, send):
        reply = send()
        requests[0] += 1
        page[0] += len(repr(reply)) if request.operation in ("Query", "BatchGetItem") else 0
        if request.params.get("Item", {}).get("method") == {"S": "job"}:
            largest[0], page[0] = max(largest[0], page[0]), 0
        return reply

    with LocalCloud(app, max_invocations=10**7) as cloud:
        began = cloud.now
        _with_copies(app, cloud, count)
        before = cloud.cost()
        with cloud.intercept(note):
            job = start(app, began)
            cloud.advance("1m")
        dollars = (cloud.cost() - before).dollars
        assert app.runs.wait(job.id)[counted] == (expected or count), app.runs.get(job.id).output
    return Job(requests[0] / count, dollars / count * 1e6, largest[0])


def replay(count):
    """With the runs that it starts, of one step each."""
    return _measure(count, lambda app, began: app.events.replay("e", to="w", since=began), "replayed")


def erasure(count):
    """Each event has a key, and a run of one step."""
    return _measure(count, lambda app, _: app.erase("e", match={"who": "someone"}), "runs")


def search(count):
    """The erasure of one of those runs, which has to look at all the others."""
    return _measure(count, lambda app, _: app.runs.erase(next(app.runs.list()).id), "runs", expected=1)
