"""`step.run`: call, record, and retry with backoff."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from crux_cloud._codec import TypeSource, annotation_of, decode_result, encode_result, schema_for
from crux_cloud._errors import ConfigError, SignalError
from crux_cloud._observer import AttemptFailed, tell
from crux_cloud._store import StepRecord
from crux_cloud._user_code import NonRetryableError, decisive, requested_delay
from crux_cloud._util import MINUTE, SECOND, Backoff, latest_stamp, now_millis, observe_id
from crux_cloud._workflows.branch import Branch, Raised, Returned
from crux_cloud._workflows.failures import describe_failure, error_of, write_failure
from crux_cloud._workflows.needs import Attempt, Begin, Keep, Pause, Plan, Save, StoreWork

_BETWEEN_ATTEMPTS = Backoff(first=SECOND, longest=MINUTE, jitter=0.2)


def plan_run(
    branch: Branch, name: str, fn: Callable[..., Any], args: Sequence[Any], retries: int, returns: Any
) -> Plan[Any]:
    def declared() -> Any:
        return annotation_of(fn) if returns is None else returns

    record = branch.reach(name, "run")
    while not record.finished:
        if record.is_stored and not record.is_due(now_millis()):
            yield Pause(record)
        yield Begin(has_effects=True)
        match (yield Attempt(fn, args)):
            case Returned(value):
                changes = yield from _after_success(record, value, declared, returns)
            case Raised(error):
                changes = _after_failure(record, error, retries)
        record = yield Save(record.revised(attempts=record.attempts + 1, after=latest_stamp(), **changes))
    observe_id(record.after)  # What it emitted comes before what follows, even if this worker's clock is behind.
    return (yield from recorded_result(branch, record, declared))


def recorded_result(branch: Branch, record: StepRecord, declared: TypeSource) -> Plan[Any]:
    """The first replay, like every other, goes on with what was stored."""
    if record.status == "failed":
        raise error_of(record)
    try:
        text = yield StoreWork(partial(branch.store.values.read, record.result or "null"))
        return decode_result(text, "Its recorded result", declared)
    except (SignalError, ConfigError) as error:
        branch.abort_for(error, record.name)


def _after_success(record: StepRecord, value: Any, declared: TypeSource, returns: Any) -> Plan[dict[str, Any]]:
    try:
        if returns is not None:
            value = schema_for(returns).validate(value, "Its result")
        text = encode_result(value, "Its result", declared)
    except (SignalError, ConfigError) as error:
        # Another attempt would repeat the step's effects, only to be refused again.
        code = "too_large" if error.code == "too_large" else "invalid_result"
        failure = describe_failure(error, f"Step {record.name!r} failed", code, record.name, record.attempts + 1)
        return {"status": "failed", "error": write_failure(failure), "wake_at": None}
    return {"status": "completed", "result": (yield Keep(text)), "error": None, "wake_at": None}


def _after_failure(record: StepRecord, error: Exception, retries: int) -> dict[str, Any]:
    attempts = record.attempts + 1
    prefix = f"Step {record.name!r} failed after {attempts} attempt{'s' if attempts > 1 else ''}"
    failure = describe_failure(error, prefix, "step_failed", record.name, attempts)
    tell(AttemptFailed(record, failure))
    counted = attempts - record.forgiven
    if counted > retries or isinstance(decisive(error), NonRetryableError):
        return {"status": "failed", "error": write_failure(failure), "wake_at": None}
    delay = requested_delay(error)
    if delay is None:
        delay = int(_BETWEEN_ATTEMPTS.delay(counted))
    return {"status": "retrying", "error": write_failure(failure), "wake_at": now_millis() + delay}
