"""`step.log` and `step.progress`."""

import logging
from functools import partial

import pytest

from tests.support import Crash, crash, dynamodb


@pytest.mark.parametrize("extra", [None, {}, {"order": 7}])
def test_the_log_takes_what_logging_takes(app, cloud, caplog, extra):
    @app.workflow("w")
    def body(step, _):
        step.log.warning("x %s", 1, extra=extra, exc_info=None, stack_info=False, stacklevel=1)

    run = body.trigger()
    cloud.drain()
    (record,) = (each for each in caplog.records if each.name == "crux_cloud.run")
    assert (record.getMessage(), record.run_id, record.funcName) == ("x 1", run.id, "body")
    assert getattr(record, "order", None) == (extra or {}).get("order")
    assert app.runs.get(run.id).status == "completed"


@pytest.mark.parametrize(
    "body",
    [
        lambda step, _: step.run("import", lambda: step.progress(1)),
        lambda step, _: step.run("import", lambda: step.progress(1), timeout="1m"),
        lambda step, _: step.all("import", [lambda _: step.progress(1)]),
    ],
)
def test_progress_inside_a_step_names_the_call_the_step_and_the_remedy(app, cloud, body):
    run = app.workflow("w")(body).trigger()
    cloud.drain()
    error = app.runs.get(run.id).error
    assert (error.code, error.step) == ("nested_step", "import")
    assert "step.progress was called inside step 'import'" in error.message
    assert "Split the work into several steps" in error.message


@pytest.mark.parametrize("is_awaited", [True, False])
def test_and_in_an_async_workflow(app, cloud, is_awaited):
    @app.workflow("w")
    async def body(step, _):
        async def awaiting():
            await step.progress(1)

        def calling():
            step.progress(1)

        await step.run("import", awaiting if is_awaited else calling)

    run = body.trigger()
    cloud.drain()
    error = app.runs.get(run.id).error
    assert (error.code, "step.progress was called inside a step" in error.message) == ("nested_step", True)


def test_progress_between_the_steps_of_an_async_workflow_is_published(app, cloud):
    @app.workflow("w")
    async def body(step, _):
        await step.progress(await step.run("count", lambda: 7))

    run = body.trigger()
    cloud.drain()
    assert (app.runs.get(run.id).status, app.runs.get(run.id).progress) == ("completed", 7)


def test_no_step_and_no_log_line_repeats(app, cloud, caplog):
    caplog.set_level(logging.INFO, "crux_cloud.run")
    calls = []

    @app.workflow("w")
    def body(step, _):
        def branch(minutes, step):
            step.log.info("before %s", minutes)
            step.wait_for_event("wait", "e", match={"minutes": minutes}, timeout=f"{minutes}m")
            step.log.info("after %s", minutes)

        step.log.info("start")
        for n in range(30):
            step.run(f"step-{n}", lambda n=n: calls.append(n) or "x" * 50_000)
            step.log.info("step %s", n)
        step.sleep("nap", "1m")
        step.log.info("slept")
        step.all("all", [partial(branch, minutes) for minutes in (1, 2, 3)], limit=1)
        step.log.info("joined")
        step.sleep("last", "1m")

    run = body.trigger()
    cloud.drain()
    cloud.deploy(app)  # A cold worker must page through the journal.
    cloud.advance("210s")
    app.emit("e", {"minutes": 3})
    cloud.advance("1h")

    records = [record for record in caplog.records if record.name == "crux_cloud.run"]
    assert [record.getMessage() for record in records] == [
        "start",
        *(f"step {n}" for n in range(30)),
        "slept",
        *(f"{when} {minutes}" for when in ("before", "after") for minutes in (1, 2, 3)),
        "joined",
    ]
    assert (calls, {record.run_id for record in records}) == (list(range(30)), {run.id})


def test_progress_is_set_once_and_read_without_the_journal(app, cloud):
    @app.workflow("w")
    def body(step, _):
        for n in range(3):
            step.progress({"done": n})
            step.sleep("nap", 5)

    run = body.trigger()
    with cloud.record() as requests:
        cloud.advance("12s")
    assert sum(":new_progress" in str(request.params) for request in requests) == 3
    with cloud.record() as requests:
        brief = app.runs.get(run.id, steps=False)
    assert (brief.progress, brief.steps, len(dynamodb(requests))) == ({"done": 2}, [], 1)


def test_progress_outlives_a_worker_that_dies_before_it(app, cloud):
    run = app.workflow("w")(
        lambda step, _: [step.run("a", int), step.progress("half"), step.sleep("nap", "1d")]
    ).trigger()

    def die_at_the_progress(request, send):
        return crash() if ":new_progress" in str(request.params) else send()

    with cloud.intercept(die_at_the_progress), pytest.raises(Crash):
        cloud.drain()
    cloud.advance("1h")
    assert app.runs.get(run.id).progress == "half"
