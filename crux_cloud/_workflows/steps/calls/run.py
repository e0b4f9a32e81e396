"""`step.run`: call a function, record how it went, and retry it with backoff."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any, cast

from crux_cloud._codec import annotation_of
from crux_cloud._errors import ConfigError
from crux_cloud._limits import Blocked
from crux_cloud._store import StepRecord, copy_with
from crux_cloud._types import Attempt
from crux_cloud._user_code import MiddlewareError, decisive, is_invalid_middleware, mocked
from crux_cloud._util import END_OF_TIME, RESERVED, now_millis, observe_id, to_datetime
from crux_cloud._workflows.declaring import Retry, StepOptions
from crux_cloud._workflows.journal import CallDigests, Undo, blame, key_of_attempts, read_exception, read_failure
from crux_cloud._workflows.lease import AttemptStream
from crux_cloud._workflows.replay import (
    Begin,
    Branch,
    Call,
    Pause,
    Plan,
    Raised,
    Returned,
    Save,
    StoreWork,
    reach,
    with_its_key,
)
from crux_cloud._workflows.steps.question import with_a_key_for_its_questions
from crux_cloud._workflows.steps.results import recorded_result, with_its_call

from .lost_attempts import begin_attempt, end_after_lost_attempt
from .outcomes import Changes, after_attempt, interrupted, raised, raised_as_declared, refused_by_its_limits, returned
from .slots import StepSlots, WithArguments, arguments_of


def plan_run(
    branch: Branch,
    name: str,
    fn: Callable[[], Any],
    options: StepOptions,
    default: Retry,
    method: str = "run",
    with_arguments: WithArguments | None = None,
    attempt_key: str | None = None,
) -> Plan[Any]:
    """Make attempts until the step has finished. An undo is such a step too, under another `method`."""
    digests = CallDigests.of_call(fn, branch.replay.fingerprints.of) if method == "run" else None
    call = _StepCall(branch, fn, digests, options, default)
    undo = Undo(options, call.result_type, copy_context(), fn) if options.undo else None
    record = reach(branch, name, method, digests, undo)
    if attempt_key and not record.is_stored and attempt_key != key_of_attempts(record):
        record = copy_with(record, attempt_key=attempt_key)
    standing = branch.standing
    while not record.finished:
        if standing:
            branch.standing = standing.after_working(record)
        if pause := _pause_before_attempt(branch, record):
            yield pause
        yield Begin(has_effects=True, may_take=options.timeout or 0)
        record = with_a_key_for_its_questions(branch, with_its_key(branch, record), fn)
        record = with_its_call(branch, record, digests, undo)
        if options.limit or record.queue_state:
            record = yield from call.attempt_under_limits(record, with_arguments or arguments_of(fn))
        else:
            record = yield from call.attempt(record)
    observe_id(record.after)  # What it emitted comes before what follows, even if this worker's clock is behind.
    branch.standing = standing.after_working(record) if standing else None
    if record.status == "failed" and record.result is not None:
        return (yield from _recorded_exception(branch, record, options))
    return (yield from recorded_result(branch, record, call.result_type))


def _pause_before_attempt(branch: Branch, record: StepRecord) -> Pause | None:
    """Return the pause of a step that waits for a slot, or for the delay before its next attempt."""
    is_due = record.is_due(now_millis())
    if record.status == "waiting":
        may_have_its_slot = is_due or record.position in branch.lease.wakeups
        return None if may_have_its_slot else Pause(record, until_woken=True)
    return None if record.wake_at is None or is_due else Pause(record)


def _result_type(fn: Callable[[], Any], options: StepOptions) -> Any:
    return annotation_of(fn) if options.returns is None else options.returns


def _is_declared(error: Exception, options: StepOptions) -> bool:
    """Tell whether `raises=` covers the error. What middleware raises of its own accord is never the step's answer."""
    is_the_middlewares = isinstance(error, MiddlewareError) or is_invalid_middleware(error)
    return not is_the_middlewares and isinstance(decisive(error), options.raises)


