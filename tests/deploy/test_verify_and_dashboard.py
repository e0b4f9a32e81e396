"""`crux verify` and `crux dashboard`, as a user runs them on a deployed stack."""

import json
import subprocess
from contextlib import contextmanager

from playwright.sync_api import expect

from tests.dashboard.conftest import browser, page  # noqa: F401
from tests.dashboard.using import card, confirm, press
from tests.ingest.samples import batch, kinesis
from tests.support import eventually


def test_verify_passes_and_removes_what_it_made(stack, ministack):
    code, checks = stack.verify()
    assert (code, [checks[name]["ok"] for name in ("quota", "ingest", "clean-up")]) == (0, [True] * 3)
    pages = ministack.client("dynamodb").get_paginator("scan").paginate(TableName=stack.outputs["TableName"])
    kinds = {item["kind"]["S"] for each in pages for item in each["Items"] if "crux.verify" in str(item)}
    assert kinds <= {"name", "manifest"}


def test_verify_names_a_relay_that_is_disabled(project, ministack):
    stack, functions = project.deploy("no-relay", Auth="ApiKey"), ministack.client("lambda")
    mappings = functions.list_event_source_mappings(FunctionName=stack.outputs["RelayFunctionName"])
    for mapping in mappings["EventSourceMappings"]:
        functions.update_event_source_mapping(UUID=mapping["UUID"], Enabled=False)
    code, checks = stack.verify("--timeout", "5")
    assert (code, [checks[name]["ok"] for name in ("https", "relay", "clean-up")]) == (5, [True, False, True])
    assert "is Disabled. Enable it" in checks["relay"]["detail"]


@contextmanager
def dashboard(stack):
    command = [".venv/bin/crux", "dashboard", "--stack", stack.name, "--port", "0"]
    environment = stack.project.environment(stack.operator)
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

    stack.sweep()
    with dashboard(stack) as link:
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
