"""New code meets runs that are in flight."""

import codecs
import json

import pytest
from pydantic import BaseModel

from crux_cloud import App, RunError
from crux_cloud.testing import LocalCloud, replay


def release(names, calls, version=1):
    app = App("test")

    @app.workflow("w", version=version)
    def body(step, _):
        for name in names:
            step.wait_for_event(name, name) if name.startswith("wait") else step.run(name, calls.append, name)
        return step.version

    return app, body


@pytest.mark.parametrize("names", [["new", "a", "wait"], ["a", "new", "wait"], ["renamed", "wait"], ["a", "wait2"]])
def test_changed_code_runs_nothing_until_it_is_mended(local_cloud, names):
    calls = []
    app, body = release(["a", "wait"], calls)
    cloud = local_cloud(app)
    run = body.trigger()
    cloud.drain()

    cloud.deploy(release(names, calls)[0], keep=False)
    app.emit("wait")
    cloud.drain()
    assert (app.runs.get(run.id).error.code, calls) == ("code_changed", ["a"])

    cloud.deploy(release(["wait", "appended"], calls, version=2)[0])  # Removing and appending are both safe.
    app.runs.retry(run.id)
    cloud.drain()
    assert (app.runs.wait(run.id), calls) == (1, ["a", "appended"])


def test_a_change_in_one_branch_keeps_the_others_from_running(local_cloud):
    calls = []

    def version(second):
        app = App("test")
        branches = [
            lambda s: s.wait_for_event("w", "go") and s.run("r", calls.append, 1),
            lambda s: s.wait_for_event(second, "end"),
        ]
        return app, app.workflow("w")(lambda step, _: step.all("all", branches, limit=1) and "done")

    app, body = version("old")
    cloud = local_cloud(app)
    run = body.trigger()
    cloud.drain()
    cloud.deploy(version("new")[0], keep=False)
    app.emit("go")
    cloud.drain()
    assert (app.runs.get(run.id).error.code, calls) == ("code_changed", [])

    cloud.deploy(app, keep=False)
    app.runs.retry(run.id)
    cloud.drain()
    assert app.emit("end").woken == 1  # Its wait is armed again.
    cloud.drain()
    assert (app.runs.wait(run.id), calls) == ("done", [1])


@pytest.mark.parametrize(("gone_for", "status"), [("5h", "completed"), ("8h", "failed")])
def test_an_unknown_workflow_is_given_hours_to_come_back(local_cloud, gone_for, status):
    app, body = release(["a"], [])
    cloud = local_cloud(App("without it"))
    run = body.trigger()
    cloud.advance(gone_for)
    cloud.deploy(app, keep=False)
    cloud.advance("1h")
    run = app.runs.get(run.id)
    assert run.status == status
    assert status == "completed" or "no workflow named 'w'" in str(run.error)


class Old(BaseModel):
    amount: int


class Stricter(Old):
    currency: str


class Mended(Old):
    currency: str = "EUR"


@pytest.mark.parametrize("consumer", ["trigger", "wait"])
def test_an_event_that_no_longer_validates_fails_its_run_and_is_kept(local_cloud, consumer):
    def version(model):
        app = App("test")
        paid = app.signal("paid", model)
        app.workflow("trigger", on=paid)(lambda step, event: event.payload.currency)
        return app, paid, app.workflow("wait")(lambda step, _: step.wait_for_event("w", paid).payload.currency)

    app, paid, wait = version(Old)
    cloud = local_cloud(version(Stricter)[0])
    wait.trigger()
    receipt = paid.publish({"amount": 1})
    cloud.drain()
    (run,) = app.runs.list(consumer, "failed")
    assert receipt.id in str(run.error)
    assert "no longer fits its signal's schema" in str(run.error)

    cloud.deploy(version(Mended)[0], keep=False)
    app.runs.retry(run.id)
    cloud.drain()
    assert app.runs.wait(run.id) == "EUR"


def test_a_stored_run_is_replayed_against_new_code_with_nothing_executed(tmp_path):
    calls = []
    app, body = release(["a", "wait1", "wait2"], calls)
    with LocalCloud(app) as cloud:
        run = body.trigger("x" * 100_000)
        app.emit("wait1", "y" * 100_000)
        cloud.drain()
        export = app.runs.export(run.id)
    saved = tmp_path / "run.json"
    saved.write_bytes(codecs.BOM_UTF8 + json.dumps(export).encode())

    assert replay(app, export) == replay(release(["a", "wait1", "wait2", "b"], calls)[0], saved) == "waiting"
    with pytest.raises(RunError, match="new step 'b' comes before the recorded step 'wait1'"):
        replay(release(["a", "b", "wait1", "wait2"], calls)[0], export)
    with pytest.raises(RunError, match="no workflow named"):
        replay(App("empty"), export)
    assert calls == ["a"]
