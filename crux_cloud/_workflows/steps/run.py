"""`step.run`: call, record, and retry with backoff."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any, cast

from crux_cloud._codec import TypeSource, annotation_of, decode_result, encode_result, schema_for
from crux_cloud._errors import ConfigError, CruxError, SignalError
from crux_cloud._limits import Blocked, Deadlock
from crux_cloud._observer import AttemptFailed, tell
from crux_cloud._store import StepRecord
from crux_cloud._types import Attempt, Failure
from crux_cloud._user_code import NonRetryableError, RetryAfterError, attempt_key, decisive, requested_delay
from crux_cloud._util import END_OF_TIME, latest_stamp, new_id, new_token, now_millis, observe_id, to_datetime
from crux_cloud._workflows.declaring import Retry, StepOptions
from crux_cloud._workflows.journal import (
    CallDigests,
    Undo,
    as_bug,
    blame,
    describe_failure,
    error_of,
    read_exception,
    read_failure,
    write_exception,
    write_failure,
)
from crux_cloud._workflows.replay import Begin, Branch, Call, Pause, Plan, Raised, Returned, Save, StoreValue, StoreWork

from .limited import StepSlots, WithArguments, arguments_of

MAX_DEATHS = 3

Changes = dict[str, Any]


def plan_run(
    branch: Branch,
    name: str,
    fn: Callable[[], Any],
    options: StepOptions,
    default: Retry,
    method: str = "run",
    with_arguments: WithArguments | None = None,
) -> Plan[Any]:
    def declared() -> Any:
        return annotation_of(fn) if options.returns is None else options.returns

    given = CallDigests.of_call(fn, branch.replay.fingerprints.of) if method == "run" else None
    undo = Undo(options, declared, copy_context(), fn) if options.undo else None
    record = branch.reach(name, method, given, undo)
    retry = options.retries or (Retry(attempts=1) if options.at_most_once else default)
    standing = branch.standing
    while not record.finished:
        branch.standing = standing and standing.after_working(record)
        is_queued = record.status == "waiting"
        if is_queued and not (record.is_due(now_millis()) or branch.lease.is_woken(record.position)):
            yield Pause(record, until_woken=True)
        if not is_queued and record.wake_at is not None and not record.is_due(now_millis()):
            yield Pause(record)
        yield Begin(has_effects=True, may_take=options.timeout or 0)
        record = with_its_call(branch, record, given, undo)
        attempt = partial(_attempt, branch, fn=fn, given=given, options=options, retry=retry, declared=declared)
        if options.limit or record.queue_state:
            record = yield from _in_turn(branch, record, options, with_arguments or arguments_of(fn), attempt)
        elif verdict := _verdict_on_lost_attempt(branch, record, options):
            record = yield Save(verdict)
        else:
            record, is_mine = yield from _begin(branch, record, options)
            record = (yield Save((yield from attempt(record)))) if is_mine else record
    observe_id(record.after)  # What it emitted comes before what follows, even if this worker's clock is behind.
    branch.standing = standing and standing.after_working(record)
    if record.status == "failed" and record.result is not None:
        return (yield from _recorded_exception(branch, record, options))
    return (yield from recorded_result(branch, record, declared))


def with_its_call(branch: Branch, record: StepRecord, given: CallDigests | None, undo: Undo | None) -> StepRecord:
    """Note in a record that is about to take effect what the present code gives the step."""
    digests = {"given": given and given.write(branch.lease.build), "given_to_undo": undo and undo.write()}
    return replace(record, can_undo=undo is not None, **cast(Changes, digests))


def _in_turn(
    branch: Branch,
    record: StepRecord,
    options: StepOptions,
    with_arguments: WithArguments,
    attempt: Callable[[StepRecord], Plan[StepRecord]],
) -> Plan[StepRecord]:
    """One attempt under the step's limits, or a pause until it is called up."""
    queue_state = StepSlots(branch, record)
    blocked: Blocked | None = None
    outcome = _verdict_on_lost_attempt(branch, record, options)
    if outcome is None:
        match (yield StoreWork(partial(queue_state.enter, options.limit, with_arguments))):
            case Raised(error):
                outcome = _after_attempt(queue_state.record, _kept_from_its_turn(record, error))
            case Blocked() as blocked:
                pass
            case None:
                record, is_mine = yield from _begin(branch, queue_state.record, options)
                if not is_mine:
                    return record
                blocked = yield StoreWork(partial(queue_state.pace, record))
                outcome = None if blocked else (yield from attempt(record))
    if outcome:
        yield StoreWork(queue_state.leave)  # First, because the record is what tells the next worker of its slots.
        return cast(StepRecord, (yield Save(outcome)))
    assert blocked
    if waiting := queue_state.waiting(blocked):
        return cast(StepRecord, (yield Save(waiting)))
    branch.lease.handled(record.position)
    return queue_state.record


def _verdict_on_lost_attempt(branch: Branch, record: StepRecord, options: StepOptions) -> StepRecord | None:
    """Its last record, if an attempt was begun that there must not be another after."""
    if record.begun and options.at_most_once:
        return _after_attempt(record, _interrupted(record, "its worker stopped"))
    if record.begun and record.deaths >= MAX_DEATHS and branch.lease.follows_a_death:
        return _after_attempt(record, _deadly(record))
    return None


