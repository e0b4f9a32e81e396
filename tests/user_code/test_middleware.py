"""`@app.middleware`: what it surrounds, what it shares with the function, and what it can't get away with."""

import asyncio
import pickle
import threading
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial

import pytest

from crux_cloud import App, Attempt, ConfigError, NonRetryableError, current_attempt
from crux_cloud._util import shared_loop
from tests.support import Crash, failing, kill_worker
from tests.workflows.support import finish

tenant = ContextVar("tenant", default=None)
local = threading.local()
either_kind = pytest.mark.parametrize("kind", ["plain", "async"])


def declare(app, kind, generator):
    """Declare a plain generator as middleware, or else an async one that does the same and really waits."""

    async def awaiting(attempt):
        await asyncio.sleep(0.001)
        inner = generator(attempt)
        resume = partial(next, inner)
        with suppress(StopIteration):
            while True:
                resume()
                try:
                    yield
                    resume = partial(next, inner)
                except BaseException as error:
                    resume = partial(inner.throw, error)
                await asyncio.sleep(0)

    awaiting.__name__ = generator.__name__
    app.middleware(generator if kind == "plain" else awaiting)


def watch(app, kind="plain"):
    """The list of each attempt's name and number, with the type of what was raised at the `yield`."""
    seen = []

    def watching(attempt):
        try:
            yield
        except BaseException as error:
            seen.append((attempt.name, attempt.number, type(error)))
            raise
        seen.append((attempt.name, attempt.number, None))

    declare(app, kind, watching)
    return seen


def fail(error):
    raise error


def look():
    return [tenant.get(), getattr(local, "tenant", None)]


async def look_later():
    before = look()
    await asyncio.sleep(0.002)
    assert look() == before
    return before


def enter_tenant(attempt):
    assert look() == [None, None]
    tenant.set(attempt.tags["tenant"] + attempt.name)  # It is never reset.
    local.tenant = tenant.get()
    try:
        yield
        assert look() == [attempt.tags["tenant"] + attempt.name] * 2
    finally:
        del local.tenant


@either_kind
@pytest.mark.parametrize("fn", [look, look_later, lambda: look_later()], ids=["plain", "async", "hidden async"])
def test_it_shares_its_functions_thread_and_context_and_leaks_neither(app, cloud, kind, fn):
    declare(app, kind, enter_tenant)

    @app.workflow("plain", retries=0)
    def plain(step, _):
        alone = [step.run("1", fn), step.run("2", fn, timeout="1m")]
        together = step.all("all", [lambda step, name=name: step.run(name, fn) for name in "34"])
        return [*alone, *together, look()]

    @app.workflow("async", retries=0)
    async def awaiting(step, _):
        alone = [await step.run("1", fn), await step.run("2", fn, timeout="1m")]
        return [*alone, *await asyncio.gather(step.run("3", fn), step.run("4", fn)), look()]

    runs = {"a": plain.trigger(tags={"tenant": "a"}), "b": awaiting.trigger(tags={"tenant": "b"})}
    cloud.drain()

    for who, run in runs.items():
        assert app.runs.get(run.id).output == [*([who + name] * 2 for name in "1234"), [None, None]]


@pytest.mark.parametrize("debug", [False, True])
def test_async_code_is_one_task_on_the_loop_that_all_steps_share(app, cloud, debug):
    seen = []

    async def note():
        await asyncio.gather(asyncio.sleep(0.001), asyncio.to_thread(look))
        seen.append((asyncio.get_running_loop(), asyncio.current_task()))

    @app.middleware
    async def around(attempt):
        await note()
        yield
        await note()

    async def drain_within_another_task():
        return finish(app, cloud, lambda step, _: step.run("s", note), after=0)

    shared_loop().set_debug(debug)
    try:
        assert asyncio.run(drain_within_another_task()).status == "completed"
    finally:
        shared_loop().set_debug(False)
    assert seen == [(shared_loop(), seen[0][1])] * 3


def test_middleware_that_waits_for_a_pooled_connection_holds_up_no_async_step(app, cloud):
    pool = threading.Lock()

    @app.middleware
    def connected(attempt):
        with pool:
            yield

    run = finish(app, cloud, lambda step, _: step.all("all", [lambda s: s.run("s", asyncio.sleep, 0.005, 1)] * 4))

    assert run.output == [1] * 4


