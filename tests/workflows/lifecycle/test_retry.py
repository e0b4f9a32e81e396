"""Retrying a failed run."""

import pytest

from crux_cloud import NonRetryableError, RunError, StepError, current_attempt


class Flaky:
    def __init__(self):
        self.calls, self.broken = [], True

    def __call__(self, name, fails=True):
        self.calls.append(name)
        if fails and self.broken:
            raise ValueError(name)
        return name


@pytest.mark.parametrize("wrapped", [False, True])
def test_retry_goes_on_from_the_failure(app, cloud, wrapped):
    service = Flaky()

    @app.workflow("w", retries=1)
    def body(step, _):
        step.run("done", service, "done", False)
        try:
            step.run("ignored", service, "ignored", retries=0)
        except StepError:
            pass
        try:
            return step.run("fatal", service, "fatal")
        except StepError as error:
            raise RuntimeError("could not") if wrapped else error  # noqa: B904

    run = body.trigger()
    cloud.advance("1m")
    app.runs.retry(run.id)
    cloud.advance("1m")
    service.broken = False

    assert app.runs.retry(run.id).status == "queued"
    cloud.drain()
    assert (app.runs.wait(run.id), service.calls) == ("fatal", ["done", "ignored", *["fatal"] * 5])
    assert (list(app.runs.list(status="failed")), len(list(app.runs.list()))) == ([], 1)
    with pytest.raises(RunError, match="only a failed run"):
        app.runs.retry(run.id)


def test_retry_is_refused_after_a_compensation(app, cloud):
    @app.workflow("w", retries=0)
    def body(step, _):
        try:
            step.run("ship", int, "x")
        except StepError:
            step.run("refund", int)
            raise

    run = body.trigger()
    cloud.drain()
    with pytest.raises(RunError, match="went on to step 'refund'"):
        app.runs.retry(run.id)


def test_retry_reaches_every_failed_branch_and_child(app, cloud):
    service = Flaky()
    child = app.workflow("child", retries=0)(lambda step, _: step.run("s", service, "child"))

    @app.workflow("w", retries=0)
    def body(step, _):
        def handled(step):
            try:
                step.run("s", service, "handled")
            except StepError:
                return "fallback"

        many = [lambda s: s.run("s", service, "many")] * 120
        return step.all("all", [lambda s: s.invoke("i", child), handled, lambda s: s.all("many", many)[0]])

    run = body.trigger()
    cloud.drain()
    service.broken = False
    app.runs.retry(run.id)
    cloud.drain()

    assert app.runs.wait(run.id) == ["child", "fallback", "many"]
    assert [service.calls.count(name) for name in ("child", "handled", "many")] == [2, 1, 240]
    assert len(list(app.runs.list("child"))) == 1


def test_a_child_that_the_failure_cancelled_keeps_the_keys_of_what_was_not_undone(app, cloud):
    keys, is_mended = {"hold": [], "pay": []}, []

    def note(name):
        keys[name].append(current_attempt().key)

    def check():
        if not is_mended:
            raise NonRetryableError("The shop is closed")

    @app.workflow("order")
    def order(step, _):
        step.run("hold", note, "hold", undo=str)
        step.run("pay", note, "pay")
        step.sleep("ship", "1h")

    def checking(step):
        step.sleep("wait", "1m")
        step.run("check", check)

    @app.workflow("w")
    def body(step, _):
        step.all("both", [lambda step: step.invoke("order", order), checking], fail_fast=True)

    run = body.trigger()
    cloud.advance("5m")
    is_mended.append(True)
    app.runs.retry(run.id)
    cloud.advance("2h")
    assert app.runs.get(run.id).status == "completed"
    assert [(len(each), len(set(each))) for each in keys.values()] == [(2, 2), (2, 1)]
