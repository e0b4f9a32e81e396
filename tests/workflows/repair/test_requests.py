"""Asking for a repair: what is refused, and what crosses it."""

from datetime import timedelta
from itertools import count

import boto3
import pytest

from crux_cloud import App, NonRetryableError, RunError
from crux_cloud.testing import replay
from tests.support import Crash, answer_lost, before_request, crash, failing, items, through_deaths, traces_of
from tests.workflows.support import is_clean


@pytest.mark.parametrize("then", ["completes", "fails", "goes on"])
def test_a_worker_that_is_in_a_later_step_does_not_get_its_way(app, output, cloud, work, bank, then):
    def slow(run_id, tax):
        if not work.is_mended:
            work.mend()
            app.runs.retry(run_id, from_step="tax")
            if then == "fails":
                raise NonRetryableError("wrong tax")
        return tax

    @app.workflow("w")
    def body(step, _):
        bank.pay(step, 10)
        sent = step.run("slow", slow, step.run_id, work(step, "tax"))
        return step.run("more", work.do, sent + "!") if then == "goes on" else sent

    run = body.trigger()
    assert output(run.id) == ("TAX!" if then == "goes on" else "TAX")
    assert ("tax!" in work.ran, bank.ledger) == (False, [10])


def test_a_worker_that_has_outlasted_its_lease_cannot_record_a_later_step(app, output, cloud, work):
    def repair_first(request, send):
        if request.params.get("Item", {}).get("name") == {"S": "mail"} and not work.is_mended:
            work.mend()
            app.runs.retry(run.id, from_step="tax")
            cloud.advance("3h")
        return send()

    @app.workflow("w")
    def body(step, _):
        tax = work(step, "tax")
        if tax == "TAX":
            step.wait_for_event("go", "go")
        return step.run("mail", str, tax)

    run = body.trigger()
    with cloud.intercept(repair_first):
        cloud.drain()
    assert [step.name for step in app.runs.get(run.id).steps] == ["tax", "go"]
    app.emit("go", {})
    assert output(run.id) == "TAX"


@pytest.mark.parametrize("function", [None, "worker"])
def test_a_crash_at_any_request_is_finished_by_repeating_the_repair(local_cloud, work, bank, function):
    app = App("shop")
    child = app.workflow("child")(lambda step, _: step.sleep("nap", "1d"))

    @app.workflow("w")
    def body(step, _):
        work(step, "price")
        tax = work(step, "tax")
        bank.pay(step, 10)
        if tax == "tax":
            step.all("all", [lambda step: step.invoke("child", child), lambda step: step.wait_for_event("go", "go")])
        return tax

    cloud = local_cloud(app)
    for number in count():
        work.is_mended, bank.ledger = False, []
        run = body.trigger()
        cloud.drain()
        work.mend()
        with before_request(cloud, number, function, crash) as reached:
            try:
                app.runs.retry(run.id, from_step="tax", undo=True)
            except Crash:
                app.runs.retry(run.id, from_step="tax", undo=True)
            through_deaths(cloud, timedelta(hours=1))
        assert (app.runs.get(run.id).output, "price" in work.ran, bank.ledger) == ("TAX", False, [10, -10, 10]), number
        if not reached:
            break
    assert (number > 3, is_clean(cloud)) == (True, True)


@pytest.fixture
def waiting(app, cloud, work):
    @app.workflow("w")
    def body(step, _):
        work(step, "price")
        if work.is_mended:
            step.sleep("pause", "1h")
        work(step, "tax")
        step.sleep("rest", "1d")

    run = body.trigger()
    cloud.drain()
    return run.id


def repairs(cloud):
    return [int(run["edition"]["N"]) for run in items(cloud, "run")]


def test_asking_again_before_it_has_got_back_there_does_nothing(app, cloud, work, waiting):
    work.mend()
    with failing(cloud, "UpdateItem", answer_lost, function=None):
        app.runs.retry(waiting, from_step="tax")
    for _ in range(2):
        app.runs.retry(waiting, from_step="tax")
        cloud.drain()
    assert repairs(cloud) == [1]