def test_it_sees_each_attempt_and_undo_but_no_replay_or_suspension(app, cloud):
    seen, attempts = watch(app), []
    app.middleware(lambda attempt: (yield attempts.append(attempt)))

    def charge():
        assert current_attempt() is attempts[-1]
        return current_attempt().number > 1 or fail(OSError())

    @app.workflow("order", tags=lambda given: {"tenant": given})
    def order(step, _):
        step.run("charge", charge, undo=lambda _: None)
        step.sleep("nap", "1m")
        step.wait_for_event("never", "never", timeout="1m")
        step.run("ship", fail, NonRetryableError())

    run = order.trigger("acme")
    cloud.advance("1h")

    assert seen == [
        ("charge", 1, OSError),
        ("charge", 2, None),
        ("ship", 1, NonRetryableError),
        ("undo charge", 1, None),
    ]
    assert [(each.run_id, each.workflow, each.tags) for each in attempts] == [(run.id, "order", {"tenant": "acme"})] * 4


def test_an_attempt_is_still_a_tuple_of_three_and_can_be_pickled(app, cloud):
    attempts = []
    run = finish(
        app, cloud, lambda step, _: step.run("s", lambda: attempts.append(current_attempt())), tags=lambda _: {"t": 1}
    )

    number, deadline, key = attempt = pickle.loads(pickle.dumps(attempts[0]))
    assert {attempt} == {Attempt(number, deadline, key)}
    assert (attempt.run_id, attempt.workflow, attempt.name, attempt.tags) == (run.id, "w", "s", {"t": "1"})


def test_the_first_declared_is_the_outermost(app, cloud):
    order = []

    def named(name, _attempt):
        order.append(name)
        yield
        order.append(name.upper())

    app.middleware(partial(named, "a"))
    declare(app, "async", lambda attempt: (yield from named("b", attempt)))
    app.middleware(partial(named, "c"))
    finish(app, cloud, lambda step, _: step.run("s", order.append, "-"))

    assert "".join(order) == "abc-CBA"


@either_kind
@pytest.mark.parametrize(("when", "calls"), [("before", [3]), ("after", [1, 2, 3])])
def test_one_that_raises_is_a_failed_attempt_which_raises_does_not_cover(app, cloud, kind, when, calls):
    called = []

    def shaky(attempt):
        if when == "after" or attempt.number == 3:
            yield
        if attempt.number < 3:
            raise OSError("No connection.")

    declare(app, kind, shaky)
    run = finish(
        app, cloud, lambda step, _: step.run("s", lambda: called.append(current_attempt().number), raises=OSError)
    )

    assert (run.status, run.steps[0].attempts, called) == ("completed", 3, calls)


def test_it_can_turn_the_functions_exception_into_another(app, cloud):
    @app.middleware
    def translate(attempt):
        try:
            yield
        except OSError as error:
            raise NonRetryableError("Gone for good.") from error

    run = finish(app, cloud, lambda step, _: step.run("s", fail, OSError()))

    assert (run.error.cause_type, run.error.attempts) == ("NonRetryableError", 1)


def test_a_step_whose_middleware_fails_afterwards_is_uncertain_and_at_most_once_holds(app, cloud):
    calls = []

    @app.middleware
    def commit(attempt):
        yield
        raise OSError("The commit failed.")

    run = finish(app, cloud, lambda step, _: step.run("s", calls.append, 1, at_most_once=True, retries=3, undo=print))

    assert (run.error.cause_type, calls) == ("OSError", [1])
    assert next(iter(app.events.list("crux.run.failed"))).payload["undo"]["uncertain"] == ["s"]


def swallows(attempt):
    with suppress(Exception):
        yield


def never_yields(attempt):
    yield from ()


def yields_twice(attempt):
    with suppress(Exception):
        yield
    yield


