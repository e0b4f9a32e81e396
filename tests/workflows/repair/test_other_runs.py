"""A repaired run among others: its children and its parent, and those that want its slots and its key."""

import pytest

from crux_cloud import NonRetryableError, RunError
from tests.workflows.support import is_clean, statuses


@pytest.fixture
def family(app, work, bank):
    @app.workflow("grandchild")
    def grandchild(step, _):
        bank.pay(step, 100)

    @app.workflow("child")
    def child(step, state):
        if state == "continued":
            bank.pay(step, 1000)
            return work(step, "label")
        step.run("mail", bank.charge, 1)
        bank.pay(step, 10)
        step.invoke("grandchild", grandchild)
        step.sleep("nap", "1h")
        step.continue_as_new("continued")

    @app.workflow("parent")
    def parent(step, _):
        results = work(step, "tax"), step.invoke("child", child)
        step.sleep("rest", "1d")
        return results

    return parent


@pytest.mark.parametrize("undo", [False, True])
def test_a_child_that_has_finished_runs_again_with_its_keys(app, output, cloud, family, work, bank, undo):
    run = family.trigger()
    for _ in range(2):
        cloud.advance("2h")
        work.mend()
        app.runs.retry(run.id, from_step="tax", undo=undo)
    assert output(run.id, "2d") == ("TAX", "LABEL")
    assert (bank.ledger, len(bank.calls)) == ([1, 10, 100, 1000], 12)


def test_a_live_child_is_cancelled_and_only_what_that_undoes_gets_a_new_key(app, output, cloud, family, work, bank):
    run = family.trigger()
    cloud.drain()
    (first,) = app.runs.list("child")
    app.runs.retry(run.id, from_step="tax")
    assert output(run.id, "2d") == ("tax", "label")
    assert "was taken back" in app.runs.get(first.id).error.message
    assert bank.ledger == [1, 10, 100, -10, 10, 1000]
    assert is_clean(cloud)


def test_a_child_that_the_parent_undoes_gets_new_keys(app, repaired, work, bank):
    child = app.workflow("child")(lambda step, _: step.run("charge", bank.charge, 10))

    def body(step, _):
        work(step, "tax")
        step.invoke("child", child, undo=bank.refund)

    assert (repaired(body, "tax", undo=True).status, bank.ledger) == ("completed", [10, -10, 10])


@pytest.fixture
def simple(app, work):
    @app.workflow("child")
    def child(step, fails):
        label = work(step, "label")
        step.sleep("nap", "1h")
        return {"LABEL": label}[label] if fails else label

    return app.workflow("parent")(lambda step, fails: step.invoke("ship", child, fails))


def test_a_live_child_that_is_taken_back_does_not_fail_its_parent(app, output, cloud, simple, work):
    run = simple.trigger()
    cloud.drain()
    work.mend()
    app.runs.retry(next(app.runs.list("child")).id, from_step="label")
    assert output(run.id, "2h") == "LABEL"


def test_a_child_whose_output_its_parent_has_used_is_refused(app, cloud, simple):
    run = simple.trigger()
    cloud.advance("2h")
    with pytest.raises(RunError, match=f"run {run.id}, has used its outcome in step 'ship'. Retry the parent"):
        app.runs.retry(next(app.runs.list("child")).id, from_step="label")


def test_a_parent_that_is_about_to_use_the_output_waits_instead(app, output, cloud, simple, work):
    def repair_the_child_first(request, send):
        item = request.params.get("Item", {})
        if item.get("name") == {"S": "ship"} and item.get("status") == {"S": "completed"} and not work.is_mended:
            work.mend()
            app.runs.retry(item["child"]["S"], from_step="label")
        return send()

    run = simple.trigger()
    with cloud.intercept(repair_the_child_first):
        assert output(run.id, "3h") == "LABEL"


def test_a_failed_child_is_repaired_and_its_parent_then_retried(app, output, cloud, simple, work):
    run = simple.trigger(True)
    cloud.advance("2h")
    work.mend()
    app.runs.retry(next(app.runs.list("child")).id, from_step="label")
    app.runs.retry(run.id)
    assert output(run.id, "2h") == "LABEL"


def napping(work):
    def body(step, name):
        work(step, name)
        step.sleep("nap", "1h")

    return body


def test_a_run_that_had_ended_takes_a_slot_behind_those_that_wait(app, cloud, work, tickets):
    workflow = app.workflow("w", limit=app.limit("one", concurrency=1))(napping(work))
    first = workflow.trigger("a")
    cloud.advance("2h")
    for name in "bc":
        workflow.trigger(name)
        cloud.drain()
    app.runs.retry(first.id, from_step="a")
    cloud.advance("90m")
    assert work.ran == ["a", "b", "c"]
    cloud.advance("2h")
    assert (work.ran, tickets()) == (["a", "b", "c", "a"], (0, 0))


