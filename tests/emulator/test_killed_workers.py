"""The promises with no simulator: real processes and a real clock on ministack, with workers killed at random.

The seed fixes the emitters' order and the killer's choices, though not how the processes interleave.
"""

import json
import os
import random
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from crux_cloud import App
from crux_cloud._store.store import disconnect
from crux_cloud.testing._account._emulator.connection import Connection, place_at
from crux_cloud.testing._account._emulator.resources import created
from crux_cloud.testing._cloudformation import load_template
from crux_cloud.testing._environment import environment
from crux_cloud.testing._lambda.functions import variables
from tests.deploy import ministack
from tests.emulator.killed_app import JOBS_AT_ONCE, PARTS

ROOT = Path(__file__).parents[2]
SEED = int(os.environ.get("CRUX_KILL_SEED", "1"))
JOBS, WORKERS, KILLS = 24, 3, 10
GIVE_UP_AFTER = 300


class Stack:
    """The template's resources on ministack, and the processes that use them."""

    def __init__(self, server, template, folder, cleanup):
        self.template, self.folder, self.cleanup = template, folder, cleanup
        self.table = template.outputs["TableName"]
        self.dynamodb = server.client("dynamodb")
        self.app = App("observer", table=self.table, bucket=template.outputs["BucketName"])
        self.environment = {
            **server.environment,
            **variables(template.function_defaults),
            **variables(template.functions()["relay"].properties),
            **variables(template.functions()["sweeper"].properties),
            "CRUX_APP": "tests.emulator.killed_app:app",
            "NOTES": str(folder),
        }

    def start(self, *arguments):
        with (self.folder / "output").open("ab") as output:
            command = [sys.executable, "-m", "tests.emulator.roles", *map(str, arguments)]
            process = subprocess.Popen(command, cwd=ROOT, env=self.environment, stdout=output, stderr=output)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        return process

    def notes(self, file):
        path = self.folder / file
        return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []

    def items(self):
        pages = self.dynamodb.get_paginator("scan").paginate(TableName=self.table, ConsistentRead=True)
        return [item for page in pages for item in page["Items"]]

    def invocation_of(self, worker):
        return next((note for note in self.notes(f"worker-{worker.pid}")[-1:] if note["run"]), None)

    def died_holding_a_run(self, worker):
        if not (invocation := self.invocation_of(worker)):
            return False
        key = {"pk": {"S": f"run#{invocation['run']}"}, "sk": {"S": "run"}}
        run = self.dynamodb.get_item(TableName=self.table, Key=key, ConsistentRead=True)["Item"]
        # A lease ends at its invocation's deadline, which tells this worker's from another's.
        return "lease" in run and abs(int(run["lease_until"]["N"]) - invocation["deadline"]) < 50

    def has_finished(self):
        runs = [item for item in self.items() if item["kind"]["S"] == "run"]
        return sum(run["workflow"]["S"] == "job" for run in runs) >= JOBS and not any("due_at" in run for run in runs)


@pytest.fixture
def stack(tmp_path):
    with ExitStack() as cleanup:
        server = cleanup.enter_context(ministack.running(tmp_path))
        template = load_template(None, (), place_at(server.url))
        cleanup.enter_context(created(cleanup.enter_context(closing(Connection(server.url))), template))
        cleanup.enter_context(environment({"AWS_ENDPOINT_URL": server.url}))
        disconnect()
        cleanup.callback(disconnect)
        yield Stack(server, template, tmp_path, cleanup)


def run_and_kill(stack):
    """For each kill, whether it hit a worker that held a run."""
    chance, kills, give_up = random.Random(SEED), [], time.monotonic() + GIVE_UP_AFTER
    (mapping,) = stack.template.triggers(stack.template.functions()["relay"], "DynamoDB")
    others = [stack.start("relay", json.dumps(mapping["FilterCriteria"])), stack.start("sweeper")]
    workers = [stack.start("worker") for _ in range(WORKERS)]
    others += [stack.start("emitter", f"{SEED}/{n}", *range(n, JOBS, 2)) for n in range(2)]
    while not stack.has_finished():
        assert not any(each.poll() for each in (*others, *workers)), (stack.folder / "output").read_text()[-3000:]
        assert time.monotonic() < give_up, [item for item in stack.items() if "due_at" in item]
        time.sleep(chance.uniform(0.2, 1))
        busy = [worker for worker in workers if stack.invocation_of(worker)]
        if busy and len(kills) < KILLS:
            victim = chance.choice(busy)
            victim.kill()
            victim.wait()
            kills.append(stack.died_holding_a_run(victim))
            workers[workers.index(victim)] = stack.start("worker")
    return kills


def most_at_once(spans):
    return max(sum(began <= moment <= ended for began, ended in spans) for moment, _ in spans)


def test_every_run_finishes_and_limits_hold_though_workers_are_killed(stack):
    kills = run_and_kill(stack)
    runs, calls = list(stack.app.runs.list()), stack.notes("calls")
    last_calls = {(call["job"], call["step"]): call["call"] for call in calls}
    repeats = len(calls) - len(last_calls)
    print(f"Seed {SEED}: {len(runs)} runs, {len(kills)} kills, {sum(kills)} holding a run, {repeats} steps repeated")

    assert stack.notes("errors") == []
    assert sum(kills) >= 3
    assert {run.status for run in runs} == {"completed"}
    assert sorted(run.input for run in runs if run.workflow == "child") == list(range(JOBS))
    outputs = sorted((run.output for run in runs if run.workflow == "job"), key=lambda output: output["job"])
    assert [(each["job"], each["parts"]) for each in outputs] == [(job, list(range(PARTS))) for job in range(JOBS)]
    # The first record wins, so a call made after its step's record would be the last call, and not the one returned.
    assert {(each["job"], step): call for each in outputs for step, call in each["calls"].items()} == last_calls
    assert repeats <= len(kills)
    progress = sorted(event.payload for event in stack.app.events.list("job.progressed"))
    assert progress == [[job, part] for job in range(JOBS) for part in range(PARTS)]
    left = [item for item in stack.items() if item["kind"]["S"] in ("waiter", "ticket") or "due_at" in item]
    assert [item for item in left if item["kind"]["S"] != "line"] == []

    returned = {each["call"]: each["at"] for each in stack.notes("returns")}
    spans = [(call["job"], call["step"], call["began"], returned.get(call["call"], call["began"])) for call in calls]
    of_jobs = [[span for span in spans if span[0] == job] for job in range(JOBS)]
    assert most_at_once([(min(s[2] for s in each), max(s[3] for s in each)) for each in of_jobs]) == JOBS_AT_ONCE
    for key in range(2):
        assert most_at_once([span[2:] for span in spans if span[0] % 2 == key and "part" in span[1]]) == 1
