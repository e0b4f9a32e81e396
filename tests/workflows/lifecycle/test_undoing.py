"""What a failure does about children, `step.undo`, and how an undo runs."""

import asyncio
from contextvars import ContextVar
from datetime import timedelta
from itertools import pairwise

import pytest

from crux_cloud import NonRetryableError, RunError, StepError
from tests.support import drain, relay, work

NOTHING = {"failed": [], "uncertain": [], "pending": [], "kept": []}


@pytest.fixture
def log():
    return []


@pytest.fixture
def told(app):
    """By workflow, the `undo` of its last end."""
    told = {}
    app.subscriber("ends", on="crux.run.*")(
        lambda event: told.update({event.payload["workflow"]: event.payload["undo"]})
    )
    return told


@pytest.fixture
def do(log):
    return lambda step, name: step.run(name, lambda: log.append(name) or name, undo=lambda it: log.append(f"undo {it}"))


def decline(*_):
    raise NonRetryableError("declined")


def test_the_event_always_has_the_lists(app, cloud, told):
    app.workflow("w")(decline).trigger()
    cloud.drain()
    assert told == {"w": NOTHING}


def test_a_failure_cancels_live_children_and_a_retry_starts_them_anew(app, cloud, log):
    ship = app.workflow("ship")(lambda step, _: [step.sleep("packing", "1d"), step.run("ship", log.append, "shipped")])
    errors = [ValueError("no stock")]

    @app.workflow("w")
    async def body(step, _):
        async def check():
            await step.sleep("nap", "1h")
            for error in errors:
                raise error

        await asyncio.gather(step.invoke("ship", ship), check())
        return "done"

    run = body.trigger()
    cloud.advance("2d")
    (child,) = app.runs.list("ship")
    assert (app.runs.get(run.id).status, child.status, log) == ("failed", "cancelled", [])
    assert (child.error.message, app.runs.cancel(run.id)) == (f"Its parent, run {run.id}, failed.", 0)

    errors.clear()
    app.runs.retry(run.id)
    cloud.advance("2d")
    assert (app.runs.wait(run.id), log) == ("done", ["shipped"])


def test_a_completed_child_is_undone_or_else_named(app, cloud, log, told, do):
    pay = app.workflow("pay")(lambda step, name: do(step, name))
    through = app.workflow("through")(lambda step, name: step.invoke("pay", pay, name))
    twice = app.workflow("twice")(lambda step, name: name and [do(step, name), step.continue_as_new()])
    idle = app.workflow("idle")(lambda step, _: None)

    @app.workflow("w")
    def body(step, _):
        do(step, "first")
        step.invoke("undone", pay, "a", undo=lambda output: log.append(f"refund {output}"))
        for name, child in {"direct": pay, "deep": through, "continued": twice, "harmless": idle}.items():
            step.invoke(name, child, name)
        do(step, "last")
        decline()

    body.trigger()
    cloud.drain()
    assert log[6:] == ["undo last", "refund a", "undo first"]
    assert told == {"w": NOTHING | {"kept": ["direct", "deep", "continued"]}}


@pytest.mark.parametrize("has_undo", [True, False])
def test_so_is_one_that_completes_just_before_the_cancel(app, cloud, log, told, do, has_undo):
    pay = app.workflow("pay")(lambda step, _: do(step, "charge"))
    undo = (lambda output: log.append(f"refund {output}")) if has_undo else None
    run = app.workflow("w")(lambda step, _: step.invoke("pay", pay, undo=undo)).trigger()
    for _ in ("the parent", "the child"):
        relay(cloud)
        work(cloud)
    assert log == ["charge"]
    assert app.runs.cancel(run.id) == 1
    cloud.drain()
    assert (log[1:], told["w"]["kept"]) == ((["refund charge"], []) if has_undo else ([], ["pay"]))


def test_and_one_that_completes_as_its_branch_loses(app, cloud, log, do):
    pay = app.workflow("pay")(lambda step, _: [step.wait_for_event("go", "go"), do(step, "charge")][1])

    @app.workflow("w")
    def body(step, _):
        paying = lambda step: step.invoke("pay", pay, undo=lambda output: log.append(f"refund {output}"))  # noqa: E731
        step.all("both", [paying, lambda step: decline(step.wait_for_event("stop", "stop"))], fail_fast=True)

    body.trigger()
    cloud.drain()
    app.emit("go")
    relay(cloud)
    of_the_child = cloud.take_messages()
    app.emit("stop")
    relay(cloud)
    with cloud.intercept(lambda request, send: _after_the_winner(cloud, of_the_child, request, send)):
        drain(cloud)
    assert log == ["charge", "refund charge"]


def _after_the_winner(cloud, messages, request, send):
    reply = send()
    if messages and "winner" in request.params.get("Item", {}):
        cloud.invoke("worker", {"Records": [messages.pop()]})
    return reply


def test_an_undo_has_its_steps_context_and_limit(app, cloud, log):
    tenant = ContextVar("tenant", default="nobody")
    rate = app.limit("bank", rate="1/1h").per(lambda bank, _amount: bank)

    def refund(_payment):
        log.append((tenant.get(), cloud.now))

    @app.workflow("w")
    def body(step, _):
        for name in ("acme", "globex"):
            tenant.set(name)
            step.run("charge", lambda *_: refund(None), "bank-1", 5, undo=refund, limit=rate)
        tenant.set("other")
        decline()

    body.trigger()
    cloud.advance("4h")
    assert [name for name, _ in log] == ["acme", "globex", "globex", "acme"]
    assert all(later - earlier >= timedelta(minutes=59) for (_, earlier), (_, later) in pairwise(log))