def test_a_live_run_keeps_its_slot_and_its_steps_give_up_theirs(app, cloud, work, tickets):
    calls = app.limit("calls", rate="1/10m")

    @app.workflow("w", limit=app.limit("one", concurrency=1))
    def body(step, name):
        work(step, name, limit=calls)
        work(step, "second", limit=calls)

    first, _second = body.trigger("a"), body.trigger("b")
    cloud.drain()
    app.runs.retry(first.id, from_step="a")
    cloud.advance("1h")
    assert (work.ran, tickets()) == (["a", "a", "second", "b", "second"], (0, 0))


@pytest.mark.parametrize("undo", [False, True])
@pytest.mark.parametrize("on_conflict", ["queue", "skip", "replace"])
def test_it_waits_for_the_run_that_has_its_key(app, cloud, work, on_conflict, undo, tickets):
    @app.workflow("w", key=lambda _: "k", on_conflict=on_conflict)
    def body(step, name):
        work(step, name, undo=lambda _: work.ran.append("undo"))
        step.sleep("nap", "1h")

    first = body.trigger("a")
    cloud.advance("2h")
    second = body.trigger("b")
    cloud.drain()
    app.runs.retry(first.id, from_step="a", undo=undo)
    cloud.advance("59m")
    assert work.ran == ["a", "b"]
    cloud.advance("2m")
    assert work.ran == ["a", "b", *["undo"] * undo, "a"]
    cloud.advance("1h")
    assert (statuses(app, first, second), tickets()) == (["completed"] * 2, (0, 0))


def test_a_chat_gets_its_own_messages_again_and_no_later_runs(app, cloud, work):
    @app.workflow("chat", on="said", key=lambda _: "k")
    def chat(step, event):
        heard = []
        while event:
            heard.append(work(step, "reply") + event.payload)
            event = step.wait_for_event("next", "said", timeout="10m")
        return heard

    for text, pause in [("1", "1m"), ("2", "1h"), ("3", "1h")]:
        app.emit("said", text)
        cloud.advance(pause)
    later, first = app.runs.list("chat", "completed")
    work.mend()
    app.runs.retry(first.id, from_step="reply")
    cloud.advance("1h")
    assert [run.output for run in app.runs.list("chat", "completed")] == [later.output, ["REPLY1", "REPLY2"]]


@pytest.fixture
def paying(app, work, bank):
    """A child that charges after a nap, and declines if it is asked to."""

    @app.workflow("child")
    def child(step, declines):
        step.sleep("nap", "1h")
        charge = bank.pay(step, 10)
        if declines:
            raise ValueError("declined")
        return charge

    return child


def test_work_that_a_repeating_child_has_undone_is_not_undone_again(app, cloud, repaired, work, bank, paying):
    def body(step, _):
        step.invoke("pay", paying, work(step, "tax") == "TAX", undo=bank.refund)

    run = repaired(body, "tax", after="2h")
    assert (run.status, bank.ledger) == ("failed", [10, -10])
    app.runs.cancel(run.id)
    cloud.drain()
    (event,) = app.events.list("crux.run.cancelled")
    assert bank.ledger == [10, -10]
    assert event.payload["undo"]["uncertain"] == ["undo pay"]


def test_a_child_gets_new_keys_once_a_later_repair_has_undone_the_first(app, cloud, work, bank, paying):
    run = app.workflow("w")(lambda step, _: step.invoke("pay", paying, undo=bank.refund)).trigger()
    cloud.advance("2h")
    for undo in (False, True):
        app.runs.retry(run.id, from_step="pay", undo=undo)
        cloud.drain()
    cloud.advance("2h")
    assert (app.runs.get(run.id).status, bank.ledger) == ("completed", [10, -10, 10])


def test_a_child_that_a_retry_starts_anew_still_has_the_first_ones_keys(app, cloud, work, bank, paying):
    def check():
        if outages:
            raise NonRetryableError(outages.pop())

    def checking(step):
        step.sleep("nap", "1m")
        step.run("check", check)

    @app.workflow("w")
    def body(step, _):
        step.all("all", [lambda step: step.invoke("pay", paying), checking], fail_fast=True)

    outages, run = [], body.trigger()
    cloud.advance("2h")
    outages.append("down")
    for options in ({"from_step": "all"}, {}):
        app.runs.retry(run.id, **options)
        cloud.advance("2h")
    assert (app.runs.get(run.id).status, bank.calls, bank.ledger) == ("completed", [10, 10], [10])
