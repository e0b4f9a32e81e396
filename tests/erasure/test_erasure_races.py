"""An erasure beside a worker that is just taking the person's event, in the orders that are hardest for it."""

import threading
from contextlib import nullcontext, suppress
from contextvars import Context

import boto3
import pytest
from botocore.exceptions import ClientError

from crux_cloud import Batch, Debounce, SignalError
from crux_cloud._store import disconnect
from crux_cloud._util import current_clock
from crux_cloud.testing import Faults
from tests.support import Crash, kill_worker, traces_of

ADA, BOB = "adalovelace", "bobbytables"


def erased(app, cloud):
    run = app.erase("user.*", match={"who": ADA})
    cloud.advance("1m")
    return app.runs.wait(run.id)


def open_a_bundle(app, cloud, option):
    """Bob's event opens it, so that nothing but its entry or the run's input leads from hers to the run."""

    @app.workflow("mail", on="user.joined", **option)
    def mail(step, given):
        events = given if isinstance(given, list) else [given]
        names = [step.run("mail", str, event.payload["who"]) for event in events]
        step.sleep("nap", "1d")
        return names

    for who in (BOB, ADA):
        app.emit("user.joined", {"who": who})
    cloud.drain()
    (run,) = app.runs.list("mail")
    return run


def check_that_it_was_left_whole(app, cloud, run, counts, names):
    disconnect()  # The next worker remembers no event.
    cloud.deploy(app)
    cloud.advance("2d")
    ended = app.runs.get(run.id)
    assert (ended.status, ended.error, ended.output) == ("completed", None, names)
    assert (counts["live_runs"], counts["events_left"]) == ([run.id], 1)
    assert (erased(app, cloud)["live"], traces_of(cloud, ADA)) == (0, [])


BUNDLES = pytest.mark.parametrize(
    ("option", "names"),
    [({"batch": Batch(5, "2s")}, [BOB, ADA]), ({"debounce": Debounce("2s")}, [ADA])],
    ids=["batch", "debounce"],
)


@BUNDLES
def test_a_run_that_collects_her_event_while_the_table_is_read_keeps_its_input(app, cloud, option, names):
    run = open_a_bundle(app, cloud, option)
    closed, replies = [], {}

    def read_the_entries_last(request, send):
        """The first reading passes the run before it has its input, and the wait queue once the entries are gone."""
        if request.operation != "Scan" or request.function != "worker":
            return send()
        if not closed:
            closed.append(True)
            for segment in range(request.params["TotalSegments"]):
                replies[segment] = boto3.client("dynamodb").scan(**request.params | {"Segment": segment})
            cloud.advance("2s")
        early = replies.pop(request.params["Segment"], None)
        if early is None:
            return send()
        return early | {"Items": [item for item in early["Items"] if item["kind"]["S"] != "entry"]}

    with cloud.intercept(read_the_entries_last):
        counts = erased(app, cloud)
    assert closed
    check_that_it_was_left_whole(app, cloud, run, counts, names)


@BUNDLES
def test_so_does_one_whose_worker_had_read_her_entry_before_that_was_removed(app, cloud, option, names):
    run = open_a_bundle(app, cloud, option)
    cloud.skip("2s")
    collector = threading.Thread(target=cloud.invoke, args=("worker", {"Records": cloud.take_messages()}))
    has_chosen, may_go_on = threading.Event(), threading.Event()

    def let_it_collect():
        may_go_on.set()
        collector.join(30)

    def store_its_input_late(request, send):
        """The worker is slow, though within its lease. It goes on just before her event would be erased."""
        if threading.current_thread() is collector:
            if request.operation == "TransactWriteItems" and "'sk': {'S': 'input'}" in str(request.params):
                has_chosen.set()
                may_go_on.wait(30)
        elif "#gone" in request.params.get("UpdateExpression", ""):
            let_it_collect()
        return send()

    with cloud.intercept(store_its_input_late):
        collector.start()
        assert has_chosen.wait(30)
        job = app.erase("user.*", match={"who": ADA})
        cloud.drain()
        let_it_collect()
    cloud.advance("1m")
    check_that_it_was_left_whole(app, cloud, run, app.runs.wait(job.id), names)


def test_an_event_whose_batch_has_ended_is_erased_and_counted_once(app, cloud):
    open_a_bundle(app, cloud, {"batch": Batch(5, "2s")})
    cloud.advance("2d")
    counts = erased(app, cloud)
    assert (counts["events"], counts["events_left"], counts["shared_runs"], traces_of(cloud, ADA)) == (1, 0, 1, [])


