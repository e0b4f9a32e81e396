"""Exceptions as records, and back again, so that every replay raises the same thing."""

from __future__ import annotations

import dataclasses
import json
import traceback
from collections.abc import Callable
from typing import Any

from crux_cloud._codec import compact_json
from crux_cloud._errors import (
    ConfigError,
    CruxError,
    Issue,
    RunError,
    SignalError,
    StepError,
    TransitionError,
    WriteError,
)
from crux_cloud._store import RunRecord, StepRecord
from crux_cloud._types import Failure, from_fields
from crux_cloud._user_code import as_raised, decisive
from crux_cloud._util import well_formed

CANCELLED_BY_ERASURE = "cancelled_by_erasure"
"""The code of a child that an erasure has cancelled, under a parent that isn't that person's."""

_MESSAGE_CHARACTERS = 2000
_TRACEBACK_CHARACTERS = 6000
_RAISED_BY = "__crux_step__"

# Exactly these classes. A subclass is somebody's own error, raised on purpose.
_MISTAKES = frozenset(
    {
        AssertionError,
        AttributeError,
        ConfigError,
        ImportError,
        IndexError,
        KeyError,
        ModuleNotFoundError,
        NameError,
        NotImplementedError,
        RecursionError,
        SyntaxError,
        TypeError,
        UnboundLocalError,
        ZeroDivisionError,
    }
)
# By their names, since importing them would slow the cold start of an app that has no use for them.
_MISTAKES_OF_LIBRARIES = (("pydantic_core", "ValidationError"), ("pydantic_ai", "UserError"))
_REFUSED_VALUES = ("invalid_name", "invalid_payload", "invalid_write")

# The errors that steps raise as they are, with the attributes to restore.
_RESTORED: dict[str, tuple[type[CruxError], tuple[str, ...]]] = {
    "RunError": (RunError, ("run_id",)),
    "SignalError": (SignalError, ()),
    "TransitionError": (TransitionError, ("state", "allowed")),
    "WriteError": (WriteError, ("index",)),
}


def _cut(text: str, limit: int) -> str:
    if len(text) > limit:
        text = f"{text[: limit // 2]} … [{len(text) - limit:,} characters cut] … {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def describe_failure(
    error: BaseException, prefix: str, code: str, step: str | None = None, attempts: int = 0
) -> Failure:
    """Make a failure of an exception. Of a group, the message has the decisive one, and the traceback has all."""
    cause = decisive(error)
    kind = type(cause).__name__
    message = _cut(_text_from(_message, cause), _MESSAGE_CHARACTERS)
    trace = _cut(_text_from(_traceback, as_raised(error)), _TRACEBACK_CHARACTERS)
    whole = f"{prefix}: {kind}: {message}" if message else f"{prefix}: {kind}"
    return Failure(code, whole, step, attempts, kind, message, trace, is_bug=_is_a_mistake(cause))


def _is_a_mistake(error: BaseException) -> bool:
    kind = type(error)
    is_a_librarys = (kind.__module__.partition(".")[0], kind.__name__) in _MISTAKES_OF_LIBRARIES
    is_refused_value = isinstance(error, SignalError | WriteError) and error.code in _REFUSED_VALUES
    return kind in _MISTAKES or is_a_librarys or is_refused_value


def as_bug(failure: Failure, *, is_bug: bool = True) -> Failure:
    return dataclasses.replace(failure, is_bug=is_bug)


def failed_by_a_bug(record: StepRecord) -> bool:
    return record.status == "failed" and read_failure(record.error or "{}").is_bug


def raised_too_soon(error: BaseException, prefix: str, unreached: StepRecord) -> Failure:
    """Make the failure of code that raises where it once went on."""
    _, failure = trace_back(error, prefix)
    remedy = f"It raised before the recorded step {unreached.name!r}. Mend the code, then retry the run."
    return as_bug(dataclasses.replace(failure, message=f"{failure.message.rstrip('.')}. {remedy}"))


def _message(error: BaseException) -> str:
    # A dataclass that was given its fields by name has no text of its own.
    return str(error) or (repr(error) if dataclasses.is_dataclass(error) else "")


