"""`step.run`: call, record, and retry with backoff."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

from crux_cloud.events._origin import acting_as
from crux_cloud.store import StepRecord
from crux_cloud.values import _calling, _clock, _results
from crux_cloud.values._annotations import annotation_of, schema_for
from crux_cloud.values._durations import MINUTE, SECOND
from crux_cloud.values._errors import ConfigError, NonRetryableError, SignalError
from crux_cloud.values._raised import decisive, requested_delay

from . import _failures
from ._branch import Branch, is_due
from ._control import Stall

logger = logging.getLogger("crux_cloud")


def check_retries(retries: object) -> int:
    if type(retries) is not int or retries < 0:
        raise ConfigError(f"retries must be a whole number, 0 or more, not {retries!r}.")
    return retries


def run_step(branch: Branch, name: str, fn: Callable[..., Any], args: Sequence[Any], retries: int, returns: Any) -> Any:
    def declared() -> Any:
        return annotation_of(fn) if returns is None else returns

    record = branch.reach(name, "run")
    while not record.finished:
        if record.revision and not is_due(record):
            branch.park(record)
        branch.begin(acts=True)
        outcome = _attempt(branch, record, lambda: _calling.result_of(fn, *args), retries)
        if "value" in outcome:
            outcome = _completed(branch, record, outcome["value"], declared, returns)
        record = branch.save(record, attempts=record.attempts + 1, after=_clock.latest(), **outcome)
    _clock.observe(record.after)  # What it emitted comes before what follows, even if this worker's clock is behind.
    return result_of(branch, record, declared)


def result_of(branch: Branch, record: StepRecord, declared: _results.TypeSource | None = None) -> Any:
    """Every pass, the first too, goes on with what was stored."""
    if record.status == "failed":
        raise _failures.error_of(record)
    try:
        return _results.decode(branch.store.values.read(record.result or "null"), "Its recorded result", declared)
    except (SignalError, ConfigError) as error:
        branch.abort_for(error, record.name)


def _attempt(branch: Branch, record: StepRecord, fn: Callable[[], Any], retries: int) -> dict[str, Any]:
    try:
        with acting_as(branch.turn.origin):
            return {"value": fn()}
    except Exception as error:
        cause = decisive(error)
        if branch.store.is_outage(cause):
            raise Stall(cause) from None
        attempts = record.attempts + 1
        prefix = f"Step {record.name!r} failed after {attempts} attempt{'s' if attempts > 1 else ''}"
        failure = _failures.describe(error, prefix, "step_failed", record.name, attempts)
        context = {"run_id": record.run, "step": record.name, "attempt": attempts, "error": failure.cause_type}
        logger.info("An attempt failed", extra=context)
        tried = attempts - record.forgiven
        if tried > retries or isinstance(cause, NonRetryableError):
            return {"status": "failed", "error": _failures.write(failure), "wake_at": None}
        delay = requested_delay(error)
        if delay is None:
            delay = int(min(SECOND * 2 ** min(tried - 1, 10), MINUTE) * _clock.jitter(0.8, 1))
        return {"status": "retrying", "error": _failures.write(failure), "wake_at": _clock.now() + delay}


def _completed(
    branch: Branch, record: StepRecord, value: Any, declared: _results.TypeSource, returns: Any
) -> dict[str, Any]:
    try:
        if returns is not None:
            value = schema_for(returns).validate(value, "Its result")
        text = _results.encode(value, "Its result", declared)
    except (SignalError, ConfigError) as error:
        # Another attempt would repeat the step's effects, only to be refused again.
        code = "too_large" if error.code == "too_large" else "invalid_result"
        failure = _failures.describe(error, f"Step {record.name!r} failed", code, record.name, record.attempts + 1)
        return {"status": "failed", "error": _failures.write(failure), "wake_at": None}
    return {"status": "completed", "result": branch.keep(text), "error": None, "wake_at": None}
