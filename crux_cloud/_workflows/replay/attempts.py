"""Calling a user's function for one attempt of a step or an undo, within the time that it has."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

from crux_cloud._events import acting_as
from crux_cloud._observer import Attempting, during
from crux_cloud._user_code import as_raised, call_attempt, decisive, streaming_to
from crux_cloud._util import RESERVED, call_within, now_millis
from crux_cloud._workflows.lease import abandon_attempts
from crux_cloud._workflows.unwinding import EngineFault

from .branch import Branch
from .commands import Call, Raised, Returned

_SECONDS_TO_CLEAN_UP = 0.25  # For an async function that has been cancelled.


def make_attempt(branch: Branch, call: Call) -> Returned | Raised | None:
    """Call the function, and return how it came out, or None if it outlasted its time."""
    try:
        return _on_its_own_thread(branch, call) if call.has_own_timeout else _on_this_thread(branch, call)
    finally:
        call.stream.close()


def _call(branch: Branch, call: Call, is_late: Callable[[], bool] = lambda: False) -> Returned | Raised:
    """Call the function with its context variables set. Every attempt comes through here, on the function's thread."""
    lease = branch.lease
    middleware = () if lease.run.workflow.startswith(RESERVED) else lease.code.middleware

    def is_fault(error: BaseException) -> bool:
        return branch.store.is_outage(decisive(error))

    try:
        happening = Attempting(lease.run, call.attempt.name, call.attempt.number)
        attempt = streaming_to(call.stream, call.attempt)
        with acting_as(lease.origin), during(happening):
            seconds = call.limit / 1000
            value = call_attempt(call.fn, attempt, middleware, cancel_after=seconds, is_late=is_late, is_fault=is_fault)
            return Returned(value)
    except Exception as error:
        cause = decisive(error)
        if branch.store.is_outage(cause):
            raise EngineFault(cause) from None
        return Raised(error)


def _on_its_own_thread(branch: Branch, call: Call) -> Returned | Raised | None:
    seconds = call.limit / 1000
    began = time.monotonic()
    began_on_the_clock = now_millis()

    def is_late() -> bool:
        # A local cloud's clock moves apart from real time, and a timeout applies by either.
        return time.monotonic() - began >= seconds or now_millis() - began_on_the_clock > call.limit

    endings = call_within(seconds + _SECONDS_TO_CLEAN_UP, partial(_call, branch, call, is_late))
    return endings[0] if endings and not is_late() else None


def _on_this_thread(branch: Branch, call: Call) -> Returned | Raised | None:
    lease = branch.lease
    began = time.monotonic()
    had_time_left = lease.time.left() > 0
    invocation_ends = now_millis() + lease.time.left()
    with lease.overrun.watching(
        call.limit, lambda: branch.in_order(call.timed_out()), partial(abandon_attempts, lease)
    ):
        ending = _call(branch, call)
    was_cancelled = isinstance(ending, Raised) and isinstance(as_raised(ending.error), TimeoutError)
    if was_cancelled and time.monotonic() - began >= call.limit / 1000:
        return None
    # Only a local cloud lets it get so far. If the run has been taken over, the whole worker had stood still.
    lambda_would_have_stopped_it = had_time_left and now_millis() > invocation_ends and lease.is_still_valid()
    return None if lambda_would_have_stopped_it else ending
