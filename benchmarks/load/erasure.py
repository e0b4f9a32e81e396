"""Finding and erasing one person among many others, who are copies of one real job's items."""

from collections import Counter

from benchmarks.load.cloud import timed_cloud
from benchmarks.load.stored import copy_all
from crux_cloud import App
from crux_cloud.testing import LocalCloud
from examples import reference_job

MILLION = 1_000_000


def _tags_of(event):
    return {"customer": event.payload["customer"], "region": "eu"}


def requests_by_tag(others):
    """The requests to list one customer's 10 runs among so many, and to erase them."""
    app = App("tags")
    app.workflow("w", on="e", tags=_tags_of)(lambda step, event: step.run("s", len, event.payload))
    with LocalCloud(app, max_invocations=10**7) as cloud:
        app.emit("e", {"customer": "someone"})
        cloud.drain()
        copy_all(cloud, others)
        for _ in range(10):
            app.emit("e", {"customer": "c7"})
        cloud.drain()
        with cloud.record() as listing:
            assert len(list(app.runs.list(tags={"customer": "c7"}))) == 10
        with cloud.record() as erasing:
            job = app.runs.erase(tags={"customer": "c7"})
            cloud.drain()
        assert app.runs.wait(job.id)["runs"] == 10
        return len(listing), len(erasing)


def added_price_of_two_tags():
    """For a million runs that an event starts, and for a million that `trigger` starts without an idempotency key."""

    def price(start, tags):
        app = App("tags")
        workflow = app.workflow("w", on="e", tags=_tags_of if tags else None)(lambda step, _: step.run("s", int))
        with LocalCloud(app) as cloud:
            costs = []
            for _ in range(11):  # The first run pays for things that happen once.
                start(app, workflow, tags)
                cloud.drain()
                costs.append(cloud.cost())
            return (costs[-1] - costs[0]).per_million_runs

    starts = (
        lambda app, _workflow, _tags: app.emit("e", {"customer": "c7"}),
        lambda _app, workflow, tags: workflow.trigger(tags=tags),
    )
    return [price(start, {"customer": "c7", "region": "eu"}) - price(start, None) for start in starts]


def reads_after_ten_hops(others=1000):
    """How often an erasure by match reads a run: one of the others at most, one of the hops at most, and on average."""
    app, reads = App("hops"), Counter()
    hop = app.workflow("hop")(
        lambda step, at: step.emit("e", f"hop.{at + 1}", step.wait_for_event("w", f"hop.{at}").payload).id
    )
    other = app.workflow("other")(lambda step, _: step.run("s", int))
    with LocalCloud(app, max_invocations=10**7) as cloud:

        def note_reads(request, send):
            reply = send()
            found = [reply.get("Item"), *reply.get("Items", ()), *reply.get("Responses", {}).get(cloud.table_name, ())]
            runs = (item for item in found if item and item.get("kind") == {"S": "run"})
            reads.update((run["workflow"]["S"], run["id"]["S"]) for run in runs)
            return reply

        other.trigger()
        cloud.drain()
        copy_all(cloud, others)
        for at in reversed(range(10)):
            hop.trigger(at)
        cloud.drain()
        app.emit("hop.0", {"customer": "c7"})
        cloud.drain()
        job = app.erase("hop.0", match={"customer": "c7"})
        with cloud.intercept(note_reads):
            cloud.advance("1m")
        assert app.runs.wait(job.id)["shared_runs"] == 10
    of_others, of_hops = ([count for (name, _), count in reads.items() if name == each] for each in ("other", "hop"))
    return max(of_others), max(of_hops), (sum(of_others) + sum(of_hops)) / (others + 10)


def among_a_million_jobs(sizes=(10_000, 50_000), **model):
    """The seconds and the dollars to erase one reference job by a match, on the line through two smaller tables."""
    (few, small), (many, large) = ((size, _among(size, **model)) for size in sizes)
    return [low + (high - low) * (MILLION - few) / (many - few) for low, high in zip(small, large, strict=True)]


def _among(jobs, **model):
    app = App("erasure")
    reference_job.install(app)
    with timed_cloud(app, **model) as (cloud, _):

        def run_job(customer):
            reference_job.run_job(app, lambda *_: cloud.advance("5s"), customer=customer)

        run_job("someone")
        copy_all(cloud, jobs)
        run_job("c7")
        before, job = cloud.cost(), app.erase("**", match={"customer": "c7"})
        while not (job := app.runs.get(job.id, steps=False)).finished_at:
            cloud.advance("10s")
        assert (job.output["events"], job.output["runs"]) == (2, 1), job
        cloud.advance("30s")  # Removing the worklist is part of the price.
        return (job.finished_at - job.created_at).total_seconds(), (cloud.cost() - before).dollars
