"""The real stack on ministack. These tests only send requests: the stack's own functions do the work."""

import io
import json
import zipfile
from importlib.util import MAGIC_NUMBER, cache_from_source
from operator import itemgetter

from tests.support import eventually

UNCHECKED_HASH = (1).to_bytes(4, "little")


def reaches(stack, authorization, run_id, status):
    def look():
        code, run = stack.http("GET", f"/runs/{run_id}", authorization=authorization)
        assert code == 200 and run["status"] != "failed", run
        return run if run["status"] == status else None

    return eventually(look, f"run {run_id} {status}")


def runs_of(stack, authorization, workflow):
    runs = stack.http("GET", f"/runs?workflow={workflow}", authorization=authorization)[1]["runs"]
    return [stack.http("GET", f"/runs/{run['id']}", authorization=authorization)[1] for run in runs]


def pay_for(stack, authorization, order):
    status, receipt = stack.http("POST", "/events/order.placed", {"order": order}, authorization=authorization)
    assert status == 202, receipt
    (run_id,) = receipt["run_ids"]
    assert reaches(stack, authorization, run_id, "waiting")["waiting_on"][0]["match"] == {"order": order}

    status, receipt = stack.http("POST", "/events/order.paid", {"order": order}, authorization=authorization)
    assert (status, receipt["woken"]) == (202, 1)
    assert reaches(stack, authorization, run_id, "completed")["output"] == "paid"


def test_a_run_is_triggered_waits_and_completes_and_a_subscriber_is_called(stack, bearer):
    pay_for(stack, bearer, "A1")

    def filed():
        return [run["output"] for run in runs_of(stack, bearer, "file")]

    # The subscriber made this from the added package, data file and requirement.
    eventually(lambda: ["A1", "audited", "xn--bcher-kva.example"] in filed(), "the subscriber's event")


def approve_without_credentials(stack, authorization):
    (run_id,) = stack.http("POST", "/events/refund.asked", [1, 2], authorization=authorization)[1]["run_ids"]
    steps = reaches(stack, authorization, run_id, "waiting")["steps"]
    (url,) = (step["result"] for step in steps if step["name"] == "mail")
    assert url.startswith(stack.outputs["ApiUrl"] + "/answers/")
    path = url.removeprefix(stack.outputs["ApiUrl"])

    assert stack.http("POST", f"{path}/heartbeat")[0] == 200
    assert [stack.http("POST", path, value)[0] for value in ("perhaps", True, True, False)] == [422, 202, 200, 409]
    assert reaches(stack, authorization, run_id, "completed")["output"] == [[2, 4], True]


def test_an_async_workflow_is_answered_without_credentials(stack, bearer):
    approve_without_credentials(stack, bearer)


def test_a_request_without_a_valid_key_is_refused(stack, bearer):
    for authorization in (None, bearer[:-4] + "0000"):
        assert stack.http("POST", "/events/order.placed", {"order": "B1"}, authorization=authorization)[0] == 401
        assert stack.http("GET", "/runs", authorization=authorization)[0] == 401


def test_the_ingest_queue_starts_a_run(stack, bearer, ministack):
    envelope = {"version": "0", "id": "e-1", "region": "us-east-1", "time": "2026-01-01T00:00:00Z"}
    message = envelope | {"source": "order", "detail-type": "Placed", "detail": {"order": "C1"}}
    ministack.client("sqs").send_message(QueueUrl=stack.outputs["IngestQueueUrl"], MessageBody=json.dumps(message))

    def waits():
        return [wait["match"] for run in runs_of(stack, bearer, "collect") for wait in run["waiting_on"]]

    eventually(lambda: {"order": "C1"} in waits(), "the ingested order's run")