def test_another_repair_waits_for_the_one_under_way(app, waiting):
    app.runs.retry(waiting, from_step="tax")
    with pytest.raises(RunError, match="is being taken back to step 'tax'"):
        app.runs.retry(waiting, from_step="price")


def test_a_run_can_be_taken_back_twenty_times(app, cloud, waiting):
    for _ in range(20):
        app.runs.retry(waiting, from_step="tax")
        cloud.drain()
    with pytest.raises(RunError, match="20 times, which is the limit"):
        app.runs.retry(waiting, from_step="tax")


def test_a_run_that_is_cancelled_erased_or_continued_is_refused(app, output, cloud, work, waiting):
    app.runs.cancel(waiting)
    with pytest.raises(RunError, match="it is cancelled"):
        app.runs.retry(waiting, from_step="tax")
    job = app.runs.erase(waiting)
    output(job.id, "1h")
    for run_id, reason in [(waiting, "has been erased"), (job.id, "library's own")]:
        with pytest.raises(RunError, match=reason):
            app.runs.retry(run_id, from_step="work")
    run = app.workflow("loop")(lambda step, n: work(step, "tax") and (n or step.continue_as_new(1))).trigger(0)
    cloud.drain()
    with pytest.raises(RunError, match="has continued as run"):
        app.runs.retry(run.id, from_step="tax")


def test_it_works_over_http(cloud, work, waiting):
    client = cloud.client()
    assert client.runs.retry(waiting, from_step="tax").status == "queued"
    cloud.drain()
    assert work.ran == ["price", "tax", "tax"]
    for body in ({"from_step": "tax", "undo": "yes"}, {"from": "tax"}, ["tax"]):
        assert cloud.http("POST", f"/runs/{waiting}/retry", json=body).status_code == 400
    assert cloud.http("POST", f"/runs/{waiting}/retry", json={"from_step": "other"}).status_code == 409
    with pytest.raises(RunError, match="has no step 'other'"):
        client.runs.retry(waiting, from_step="other")


def test_a_dry_run_over_http_only_checks(cloud, work, waiting):
    def status(query, body):
        return cloud.http("POST", f"/runs/{waiting}/retry?dry_run={query}", json=body).status_code

    assert [status("true", {"from_step": name}) for name in ("tax", "other")] == [200, 409]
    assert [status("true", None), status("yes", {"from_step": "tax"})] == [400, 400]
    cloud.drain()
    assert work.ran == ["price", "tax"]


def test_a_repaired_run_can_be_exported_and_replayed(app, cloud, waiting):
    app.runs.retry(waiting, from_step="tax")
    cloud.drain()
    assert replay(app, app.runs.export(waiting)) == "waiting"


@pytest.fixture
def greeting(app, cloud, work):
    @app.workflow("w", on="signed.up")
    def body(step, event):
        name = event.payload["name"]
        step.run("large", lambda: name * 10_000)
        step.run(f"greet {name}", lambda: name * 10_000)
        step.question("ask")
        return name * 10_000

    def repaired():
        (run_id,) = app.emit("signed.up", {"name": "adalovelace"}).run_ids
        cloud.drain()
        app.runs.retry(run_id, from_step="greet adalovelace")
        cloud.drain()
        assert app.runs.get(run_id).status == "completed"

    return repaired


def test_an_erasure_takes_every_edition(app, output, cloud, greeting):
    greeting()
    output(app.erase("signed.up", match={"name": "adalovelace"}).id, "1h")
    assert traces_of(cloud, "adalovelace") == []


def test_retention_takes_every_edition(local_cloud):
    app = App("shop")
    workflow = app.workflow("w")(lambda step, _: [step.run(name, str.rjust, name, 70_000) for name in "ab"])
    app.workflow("tick", cron="0 * * * *")(lambda step, _: None)
    cloud = local_cloud(app, parameters={"RetentionDays": "1"})
    run = workflow.trigger()
    cloud.drain()
    app.runs.retry(run.id, from_step="b")
    cloud.advance("28h")
    assert (app.runs.get(run.id), items(cloud, "step")) == (None, [])
    assert boto3.client("s3").list_objects_v2(Bucket=cloud.bucket_name)["KeyCount"] == 0
