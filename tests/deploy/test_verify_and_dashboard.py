"""`crux verify` and `crux dashboard`, as a user runs them on a deployed stack."""

import json
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.dashboard.conftest import browser, page  # noqa: F401
from tests.dashboard.using import card, confirm, press
from tests.ingest.samples import batch, kinesis
from tests.support import eventually


def verified(stack, *options):
    """The API's own host name leads nowhere, and ministack also serves it under a path."""
    api_id = urlsplit(stack.outputs["ApiUrl"]).hostname.split(".")[0]
    url = f"{stack.project.ministack.url}/_aws/execute-api/{api_id}/$default"
    result = stack.project.attempt(".venv/bin/crux", "verify", "--stack", stack.name, "--url", url, *options)
    print(result.stdout, result.stderr)
    return result.returncode, {line[7:19].strip(): line for line in result.stdout.splitlines()[:-1]}


def swept(stack):
    stack.project.ministack.client("lambda").invoke(FunctionName=stack.physical_id("SweeperFunction"), Payload=b"{}")
    return stack


def test_verify_passes_and_removes_what_it_made(stack, ministack):
    code, lines = verified(swept(stack))
    assert (code, lines["ingest"][:2], lines["clean-up"][:2]) == (0, "ok", "ok")
    pages = ministack.client("dynamodb").get_paginator("scan").paginate(TableName=stack.outputs["TableName"])
    kinds = {item["kind"]["S"] for each in pages for item in each["Items"] if "crux.verify" in str(item)}
    assert kinds <= {"name", "manifest"}


def test_verify_signs_for_a_stack_with_the_default_auth(project):
    code, lines = verified(swept(project.deploy("verified-iam")))
    assert (code, lines["signing"][:2], "IAM identity" in lines["https"]) == (0, "ok", True)


def test_verify_names_a_relay_that_is_disabled(project, ministack):
    stack, functions = swept(project.deploy("no-relay", Auth="ApiKey")), ministack.client("lambda")
    mappings = functions.list_event_source_mappings(FunctionName=stack.outputs["RelayFunctionName"])
    for mapping in mappings["EventSourceMappings"]:
        functions.update_event_source_mapping(UUID=mapping["UUID"], Enabled=False)
    code, lines = verified(stack, "--timeout", "5")
    assert (code, lines["https"][:2], lines["relay"][:6], lines["clean-up"][:2]) == (5, "ok", "failed", "ok")
    assert "is Disabled. Enable it" in lines["relay"]


@contextmanager
def dashboard(stack):
    command = [".venv/bin/crux", "dashboard", "--stack", stack.name, "--port", "0"]
    environment = stack.project.ministack.environment
    with subprocess.Popen(command, cwd=stack.project.folder, env=environment, stdout=subprocess.PIPE) as process:
        try:
            yield process.stdout.readline().decode().strip()
        finally:
            process.terminate()


def test_the_dashboard_needs_its_token_and_redrives_each_kind(stack, ministack, page):  # noqa: F811
    def count(name):
        return len(stack.crux("events", "list", name)["events"])

    def dead_letter(queue, body):
        ministack.client("sqs").send_message(QueueUrl=stack.outputs[queue], MessageBody=json.dumps(body))

    # They are put there, since the real way takes an hour or more.
    scanned = stack.crux("emit", "box.scanned", '{"parcel": "p-17"}')
    eventually(lambda: count("box.noted") == 1, "the first delivery")
    dead_letter("SubscriberDeadLettersUrl", {"subscriber": "note", "event": scanned["id"], "name": "box.scanned"})
    dead_letter("IngestDeadLettersUrl", {"name": "redriven.message", "payload": 1})
    kept = json.dumps({"payload": json.dumps(batch(kinesis({"n": 1})))})
    ministack.client("s3").put_object(Bucket=stack.outputs["FailureBucketName"], Key="aws/lambda/1", Body=kept)

    with dashboard(swept(stack)) as link:
        page.goto(link.partition("#")[0])
        expect(page.get_by_text("This page needs its token")).to_be_visible()
        page.goto(link)
        expect(page.locator(".notice")).to_contain_text("3 dead letters")
        page.get_by_role("link", name="See why").click()
        page.get_by_role("button", name="note failed on box.scanned").click()
        expect(page.locator(".details")).to_contain_text("p-17")
        for kind in ("Subscribers", "Ingest", "Stream batches"):
            press(card(page, kind), "Redrive")
            confirm(page, "Redrive")
            expect(card(page, kind)).to_have_count(0)
        page.goto("about:blank")
    expected = {"box.noted": 2, "redriven.message": 1, "kinesis.clicks": 1}
    eventually(lambda: {name: count(name) for name in expected} == expected, "what was redriven")
