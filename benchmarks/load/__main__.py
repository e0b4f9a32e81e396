"""The load table of docs/performance.md."""

import logging

from benchmarks import speed
from benchmarks.load import scenarios
from benchmarks.load.network import Boto3Cost
from benchmarks.report import table

RATES = (1000, 1250, 1500, 2000, 5000)


def fullest(usage):
    part, share = usage[0]
    return f"{part}, at {share:.0%}"


def steady_rows(model):
    for rate in RATES:
        steady = scenarios.jobs_that_wait_a_day(rate, **model)
        verdict = "keeps up" if steady.keeps_up else "falls behind"
        measured = f"{verdict}: timers {steady.latest_timer:.1f} s late at most, and jobs {steady.latest_job:.1f} s"
        yield f"{rate:,} reference jobs a second, each waiting a day", measured, fullest(steady.usage)
        if not steady.keeps_up:
            return


def rows(model):
    yield from steady_rows(model)
    timers = scenarios.timers_for_one_moment(1_000_000, **model)
    when = f"{abs(timers.last_sent):.0f} s {'after' if timers.last_sent > 0 else 'before'} it"
    measured = f"{timers.sent:,} sent, {timers.repeated:,} twice, the last {when}"
    yield "A million timers for one moment", measured, fullest(timers.usage)
    for name, (rate, usage) in {
        "Events a second through one stream shard, with 4 shapes": scenarios.events_through_one_shard(**model),
        "Events a second on one name": scenarios.emits(lambda job: {"job": job}, **model),
        "Events a second on one match value": scenarios.emits(lambda _: {"job": "same"}, **model),
        "Jobs a second that retention removes, with their events": scenarios.jobs_that_retention_removes(**model),
    }.items():
        yield name, f"{round(rate, -1):,.0f}", fullest(usage)
    children = scenarios.children_that_end_together(**model)
    conflicts = f"{children.conflicts} conflicts in {children.writes:,} writes ({children.transactions} transactions)"
    yield "1,000 children end together", f"the parent ends {children.late:.0f} s later, with {conflicts}", ""
    yield "A run goes on after the table was out for 90 s", f"within {scenarios.after_an_outage(**model):.0f} s", ""
    yield "A run goes on after its worker was killed", f"within {scenarios.after_a_kill(**model):.0f} s", ""


logging.disable(logging.WARNING)
cost = Boto3Cost(*speed.boto3_cost())
print(f"boto3 takes {cost.request:.2f} ms a request, and {cost.object * 1000:.1f} µs an object.\n")
table(["Load", "Measured", "The fullest part"], rows({"boto3_cost": cost}))
