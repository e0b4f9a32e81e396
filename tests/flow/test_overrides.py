"""`Limit.set` and `Limit.reset` change a limit at run time."""

import copy
import json
import logging
from datetime import timedelta
from functools import partial
from itertools import cycle, pairwise

import pytest

from crux_cloud import App, ConfigError, Limit, StoreError
from crux_cloud._limits import grant_free_slots, read_queue
from crux_cloud._store import WaitQueue
from crux_cloud._store.dynamodb import delete
from crux_cloud.testing import Faults, LocalCloud
from tests.support import Crash, items


def tenants(started, level="run", **settings):
    """Each run starts for a tenant, and then waits for its `go`. Under a step's limit, only the start is limited."""
    app = App("test")
    limit = app.limit("l", **settings)
    by_tenant = limit.per(lambda job: job[0])

    @app.step(limit=by_tenant if level == "step" else None)
    def start(job):
        started.append(job)

    @app.workflow("w", limit=by_tenant if level == "run" else None, tags=lambda job: {"tenant": job[0]})
    def body(step, job):
        start(job)
        step.wait_for_event("go", "go", match={"job": job})

    return app, limit, body


def held_back(local_cloud, started, jobs="a0 a1 a2 a3 b0 b1 b2 b3", level="run", **settings):
    app, limit, workflow = tenants(started, level, **settings)
    cloud = local_cloud(app)
    for job in jobs.split():
        workflow.trigger(job)
    cloud.drain()
    return app, limit, workflow, cloud


def counts(started):
    return tuple(sum(job[0] == tenant for job in started) for tenant in "ab")


def finish(app, cloud, job):
    app.emit("go", {"job": job})
    cloud.drain()


def test_a_keys_override_comes_before_the_whole_limits(local_cloud):
    started = []
    _, limit, _, cloud = held_back(local_cloud, started, concurrency=1)
    limit.set("a", concurrency=2)
    cloud.drain()
    assert counts(started) == (2, 1)
    limit.set(concurrency=3)
    cloud.drain()
    assert counts(started) == (2, 3)
    limit.reset("a")
    cloud.drain()
    assert counts(started) == (3, 3)
    assert [job for job in started if job[0] == "a"] == ["a0", "a1", "a2"]


@pytest.mark.parametrize("key", ["a", None])
def test_a_lowered_limit_starts_nothing_until_there_is_room(local_cloud, key):
    started, seen = [], []
    app, limit, _, cloud = held_back(local_cloud, started, "a0 a1 a2 a3 a4 a5", concurrency=3)
    limit.set(key, concurrency=1)
    for job in ("a0", "a1", "a2", "a3"):
        finish(app, cloud, job)
        seen.append(len(started))
    assert seen == [3, 3, 4, 5]


def test_slots_that_were_granted_but_not_yet_used_obey_a_lowered_limit(local_cloud):
    started = []
    app, limit, _, cloud = held_back(local_cloud, started, "a0 a1 a2 a3 a4 a5", concurrency=3)
    for run in list(app.runs.list(status="waiting")):
        if run.input in started:
            app.runs.cancel(run.id)
    holders = [each for each in items(cloud, "ticket") if each["sk"]["S"].startswith("h#")]
    assert (len(holders), len(started)) == (3, 3)
    limit.set("a", concurrency=1)
    cloud.drain()
    assert len(started) == 4
    for count in (5, 6):
        finish(app, cloud, started[-1])
        assert len(started) == count


@pytest.mark.parametrize("level", ["run", "step"])
@pytest.mark.parametrize(("old", "new", "starts"), [("1/h", "1/m", 4), ("1/m", "1/h", 1)])
def test_a_rate_is_overridden_and_reset(local_cloud, level, old, new, starts):
    started = []
    _, limit, _, cloud = held_back(local_cloud, started, "a0 a1 a2 a3 a4 a5", level, rate=old)
    cloud.advance("10s")
    limit.set("a", rate=new)
    cloud.advance("171s")
    assert len(started) == starts
    limit.reset("a")
    cloud.advance("61s")
    assert len(started) == {"1/h": 4, "1/m": 3}[old]


@pytest.mark.parametrize("level", ["run", "step"])
def test_starts_that_were_reserved_at_the_old_rate_are_not_made(local_cloud, level):
    started = []
    _, limit, _, cloud = held_back(local_cloud, started, "a0 a1 a2 a3 a4 a5", level, rate="10/s")
    limit.set(rate="1/m")
    cloud.advance("59s")
    assert len(started) == 1
    cloud.advance("2s")
    assert len(started) == 2


