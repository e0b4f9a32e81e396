"""Whatever comes out of a user's function is that function's failure, and is named as it was raised."""

import asyncio
import json
import logging
import sys
from dataclasses import dataclass
from datetime import timedelta
from types import SimpleNamespace
from typing import Annotated

import pytest
from botocore.httpsession import URLLib3Session
from pydantic import AfterValidator

from crux_cloud import App, Client, NonRetryableError, RetryAfterError, StoreError
from crux_cloud.lambdas.api import ApiHandler
from tests.support import Crash, crash, failing


@dataclass(frozen=True)
class Declined(Exception):
    reason: str


@dataclass(frozen=True)
class Coded(NonRetryableError):
    code: int


class Empty(Exception):
    def __len__(self):
        return 0


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


class Panic(BaseException):
    pass


def raising(error):
    def fn(*_):
        raise error

    return fn


def raising_async(error):
    async def fn(*_):
        raise error

    return fn


def await_a_cancelled_task(*_):
    async def main():
        task = asyncio.create_task(asyncio.sleep(60))
        task.cancel()
        await task

    asyncio.run(main())


def emit_to_a_stack_that_is_down(*_):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(URLLib3Session, "send", lambda *_: SimpleNamespace(status_code=503))
        Client(url="http://127.0.0.1:1").emit("e")


def in_a_task_group(*errors):
    async def fn(*_):
        async with asyncio.TaskGroup() as group:
            for error in errors:
                group.create_task(raising_async(error)())

    return fn


PLAIN = [
    ("CancelledError", await_a_cancelled_task),
    ("SystemExit", lambda *_: sys.exit(1)),
    ("GeneratorExit", raising(GeneratorExit())),
    ("Panic", raising(Panic())),
    ("Panic", raising(BaseExceptionGroup("group", [Panic()]))),
    ("StopIteration", raising(StopIteration())),
    ("Declined", raising(Declined("no funds"))),
    ("Coded", raising(Coded(402))),
    ("Empty", raising(Empty())),
    ("Unprintable", raising(Unprintable())),
    ("StoreError", raising(StoreError("Another store is down."))),
    ("SignalError", emit_to_a_stack_that_is_down),
]
ASYNC = [
    ("CancelledError", raising_async(asyncio.CancelledError())),
    ("Declined", raising_async(Declined("no funds"))),
    ("Empty", raising_async(Empty())),
    ("ValueError", in_a_task_group(ValueError())),
]
any_function = pytest.mark.parametrize(("name", "fn"), PLAIN + ASYNC)


def finished(app, cloud, body, **options):
    run = app.workflow(f"w{len(list(app.runs.list()))}", **options)(body).trigger()
    cloud.advance("1h")
    return app.runs.get(run.id)


@any_function
def test_a_step_fails_its_one_attempt(app, cloud, name, fn):
    calls = []
    run = finished(app, cloud, lambda step, _: step.run("s", lambda: calls.append(1) or fn()), retries=0)
    assert (run.status, run.error.step, run.error.cause_type, calls) == ("failed", "s", name, [1])


@pytest.mark.parametrize(("name", "fn"), PLAIN)
def test_a_body_or_a_branch_fails_its_run_at_once(app, cloud, name, fn):
    for body in (fn, lambda step, _: step.all("all", [fn, fn])):
        run = finished(app, cloud, body)
        assert (run.status, run.error.cause_type, run.finished_at) == ("failed", name, run.created_at)
        assert isinstance(run.error.code, str)


@any_function
def test_a_key_a_cancel_on_or_a_predicate_fails_its_run(app, cloud, name, fn):
    for option in ("key", "cancel_on"):
        assert finished(app, cloud, lambda step, _: None, **{option: fn}).error.cause_type == name
    view = app.signal("e").when(fn)
    app.workflow("triggered", on=view)(lambda step, _: None)
    waiting = finished(app, cloud, lambda step, _: step.wait_for_event("w", view))
    (triggered,) = app.emit("e").run_ids
    cloud.drain()
    for run in map(app.runs.get, (triggered, waiting.id)):
        assert (run.error.code, f"raised {name}" in run.error.message) == ("predicate_failed", True)


@any_function
def test_a_callback_a_subscriber_or_a_source_harms_only_itself(app, cloud, name, fn):
    heard = []
    app.on("e", fn)
    app.on("e", heard.append)
    app.subscriber("s", on="e")(fn)
    app.source("hook.**")(fn)
    app.webhook("hook", scheme="github", secret_parameter="/webhooks/hook")

    app.emit("e")
    cloud.advance("25m")
    assert (len(heard), len(cloud.dead_letters)) == (1, 1)
    assert cloud.invoke("ingest", {"name": "hook.direct"})["error"] == name
    assert cloud.webhook("hook", {}, type="push").status_code == 503


