"""`step.run`: call, record, and retry with backoff."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from crux_cloud._codec import TypeSource, annotation_of, decode_result, encode_result, schema_for
from crux_cloud._errors import ConfigError, CruxError, SignalError
from crux_cloud._observer import AttemptFailed, tell
from crux_cloud._store import StepRecord
from crux_cloud._types import Attempt, Failure
from crux_cloud._user_code import NonRetryableError, RetryAfterError, attempt_key, decisive, requested_delay
from crux_cloud._util import END_OF_TIME, latest_stamp, new_id, new_token, now_millis, observe_id, to_datetime
from crux_cloud._workflows.branch import Branch, Raised, Returned, Undo
from crux_cloud._workflows.failures import blame, describe_failure, error_of, read_failure, write_failure
from crux_cloud._workflows.lease import WORKER_DIED
from crux_cloud._workflows.needs import Begin, Call, Keep, Pause, Plan, Save, StoreWork
from crux_cloud._workflows.options import Retry, StepOptions
from crux_cloud._workflows.raised_outcomes import read_exception, write_exception

Changes = dict[str, Any]


def plan_run(
    branch: Branch, name: str, fn: Callable[[], Any], options: StepOptions, default: Retry, method: str = "run"
) -> Plan[Any]:
    def declared() -> Any:
        return annotation_of(fn) if options.returns is None else options.returns

    record = branch.reach(name, method)
    if options.undo:
        branch.replay.undos[record.position] = Undo(options, declared)
    retry = options.retries or (Retry(attempts=1) if options.at_most_once else default)
    standing = branch.standing
    while not record.finished:
        branch.standing = standing and standing.after_working(record)
        if record.wake_at is not None and not record.is_due(now_millis()):
            yield Pause(record)
        yield Begin(has_effects=True, may_take=options.timeout or 0)
        if record.begun and options.at_most_once:
            record = yield Save(_after_attempt(record, _interrupted(record, "its worker stopped")))
            continue
        if options.undo or options.at_most_once:
            begun = _begun(record, options)
            # With the lease, so that no attempt can begin unseen once the run has been ended.
            record = yield Save(begun, [branch.store.runs.holds(branch.lease.run)])
            if record.begun != begun.begun:
                continue
        began = now_millis()
        changes = yield from _attempt(branch, record, fn, options, retry, declared)
        if standing:
            changes["spent"] = record.spent + max((changes.get("wake_at") or now_millis()) - began, 0)
        record = yield Save(_after_attempt(record, changes))
    observe_id(record.after)  # What it emitted comes before what follows, even if this worker's clock is behind.
    branch.standing = standing and standing.after_working(record)
    if record.status == "failed" and record.result is not None:
        return (yield from _recorded_exception(branch, record, options))
    return (yield from recorded_result(branch, record, declared))


def _begun(record: StepRecord, options: StepOptions) -> StepRecord:
    can_undo, last_attempt_was_lost = options.undo is not None, record.begun is not None
    in_doubt = record.in_doubt or (can_undo and last_attempt_was_lost)
    return record.revised(status="running", wake_at=None, begun=new_token()[:16], can_undo=can_undo, in_doubt=in_doubt)


def _after_attempt(record: StepRecord, changes: Changes) -> StepRecord:
    place = new_id() if record.can_undo else latest_stamp()  # Undos go by it, so theirs must differ.
    cleared = {"result": None, "error": None, "wake_at": None, "begun": None}
    return record.revised(attempts=record.attempts + 1, after=place, **cleared | changes)


def _attempt(
    branch: Branch, record: StepRecord, fn: Callable[[], Any], options: StepOptions, retry: Retry, declared: TypeSource
) -> Plan[Changes]:
    lease = branch.lease
    allowed = min(options.timeout or END_OF_TIME, lease.time_for_an_attempt())
    key = attempt_key(record.run, branch.path, record.name)
    attempt = Attempt(record.attempts + 1, to_datetime(now_millis() + allowed), key)
    # Enforcing it takes a thread, so a step without a timeout gets one only once a worker has died on this run.
    is_enforced = options.timeout is not None or lease.run.stall_reason == WORKER_DIED
    match (yield Call(fn, attempt, allowed if is_enforced else None)):
        case Returned(value):
            kept = None if record.method == "undo" else value
            return (yield from _after_success(record, kept, declared, options.returns))
        case Raised(error) if isinstance(decisive(error), options.raises):
            return (yield from _after_declared_exception(record, error))
        case Raised(error):
            return _after_failure(record, error, retry)
    outlasted = f"it outlasted its timeout of {allowed / 1000:g} s"
    if options.at_most_once:
        return _interrupted(record, outlasted)
    return _after_failure(record, TimeoutError(outlasted), retry) | {"in_doubt": record.can_undo}


def recorded_result(branch: Branch, record: StepRecord, declared: TypeSource) -> Plan[Any]:
    """The first replay, like every other, goes on with what was stored."""
    if record.status == "failed":
        raise error_of(record)
    try:
        text = yield StoreWork(partial(branch.store.values.read, record.result or "null"))
        return decode_result(text, "Its recorded result", declared)
    except (SignalError, ConfigError) as error:
        branch.abort_for(error, record.name)


def _recorded_exception(branch: Branch, record: StepRecord, options: StepOptions) -> Plan[Raised]:
    text = yield StoreWork(partial(branch.store.values.read, record.result or ""))
    try:
        error = read_exception(text, options.raises)
    except ConfigError as refusal:
        branch.abort_for(refusal, record.name)
    blame(error, record.position, read_failure(record.error or "{}"))
    return Raised(error)


def _after_success(record: StepRecord, value: Any, declared: TypeSource, returns: Any) -> Plan[Changes]:
    try:
        if returns is not None:
            value = schema_for(returns).validate(value, "Its result")
        text = encode_result(value, "Its result", declared)
    except (SignalError, ConfigError) as error:
        return _unrecordable(record, error) | {"in_doubt": record.can_undo}
    return {"status": "completed", "result": (yield Keep(text))}


def _after_declared_exception(record: StepRecord, error: Exception) -> Plan[Changes]:
    try:
        text = write_exception(decisive(error))
    except (SignalError, ConfigError) as refusal:
        return _unrecordable(record, refusal)
    failure = describe_failure(error, f"Step {record.name!r} failed", "step_failed", record.name, record.attempts + 1)
    return {"status": "failed", "error": write_failure(failure), "result": (yield Keep(text))}


def _unrecordable(record: StepRecord, error: CruxError) -> Changes:
    """Another attempt would repeat the step's effects, only to be refused again."""
    code = "too_large" if error.code == "too_large" else "invalid_result"
    failure = describe_failure(error, f"Step {record.name!r} failed", code, record.name, record.attempts + 1)
    return {"status": "failed", "error": write_failure(failure)}


def _interrupted(record: StepRecord, how: str) -> Changes:
    message = (
        f"Step {record.name!r} may or may not have taken effect: {how}, and at_most_once= forbids another attempt."
    )
    failure = Failure("interrupted", message, record.name, record.attempts + 1)
    return {"status": "failed", "error": write_failure(failure), "in_doubt": record.can_undo}


def _after_failure(record: StepRecord, error: Exception, retry: Retry) -> Changes:
    attempts, cause = record.attempts + 1, decisive(error)
    prefix = f"Step {record.name!r} failed after {attempts} attempt{'s' if attempts > 1 else ''}"
    failure = describe_failure(error, prefix, "step_failed", record.name, attempts)
    tell(AttemptFailed(record, failure))
    counted, delay = attempts - record.forgiven, requested_delay(error)
    is_retried_kind = Exception in retry.on or isinstance(cause, (*retry.on, RetryAfterError))
    if counted >= retry.attempts or isinstance(cause, NonRetryableError) or not is_retried_kind:
        return {"status": "failed", "error": write_failure(failure)}
    if delay is None:
        delay = int(retry.backoff.delay(counted))
    return {"status": "retrying", "error": write_failure(failure), "wake_at": now_millis() + delay}