def test_an_override_adds_a_rate_and_a_burst_and_the_next_replaces_it(local_cloud):
    started = []
    _, limit, workflow, cloud = held_back(local_cloud, started, "", concurrency=10)
    limit.per("a").set(rate="1/h", burst=2)
    for job in ("a0", "a1", "a2", "a3", "b0", "b1", "b2"):
        workflow.trigger(job)
    cloud.drain()
    assert counts(started) == (2, 3)
    limit.set("a", concurrency=3)
    cloud.drain()
    assert counts(started) == (3, 3)


def test_an_override_outlasts_deploys_and_idle_queues(local_cloud):
    started = []
    _, limit, _, cloud = held_back(local_cloud, started, "", concurrency=1)
    limit.set("a", concurrency=3)
    cloud.deploy(App("test"))
    cloud.advance("2h")
    app, _, workflow = tenants(started, concurrency=2)
    cloud.deploy(app)
    for number in range(4):
        workflow.trigger(f"a{number}"), workflow.trigger(f"b{number}")
    cloud.drain()
    assert counts(started) == (3, 2)


def test_a_pinned_run_obeys_an_override(local_cloud):
    calls = []

    def version(first_step):
        app = App("test")
        limit = app.limit("l", rate="10/s")

        @app.workflow("w")
        def body(step, _):
            step.sleep(first_step, "1m")
            for _ in range(3):
                step.run("call", calls.append, first_step, limit=limit)

        return app, limit, body

    app, _, workflow = version("old")
    cloud = local_cloud(app)
    run = workflow.trigger(None)
    cloud.drain()
    app, limit, _ = version("new")
    cloud.deploy(app)
    limit.set(rate="1/h")
    cloud.advance("30m")
    assert (calls, app.runs.get(run.id).pinned_to) == (["old"], "1")
    limit.reset()
    cloud.advance("1s")
    assert calls == ["old"] * 3


def is_the_change(request):
    return request.operation == "TransactWriteItems" and "slots#" in json.dumps(request.params)


@pytest.mark.parametrize("key", ["a", None])
def test_a_raise_wakes_what_waits_although_its_caller_dies_after_the_write(local_cloud, key):
    started = []
    _, limit, _, cloud = held_back(local_cloud, started, "a0 a1 a2 a3", concurrency=1)

    def die(request, send):
        reply = send()
        if is_the_change(request):
            raise Crash
        return reply

    with cloud.intercept(die), pytest.raises(Crash):
        limit.set(key, concurrency=4)
    cloud.drain()
    assert len(started) == 4


def test_a_repeated_request_does_not_undo_a_later_change(local_cloud):
    started, later = [], [3]
    _, limit, _, cloud = held_back(local_cloud, started, concurrency=1)

    def overtaken(request, send):
        if is_the_change(request) and later:
            concurrency = later.pop()
            send()
            limit.set("a", concurrency=concurrency)
            request.params["ClientRequestToken"] = "forgotten"
        return send()

    with cloud.intercept(overtaken):
        limit.set("a", concurrency=2)
    cloud.drain()
    assert counts(started) == (3, 1)


def test_a_set_that_meets_the_reset_of_the_last_override_still_counts(local_cloud):
    started, resets = [], ["b"]
    _, limit, _, cloud = held_back(local_cloud, started, concurrency=1)
    limit.set("b", concurrency=1)

    def reset_first(request, send):
        if is_the_change(request) and resets:
            limit.reset(resets.pop())
        return send()

    with cloud.intercept(reset_first):
        limit.set("a", concurrency=3)
    cloud.drain()
    assert counts(started) == (3, 1)


def test_a_set_that_others_keep_getting_ahead_of_gives_up(local_cloud):
    _, limit, _, cloud = held_back(local_cloud, [], concurrency=1)
    limit.set("b", concurrency=1)
    rivals = cycle([partial(limit.set, "a", concurrency=2), partial(limit.reset, "a")])

    def rival_first(request, send):
        if is_the_change(request) and '"N": "7"' in json.dumps(request.params):
            next(rivals)()
        return send()

    with cloud.intercept(rival_first), pytest.raises(StoreError, match="keep changing"):
        limit.set("a", concurrency=7)


def test_a_reset_leaves_in_force_an_override_that_a_query_does_not_show_yet(local_cloud):
    started = []
    _, limit, _, cloud = held_back(local_cloud, started, concurrency=1)
    for key in ("a", "b", "b"):
        limit.set(key, concurrency=3)
    with cloud.intercept(lambda request, send: {"Items": []} if request.operation == "Query" else send()):
        limit.reset("b")
        limit.reset("b")
    cloud.skip("5s")
    cloud.drain()
    assert counts(started) == (3, 1)
    limit.reset("a")
    assert items(cloud, "announcement") == []