@pytest.mark.parametrize(
    ("fn", "attempts", "cause"),
    [
        (in_a_task_group(NonRetryableError("no such card")), 1, "NonRetryableError: no such card"),
        (in_a_task_group(ValueError("first"), NonRetryableError("final")), 1, "NonRetryableError: final"),
        (in_a_task_group(ExceptionGroup("inner", [ValueError("deep")])), 3, "ValueError: deep"),
        (raising(Declined(reason="no funds")), 3, "Declined: Declined(reason='no funds')"),
    ],
)
def test_the_exception_that_decides_is_the_one_reported(app, cloud, fn, attempts, cause):
    error = finished(app, cloud, lambda step, _: step.run("s", fn)).error
    assert (error.attempts, error.message.split(": ", 1)[1]) == (attempts, cause)


def test_a_group_is_retried_after_the_longest_delay_that_it_asks_for(app, cloud):
    fn, tries = in_a_task_group(RetryAfterError("5m"), ValueError(), RetryAfterError("20m")), []
    app.subscriber("s", on="e")(lambda event: tries.append(cloud.now) or fn())
    app.emit("e")
    run = finished(app, cloud, lambda step, _: step.run("s", fn), retries=1)
    assert run.finished_at - run.created_at == tries[1] - tries[0] == timedelta(minutes=20)
    assert "ValueError" in run.error.traceback


def throttling(cloud, table):
    def throttle(request, send):
        is_hit = table in json.dumps(request.params) and "shapes#probe" in json.dumps(request.params)
        return request.fail("ThrottlingException") if is_hit else send()

    return cloud.intercept(throttle)


def test_only_this_engines_own_store_is_exempt_from_retries(app, cloud):
    async def own_in_a_group():
        async with asyncio.TaskGroup() as group:
            group.create_task(asyncio.to_thread(app.emit, "probe"))

    other = App("other", table="rows")
    view = app.signal("e").when(lambda _: list(app.events.list("probe")) or True)
    bodies = {
        "other": lambda step, _: step.run("s", other.emit, "probe"),
        "own": lambda step, _: step.run("s", app.emit, "probe"),
        "grouped": lambda step, _: step.run("s", own_in_a_group),
        "judging": lambda step, _: step.wait_for_event("w", view),
        "reading": lambda step, _: step.all("all", [lambda step: len(list(app.events.list("probe")))]),
    }
    runs = [app.workflow(name, retries=0)(body).trigger() for name, body in bodies.items()]
    app.emit("e")
    with throttling(cloud, cloud.table_name), throttling(cloud, "rows"):
        cloud.advance("1m")
    cloud.advance("1h")
    assert [app.runs.get(run.id).status for run in runs] == ["failed", *["completed"] * 4]


def test_ctrl_c_and_an_interceptor_that_ends_the_process_still_stop_the_worker(app, cloud):
    app.workflow("stopped")(lambda step, _: step.run("s", raising(KeyboardInterrupt()))).trigger()
    with pytest.raises(KeyboardInterrupt):
        cloud.drain()
    run = app.workflow("crashed", retries=0)(lambda step, _: step.run("s", app.emit, "e")).trigger()
    with failing(cloud, "TransactWriteItems", crash), pytest.raises(Crash):
        cloud.drain()
    assert app.runs.get(run.id).steps == []


def test_a_deployed_function_logs_no_message_of_a_callbacks_exception(app, cloud, monkeypatch):
    logger, lines = logging.getLogger("crux_cloud"), []
    for name in ("handlers", "level", "propagate"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    ApiHandler(app)
    (handler,) = logger.handlers
    monkeypatch.setattr(handler, "emit", lambda record: lines.append(handler.format(record)))

    app.on("e", lambda event: int(event.payload))
    app.emit("e", "card-4242")
    (line,) = lines
    assert (json.loads(line)["error"], "card-4242" in line) == ("ValueError", False)


def test_a_validator_is_a_users_function_too(app, cloud):
    leaving = Annotated[int, AfterValidator(lambda _: sys.exit())]
    error = finished(app, cloud, lambda step, _: step.run("s", int, returns=leaving)).error
    assert (error.step, "raised SystemExit" in error.message) == ("s", True)


def test_an_errors_own_resource_attribute_is_nothing_to_the_engine(app, cloud):
    class Gone(NonRetryableError):
        resource = ("any", ["value"])

    def fetch():
        raise Gone("gone")

    run = app.workflow("w")(lambda step, _: step.run("fetch", fetch)).trigger()
    cloud.drain()
    assert app.runs.get(run.id).error.cause_type == "Gone"


def test_a_refusal_by_the_engines_own_table_is_no_branchs_failure(app, cloud):
    body = app.workflow("w")(lambda step, _: step.all("a", [lambda _: app.runs.get("0" * 32)], return_exceptions=True))
    run = body.trigger()

    def deny(request, send):
        if request.operation == "GetItem" and "0" * 32 in str(request.params):
            return request.fail("AccessDeniedException")
        return send()

    with cloud.intercept(deny), pytest.raises(StoreError):
        cloud.drain()
    cloud.advance("1m")
    assert app.runs.wait(run.id) == [None]