class _StepCall:
    """A step's function with its options. Each of the two public plans makes one attempt at most."""

    def __init__(
        self, branch: Branch, fn: Callable[[], Any], digests: CallDigests | None, options: StepOptions, default: Retry
    ) -> None:
        self.result_type = partial(_result_type, fn, options)
        self._branch = branch
        self._fn = fn
        self._digests = digests
        self._options = options
        self._retry = options.retries or (Retry(attempts=1) if options.at_most_once else default)
        self._stream: AttemptStream | None = None

    def attempt(self, record: StepRecord) -> Plan[StepRecord]:
        """Make an attempt, and return the record that is then stored."""
        outcome = end_after_lost_attempt(self._branch, record, self._options)
        if outcome is None:
            record, is_mine = yield from begin_attempt(self._branch, record, self._options)
            if not is_mine:
                return record
            outcome = yield from self._call(record)
        return (yield from self._save(outcome))

    def attempt_under_limits(self, record: StepRecord, with_arguments: WithArguments) -> Plan[StepRecord]:
        """Get the step's slots and make an attempt, or else record where it waits. Returns the stored record."""
        slots = StepSlots(self._branch, record)
        if outcome := end_after_lost_attempt(self._branch, record, self._options):
            return (yield from self._leave_and_save(slots, outcome))
        obstacle: Blocked | Raised | None = yield StoreWork(partial(slots.enter, self._options.limit, with_arguments))
        if isinstance(obstacle, Raised):
            outcome = after_attempt(slots.record, refused_by_its_limits(record, obstacle.error))
            return (yield from self._leave_and_save(slots, outcome))
        if obstacle:
            return (yield from self._wait(slots, obstacle))
        record, is_mine = yield from begin_attempt(self._branch, slots.record, self._options)
        if not is_mine:
            return record
        blocked_by_a_rate: Blocked | None = yield StoreWork(partial(slots.pace, record))
        if blocked_by_a_rate:
            return (yield from self._wait(slots, blocked_by_a_rate))
        outcome = yield from self._call(record)
        return (yield from self._leave_and_save(slots, outcome))

    def _leave_and_save(self, slots: StepSlots, outcome: StepRecord) -> Plan[StepRecord]:
        yield StoreWork(slots.leave)  # First, because the record is what tells the next worker of its slots.
        return (yield from self._save(outcome))

    def _save(self, outcome: StepRecord) -> Plan[StepRecord]:
        """Store how an attempt went, and settle what it has streamed."""
        lease = self._branch.lease
        # The next worker resets the chunks of an attempt that isn't recorded, so this one must not record it later.
        along = [lease.store.runs.check_lease(lease.run)] if outcome.streamed else []
        stored: StepRecord = yield Save(outcome, along)
        if self._stream and self._stream.token:
            yield StoreWork(partial(lease.chunks.settle, self._stream))
        return stored

    def _wait(self, slots: StepSlots, blocked: Blocked) -> Plan[StepRecord]:
        if waiting := slots.waiting(blocked):
            return cast(StepRecord, (yield Save(waiting)))
        self._branch.lease.wakeups.handled(slots.record.position)
        return slots.record

    def _call(self, record: StepRecord) -> Plan[StepRecord]:
        """Call the function, and return the record of how it went, which is yet to be stored."""
        branch, options = self._branch, self._options
        allowed = min(options.timeout or END_OF_TIME, branch.lease.time.for_an_attempt())
        began = now_millis()
        run, deadline, key = branch.lease.run, to_datetime(began + allowed), key_of_attempts(record)
        attempt = Attempt(
            record.attempts + 1, deadline, key, run_id=run.id, workflow=run.workflow, name=record.name, tags=run.tags
        )
        is_a_users_step = record.method == "run" and not run.workflow.startswith(RESERVED)
        fn = mocked(record.name, self._fn) if is_a_users_step else self._fn

        def timed_out() -> StepRecord:
            return self._ended(record, self._outlasted(record, allowed), began)

        stream = self._stream = AttemptStream(branch.lease.chunks, record)
        ending = yield Call(fn, attempt, allowed, options.timeout is not None, timed_out, stream)
        if ending is None:
            return timed_out()
        if isinstance(ending, Returned):
            if stream.token:
                yield StoreWork(branch.lease.chunks.flush)
            value = None if record.method == "undo" else ending.value
            changes = yield from returned(record, value, self.result_type, options.returns)
        elif isinstance(ending.error, MiddlewareError) and ending.error.has_returned:
            retry = Retry(attempts=1) if options.at_most_once else self._retry
            changes = raised(record, ending.error, retry)
            changes["in_doubt"] = record.can_undo
        elif _is_declared(ending.error, options):
            changes = yield from raised_as_declared(record, ending.error)
        else:
            changes = raised(record, ending.error, self._retry)
        if stream.token and changes["status"] == "completed":
            changes["streamed"] = stream.token
        return self._ended(record, changes, began)

    def _outlasted(self, record: StepRecord, allowed: int) -> Changes:
        how = f"it outlasted its timeout of {allowed / 1000:g} s"
        if self._options.at_most_once:
            return interrupted(record, how)
        changes = raised(record, TimeoutError(how), self._retry)
        changes["in_doubt"] = record.can_undo
        return changes

    def _ended(self, record: StepRecord, changes: Changes, began: int) -> StepRecord:
        branch = self._branch
        if self._digests:
            as_the_attempt_left_them = CallDigests.of_call(self._fn, branch.replay.fingerprints.of)
            changes["given"] = self._digests.write(branch.lease.code.id, as_the_attempt_left_them)
        if branch.standing:  # In a race, the delay before the next attempt counts too.
            until = changes.get("wake_at") or now_millis()
            changes["spent"] = record.spent + max(until - began, 0)
        return after_attempt(record, changes)


def _recorded_exception(branch: Branch, record: StepRecord, options: StepOptions) -> Plan[Raised]:
    """Give back the exception of `raises=` that the step has recorded."""
    text = yield StoreWork(partial(branch.store.values.read, record.result or ""))
    try:
        error = read_exception(text, options.raises)
    except ConfigError as refusal:
        branch.abort_for(refusal, record.name)
    blame(error, record.position, read_failure(record.error or "{}"))
    return Raised(error)