def test_a_raise_reaches_a_queue_that_the_index_does_not_list_yet(local_cloud):
    started = []
    _, limit, _, cloud = held_back(local_cloud, started, concurrency=1)
    with cloud.intercept(lambda request, send: {"Items": []} if "IndexName" in request.params else send()):
        limit.set(concurrency=2)
        cloud.drain()
    assert counts(started) == (1, 1)
    cloud.advance("30s")
    assert counts(started) == (2, 2)


@pytest.mark.parametrize("level", ["run", "step"])
def test_a_raise_reaches_one_that_had_read_the_old_setting_and_had_no_ticket_yet(local_cloud, level):
    started, raises = [], ["1/s"]
    _, limit, workflow, cloud = held_back(local_cloud, started, "a0", level, rate="1/h")

    def raise_first(request, send):
        if request.params.get("Item", {}).get("kind") == {"S": "ticket"} and raises:
            limit.set("a", rate=raises.pop())
            for run in items(cloud, "run"):
                if run["workflow"]["S"] == "crux.limit-change":  # As if it had gone through the queue by now.
                    limit._writer._workflows.bus.store.table.commit_if(delete((run["pk"]["S"], "run")))
        return send()

    workflow.trigger("a1")
    with cloud.intercept(raise_first):
        cloud.advance("5s")
    assert started == ["a0", "a1"]


def test_a_raised_rate_reaches_a_ticket_that_another_grants_just_then_by_the_old_rate(local_cloud):
    started = []
    _, limit, _, cloud = held_back(local_cloud, started, "a0 a1 a2", rate="1/h")
    workflows = limit._writer._workflows
    store, limits, queue = workflows.bus.store, workflows.limits, WaitQueue.of("rate", "l", "a")
    (leaver,) = read_queue(store, limits, queue).holders.values()
    store.commit(store.wait_queues.free(leaver))
    leavers_reads = [read_queue(store, limits, queue, overrides=())]

    def grant_first(request, send):
        if request.params.get("Item", {}).get("kind") == {"S": "ticket"} and leavers_reads:
            grant_free_slots(store, limits, leavers_reads.pop())
        return send()

    limit.set("a", rate="1/s")
    with cloud.intercept(grant_first):
        cloud.advance("5s")
    assert (leavers_reads, started) == ([], ["a0", "a2"])


@pytest.mark.parametrize(("is_first", "hangs_for", "in_time"), [(True, 6.5, 1), (False, 1.5, 1), (False, 0.5, 2)])
@pytest.mark.parametrize("level", ["run", "step"])
def test_no_host_starts_by_the_old_settings_once_set_has_returned(level, is_first, hangs_for, in_time):
    """The workers are warm, and one has taken a slot and then hangs in a request while the limit is lowered."""
    app, starts, returned, hangs = App("test"), [], [], []
    limit = app.limit("l", concurrency=10)

    def work():
        starts.append(cloud.now)
        cloud.sleep(60)

    workflow = app.workflow("w", limit=limit if level == "run" else None)(
        lambda step, _: step.run("work", work, limit=limit if level == "step" else None)
    )

    def hang(request, send):
        reply = send()
        holders = [each for each in reply.get("Items", ()) if each["sk"]["S"].startswith("h#")]
        if len(holders) == 2 and not hangs:
            hangs.append(cloud.spawn(lower))
            cloud.sleep(hangs_for)
        return reply

    def lower():
        limit.set(concurrency=1)
        returned.append(cloud.now)
        workflow.trigger(None)

    with LocalCloud(app, faults=Faults.only(1)) as cloud, cloud.intercept(hang):
        if not is_first:
            cloud.spawn(lambda: limit.set("other", concurrency=2))
            cloud.advance("10s")
        for _ in range(2):
            workflow.trigger(None)
            cloud.advance("1s")
        cloud.advance("5m")
    assert (len(starts), sum(start < returned[0] for start in starts)) == (3, in_time)
    assert all(later - earlier >= timedelta(seconds=60) for earlier, later in pairwise(starts[in_time - 1 :]))


