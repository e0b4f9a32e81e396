"""Prices, from metered requests. Jobs run one at a time, so no invocation or message is shared."""

from benchmarks.job import warm_cloud
from crux_cloud.testing._billing.cost import PRICES

MINUTES_A_MONTH = 30 * 24 * 60
GB_SECOND = 0.0000133334
DURABLE_OPERATION = 8.0
# Not metered: Lambda's idle polling of a queue, five polls of 20 s at a time, and how long an idle sweep takes.
IDLE_POLLS_A_MINUTE = 15
SWEEP_SECONDS = 0.15


def of_job(**options):
    with warm_cloud() as (_, cloud, job):
        before = cloud.cost()
        for _ in range(10):
            job(**options)
        return cloud.cost() - before


def idle_month():
    """The sweeper's dollars, and the queues'."""
    with warm_cloud() as (_, cloud, _):
        before = cloud.cost()
        cloud.invoke("sweeper", {})
        compute = SWEEP_SECONDS * cloud._stack.functions["sweeper"].memory / 1024 * GB_SECOND
        polls = len(cloud._stack.queues) * IDLE_POLLS_A_MINUTE * PRICES["queue requests"] / 1e6
        return ((cloud.cost() - before).dollars + compute) * MINUTES_A_MONTH, polls * MINUTES_A_MONTH