@either_kind
@pytest.mark.parametrize(
    ("middleware", "fn", "problem"),
    [
        (swallows, partial(fail, OSError()), "swallowed"),
        (never_yields, int, "ended without a `yield`"),
        (yields_twice, int, "yielded twice"),
        (yields_twice, partial(fail, OSError()), "yielded twice"),
    ],
)
def test_a_misuse_is_a_bug_that_records_no_result_and_undoes_nothing(app, cloud, kind, middleware, fn, problem):
    outer = watch(app)

    def broken(attempt):
        yield from middleware(attempt) if attempt.name == "second" else [None]

    declare(app, kind, broken)

    def body(step, _):
        step.run("first", int, undo=print)
        step.run("second", fn, raises=Exception)

    run = finish(app, cloud, body)

    assert f"The middleware 'broken' {problem}" in run.error.message
    assert [step.status for step in run.steps] == ["completed", "failed"]
    assert outer == [("first", 1, None), ("second", 1, ConfigError)]


async def coroutine(attempt):
    pass


@pytest.mark.parametrize(
    "given", [print, coroutine, "name", contextmanager(swallows), asynccontextmanager(coroutine), lambda: (yield)]
)
def test_what_is_no_generator_of_an_attempt_is_refused_as_it_is_declared(app, given):
    with pytest.raises(ConfigError, match=r"generator function|one argument") as refusal:
        app.middleware(given)
    assert refusal.value.code == "invalid_middleware"


@pytest.mark.parametrize("error", [StopIteration(), SystemExit(1), asyncio.CancelledError()], ids=repr)
def test_an_unusual_exception_passes_through_as_it_is(app, cloud, error):
    seen = watch(app)

    @app.middleware
    async def inner(attempt):
        yield

    run = finish(app, cloud, lambda step, _: step.run("s", fail, error), retries=0)

    assert (run.error.cause_type, seen) == (type(error).__name__, [("s", 1, type(error))])


@either_kind
@pytest.mark.parametrize("is_async", [False, True])
def test_a_timeout_is_raised_at_the_yield_so_that_nothing_is_committed(app, cloud, kind, is_async):
    seen = watch(app, kind)
    slow, timeout = (partial(asyncio.sleep, 60), 0.2) if is_async else (partial(cloud.skip, "2m"), "1m")

    run = finish(app, cloud, lambda step, _: step.run("s", slow, timeout=timeout), retries=0)

    assert (run.error.cause_type, seen) == ("TimeoutError", [("s", 1, TimeoutError)])


def test_a_function_does_not_begin_once_middleware_has_used_up_its_time(app, cloud):
    calls = []
    app.middleware(lambda attempt: (yield cloud.skip("2m")))

    run = finish(app, cloud, lambda step, _: step.run("s", calls.append, 1, timeout="1m"), retries=0)

    assert (run.error.cause_type, calls) == ("TimeoutError", [])


@pytest.mark.parametrize("seconds", [0, 0.01])
def test_async_middleware_can_set_a_timeout_of_its_own(app, cloud, seconds):
    @app.middleware
    async def hurry(attempt):
        async with asyncio.timeout(seconds):
            yield

    run = finish(app, cloud, lambda step, _: step.run("s", asyncio.sleep, 60), retries=0)

    assert run.error.cause_type == "TimeoutError"


def test_an_async_steps_tasks_and_callbacks_end_inside_it(app, cloud):
    order = []

    @app.middleware
    def around(attempt):
        try:
            yield
        finally:
            order.append("left")

    @app.on("e")
    async def callback(event):
        await asyncio.sleep(0.01)
        order.append("called back")

    async def sibling():
        try:
            await asyncio.sleep(60)
        finally:
            order.append("cancelled")

    async def broken():
        raise OSError

    async def fn():
        app.emit("e")
        await asyncio.gather(sibling(), broken())

    finish(app, cloud, lambda step, _: step.run("s", fn), retries=0)

    assert order == ["cancelled", "called back", "left"]


def test_a_step_function_that_is_called_plainly_is_inside_its_callers_attempt(app, cloud):
    seen = watch(app)

    @app.step
    def inner():
        return [current_attempt().name, current_attempt().tags]

    run = finish(app, cloud, lambda step, _: step.run("outer", lambda: inner()), tags=lambda _: {"tenant": "a"})

    assert (run.output, inner(), seen) == (["outer", {"tenant": "a"}], ["inner", {}], [("outer", 1, None)])


