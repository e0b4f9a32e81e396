"""The table of schedules in docs/performance.md."""

import gc
import logging
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from unittest.mock import patch

import boto3

from benchmarks import speed
from benchmarks.load.cloud import timed_cloud
from benchmarks.load.network import Boto3Cost
from benchmarks.load.scenarios import reset_usage, settle, usage
from benchmarks.report import table
from crux_cloud import App
from crux_cloud._background import due_schedules
from crux_cloud._store.index_shards import FEWEST_SHARDS
from crux_cloud.testing import LocalCloud

START = datetime(2030, 1, 1, tzinfo=UTC)
TICK = START + timedelta(hours=6)


class Crowd(NamedTuple):
    started: int
    repeated: int
    last_stored: float
    """Seconds after the tick."""
    last_started: float
    usage: list


def due_at_one_minute(count, *, scale=10, **model):
    """Each has an input and a tag of its own, and its run has one step. A run has started when that step is called."""
    app, called, stored = App("schedules"), [], []

    @app.workflow("report")
    def report(step, customer):
        step.run("send", lambda: called.append((cloud.now, customer)))

    def note(change):
        if not change.old and change.new["kind"]["S"] == "run":
            stored.append(cloud.now)

    scaled = {name: getattr(due_schedules, name) // scale for name in ("CROWD", "MOST_FOR_A_SHARD")}
    with (
        patch.multiple(due_schedules, **scaled),
        timed_cloud(app, scale=scale, concurrency={"schedule": 1}, start=START, **model) as (cloud, simulator),
    ):
        _put_many(app, cloud, count // scale, cron="0 6 * * *")
        cloud._stack.account.watchers[cloud.table_name].append(note)
        cloud.skip(TICK - timedelta(minutes=10) - cloud.now)
        cloud.advance(TICK - cloud.now - timedelta(seconds=1))
        reset_usage(simulator)
        while len(called) < count // scale and cloud.now < TICK + timedelta(minutes=30):
            cloud.advance("1s")
        last_started = (called[-1][0] - TICK).total_seconds()
        used = usage(simulator, last_started)
        cloud.advance("2m")
        settle(cloud, simulator)
        started = len({customer for _, customer in called})
        last_stored = (stored[-1] - TICK).total_seconds()
        return Crowd(started * scale, (len(stored) - started) * scale, last_stored, last_started, used)


def requests_of_an_idle_hour(count):
    """By operation, with so many schedules that are due in half a year. An hour has each kind of idle sweep."""
    app = App("schedules")
    app.workflow("report")(lambda step, customer: None)
    with LocalCloud(app, start=START) as cloud:
        gc.disable()
        try:
            _put_many(app, cloud, count, cron="0 6 1 7 *")
        finally:
            gc.enable()
        cloud.invoke("sweeper", {})  # It is cold.
        before = cloud.cost()
        with cloud.record() as requests:
            for _ in range(60):
                cloud.skip("1m")
                cloud.invoke("sweeper", {})
        return Counter(request.operation for request in requests), (cloud.cost() - before).units


def _put_many(app, cloud, count, cron):
    """Putting each of so many through the engine would take minutes, so all but the first are copies of its item."""
    if not count:
        return
    app.schedules.put("c0000000", "report", cron=cron, input="c0000000", tags={"customer": "c0000000"})
    key = {"pk": {"S": "schedule#c0000000"}, "sk": {"S": "schedule"}}
    item = boto3.client("dynamodb").get_item(TableName=cloud.table_name, Key=key)["Item"]
    shards = [
        {"due_shard": {"S": f"schedules#{shard}"}, "listing": {"S": f"schedules/report#{shard}"}}
        for shard in range(FEWEST_SHARDS.listing)
    ]
    for number in range(1, count):
        id_ = f"c{number:07}"
        own = {"pk": f"schedule#{id_}", "id": id_, "input": f'"{id_}"', "tags": f'{{"customer":"{id_}"}}'}
        copy = item | shards[number % len(shards)] | {name: {"S": text} for name, text in own.items()}
        cloud._stack.account.dynamodb.pretend(cloud.table_name, key | {"pk": copy["pk"]}, copy)
    cloud.take_records()


def rows():
    crowd = due_at_one_minute(100_000, boto3_cost=Boto3Cost(*speed.boto3_cost()))
    part, share = crowd.usage[0]
    stored = f"{abs(crowd.last_stored):.0f} s {'after' if crowd.last_stored > 0 else 'before'} it"
    yield (
        "100,000 schedules are due at one minute",
        f"{crowd.started:,} runs, {crowd.repeated:,} twice; the last is stored {stored}, "
        f"and is in its first step {crowd.last_started:.0f} s after it",
        f"{part}, at {share:.0%}",
    )
    (few, few_units), (many, many_units) = map(requests_of_an_idle_hour, (0, 1_000_000))
    same_units = "the same" if few_units == many_units else "different"
    measured = f"{few.total() * 24 * 30:,} and {many.total() * 24 * 30:,}, for {same_units} capacity units"
    yield "Requests of an idle month, with no schedule and with a million", measured, ""


if __name__ == "__main__":
    logging.disable(logging.ERROR)
    table(["Schedules", "Measured", "The fullest part"], rows())
