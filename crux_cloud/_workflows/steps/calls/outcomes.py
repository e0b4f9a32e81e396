"""How an attempt has come out, as changes to its step's record."""

from __future__ import annotations

from typing import Any, TypedDict

from crux_cloud._codec import TypeSource, encode_result, schema_for
from crux_cloud._errors import ConfigError, CruxError, SignalError
from crux_cloud._limits import Deadlock
from crux_cloud._observer import AttemptFailed, tell
from crux_cloud._store import StepRecord
from crux_cloud._types import Failure
from crux_cloud._user_code import NonRetryableError, RetryAfterError, decisive, is_invalid_middleware, requested_delay
from crux_cloud._util import latest_stamp, new_id, now_millis
from crux_cloud._workflows.declaring import Retry
from crux_cloud._workflows.journal import as_bug, describe_failure, write_exception, write_failure
from crux_cloud._workflows.replay import Plan, StoreValue


class Changes(TypedDict, total=False):
    status: str
    result: str | None
    error: str | None
    wake_at: int | None
    in_doubt: bool
    given: str
    spent: int
    streamed: str


def after_attempt(record: StepRecord, changes: Changes) -> StepRecord:
    """Make the record's next revision, with one more attempt and with nothing left of the one that was under way."""
    stamp = new_id() if record.can_undo else latest_stamp()  # Undos go by their stamps, so those must differ.
    cleared = {"result": None, "error": None, "wake_at": None, "begun": None, "deaths": 0, "queue_state": None}
    return record.revised(attempts=record.attempts + 1, after=stamp, **{**cleared, **changes})


def returned(record: StepRecord, value: Any, declared: TypeSource, returns: Any) -> Plan[Changes]:
    try:
        if returns is not None:
            value = schema_for(returns).validate(value, "Its result")
        text = encode_result(value, "Its result", declared)
    except (SignalError, ConfigError) as error:
        return failed_in_doubt(record, _unrecordable(record, error))
    result = yield StoreValue(text)
    return Changes(status="completed", result=result)


def raised_as_declared(record: StepRecord, error: Exception) -> Plan[Changes]:
    """Record an exception of `raises=`, which every replay raises again."""
    try:
        text = write_exception(decisive(error))
    except (SignalError, ConfigError) as refusal:
        return _failed(_unrecordable(record, refusal))
    failure = describe_failure(error, f"Step {record.name!r} failed", "step_failed", record.name, record.attempts + 1)
    result = yield StoreValue(text)
    return Changes(status="failed", error=write_failure(as_bug(failure, is_bug=False)), result=result)


def raised(record: StepRecord, error: Exception, retry: Retry) -> Changes:
    """Record any other exception: the step is retried after a delay, or fails."""
    attempts = record.attempts + 1
    prefix = f"Step {record.name!r} failed after {attempts} attempt{'s' if attempts > 1 else ''}"
    failure = describe_failure(error, prefix, "step_failed", record.name, attempts)
    tell(AttemptFailed(record, failure))
    cause = decisive(error)
    delay = requested_delay(error)
    counted = attempts - record.forgiven
    is_retried_kind = Exception in retry.on or isinstance(cause, (*retry.on, RetryAfterError))
    is_final = isinstance(cause, NonRetryableError) or is_invalid_middleware(cause)
    if counted >= retry.attempts or is_final or not is_retried_kind:
        return _failed(failure)
    if delay is None:
        delay = int(retry.backoff.delay(counted))
    return Changes(status="retrying", error=write_failure(failure), wake_at=now_millis() + delay)


def interrupted(record: StepRecord, how: str) -> Changes:
    """Fail an `at_most_once` step whose attempt gave no outcome."""
    message = (
        f"Step {record.name!r} may or may not have taken effect: {how}, and at_most_once= forbids another attempt."
    )
    return failed_in_doubt(record, Failure("interrupted", message, record.name, record.attempts + 1))


def refused_by_its_limits(record: StepRecord, error: Exception) -> Changes:
    """Fail a step whose limit's key can't be worked out, or that would wait for a slot for ever."""
    cause = decisive(error)
    code = cause.code if isinstance(cause, Deadlock) else "invalid_key"
    prefix = f"Step {record.name!r} can't take its turn"
    failure = describe_failure(error, prefix, code, record.name, record.attempts + 1)
    return Changes(status="failed", error=write_failure(failure), in_doubt=record.may_have_lost_an_attempt)


def failed_in_doubt(record: StepRecord, failure: Failure) -> Changes:
    """Fail a step whose attempt may have taken effect."""
    return Changes(status="failed", error=write_failure(failure), in_doubt=record.can_undo)


def _failed(failure: Failure) -> Changes:
    return Changes(status="failed", error=write_failure(failure))


def _unrecordable(record: StepRecord, error: CruxError) -> Failure:
    """Describe a value that can't be stored. Another attempt would repeat the effects, only to be refused again."""
    code = "too_large" if error.code == "too_large" else "invalid_result"
    return describe_failure(error, f"Step {record.name!r} failed", code, record.name, record.attempts + 1)
