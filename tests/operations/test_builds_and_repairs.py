"""`crux check`, `crux builds` and `crux runs retry --from-step`, against a stack."""

import sys
from datetime import timedelta
from pathlib import Path

import boto3
import pytest

from crux_cloud import App, StoreError
from crux_cloud.operations import Operator, deployed
from tests.cli import conftest as cli_fixtures
from tests.support import Crash, as_deployed, items, make_newer, through_deaths, writes

crux, sleeps = cli_fixtures.crux, cli_fixtures.sleeps

SOURCE = """
from crux_cloud import App

app = App("test")
ran = []

@app.workflow("order")
def order(step, name):
    print("in the body")
    {change}
    step.run("price", ran.append, name)
    step.sleep("nap", "1h")
    step.sleep("nap", "3d")
    step.run("check", lambda: name != "fails" or 1 / 0, retries=0)

@app.workflow("other")
def other(step, _):
    step.sleep("nap", "1h")
"""
INSERTED = 'step.run("fraud", int)'


def release(change=""):
    names = {}
    exec(SOURCE.format(change=change), names)
    names["app"].order, names["app"].other = names["order"], names["other"]
    return names["app"]


@pytest.fixture
def app():
    return release()


@pytest.fixture
def local_code(tmp_path, monkeypatch):
    """Writes the app to a project's folder, which is the working one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield lambda text: Path("checked_shop.py").write_text(text)
    sys.modules.pop("checked_shop", None)


def test_check_counts_the_runs_that_would_be_pinned_and_changes_nothing(app, cloud, crux, local_code):
    runs = [app.order.trigger(name).id for name in "abcd"]
    app.other.trigger()
    cloud.drain()
    local_code(SOURCE.format(change=""))
    assert "The code fits all 5 live runs" in crux("check", "checked_shop:app")

    local_code(SOURCE.format(change=INSERTED))
    with cloud.record() as requests:
        report = crux("check", "checked_shop:app", "--json", exits=5)
    (group,) = report.pop("misfits")
    assert report == {"checked": 5, "pinned": 4, "failing": 0}
    assert (group["workflow"], group["runs"], group["examples"]) == ("order", 4, runs[:3])
    assert group["reason"] == "the new step 'fraud' comes before the recorded step 'price'"
    assert ([each for each in writes(requests) if not each.function], sys.modules["checked_shop"].ran) == ([], [])

    shown = crux("check", "checked_shop:app", exits=5)
    assert ("Replayed 5 of 5 runs" in shown, "4 would be pinned" in shown) == (True, True)
    assert crux("check", "checked_shop:app", "--workflow", "other", "--json")["checked"] == 1
    assert "no workflow 'oder'" in crux("check", "checked_shop:app", "--workflow", "oder", exits=3)


def test_check_tells_which_runs_have_no_build_to_go_on_with(app, cloud, crux, local_code):
    app.other.trigger()
    cloud.drain()
    app.other.trigger(delay="1h")
    local_code(SOURCE.format(change="").replace('"other"', '"renamed"'))
    report = crux("check", "checked_shop:app", "--json", exits=5)
    assert [(each["outcome"], each["reason"]) for each in report["misfits"]] == [
        ("pinned", "it has no workflow of that name"),
        ("failed", "it has no workflow of that name"),
    ]


def test_check_takes_no_error_for_an_answer(app, cloud, crux, local_code):
    run = app.order.trigger("a")
    cloud.drain()
    local_code("import os; os.environ['A_MISSING_ONE']")
    assert "can't be imported here: KeyError" in crux("check", "checked_shop:app", exits=1)
    local_code(SOURCE.format(change=""))
    make_newer(cloud, f"run#{run.id}", "s#0001")
    assert "format 99" in crux("check", "checked_shop:app", exits=4)


def statuses(crux):
    return {each["build"]: each["status"] for each in crux("builds", "--json")["builds"]}


def test_builds_are_listed_with_their_pinned_runs_and_pruned_once_no_run_needs_them(app, cloud, crux):
    pinned, failing_run = (app.order.trigger(name).id for name in ("a", "fails"))
    cloud.drain()
    cloud.deploy(release())
    cloud.deploy(release(INSERTED))
    cloud.advance("2h")
    assert statuses(crux) == {"3": "deployed", "2": "unneeded", "1": "needed"}
    assert all(text in crux("builds") for text in ("Pinned to build 1", pinned, "the new step 'fraud'"))
    assert "Pinned to build 1 since" in crux("runs", "show", pinned)
    assert "pinned to build 1" in crux("runs", "list")

    assert crux("builds", "prune", "--dry-run", "--json") == {"builds": ["2"]}
    assert "Deleted these builds: 2" in crux("builds", "prune")
    cloud.advance("4d")
    assert (app.runs.get(pinned).status, app.runs.get(failing_run).status) == ("completed", "failed")
    assert "may be needed" in crux("builds", "prune")  # The failed run can be retried.
    app.runs.erase(failing_run)
    cloud.advance("1h")
    assert (crux("builds", "prune", "--json"), statuses(crux)) == ({"builds": ["1"]}, {"3": "deployed"})


def test_a_build_stays_for_a_run_that_is_not_pinned_yet_and_shows_as_gone_if_it_is_deleted(app, cloud, crux):
    app.order.trigger("a")
    cloud.drain()
    cloud.deploy(release(INSERTED))
    assert crux("builds", "prune", "--json") == {"builds": []}
    boto3.client("lambda").delete_function(FunctionName=cloud.outputs["WorkerFunctionName"], Qualifier="1")
    assert statuses(crux) == {"2": "deployed", "1": "gone"}


def test_nothing_is_pruned_while_a_run_cannot_be_read(app, cloud, crux):
    run = app.order.trigger("a")
    cloud.drain()
    cloud.deploy(release())
    make_newer(cloud, f"run#{run.id}", "run")
    assert "newer format" in crux("builds", "prune", exits=4)


@pytest.mark.parametrize("status", ["UPDATE_IN_PROGRESS", "UPDATE_FAILED"])
def test_nothing_is_pruned_while_a_deploy_may_be_rolled_back(cloud, status):
    cloud.deploy(release())
    with as_deployed(cloud, status=status):
        operator = Operator(deployed("shop"))
        with pytest.raises(StoreError, match="has yet to finish"):
            operator.prune_builds()
        assert [each["status"] for each in operator.builds()["builds"]] == ["deployed", "unneeded"]


def test_the_doctor_tells_of_a_change_that_the_deployed_build_lacks(cloud, crux):
    def edited(request, send):
        return send() | {"Layers": [{"Arn": "new"}]} if "$LATEST" in request.params.get("FunctionName", "") else send()

    with cloud.intercept(edited):
        assert "lacks a change of Layers" in crux("doctor", exits=5)


def test_the_doctor_tells_of_runs_that_stay_pinned(app, cloud, crux):
    def check(**options):
        return next(each for each in crux("doctor", "--json", **options)["checks"] if each["name"] == "pinned")

    run = app.order.trigger("a")
    cloud.drain()
    cloud.deploy(release(INSERTED))
    cloud.advance("2h")
    assert check()["detail"] == "Pinned runs: 1, none for a day yet."
    cloud.advance("1d")
    assert run.id in check(exits=5)["detail"]


@pytest.mark.usefixtures("sleeps")
def test_a_repair_that_the_deployed_code_would_not_get_is_refused_unless_the_run_is_pinned(app, cloud, crux):
    done = app.order.trigger("done").id
    cloud.advance("4d")
    pinned = app.order.trigger("pinned").id
    cloud.drain()
    cloud.deploy(release(INSERTED))
    cloud.advance("2h")

    reason = "the new step 'fraud' comes before the recorded step 'price'"
    for options in ([done, "--dry-run"], [done, "--yes"], ["--status", "completed", "--yes"]):
        assert reason in crux("runs", "retry", *options, "--from-step", "check", exits=1)
    assert crux("runs", "show", done, "--json")["repairs"] == []
    shown = crux("runs", "retry", pinned, "--from-step", "nap", "--dry-run")
    assert ("stays on the old code of build 1" in shown, reason in shown) == (True, True)


@pytest.mark.usefixtures("sleeps")
def test_a_mistyped_step_or_span_is_an_error(app, cloud, crux):
    app.order.trigger("a")
    cloud.drain()
    assert "Its steps are: 'price'" in crux("runs", "retry", "--all", "--from-step", "prise", "--yes", exits=1)
    assert "earlier than" in crux("runs", "retry", "--since", "1h", "--until", "2h", "--from-step", "price", exits=2)


class TestRepairs:
    @pytest.fixture
    def app(self):
        app = App("test")
        app.taxed = []
        child = app.workflow("child")(lambda step, _: step.sleep("nap", "1d"))

        @app.workflow("order", key=lambda name: name[0], on_conflict="queue")
        def order(step, name):
            step.run("price", int)
            if name != "free":
                step.run("tax", app.taxed.append, name)
                step.run("charge", int, undo=int)
                step.run("mail", int)
            if name == "live":
                step.question("approve")
                step.invoke("ship", child)

        app.order = order
        return app

    def start(self, app, cloud, *names, **options):
        ids = []
        for name in names:
            ids.append(app.order.trigger(name, **options).id)
            cloud.advance("1m")
        app.taxed.clear()
        return ids

    def test_it_says_what_a_failure_would_undo_of_a_completed_run(self, app, cloud, crux):
        (run,) = self.start(app, cloud, "done")
        assert "although it had completed: charge" in crux("runs", "retry", run, "--from-step", "mail", "--dry-run")

    def test_it_shows_what_would_run_again_and_asks(self, app, cloud, crux):
        (run,) = self.start(app, cloud, "live")
        shown = crux("runs", "retry", run, "--from-step", "tax", "--undo", input="n\n", exits=1)
        assert shown.splitlines()[1:6] == [
            "  Run again, with new keys: tax, charge, mail, approve, ship",
            "  Undone first: charge",
            "  Without an undo, so they take effect a second time: tax, mail",
            "  Asked anew, with new tokens that must be sent out again: approve",
            "  Children that are cancelled first, which undoes their steps: 1",
        ]
        assert crux("runs", "retry", run, "--from-step", "mail", "--dry-run", "--json")["runs"][0]["again"][0] == "mail"
        assert "no step 'tx'" in crux("runs", "retry", run, "--from-step", "tx", exits=1)
        cloud.drain()
        assert app.taxed == []

        assert f"Retried {run}" in crux("runs", "retry", run, "--from-step", "tax", input="y\n")
        assert "the live run is to be taken back to step tax" in crux("runs", "show", run)
        cloud.drain()
        assert (app.taxed, "was taken back to step tax" in crux("runs", "show", run)) == (["live"], True)

    @pytest.mark.parametrize("options", [["--all", "--undo"], ["--from-step", "tax"], ["x", "--since", "1h"]])
    def test_options_that_do_not_go_together(self, crux, options):
        assert "Error" in crux("runs", "retry", *options, exits=2)

    def test_a_job_takes_back_the_runs_of_a_workflow_and_counts_the_rest(self, app, cloud, crux, sleeps):
        *_, refused, cancelled = self.start(app, cloud, "a", "free", "b", "live")
        app.runs.cancel(cancelled)
        app.runs.erase(refused)
        cloud.advance("1h")
        dry_run = crux("runs", "retry", "--workflow", "order", "--from-step", "tax", "--dry-run")
        assert "It would touch 1 run (1 without that step, 1 refused)." in dry_run
        assert ("the same keys: tax, charge, mail" in dry_run, "has been erased" in dry_run, app.taxed) == (
            True,
            True,
            [],
        )

        job = crux("runs", "retry", "--workflow", "order", "--from-step", "tax", "--yes", "--json", exits=1)
        assert (job["counts"]["total"], job["counts"]["refused_runs"], app.taxed) == (4, [refused], ["a"])
        assert f"by job {job['id']}" in crux("runs", "show", job["counts"]["first_repaired"])

    @pytest.mark.parametrize(
        ("options", "taxed"),
        [
            (["--tag", "shop=eu"], ["b", "c"]),
            (["--since", "150s"], ["c", "live"]),
            (["--tag", "shop=eu", "--until", "150s"], ["b"]),
            (["--all", "--status", "waiting"], ["live"]),
        ],
    )
    def test_runs_are_selected_by_tag_time_and_status(self, app, cloud, crux, sleeps, options, taxed):
        self.start(app, cloud, "a")
        self.start(app, cloud, "b", "c", tags={"shop": "eu"})
        self.start(app, cloud, "live")
        crux("runs", "retry", *options, "--from-step", "tax", "--yes")
        assert sorted(app.taxed) == taxed

    def test_the_runs_of_one_key_are_done_again_in_their_order(self, app, cloud, crux, sleeps):
        names = [f"k{number}" for number in range(5)]
        self.start(app, cloud, *names)
        crux("runs", "retry", "--all", "--from-step", "tax", "--yes")
        assert app.taxed == names

    def test_the_job_goes_on_without_the_command_and_can_be_paused(self, app, cloud, crux, sleeps):
        self.start(app, cloud, *(chr(0x100 + number) for number in range(60)))
        sleeps.append(KeyboardInterrupt)
        job = crux("runs", "retry", "--all", "--from-step", "tax", "--yes", exits=130).split("--resume ")[1][:32]
        cloud.advance("1h")
        assert app.taxed == []
        sleeps.append(ConnectionError)
        with pytest.raises(ConnectionError):
            crux("runs", "retry", "--resume", job)
        cloud.advance("1h")
        assert (len(app.taxed), len(set(app.taxed)), app.runs.get(job).output["repaired"]) == (60, 60, 60)

    def test_a_page_that_is_repeated_takes_no_run_back_twice(self, app, cloud, crux, sleeps):
        def crash_once_it_has_asked(request, send):
            if request.params.get("Item", {}).get("method") == {"S": "job"} and not crashed:
                crashed.extend(run for run in items(cloud, "run") if "repairs" in run)
                if crashed:
                    raise Crash
            return send()

        crashed = []
        self.start(app, cloud, "a", "b")
        sleeps.append(ConnectionError)
        with pytest.raises(ConnectionError):
            crux("runs", "retry", "--all", "--status", "completed", "--from-step", "tax", "--yes")
        with cloud.intercept(crash_once_it_has_asked):
            through_deaths(cloud, timedelta(hours=1))
        assert (len(crashed), sorted(app.taxed), next(app.runs.list("crux.repair")).output["repaired"]) == (
            2,
            ["a", "b"],
            2,
        )