def freeze_a_waiter_through_her_erasure(app, cloud, meanwhile, then_dies=False, loses_the_answer=False):
    """Hold up the write by which a wait receives her event until the erasure has ended. Return its counts."""
    waiter = app.workflow("waiter")(lambda step, _: bool(step.wait_for_event("w", "user.joined", since=began)))
    began, jobs, counts = cloud.now, [], {}
    app.emit("user.joined", {"who": ADA})
    cloud.drain()
    run = waiter.trigger()

    def work_on_all_but_the_waiter():
        cloud.invoke("relay", {"Records": cloud.take_records()})
        for message in cloud.take_messages():
            if run.id not in message["body"]:
                cloud.invoke("worker", {"Records": [message]})

    def freeze(request, send):
        if not jobs and "event_name" in request.params.get("Item", {}):
            jobs.append(app.erase("user.*", match={"who": ADA}))
            cloud.drain()
            if meanwhile == "cancelled":
                app.runs.cancel(run.id)
            if meanwhile == "still queued":
                for _ in range(30):
                    cloud.skip("1m")
                    work_on_all_but_the_waiter()
            else:
                cloud.advance("30m")
            counts.update(app.runs.get(jobs[0].id).output)
            if then_dies:
                send()
                kill_worker()
            if loses_the_answer and meanwhile != "taken over":
                send()  # The request is then sent again, as after a timeout.
        return send()

    with cloud.intercept(freeze), pytest.raises(Crash) if then_dies else nullcontext():
        cloud.drain()
    return counts


@pytest.mark.parametrize("meanwhile", ["taken over", "still queued", "cancelled"])
@pytest.mark.parametrize("loses_the_answer", [False, True])
def test_a_worker_that_is_frozen_past_its_lease_records_no_copy(app, cloud, meanwhile, loses_the_answer):
    counts = freeze_a_waiter_through_her_erasure(app, cloud, meanwhile, loses_the_answer=loses_the_answer)
    assert (counts["live"], traces_of(cloud, ADA)) == (0, [])


@pytest.mark.parametrize("meanwhile", ["still queued", "cancelled"])
def test_the_next_erasure_finds_a_copy_that_a_frozen_worker_recorded_as_it_died(app, cloud, meanwhile):
    assert freeze_a_waiter_through_her_erasure(app, cloud, meanwhile, then_dies=True)["live"] == 0
    cloud.advance("1h")
    assert (erased(app, cloud)["live"], traces_of(cloud, ADA)) == (0, [])


def test_a_frozen_worker_leaves_the_copy_by_which_the_next_erasure_finds_what_came_of_it(app, cloud):
    began, jobs = cloud.now, []

    @app.workflow("thank")
    def thank(step, _):
        joined = step.wait_for_event("joined", "user.joined", since=began)
        step.sleep("nap", "1h")
        step.emit("thank", "thanked", f"Dear {joined.payload['name']}")

    def freeze_after_the_write(request, send):
        answer = send()
        if not jobs and "event_name" in request.params.get("Item", {}):
            jobs.append(Context().run(app.erase, "user.*", match={"who": ADA}))
            cloud.advance("2h")
        return answer

    app.emit("user.joined", {"who": ADA, "name": "Byron"})
    cloud.drain()
    thank.trigger()
    with cloud.intercept(freeze_after_the_write):
        cloud.drain()
    assert (app.runs.wait(jobs[0].id)["live"], len(list(app.events.list("thanked")))) == (1, 1)
    assert (erased(app, cloud)["live"], traces_of(cloud, "byron")) == (0, [])


@pytest.mark.parametrize("size", [1, 100_000], ids=["in the table", "in S3"])
def test_nor_does_one_record_what_it_made_of_her_data_in_a_run_that_has_been_erased(app, cloud, size):
    jobs, counts = [], {}

    def freeze(request, send):
        if request.operation == "PutItem" and "attempts" in request.params["Item"] and not jobs:
            jobs.append(Context().run(app.erase, "user.*", match={"who": ADA}, cancel=True))
            cloud.advance("2h")
            counts.update(app.runs.get(jobs[0].id).output)
        return send()

    @app.workflow("greet", on="user.joined")
    def greet(step, event):
        step.run("greet", lambda: "x" * size + event.payload["who"])

    app.emit("user.joined", {"who": ADA})
    with cloud.intercept(freeze):
        cloud.drain()
    assert (counts["live"], counts["runs"], traces_of(cloud, ADA)) == (0, 1, [])


