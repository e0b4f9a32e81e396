"""A rollback brings back a step that the newer code had removed, and cancelled as it ended the step's group."""

from datetime import timedelta

import pytest

from crux_cloud import App
from tests.support import kill_worker, through_deaths

WAITS = {
    "sleep": lambda step: step.sleep("removed", "1d"),
    "event": lambda step: step.wait_for_event("removed", "never"),
    "group": lambda step: step.all("removed", [lambda step: step.sleep("nap", "1d")]),
}
GROUPS = {
    "race": lambda step, edited: step.race("group", {"edited": edited, "other": lambda step: step.sleep("a", "1h")}),
    "all": lambda step, edited: step.all("group", [edited, lambda step: step.sleep("a", "1h")]),
}


def release(group, wait=None, *, beside=False, cancel_on=None):
    """The branch `edited` ends with `wait`, if there is one. With `beside`, another branch waits all along."""
    app = App("test")

    def edited(step):
        step.run("first", int)
        if wait:
            WAITS[wait](step)

    def main(step):
        GROUPS[group](step, edited)
        step.sleep("after", "5h")
        return "done"

    @app.workflow("w", cancel_on=cancel_on)
    def body(step, _):
        return step.all("outer", [main, lambda step: step.sleep("long", "3d")])[0] if beside else main(step)

    app.body = body
    return app


def started_and_edited(local_cloud, group, wait, **options):
    old = release(group, wait, **options)
    cloud = local_cloud(old)
    run = old.body.trigger()
    cloud.drain()
    cloud.deploy(release(group, **options))
    return old, cloud, run.id


@pytest.mark.parametrize("beside", [False, True])
@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("group", GROUPS)
def test_the_run_is_pinned_to_the_code_that_ended_the_group(local_cloud, group, wait, beside):
    old, cloud, run = started_and_edited(local_cloud, group, wait, beside=beside)
    cloud.advance("2h")
    cloud.deploy(old)
    cloud.advance("5h")
    if beside:
        assert old.runs.get(run).pinned_to == "2"
    cloud.advance("3d")
    assert (old.runs.get(run).status, old.runs.get(run).output) == ("completed", "done")


def test_without_that_code_it_fails_and_names_the_step(local_cloud):
    old, cloud, run = started_and_edited(local_cloud, "all", "sleep")
    cloud.advance("2h")
    cloud.deploy(old, keep=False)
    cloud.advance("5h")
    error = old.runs.get(run).error
    assert error.code == "code_changed"
    assert "'removed' was cancelled" in error.message


@pytest.mark.parametrize("cancel_on", [None, lambda _: "called.off"])
@pytest.mark.parametrize("group", GROUPS)
def test_so_it_is_if_a_worker_died_between_cancelling_the_step_and_ending_the_group(local_cloud, group, cancel_on):
    old, cloud, run = started_and_edited(local_cloud, group, "sleep", cancel_on=cancel_on)
    deaths = []

    def die_once_it_is_cancelled(request, send):
        reply = send()
        cancels_it = all(word in str(request.params) for word in ("removed", "cancelled"))
        if cancels_it and not deaths:
            deaths.append(request)
            kill_worker()
        return reply

    with cloud.intercept(die_once_it_is_cancelled):
        through_deaths(cloud, timedelta(minutes=61))
    assert deaths
    assert next(step for step in old.runs.get(run).steps if step.name == "group").status != "completed"
    cloud.deploy(old)
    cloud.advance("1d")
    assert (old.runs.get(run).status, old.runs.get(run).output) == ("completed", "done")
