"""Every function that a user hands over is checked and called here.

A call gets a copy of the caller's context variables, so what it sets reaches neither a later call nor a later replay.
Whatever it raises comes out as an `Exception`, unless it was stopped from outside.
"""

from __future__ import annotations

import contextvars
import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, TypeVar

from crux_cloud._errors import ConfigError
from crux_cloud._types import Attempt
from crux_cloud._util import await_before_call_ends, await_on_event_loop, call_within, is_on_event_loop

from .attempts import attempting
from .raised import INVALID_MIDDLEWARE, STOPS, contained

Result = TypeVar("Result")
Middleware = Callable[[Attempt], Iterator[object] | AsyncIterator[object]]
Mocks = Callable[[str, Callable[..., Any], bool], Callable[..., Any]]

_SECONDS_TO_TRY = 1
_NO_YIELD = "must not be a generator, whose code would never run. Use `return` in place of `yield`."
_NO_ASYNC = "must be a plain function here, not `async def`. Only a workflow that is itself `async def` can await."
_LOOP_IS_BUSY = "An async function can't be awaited from a plain call in another. Make that call in asyncio.to_thread."

_mocks: Mocks | None = None


def check_function(fn: object, what: str, *, may_be_async: bool = True) -> None:
    """Refuse a function of the wrong kind. A wrapper can hide the kind, so each call checks its result too."""
    if not callable(fn):
        raise ConfigError(f"{what} must be a function, not {type(fn).__name__}.")
    if _is_generator_function(fn):
        raise ConfigError(f"{what} {_NO_YIELD}")
    if not may_be_async and is_async(fn):
        raise ConfigError(f"{what} {_NO_ASYNC}")


def check_middleware(fn: Middleware) -> None:
    if not _is_generator_function(fn):
        raise ConfigError(
            "@app.middleware takes a generator function, plain or async, with no @contextmanager on it. "
            "Put a `yield` where the step's function is to run.",
            code=INVALID_MIDDLEWARE,
        )
    try:
        inspect.signature(fn).bind(None)
    except TypeError:
        raise ConfigError("Middleware must take one argument, the attempt.", code=INVALID_MIDDLEWARE) from None


def _is_generator_function(fn: object) -> bool:
    forms = (fn, type(fn).__call__)
    return any(inspect.isgeneratorfunction(form) or inspect.isasyncgenfunction(form) for form in forms)


def call_user(what: str, fn: Callable[..., Any], *args: Any) -> Any:
    """Call a plain or async function that must have done its work when it returns."""
    result = call_step(fn, *args)
    refuse_generator(what, result)
    return result


def call_back(what: str, fn: Callable[[Any], Any], event: object, on_late_error: Callable[[Exception], None]) -> None:
    """Call a callback with an event.

    If an async function emitted the event, an async callback can't run until that function yields the loop. The
    callback then ends before the function's call does, and `on_late_error` is given what the callback raises.
    """

    async def finish(result: Any) -> None:
        while inspect.isawaitable(result):
            result = await result
        refuse_generator(what, result)

    def report(error: BaseException) -> None:
        if not isinstance(error, Exception):
            error = contained(error)
        if not isinstance(error, Exception):  # The callback was stopped from outside.
            raise error
        on_late_error(error)

    def start() -> Any:
        result = fn(event)
        if is_on_event_loop() and inspect.isawaitable(result):
            await_before_call_ends(finish(result), report)
            return None
        return result

    call_user(what, start)


def call_body(what: str, fn: Callable[..., Any], *args: Any) -> Any:
    """Call a function that must run on this thread, as a workflow's body or a branch must to be unwound."""
    result = _isolated(fn, *args)
    if inspect.iscoroutine(result):
        result.close()
    if inspect.isawaitable(result):
        raise ConfigError(f"{what} {_NO_ASYNC}")
    refuse_generator(what, result)
    return result


def call_step(fn: Callable[..., Any], *args: Any, cancel_after: float | None = None) -> Any:
    """Call a plain or async function, and return its result. An async one is cancelled after that many seconds."""
    return _isolated(_call_and_await, cancel_after, fn, *args)


def call_attempt(
    fn: Callable[[], Any],
    attempt: Attempt,
    middleware: Sequence[Middleware],
    *,
    cancel_after: float | None = None,
    is_late: Callable[[], bool] = lambda: False,
    is_fault: Callable[[BaseException], bool] = lambda _: False,
) -> Any:
    """Call a function as that attempt, inside the middleware, of which the first is the outermost.

    Once the attempt `is_late`, middleware sees it as timed out. No middleware can hide an error that `is_fault`.
    """
    with attempting(attempt):
        if not middleware:
            return call_step(fn, cancel_after=cancel_after)
        from .middleware import Surrounded  # An app without middleware needn't import it.

        return call_step(Surrounded(attempt, cancel_after, is_late, is_fault).call, middleware, fn)


def use_mocks(mocks: Mocks | None = None) -> None:
    global _mocks
    _mocks = mocks


def mocked(name: str, fn: Callable[..., Any], *, is_plain_call: bool = False) -> Callable[..., Any]:
    """Return what to call for the step of that name: `fn`, unless a test has put something in its place."""
    return _mocks(name, fn, is_plain_call) if _mocks else fn


def is_async(fn: object) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


def refuse_generator(what: str, result: object) -> None:
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise ConfigError(f"{what} {_NO_YIELD}")


def _call_and_await(cancel_after: float | None, fn: Callable[..., Any], *args: Any) -> Any:
    result = fn(*args)
    while inspect.isawaitable(result):  # An async function may return another's coroutine.
        if is_on_event_loop():
            if inspect.iscoroutine(result):
                result.close()
            raise ConfigError(_LOOP_IS_BUSY)
        result = await_on_event_loop(result, cancel_after)
    return result


def _isolated(fn: Callable[..., Any], *args: Any) -> Any:
    """Call `fn` in a copy of the context, and wrap what it raises if `except Exception` would miss that."""
    try:
        return contextvars.copy_context().run(fn, *args)
    except (Exception, *STOPS):
        raise
    except BaseException as error:
        replacement = contained(error)
        if replacement is error:
            raise
        raise replacement from None


def try_briefly(fn: Callable[[], Result]) -> list[Result]:
    """Call users' code for a caller that mustn't fail or hang because of it.

    Return a list of its one result, or an empty list if it raised or took too long.
    """

    def attempt() -> list[Result]:
        try:
            return [fn()]
        except Exception:
            return []

    if is_on_event_loop():  # An async function on another thread would wait for this one. Here it fails at once.
        return attempt()
    finished = call_within(_SECONDS_TO_TRY, attempt)
    return finished[0] if finished else []