@pytest.mark.parametrize("hides", ["swallows", "replaces"])
def test_a_fault_of_the_engine_is_no_failed_attempt_whatever_middleware_makes_of_it(app, cloud, hides):
    @app.middleware
    def hiding(attempt):
        try:
            yield
        except Exception as error:
            if hides == "replaces":
                raise NonRetryableError from error

    def emit():
        if outages and outages.pop():
            with failing(cloud, "TransactWriteItems", lambda request, _: request.fail("ThrottlingException"), 999):
                app.emit("e")

    outages = [True]
    run = finish(app, cloud, lambda step, _: step.run("s", emit), retries=0)

    assert (run.status, run.steps[0].attempts, outages) == ("completed", 1, [])


@either_kind
def test_it_is_only_closed_when_the_engine_stops_a_step(app, cloud, kind):
    seen = watch(app, kind)

    run = finish(app, cloud, lambda step, _: step.run("s", step.sleep, "nested", 5))
    app.workflow("dies")(lambda step, _: step.run("dies", kill_worker)).trigger()
    with pytest.raises(Crash):
        cloud.drain()

    assert run.status == "failed"
    assert seen == [("s", 1, GeneratorExit), ("dies", 1, GeneratorExit)]


def test_it_can_stream_and_its_failure_resets_the_attempts_chunks(app, cloud):
    @app.middleware
    def announce(attempt):
        attempt.stream("<")
        yield
        attempt.stream(">")
        if attempt.number == 1:
            raise OSError

    async def say():
        current_attempt().stream("hello")

    run = finish(app, cloud, lambda step, _: step.run("s", say))

    updates = [each.value or each.kind for each in app.runs.follow(run.id) if each.kind != "end"]
    assert updates[updates.index("reset") :] == ["reset", "<", "hello", ">"]


@either_kind
def test_a_subscriber_has_the_tags_of_the_run_that_its_event_came_of(app, cloud, kind):
    attempts, heard = [], []

    def remember(attempt):
        attempts.append(attempt)
        tenant.set(attempt.tags.get("tenant"))
        yield

    declare(app, kind, remember)
    app.subscriber("relay", on="first")(lambda event: app.emit("second"))

    @app.subscriber("hear", on="second")
    async def hear(event):
        heard.append(tenant.get())
        if len(heard) == 1:
            raise OSError

    finish(app, cloud, lambda step, _: step.emit("emit", "first"), tags=lambda _: {"tenant": "acme"})
    app.emit("second")
    cloud.drain()

    assert heard == ["acme", "acme", None]
    assert [(each.name, each.number) for each in attempts] == [("relay", 1), ("hear", 1), ("hear", 2), ("hear", 1)]
    assert {(each.run_id, each.workflow) for each in attempts} == {(None, None)}
    assert attempts[1].key == attempts[2].key != attempts[3].key


def test_a_subscribers_error_that_is_swallowed_is_still_delivered_again(app, cloud):
    heard = []
    app.middleware(swallows)
    app.subscriber("hear", on="e")(lambda event: heard.append(1) or len(heard) > 1 or fail(OSError()))

    app.emit("e")
    cloud.advance("1m")

    assert heard == [1, 1]


def test_it_surrounds_a_replayed_delivery_once_and_none_of_the_librarys_steps(app, cloud):
    seen, began = watch(app), cloud.now
    app.subscriber("hear", on="e")(lambda event: None)
    app.emit("e")
    cloud.advance("5m")

    app.events.replay("e", to="hear", since=began)
    cloud.advance("5m")

    assert seen == [("hear", 1, None)] * 2


def test_a_pinned_run_keeps_the_middleware_of_its_build(app, cloud):
    old, newer = watch(app), App("test")
    new = watch(newer)
    run = app.workflow("w")(lambda step, _: [step.run("a", int), step.sleep("nap", 60), step.run("b", int)]).trigger()
    newer.workflow("w")(lambda step, _: step.run("other", int))
    cloud.drain()

    cloud.deploy(newer)
    cloud.advance("5m")

    assert (newer.runs.get(run.id).status, [name for name, *_ in old], new) == ("completed", ["a", "b"], [])
