"""Meeting a primitive's needs, on the thread that asks."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

from crux_cloud._errors import CruxError
from crux_cloud._events import acting_as
from crux_cloud._observer import Attempting, during
from crux_cloud._store import INLINE_BYTES, RefusedError, StepRecord, Write
from crux_cloud._user_code import attempting, call_step, decisive
from crux_cloud._util import call_within, now_millis, side_by_side
from crux_cloud._workflows.journal import save_step
from crux_cloud._workflows.unwinding import EngineFault

from .branch import Branch
from .commands import Begin, Call, Command, Defer, Follow, Pause, Plan, Raised, Returned, Save, StoreValue, StoreWork

T = TypeVar("T")

# Past this much, results go to S3 even if small, so that no journal outgrows a worker's memory.
_INLINE_PER_RUN = 16 * 1024 * 1024
_ALWAYS_INLINE = 1024
_SECONDS_TO_CLEAN_UP = 0.25  # For an async function that has been cancelled.


def drive(branch: Branch, plan: Plan[T | Raised]) -> T:
    with branch:
        ending = run_commands(branch, plan)
    result: T = result_of(cast(Returned, ending))
    return result


def run_commands(
    branch: Branch, plan: Plan[Any], command: Command | None = None, until: Callable[[Command], bool] = lambda _: False
) -> Returned | Command:
    """Go on from `need`, or from the start, to the plan's end or to the first need for which `until` is true."""
    try:
        if command is None:
            command = next(plan)
        while not until(command):
            try:
                answer = _meet(branch, command)
            except (CruxError, RefusedError) as error:
                command = plan.throw(error)
            else:
                command = plan.send(answer)
    except StopIteration as end:
        return Returned(end.value)
    return command


def result_of(ending: Returned | Raised) -> Any:
    """A user's exception is raised only here, outside the branch, so that it can't pass for a fault of the engine's."""
    result = ending.value if isinstance(ending, Returned) else ending
    if isinstance(result, Raised):
        raise result.error
    return result


def _meet(branch: Branch, command: Command) -> Any:
    match command:
        case StoreWork(work):
            return work()
        case Begin(has_effects, may_take):
            return branch.begin(has_effects=has_effects, may_take=may_take)
        case Save(record, along):
            return save_now(branch, branch.in_order(record), along)
        case Defer(record, along):
            return branch.lease.defer(record, along)
        case StoreValue(text):
            is_full = branch.lease.journal.inline_bytes > _INLINE_PER_RUN
            return branch.store.values.keep(text, branch.lease.run.id, _ALWAYS_INLINE if is_full else INLINE_BYTES)
        case Call(has_own_timeout=True):
            return _call_on_a_thread(branch, command)
        case Call():
            return _call_here(branch, command)
        case Follow(branches, limit):
            return side_by_side(lambda follow: follow(), branches, 1 if branch.lease.goes_alone else limit)
        case Pause(record, until_woken):
            branch.suspend(record, until_woken=until_woken)


def save_now(branch: Branch, record: StepRecord, along: Sequence[Write] = ()) -> StepRecord:
    store = branch.store
    write = save_step(store, record)
    try:
        store.commit(write, *along)
    except RefusedError as refusal:
        stored = branch.adopt(record, refusal.found(write, StepRecord))
        if stored.result != record.result:
            store.values.discard(record.result)
        return stored
    return branch.adopt(record, record)


def _call(branch: Branch, call: Call) -> Returned | Raised:
    try:
        happening = Attempting(branch.lease.run, call.step, call.attempt.number)
        with acting_as(branch.lease.origin), attempting(call.attempt), during(happening):
            return Returned(call_step(call.fn, cancel_after=call.limit / 1000))
    except Exception as error:
        if branch.store.is_outage(cause := decisive(error)):
            raise EngineFault(cause) from None
        return Raised(error)


def _call_on_a_thread(branch: Branch, call: Call) -> Returned | Raised | None:
    seconds, began, began_on_the_clock = call.limit / 1000, time.monotonic(), now_millis()
    endings = call_within(seconds + _SECONDS_TO_CLEAN_UP, partial(_call, branch, call))
    # A local cloud's clock moves apart from real time, and a timeout holds by either.
    was_in_time = time.monotonic() - began < seconds and now_millis() - began_on_the_clock <= call.limit
    return endings[0] if endings and was_in_time else None


def _call_here(branch: Branch, call: Call) -> Returned | Raised | None:
    lease, began = branch.lease, time.monotonic()
    had_time_left = lease.time_left() > 0
    invocation_ends = now_millis() + lease.time_left()
    with lease.overrun.watching(call.limit, lambda: branch.in_order(call.timed_out())):
        ending = _call(branch, call)
    was_cancelled = isinstance(ending, Raised) and isinstance(ending.error, TimeoutError)
    if was_cancelled and time.monotonic() - began >= call.limit / 1000:
        return None
    # Only a local cloud lets it get so far. If the run has been taken over, the whole worker had stood still.
    lambda_would_have_stopped_it = had_time_left and now_millis() > invocation_ends and lease.is_still_valid()
    return None if lambda_would_have_stopped_it else ending