def _traceback(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))


def _text_from(make: Callable[[BaseException], str], error: BaseException) -> str:
    try:
        return make(error)
    except Exception:  # It calls the exception's own methods.
        return "(its message could not be made)"


def write_failure(failure: Failure, restore: CruxError | None = None) -> str:
    """Turn a failure into text for a record. With `restore`, a replay raises that error and not a `StepError`."""
    fields: dict[str, Any] = dataclasses.asdict(failure)
    if restore:
        _, attributes = _RESTORED[type(restore).__name__]
        fields["restore"] = {name: getattr(restore, name) for name in attributes}
        fields["issues"] = [dataclasses.astuple(issue) for issue in getattr(restore, "issues", ())]
    return compact_json(fields)


def read_failure(text: str) -> Failure:
    return from_fields(Failure, json.loads(well_formed(text)))  # Release 0.2 kept broken text in `stopping`.


def error_of(record: StepRecord) -> CruxError:
    """Make the error that a failed step raises on every replay."""
    fields = json.loads(record.error or "{}")
    failure = read_failure(record.error or "{}")
    error: CruxError
    if "restore" in fields and failure.cause_type in _RESTORED:
        kind, attributes = _RESTORED[failure.cause_type]
        error = kind(failure.cause_message, code=failure.code, **{name: fields["restore"][name] for name in attributes})
        if isinstance(error, SignalError):
            error.issues = tuple(Issue(path, reason) for path, reason, *_ in fields["issues"])
    else:
        error = StepError(
            failure.message,
            code=failure.code,
            step=record.name,
            attempts=failure.attempts,
            cause_type=failure.cause_type,
            cause_message=failure.cause_message,
        )
    blame(error, record.position, failure)
    return error


def blame(error: BaseException, position: str, failure: Failure) -> None:
    """Note on an exception which step has recorded it, for `trace_back` to find."""
    decisive(error).__dict__[_RAISED_BY] = (position, failure)


def is_blamed(error: BaseException) -> bool:
    """Tell whether a step, or a group, has recorded this exception."""
    return _RAISED_BY in decisive(error).__dict__


def trace_back(error: BaseException, prefix: str) -> tuple[str | None, Failure]:
    """Return the position of the step that `error` came from, even by way of an `except`, and the run's failure."""
    cause = decisive(error)
    if _RAISED_BY in cause.__dict__:
        return cause.__dict__[_RAISED_BY]  # type: ignore[no-any-return]
    code = str(cause.code) if isinstance(cause, CruxError) else "workflow_failed"
    failure = describe_failure(error, prefix, code)
    earlier = _before(cause)
    seen = set()
    while earlier is not None and id(earlier) not in seen:
        if _RAISED_BY in earlier.__dict__:
            position, root = earlier.__dict__[_RAISED_BY]
            return position, as_bug(failure, is_bug=failure.is_bug or root.is_bug)
        seen.add(id(earlier))
        earlier = _before(earlier)
    return None, failure


def _before(error: BaseException) -> BaseException | None:
    return error.__context__ if error.__cause__ is None else error.__cause__


def refused(record: StepRecord, error: CruxError, *, is_bug: bool = False) -> StepRecord:
    """Make the step's next revision, with `error` as its outcome, to be raised as it is on every replay."""
    attempts = record.attempts + 1
    failure = describe_failure(error, f"Step {record.name!r} failed", error.code, record.name, attempts)
    failure = as_bug(failure, is_bug=is_bug or failure.is_bug)
    return record.revised(status="failed", error=write_failure(failure, restore=error), attempts=attempts)


def error_for(run: RunRecord) -> RunError:
    """Make the error for whoever wants the output of a run that has ended without one."""
    return no_output(run.id, run.workflow, run.status, read_failure(run.error) if run.error else None)


def no_output(run_id: str, workflow: str, status: str, reason: Failure | None) -> RunError:
    ending = "failed" if status == "failed" else f"was {status}"
    return RunError(f"Run {run_id} of {workflow!r} {ending}: {reason}", code=f"run_{status}", run_id=run_id)
