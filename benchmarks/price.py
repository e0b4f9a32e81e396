"""Prices, from metered requests. Jobs run one at a time, so no invocation or message is shared."""

import random

from benchmarks.job import warm_cloud
from benchmarks.webhooks import invoice
from crux_cloud.testing._billing.cost import PRICES, Cost

MINUTES_A_MONTH = 30 * 24 * 60
GB_SECOND = 0.0000133334
DURABLE_OPERATION = 8.0
DURABLE_GB_WRITTEN = 0.25
POLLED_QUEUES = 4  # That of removals is polled only with retention.
# Not metered: Lambda's idle polling of a queue, five polls of 20 s at a time, and how long an idle sweep takes.
IDLE_POLLS_A_MINUTE = 15
SWEEP_SECONDS = 0.15


def of_job(payload_bytes=0):
    chance = random.Random(0)
    with warm_cloud() as (_, cloud, job):
        before = cloud.cost()
        for _ in range(10):
            job(**({"invoice": invoice(chance, payload_bytes)} if payload_bytes else {}))
        return cloud.cost() - before


def of_job_that_waits_a_day():
    """Its check is made by a sweep that runs in any case, so the price of an idle sweep is taken off."""
    with warm_cloud() as (_, cloud, job):
        idle = _of_idle_sweep(cloud)
        before = cloud.cost()
        with cloud.record() as requests:
            for _ in range(10):
                job(wait="1d")
        sweeps = sum(request.params.get("Key", {}).get("pk") == {"S": "lock#sweep"} for request in requests)
        return cloud.cost() - before - Cost({unit: count * sweeps for unit, count in idle.units.items()}, 0)


def _of_idle_sweep(cloud):
    """On average, since the second walk starts in one sweep of fifteen."""
    before = cloud.cost()
    for _ in range(15):
        cloud.skip("1m")
        cloud.invoke("sweeper", {})
    return Cost({unit: count / 15 for unit, count in (cloud.cost() - before).units.items()}, 0)


def of_durable_functions(operations, payload_bytes=0):
    """A million jobs. Both events' payloads are written, as the input and as the callback's result."""
    return operations * DURABLE_OPERATION + 2 * payload_bytes * 1e6 / 2**30 * DURABLE_GB_WRITTEN


def idle_month():
    """The sweeper's dollars, and the queues'."""
    with warm_cloud() as (_, cloud, _):
        compute = SWEEP_SECONDS * cloud._stack.functions["sweeper"].memory / 1024 * GB_SECOND
        polls = POLLED_QUEUES * IDLE_POLLS_A_MINUTE * PRICES["queue requests"] / 1e6
        return (_of_idle_sweep(cloud).dollars + compute) * MINUTES_A_MONTH, polls * MINUTES_A_MONTH
