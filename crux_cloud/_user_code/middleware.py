"""Calling a function inside the app's middleware, all on the caller's thread and in its context."""

from __future__ import annotations

import inspect
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from crux_cloud._errors import ConfigError
from crux_cloud._types import Attempt

from .raised import INVALID_MIDDLEWARE, STOPS, Interruption, MiddlewareError, contained

if TYPE_CHECKING:
    from .loop_guest import LoopGuest


class _Outcome(NamedTuple):
    """Errors are passed on as values, so that none becomes the context of another that it didn't cause."""

    value: Any = None
    error: BaseException | None = None


_ENDED = object()


class Surrounded:
    """One attempt. Async code is cancelled after `cancel_after` seconds, except for cleanup that begins later."""

    def __init__(
        self,
        attempt: Attempt,
        cancel_after: float | None,
        is_late: Callable[[], bool],
        is_fault: Callable[[BaseException], bool],
    ) -> None:
        self._attempt = attempt
        self._deadline = None if cancel_after is None else time.monotonic() + cancel_after
        self._is_late = is_late
        self._is_fault = is_fault
        self._guest: LoopGuest | None = None
        self._own: _Outcome | None = None
        """How the function itself has come out."""

    def call(self, middleware: Sequence[Callable[[Attempt], Any]], fn: Callable[[], Any]) -> Any:
        try:
            value, error = self._within(middleware, fn)
        finally:
            if self._guest:
                self._guest.leave()
        if error is None:
            return value
        if _is_a_stop(error) or (self._own and self._own.error is not None):
            raise error
        raise MiddlewareError(error, has_returned=self._own is not None)

    def _within(self, middleware: Sequence[Callable[[Attempt], Any]], fn: Callable[[], Any]) -> _Outcome:
        if not middleware:
            return self._call_function(fn)
        outermost, *others = middleware
        generator, error = _outcome_of(outermost, self._attempt)
        if error is not None:
            return _Outcome(error=error)
        if not (inspect.isgenerator(generator) or inspect.isasyncgen(generator)):
            return _refused(outermost, "gave no generator. Remove any decorator that hides its `yield`.")
        entered = self._resume(generator, None)
        if entered.error is not None:
            return entered
        if entered.value is _ENDED:
            return _refused(outermost, "ended without a `yield`. Yield on every path, or raise to fail the attempt.")
        return self._leave(outermost, generator, self._within(others, fn))

    def _leave(self, middleware: object, generator: Any, inner: _Outcome) -> _Outcome:
        """Take middleware from its `yield` to its end."""
        # The engine's own unwinding is no business of the middleware, which is only closed.
        left = self._resume(generator, GeneratorExit() if isinstance(inner.error, Interruption) else inner.error)
        has_yielded_again = left.error is None and left.value is not _ENDED
        if has_yielded_again:
            self._resume(generator, GeneratorExit())
        if inner.error is not None and (_is_a_stop(inner.error) or self._is_fault(inner.error)):
            return inner
        if has_yielded_again:
            return _refused(middleware, "yielded twice. Yield once, and use retries= for another attempt.", inner.error)
        if left.error is not None:
            return left
        if inner.error is not None:
            problem = (
                f"swallowed a {type(inner.error).__name__}, which leaves no result. End its `except` with `raise`."
            )
            return _refused(middleware, problem, inner.error)
        return inner

    def _call_function(self, fn: Callable[[], Any]) -> _Outcome:
        if self._is_late():  # The next attempt may have begun.
            return _Outcome(error=TimeoutError("The attempt's time was up before its function began."))
        outcome = _outcome_of(fn)
        while inspect.isawaitable(outcome.value):
            outcome = self._await(outcome.value, is_cleanup=False)
        if outcome.error is None and self._is_late():  # Its result won't count, so middleware mustn't commit.
            outcome = _Outcome(error=TimeoutError("The function outlasted its timeout."))
        self._own = outcome
        return outcome

    def _resume(self, generator: Any, error: BaseException | None) -> _Outcome:
        """Run a generator to its next `yield`, raising any `error` in it. The value is `_ENDED` if it has none."""
        if inspect.isgenerator(generator):
            outcome = _outcome_of(_resume_plain, generator, error)
        else:
            outcome = self._await(_resume_async(generator, error), is_cleanup=True)
        is_a_stop_iteration = isinstance(error, StopIteration | StopAsyncIteration)
        if is_a_stop_iteration and type(outcome.error) is RuntimeError and outcome.error.__cause__ is error:
            return _Outcome(error=error)  # Python wraps these as they leave a generator.
        return outcome

    def _await(self, awaitable: Awaitable[Any], *, is_cleanup: bool) -> _Outcome:
        from .loop_guest import LoopGuest  # asyncio would slow the cold start of an app that has no use for it.

        seconds = None if self._deadline is None else self._deadline - time.monotonic()
        if is_cleanup and seconds is not None and seconds <= 0:
            seconds = None
        if self._guest is None or self._guest.has_left:
            self._guest = LoopGuest()
        try:
            return _Outcome(*self._guest.wait(awaitable, seconds))
        except KeyboardInterrupt as error:
            return _Outcome(error=error)


def _resume_plain(generator: Any, error: BaseException | None) -> object:
    try:
        return next(generator) if error is None else generator.throw(error)
    except StopIteration:
        return _ENDED


async def _resume_async(generator: Any, error: BaseException | None) -> object:
    try:
        return await (anext(generator) if error is None else generator.athrow(error))
    except StopAsyncIteration:
        return _ENDED


def _outcome_of(fn: Callable[..., Any], *args: Any) -> _Outcome:
    try:
        return _Outcome(fn(*args))
    except BaseException as error:
        return _Outcome(error=error)


def _is_a_stop(error: BaseException) -> bool:
    return isinstance(contained(error), STOPS)


def _refused(middleware: object, problem: str, cause: BaseException | None = None) -> _Outcome:
    name = getattr(middleware, "__name__", type(middleware).__name__)
    refusal = ConfigError(f"The middleware {name!r} {problem}", code=INVALID_MIDDLEWARE)
    refusal.__cause__ = cause
    return _Outcome(error=refusal)