def test_a_machines_timer_fires(stack, bearer):
    assert stack.http("PUT", "/machines/parcel/p1", authorization=bearer)[1]["state"] == "sent"
    eventually(
        lambda: stack.http("GET", "/machines/parcel/p1", authorization=bearer)[1]["state"] == "lost", "the timer"
    )
    assert [each["id"] for each in stack.crux("machines", "list", "parcel", "--state", "lost")["instances"]] == ["p1"]


def test_an_event_is_erased_with_its_run(stack, bearer, ministack):
    def items_that_name(order):
        pages = ministack.client("dynamodb").get_paginator("scan").paginate(TableName=stack.outputs["TableName"])
        return [item for page in pages for item in page["Items"] if order in str(item)]

    for order in ("to-erase", "to-keep"):
        pay_for(stack, bearer, order)
    eventually(lambda: sum("to-erase" in str(run["output"]) for run in runs_of(stack, bearer, "file")), "its filing")
    counts = stack.crux("erase", "order.*", "--match", '{"order": "to-erase"}', "--yes", "--cancel")["counts"]

    assert (counts["events"] >= 3, counts["runs"] >= 2, counts["live"]) == (True, True, 0)
    eventually(lambda: not items_that_name("to-erase"), "the end of the erasure's own arguments")
    assert len(items_that_name("to-keep")) >= 5


def test_a_run_is_listed_and_erased_by_its_tag(stack, bearer):
    starter = "Bearer " + stack.keys("create", "--name", "starter", "--allow", "file", "--grant", "trigger")

    def start(customer):
        path = f"/workflows/file/runs?tag=customer:{customer},ltd&tag=shop:1"
        return stack.http("POST", path, {"order": customer}, authorization=starter)[1]["id"]

    def tagged(query):
        return [run["id"] for run in stack.http("GET", f"/runs?{query}", authorization=bearer)[1]["runs"]]

    hers, his = start("hers"), start("his")
    assert (tagged("tag=shop:1"), tagged("tag=shop:1&tag=customer:hers,ltd")) == ([his, hers], [hers])
    counts = stack.crux("erase", "--tag", "customer=hers,ltd", "--yes", "--cancel")["counts"]
    assert (counts["runs"] >= 1, counts["live"], tagged("tag=shop:1")) == (True, 0, [his])


def test_the_sweeper_runs(stack):
    answer = stack.sweep()
    assert "FunctionError" not in answer, answer["Payload"].read()


def test_what_was_uploaded_is_compiled_and_has_no_local_tools(stack, ministack):
    template = ministack.client("cloudformation").get_template(StackName=stack.name, TemplateStage="Processed")
    functions = [each for each in template["TemplateBody"]["Resources"].values() if each["Type"].endswith("Function")]
    # All the functions have the same archive.
    ((bucket, key),) = {itemgetter("S3Bucket", "S3Key")(each["Properties"]["Code"]) for each in functions}
    archive = zipfile.ZipFile(io.BytesIO(ministack.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read()))
    names = archive.namelist()

    assert {"app.py", "audit/label.txt", "handlers/worker.py", "idna/core.py", "crux_cloud/_app/app.py"} <= set(names)
    for source in (name for name in names if name.endswith(".py")):
        assert archive.read(cache_from_source(source))[:8] == MAGIC_NUMBER + UNCHECKED_HASH
    local = [
        f"crux_cloud/{name}/" for name in ("testing", "cli", "cdk", "dashboard", "_stack", "_project", "_packaging")
    ]
    assert [name for name in names if name.startswith((*local, "moto", "click", "pytest", "tests", "infra", "."))] == []
    assert [name for name in names if "/.env" in name] == []


def test_the_command_line_operates_on_the_stack(stack, bearer):
    (run_id,) = stack.crux("emit", "order.placed", '{"order": "C1"}')["run_ids"]
    reaches(stack, bearer, run_id, "waiting")
    assert stack.crux("runs", "show", run_id)["waiting_on"][0]["match"] == {"order": "C1"}
    assert stack.crux("dead-letters", "list")["letters"] == []