@pytest.mark.parametrize("undo", [None, print], ids=["recorded once", "recorded as begun"])
@pytest.mark.parametrize("frozen_in", ["before", "after"])
def test_a_worker_that_froze_once_its_record_was_stored_leaves_that_as_the_erasure_has(app, cloud, frozen_in, undo):
    jobs = []

    def freeze_after_the_write(request, send):
        answer = send()
        item = request.params.get("Item", {})
        if not jobs and item.get("name") == {"S": frozen_in} and "result" in item:
            jobs.append("on its way")
            cloud.advance("1h")
            jobs.append(Context().run(app.erase, "user.*", match={"who": ADA}))
            cloud.advance("1h")
        return answer

    @app.workflow("collect")
    def collect(step, _):
        step.run("before", str, "kept", undo=undo)
        joined = step.wait_for_event("joined", "user.joined")
        step.run("after", str, joined.payload["who"], undo=undo)
        step.run("last", int)

    run = collect.trigger()
    app.emit("user.joined", {"who": ADA})
    with cloud.intercept(freeze_after_the_write):
        cloud.drain()
    assert (app.runs.get(jobs[1].id).output["live"], traces_of(cloud, ADA)) == (0, [])
    assert [step.name for step in app.runs.get(run.id).steps] == ["before", "erased", "erased", "erased"]


@pytest.mark.parametrize("size", [1, 100_000], ids=["in the table", "in S3"])
def test_so_does_one_that_froze_in_the_last_step_of_a_branch(app, cloud, size):
    jobs = []

    def freeze_after_the_write(request, send):
        answer = send()
        if not jobs and request.params.get("Item", {}).get("name") == {"S": "before"}:
            jobs.append("on its way")
            cloud.advance("1h")
            jobs.append(Context().run(app.erase, "user.*", match={"who": ADA}))
            cloud.advance("1h")
        return answer

    @app.workflow("collect")
    def collect(step, _):
        step.all("group", [lambda step: step.run("before", lambda: "k" * size)])
        step.wait_for_event("joined", "user.joined")

    run = collect.trigger()
    app.emit("user.joined", {"who": ADA})
    with cloud.intercept(freeze_after_the_write):
        cloud.drain()
    assert (app.runs.get(jobs[1].id).output["shared_runs"], traces_of(cloud, ADA)) == (1, [])
    disconnect()
    assert [step.result for step in app.runs.get(run.id).steps if step.name == "before"] == ["k" * size]


def test_an_erased_step_refuses_the_next_record_of_a_frozen_worker_that_dies(app, cloud):
    attempts, counts = [], {}

    def greet_at_the_second_try(who):
        attempts.append(who)
        return who if attempts[1:] else 1 / 0

    def freeze(request, send):
        if not counts and "result" in request.params.get("Item", {}):
            counts["is_frozen"] = True
            cloud.advance("1h")
            job = Context().run(app.erase, "user.*", match={"who": ADA})
            cloud.advance("1h")
            counts.update(app.runs.get(job.id).output)
            with suppress(ClientError):
                send()
            kill_worker()
        return send()

    @app.workflow("greet", on="user.joined")
    def greet(step, event):
        assert not counts  # The next worker fails the run, and leaves the step's record as it is.
        step.run("greet", greet_at_the_second_try, event.payload["who"])

    app.emit("user.joined", {"who": ADA})
    with cloud.intercept(freeze), pytest.raises(Crash):
        cloud.advance("1m")
    assert (counts["live"], counts["runs"], traces_of(cloud, ADA)) == (0, 1, [])


@pytest.mark.parametrize("how", ["emit", "trigger"])
def test_a_frozen_worker_starts_nothing_with_her_data_once_its_run_has_been_erased(app, cloud, how):
    echo, counts = app.workflow("echo", on="heard")(lambda step, given: None), {}

    def pass_on(who):
        job = Context().run(app.erase, "user.*", match={"who": ADA}, cancel=True)
        Context().run(cloud.advance, "2h")
        counts.update(Context().run(app.runs.get, job.id).output)
        return (app.emit("heard", who) if how == "emit" else echo.trigger(who)).id

    app.workflow("greet", on="user.joined")(lambda step, event: step.run("greet", pass_on, event.payload["who"]))
    app.emit("user.joined", {"who": ADA})
    cloud.advance("1h")
    assert (counts["live"], counts["runs"], traces_of(cloud, ADA)) == (0, 1, [])


@pytest.mark.parametrize(("takes", "is_refused"), [(4, False), (100, True)])
@pytest.mark.parametrize("causes", ["an event", "a run"])
def test_a_subscriber_that_is_under_way_leaves_nothing_of_its_erased_event(app, local_cloud, causes, takes, is_refused):
    echo = app.workflow("echo")(lambda step, text: text)
    jobs, refusals = [], []

    @app.subscriber("audit", on="joined")
    def audit(event):
        jobs.append(app.erase("joined", match={"who": "adalovelace"}))
        current_clock().pause(takes)
        try:
            app.emit("heard", event.payload["who"]) if causes == "an event" else echo.trigger(event.payload["who"])
        except SignalError as refusal:
            refusals.append(refusal.code)

    cloud = local_cloud(app, faults=Faults.only())
    app.emit("joined", {"who": "adalovelace"})
    cloud.advance("10m")
    assert app.runs.get(jobs[0].id).status == "completed"
    assert (traces_of(cloud, "adalovelace"), refusals) == ([], ["erased"] * is_refused)