def test_only_a_limit_that_has_overrides_makes_more_requests(local_cloud):
    app, limit, workflow, cloud = held_back(local_cloud, [], "a0", concurrency=1)
    other = app.limit("other", concurrency=1)

    def reads_of_overrides(job):
        requests = []
        with cloud.intercept(lambda request, send: requests.append(json.dumps(request.params, default=str)) or send()):
            workflow.trigger(job)
            cloud.drain()
            finish(app, cloud, job)
        return sum("overrides#" in each for each in requests)

    found = []
    for job, change in (("b", lambda: other.set(concurrency=2)), ("c", lambda: limit.set("z", concurrency=2))):
        change()
        cloud.drain()
        found.append(reads_of_overrides(job))
    limit.reset("z")
    cloud.advance("5s")
    assert [*found, reads_of_overrides("d")] == [0, 2, 0]


@pytest.mark.parametrize(
    ("key", "settings", "message"),
    [
        (None, {}, "use reset"),
        (None, {"concurrency": 0}, "from 1 to 1,000"),
        (None, {"concurrency": "5"}, "whole number"),
        (None, {"concurrency": True}, "whole number"),
        (None, {"concurrency": 5, "rate": "fast"}, "not a rate"),
        (None, {"rate": "2000/s"}, "over 1,000 a second"),
        (None, {"rate": "1/s", "burst": 1001}, "from 1 to 1,000"),
        (None, {"rate": "1/s" + " " * 500_000}, "not a rate"),
        (None, {"burst": 2}, "without a rate"),
        ("", {"concurrency": 5}, "leave the key out"),
        ("secret" * 200, {"concurrency": 5}, "not text of 1,200 characters"),
        (["secret"], {"concurrency": 5}, "not list"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_values_are_refused_before_any_request(key, settings, message):
    limit = App("test").limit("l", concurrency=1)
    with pytest.raises(ConfigError, match=message) as refusal:
        limit.set(key, **settings)
    assert "secret" not in str(refusal.value)


def test_what_cannot_be_kept_to_is_refused():
    with pytest.raises(ConfigError, match="declared without a concurrency"):
        App("test").limit("l", rate="1/s").set(concurrency=5)
    with pytest.raises(ConfigError, match="belongs to no app"):
        Limit("l", 1, None, 1).reset()


def test_a_limit_is_set_in_a_step_but_not_in_a_body(app, cloud):
    limit = copy.deepcopy(app.limit("l", concurrency=1))

    @app.workflow("in-step")
    def in_step(step, _):
        step.run("set", partial(limit.set, 7, concurrency=5))
        step.sleep("replay", 1)

    runs = [in_step.trigger(None), app.workflow("in-body")(lambda step, _: limit.set(8, concurrency=5)).trigger(None)]
    cloud.advance("2s")
    assert [(run.status, run.error and run.error.code) for run in (app.runs.get(each.id) for each in runs)] == [
        ("completed", None),
        ("failed", "outside_step"),
    ]
    assert [each["key"]["S"] for each in items(cloud, "override") if "key" in each] == ["7"]


@pytest.mark.parametrize("how", ["tags", "match"])
def test_an_erasure_takes_the_key_and_leaves_the_override_in_force(app, cloud, caplog, how):
    key, started = "ann@example.com", []
    limit = app.limit("l", concurrency=1)
    workflow = app.workflow("w", limit=limit.per(str))(lambda step, _: started.append(1) or step.sleep("nap", "1h"))

    def erase(**options):
        app.runs.erase(tags={"user": key}, **options) if how == "tags" else app.erase("**", {"user": key}, **options)
        cloud.advance("1m")
        return [each["kind"]["S"] for each in items(cloud) if key in json.dumps(each, default=str)]

    with caplog.at_level(logging.DEBUG, "crux"):
        limit.set(key, concurrency=2)
        limit.set("bob", concurrency=2)
        assert erase(dry_run=True) == ["override"]
        assert erase() == []
    assert key not in caplog.text
    assert [each["key"]["S"] for each in items(cloud, "override") if "key" in each] == ["bob"]
    for _ in range(3):
        workflow.trigger(key)
    cloud.drain()
    assert len(started) == 2
    limit.reset(key)
    assert len(items(cloud, "override")) == 2


@pytest.mark.slow
def test_raising_the_whole_limit_reaches_the_queues_of_many_keys(app, cloud):
    started, limit = [], app.limit("l", concurrency=1)
    workflow = app.workflow("w", limit=limit.per(str))(lambda step, key: started.append(key) or step.sleep("nap", "1h"))
    for key in [*range(110)] * 2:
        workflow.trigger(key)
    cloud.drain()
    limit.set(concurrency=2)
    cloud.drain()
    assert len(started) == 220
