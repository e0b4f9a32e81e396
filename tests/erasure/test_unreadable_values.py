"""Only an object that is missing has been erased. One that can't be read is an error."""

import json

import boto3
import pytest

from crux_cloud import RunError, StoreError
from tests.permissions import grants
from tests.support import Crash, crash, failing, job_items, make_newer, traces_of

LARGE = "x" * 70_000


@pytest.fixture
def run(app, cloud):
    run = app.workflow("w")(lambda step, _: step.run("s", lambda: LARGE)).trigger()
    cloud.drain()
    return run


@pytest.mark.parametrize(
    ("code", "status"), [("AccessDenied", 403), ("NoSuchBucket", 404), ("ExpiredToken", 400), ("KMS.Disabled", 400)]
)
def test_an_export_raises_if_a_large_value_cannot_be_read(app, cloud, run, code, status):
    refused = failing(cloud, "GetObject", lambda request, _: request.fail(code, status=status), times=9)
    with refused, pytest.raises(StoreError, match=code):
        app.runs.export(run.id)
    assert set(app.runs.export(run.id)["values"].values()) == {json.dumps(LARGE)}


def test_a_run_that_is_being_erased_shows_only_a_missing_value_as_erased(app, cloud, run):
    boto3.client("dynamodb").update_item(
        TableName=cloud.table_name,
        Key={"pk": {"S": f"run#{run.id}"}, "sk": {"S": "run"}},
        UpdateExpression="SET erased_by = :job",
        ExpressionAttributeValues={":job": {"S": "0" * 32}},
    )
    with failing(cloud, "GetObject", lambda request, _: request.fail("AccessDenied", status=403), times=9):
        assert cloud.http("GET", f"/runs/{run.id}").status_code == 503
        for read in (app.runs.get, app.runs.wait):
            with pytest.raises(StoreError, match="AccessDenied"):
                read(run.id)

    s3 = boto3.client("s3")
    for each in s3.list_objects_v2(Bucket=cloud.bucket_name)["Contents"]:
        s3.delete_object(Bucket=cloud.bucket_name, Key=each["Key"])
    assert app.runs.get(run.id).output == "erased"


def test_the_api_shows_a_value_as_erased_before_its_item_is_rewritten(app, cloud):
    app.workflow("w", on="e")(lambda step, _: step.run("s", lambda: LARGE))
    app.emit("e", {"customer": "c1"})
    cloud.drain()
    (run,) = app.runs.list("w")
    deleted, statuses = set(), []

    def as_s3_does(request, send):
        is_missing = request.operation == "GetObject" and request.params["Key"] in deleted
        if is_missing and request.function and "s3:ListBucket" not in dict(grants(cloud, request.function)):
            return request.fail("AccessDenied", status=403)
        reply = send()
        if request.operation == "DeleteObject":
            deleted.add(request.params["Key"])
            statuses.append(cloud.http("GET", f"/runs/{run.id}").status_code)
        return reply

    with cloud.intercept(as_s3_does):
        app.erase("e", match={"customer": "c1"})
        cloud.advance("1h")
    assert set(statuses) == {200}


@pytest.mark.parametrize("others", [0, 700])
def test_an_erasure_that_cannot_read_a_payload_fails_and_says_why(app, cloud, others):
    """Among many events, it is a reader that meets the payload."""
    for _ in range(others):
        app.emit("other")
    for _ in range(10):
        app.emit("e", {"customer": "c1", "note": LARGE})
    cloud.drain()
    job, read_on = app.erase("e", match={"customer": "c1"}), []

    def deny(request, send):
        if request.operation == "Scan" and "ExclusiveStartKey" in request.params:
            read_on.append(request)
        is_denied = request.operation == "GetObject" and (read_on or not others)
        return request.fail("AccessDenied", status=403) if is_denied else send()

    with cloud.intercept(deny):
        cloud.advance("5m")
    with pytest.raises(RunError, match=r"erasure is incomplete.*AccessDenied.*erase again"):
        app.runs.wait(job.id)
    assert job_items(cloud) == []

    job = app.erase("e", match={"customer": "c1"})
    cloud.advance("1m")
    assert app.runs.wait(job.id)["events"] == 10


def test_an_erasure_fails_at_an_item_of_a_newer_format(app, cloud, run):
    make_newer(cloud, f"run#{run.id}", "run")
    job = app.erase("e", match={"customer": "c1"})
    cloud.drain()
    with pytest.raises(RunError, match="format 99"):
        app.runs.wait(job.id)


def test_an_erasure_that_failed_after_it_had_erased_her_events_is_finished_by_the_next(app, cloud):
    app.workflow("w", on="e")(lambda step, event: step.run("s", lambda: event.payload["customer"] + LARGE))
    app.emit("e", {"customer": "ada"})
    with pytest.raises(Crash), failing(cloud, "PutObject", lambda _, send: crash(send())):
        cloud.drain()
    cloud.advance("1h")
    with failing(cloud, "ListObjectsV2", lambda request, _: request.fail("AccessDenied", status=403)):
        failed = app.erase("e", match={"customer": "ada"})
        cloud.drain()
    assert (app.runs.get(failed.id).status, len(traces_of(cloud, "ada" + "x"))) == ("failed", 1)

    app.erase("e", match={"customer": "ada"})
    cloud.drain()
    assert (traces_of(cloud, "ada" + "x"), job_items(cloud)) == ([], [])