def test_an_undo_with_a_limit_of_its_own_keeps_to_that(app, cloud, log):
    refund = app.step(name="refund", limit=app.limit("refunds", rate="10/s"))(log.append)
    rate = app.limit("bank", rate="1/1d")
    app.workflow("w")(lambda step, _: decline(step.run("charge", str, "paid", undo=refund, limit=rate))).trigger()
    cloud.advance("1m")
    assert log == ["paid"]


def test_a_step_that_timed_out_and_waits_for_its_next_attempt_is_uncertain(app, cloud, told):
    @app.workflow("w")
    def body(step, _):
        step.run("charge", cloud.skip, "2s", timeout="1s", undo=print, retries=5)

    run = body.trigger()
    relay(cloud)
    work(cloud)
    app.runs.cancel(run.id)
    cloud.drain()
    assert (told["w"]["uncertain"], app.runs.get(run.id).steps[0].status) == (["charge"], "uncertain")


def test_a_body_undoes_what_it_has_done_and_goes_on(app, cloud, log, do):
    @app.workflow("w")
    def body(step, _):
        do(step, "a")
        step.race(
            "race",
            {
                "slow": lambda step: [do(step, "b"), step.sleep("long", "1d")],
                "quick": lambda step: step.sleep("short", 5),
            },
        )
        step.sleep("nap", 5)
        try:
            step.run("charge", decline)
        except StepError:
            step.undo("clean up")
        do(step, "c")
        step.sleep("later", "1h")

    run = body.trigger()
    cloud.advance("1m")
    assert log == ["a", "b", "undo b", "undo a", "c"]
    assert [step.name for step in app.runs.get(run.id).steps][-5:] == ["clean up", "undo b", "undo a", "c", "later"]
    app.runs.cancel(run.id)
    cloud.drain()
    assert log[5:] == ["undo c"]


def test_a_branch_undoes_only_its_own_steps(app, cloud, log, do):
    @app.workflow("w")
    async def body(step, _):
        async def repent(step):
            await asyncio.gather(do(step, "mine"), step.sleep("nap", 5))
            await asyncio.gather(step.undo("clean up"), step.emit("tell", "declined"))

        await do(step, "before")
        await step.all("both", [repent, lambda step: do(step, "other")], limit=1)
        return "declined"

    run = body.trigger()
    cloud.advance("1m")
    assert (app.runs.wait(run.id), log) == ("declined", ["before", "mine", "other", "undo mine"])


def test_an_undo_that_fails_is_raised_after_the_others_and_can_be_retried(app, cloud, log, told, do):
    refunds = [decline]

    @app.workflow("w")
    def body(step, _):
        do(step, "a")
        step.run("charge", str, "paid", undo=lambda payment: refunds[0](payment))
        step.undo("clean up")
        return "declined"

    run = body.trigger()
    cloud.drain()
    assert (log, told["w"]) == (["a", "undo a"], NOTHING | {"failed": ["undo charge"]})
    with pytest.raises(RunError, match="undo charge"):
        app.runs.wait(run.id)

    refunds[0] = log.append
    app.runs.retry(run.id)
    cloud.drain()
    assert (app.runs.wait(run.id), log) == ("declined", ["a", "undo a", "paid"])


def test_an_undo_whose_branch_loses_gives_up_its_turn(app, cloud, log):
    bank = app.limit("bank", rate="1/1h")

    def repent(step):
        step.run("charge", str, "paid", undo=log.append, limit=bank)
        step.undo("clean up")

    @app.workflow("w")
    def body(step, _):
        step.race("race", {"repent": repent, "patience": lambda step: step.sleep("nap", 5)})
        step.run("other", log.append, "other", limit=bank)
        step.sleep("later", "1d")

    run = body.trigger()
    cloud.advance("61m")
    assert log == ["other"]
    app.runs.cancel(run.id)
    cloud.advance("1h")
    assert log == ["other", "paid"]


@pytest.mark.parametrize("how", ["fail_fast", "tasks", "erasure"])
def test_runs_that_are_cancelled_together_start_no_step_with_each_others_slot(app, cloud, log, how):
    @app.workflow("child", on="placed", limit=app.limit("one", concurrency=1))
    def child(step, _):
        step.run("start", log.append, "started")
        step.sleep("nap", "1d")

    @app.workflow("w")
    async def body(step, _):
        children = [lambda step, number=number: step.invoke("child", child, number) for number in range(4)]

        async def failing(step):
            decline(await step.sleep("nap", "1m"))

        if how == "tasks":
            tasks = [asyncio.create_task(each(step)) for each in children]
            await step.sleep("nap", "1m")
            return len(tasks)
        return await step.all("all", [*children, failing], fail_fast=True, limit=1)

    def with_prompt_workers(request, send):
        reply = send()
        if request.operation in ("UpdateItem", "TransactWriteItems") and not is_draining:
            is_draining.append(True)
            drain(cloud)
            is_draining.clear()
        return reply

    if how == "erasure":
        for _ in range(4):
            app.emit("placed", {"who": "Ada"})
    else:
        body.trigger()
    cloud.advance("30s")
    is_draining = []
    if how == "erasure":
        app.erase("placed", match={"who": "Ada"}, cancel=True)
    with cloud.intercept(with_prompt_workers):
        cloud.advance("10m")
    assert (len(log), {run.status for run in app.runs.list("child")}) == (1, {"cancelled"})