def _begin(branch: Branch, record: StepRecord, options: StepOptions) -> Plan[tuple[StepRecord, bool]]:
    """Record the attempt beforehand, if it needs that. Also returns whether no other worker was quicker."""
    must_be_seen = options.undo or options.at_most_once
    if not (must_be_seen or branch.lease.run.deaths or record.deaths):
        return record, True
    begun = _begun(record, _deaths_if_lost(branch, record))
    # With the lease, so that no such attempt can begin unseen once the run has been ended.
    stored: StepRecord = yield Save(begun, [branch.store.runs.check_lease(branch.lease.run)] if must_be_seen else [])
    return stored, stored.begun == begun.begun


def _begun(record: StepRecord, deaths: int) -> StepRecord:
    token, in_doubt = new_token()[:16], record.may_have_lost_an_attempt
    return record.revised(status="running", wake_at=None, begun=token, in_doubt=in_doubt, deaths=deaths)


def _deaths_if_lost(branch: Branch, record: StepRecord) -> int:
    if record.deaths and not record.begun:  # A limit has held it back since the last of those.
        return record.deaths + 1
    lease, so_far = branch.lease, 0
    if lease.follows_a_death:
        # The first worker to die had recorded no attempt, but this is the step that it would have been in.
        so_far = record.deaths if record.begun else int(not branch.has_acted)
    # The last death counts only against a step that runs alone, or its siblings would fail with it.
    return min(so_far + 1, MAX_DEATHS if lease.goes_alone else MAX_DEATHS - 1)


def _after_attempt(record: StepRecord, changes: Changes) -> StepRecord:
    place = new_id() if record.can_undo else latest_stamp()  # Undos go by it, so theirs must differ.
    cleared = {"result": None, "error": None, "wake_at": None, "begun": None, "deaths": 0, "queue_state": None}
    return record.revised(attempts=record.attempts + 1, after=place, **cleared | changes)


def _attempt(
    branch: Branch,
    record: StepRecord,
    fn: Callable[[], Any],
    given: CallDigests | None,
    options: StepOptions,
    retry: Retry,
    declared: TypeSource,
) -> Plan[StepRecord]:
    """Returns the record of how it went, which is yet to be stored."""
    allowed, began = min(options.timeout or END_OF_TIME, branch.lease.time_for_an_attempt()), now_millis()
    attempt = Attempt(
        record.attempts + 1, to_datetime(began + allowed), attempt_key(record.run, branch.path, record.name)
    )

    def ended(changes: Changes) -> StepRecord:
        if given:
            changes["given"] = given.write(branch.lease.build, CallDigests.of_call(fn, branch.replay.fingerprints.of))
        if branch.standing:
            changes["spent"] = record.spent + max((changes.get("wake_at") or now_millis()) - began, 0)
        return _after_attempt(record, changes)

    def timed_out() -> StepRecord:
        outlasted = f"it outlasted its timeout of {allowed / 1000:g} s"
        if options.at_most_once:
            return ended(_interrupted(record, outlasted))
        return ended(_after_failure(record, TimeoutError(outlasted), retry) | {"in_doubt": record.can_undo})

    match (yield Call(fn, record.name, attempt, allowed, options.timeout is not None, timed_out)):
        case Returned(value):
            kept = None if record.method == "undo" else value
            return ended((yield from _after_success(record, kept, declared, options.returns)))
        case Raised(error) if isinstance(decisive(error), options.raises):
            return ended((yield from _after_declared_exception(record, error)))
        case Raised(error):
            return ended(_after_failure(record, error, retry))
    return timed_out()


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
    return {"status": "completed", "result": (yield StoreValue(text))}


def _after_declared_exception(record: StepRecord, error: Exception) -> Plan[Changes]:
    try:
        text = write_exception(decisive(error))
    except (SignalError, ConfigError) as refusal:
        return _unrecordable(record, refusal)
    failure = describe_failure(error, f"Step {record.name!r} failed", "step_failed", record.name, record.attempts + 1)
    return {
        "status": "failed",
        "error": write_failure(as_bug(failure, is_bug=False)),
        "result": (yield StoreValue(text)),
    }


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


def _kept_from_its_turn(record: StepRecord, error: Exception) -> Changes:
    code = cause.code if isinstance(cause := decisive(error), Deadlock) else "invalid_key"
    failure = describe_failure(
        error, f"Step {record.name!r} can't take its turn", code, record.name, record.attempts + 1
    )
    return {"status": "failed", "error": write_failure(failure), "in_doubt": record.may_have_lost_an_attempt}


def _deadly(record: StepRecord) -> Changes:
    message = (
        f"The worker died {MAX_DEATHS} times running in step {record.name!r}, as it does when a step crashes the "
        "process or runs out of memory. Mend the step or raise the functions' MemorySize, then retry the run."
    )
    failure = Failure("worker_died", message, record.name, record.attempts + 1)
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
