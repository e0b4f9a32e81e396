"""A step's record that arrives after an erasure has passed, from a worker that doesn't live to erase it."""

from contextlib import suppress
from contextvars import Context

import boto3
import pytest

from crux_cloud.testing import Faults
from crux_cloud.testing._simulator.scheduler import Killed
from tests.support import Crash, kill_worker, traces_of

ADA = "adalovelace"


def has_her_data(request):
    is_a_write = request.operation in ("PutItem", "TransactWriteItems")
    return is_a_write and "'kind': {'S': 'step'}" in str(request.params) and "'result'" in str(request.params)


def start_a_run_that_will_have_her_data(app, cloud, run_is, before=lambda: None, size=1):
    began = cloud.now
    if run_is == "hers":

        @app.workflow("greet", on="user.joined")
        def greet(step, event):
            step.run("greet", lambda: before() or "x" * size + event.payload["who"])

        app.emit("user.joined", {"who": ADA})
    else:

        @app.workflow("waiter")
        def waiter(step, _):
            step.wait_for_event("joined", "user.joined", since=began)

        cloud.advance("1s")
        app.emit("user.joined", {"who": ADA})
        cloud.advance("1s")
        waiter.trigger()


def erase_her(app):
    return Context().run(app.erase, "user.*", match={"who": ADA}, cancel=True)


@pytest.mark.parametrize("run_is", ["hers", "shared"])
def test_an_erasure_waits_for_a_write_that_a_dead_worker_had_sent(app, local_cloud, run_is):
    cloud, on_its_way = local_cloud(app, faults=Faults.only()), []

    def die_while_sending(request, send):
        if request.function == "worker" and has_her_data(request):
            on_its_way.append(request.params)
            raise Killed
        return send()

    start_a_run_that_will_have_her_data(app, cloud, run_is)
    with cloud.intercept(die_while_sending):
        cloud.advance("20s")
    (run,) = app.runs.list()
    while app.runs.get(run.id).status == "running":  # Until the lease has run out.
        cloud.skip("1s")
    app.runs.cancel(run.id)
    job = erase_her(app)
    cloud.advance("45s")
    boto3.client("dynamodb").put_item(**on_its_way[0])
    cloud.advance("10m")
    assert (app.runs.get(job.id).output["live"], traces_of(cloud, ADA)) == (0, [])


@pytest.mark.parametrize(("run_is", "size"), [("hers", 1), ("hers", 100_000), ("shared", 1)])
def test_a_record_that_is_sent_after_its_workers_time_is_refused(app, cloud, run_is, size):
    jobs, counts = [], {}

    def freeze():
        if not jobs:
            jobs.append(erase_her(app))
            if run_is == "shared":
                Context().run(app.runs.cancel, next(Context().run(app.runs.list, "waiter")).id)
            Context().run(cloud.advance, "2h")
            counts.update(Context().run(app.runs.get, jobs[0].id).output)

    def die_if_the_record_is_stored(request, send):
        answer = send()
        if run_is == "shared" and request.function == "worker" and ADA in str(answer):  # Its wait has read her event.
            freeze()
        if counts and has_her_data(request) and "Error" not in answer:
            kill_worker()
        return answer

    start_a_run_that_will_have_her_data(app, cloud, run_is, freeze, size)
    with cloud.intercept(die_if_the_record_is_stored), suppress(Crash):
        cloud.advance("1h")
    assert (counts["live"], traces_of(cloud, ADA)) == (0, [])
