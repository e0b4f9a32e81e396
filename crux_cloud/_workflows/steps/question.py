"""`step.question` and `step.wait_for_answer`."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

from crux_cloud._codec import schema_for
from crux_cloud._errors import ConfigError, SignalError
from crux_cloud._store import QuestionRecord, StepRecord
from crux_cloud._types import Answer, Failure
from crux_cloud._util import id_bound, new_token, now_millis, observe_id, time_of, to_datetime
from crux_cloud._workflows.declaring import described
from crux_cloud._workflows.journal import error_of, write_failure
from crux_cloud._workflows.replay import Begin, Branch, Pause, Plan, Save, StoreValue, StoreWork

T_co = TypeVar("T_co", covariant=True)


class Question(Generic[T_co]):
    """A request for one answer from outside, made by `step.question`.

    Whoever has its `token` or `url` can answer it, so neither is in its `repr`.
    """

    def __init__(self, record: StepRecord, returns: Any, api_url: str | None) -> None:
        self.name = record.name
        """The name of the step that made it."""
        self.token = write_token(record.run, record.secret or "")
        """The secret that `app.answer` and `app.heartbeat` take. It is the same on every replay."""
        self._record = record
        self._returns = returns
        self._api_url = api_url

    @property
    def url(self) -> str:
        """Where to POST the answer."""
        if self._api_url is None:
            raise ConfigError("CRUX_API_URL is not set for the worker. Run `crux upgrade`, and deploy.")
        return f"{self._api_url.rstrip('/')}/answers/{self.token}"

    def __repr__(self) -> str:
        return f"<Question {self.name!r}>"


def write_token(run_id: str, secret: str) -> str:
    return f"{run_id}-{secret}"


def plan_question(branch: Branch, name: str, returns: Any) -> Plan[Question[Any]]:
    # A type that can't be checked is refused now, and not when someone answers.
    schema = None if returns is None else schema_for(returns)
    record = branch.reach(name, "question")
    branch.replay.answer_types[record.position] = returns
    if not record.finished:
        yield Begin()
        secret = new_token()
        ask = branch.store.questions.ask(
            record.run, secret, record.position, is_typed=schema is not None, schema=described(schema)
        )
        record = yield Save(record.revised(status="completed", secret=secret), [ask])
    return Question(record, returns, os.environ.get("CRUX_API_URL", "" if branch.only_checking else None))


def plan_answer(
    branch: Branch, name: str, question: Question[Any], timeout: int | None, heartbeat: int | None
) -> Plan[Answer[Any] | None]:
    asked, returns, lease = question._record, question._returns, branch.lease  # noqa: SLF001
    if asked.run != lease.run.id:
        raise ConfigError(f"Step {name!r} can wait only for a question of its own run.")
    record = branch.reach(name, "wait_for_answer")
    if record.is_stored and record.question != asked.position:
        branch.code_changed(record.name, f"step {record.name!r} was recorded as waiting for another question")
    if not record.is_stored:
        deadline = None if timeout is None else record.started_at + timeout
        record = replace(record, question=asked.position, deadline=deadline)
    while not record.finished:
        if record.is_stored and not record.is_due(now_millis()) and not lease.is_woken(record.position):
            yield Pause(record, until_woken=True)
        yield Begin()
        now = now_millis()  # Before the read, which is then certain to find an answer that was in time.
        stored = yield StoreWork(partial(branch.store.questions.get, asked.run, asked.secret or ""))
        revised = yield from _judged(branch, record, stored, heartbeat, now)
        if revised is None:
            lease.handled(record.position)
            yield Pause(record, until_woken=True)
        record = yield Save(revised)
        if record != revised and not record.finished:  # Another worker's view of it may be older.
            lease.mark_woken(record.position)
    branch.woke(record.after)
    if record.status == "failed":
        raise error_of(record)
    if record.result is None:
        return None
    observe_id(record.after)
    value = json.loads((yield StoreWork(partial(branch.store.values.read, record.result))))
    try:
        value = value if returns is None else schema_for(returns).load(value, "Its answer no longer fits its type, and")
    except (SignalError, ConfigError) as error:
        branch.abort_for(error, record.name)
    return Answer(value, to_datetime(time_of(record.after)))


def _judged(branch: Branch, record: StepRecord, question: QuestionRecord, heartbeat: int | None, now: int) -> Plan[Any]:
    """The wait's next revision, or None if it stays as it is."""
    silence = (
        None if heartbeat is None else max(record.started_at, record.retried_at, question.heartbeat_at) + heartbeat
    )
    limit = min((each for each in (record.deadline, silence) if each is not None), default=None)
    if question.answered and (limit is None or time_of(question.answered) <= limit):
        if question.error is not None:
            return _failed(record, "step_failed", "was answered with an error", question.error, question.answered)
        text = yield StoreWork(partial(branch.store.values.read, question.value or "null"))
        return record.revised(status="completed", result=(yield StoreValue(text)), after=question.answered)
    if limit is None or now < limit:
        is_as_stored = record.is_stored and (record.status, record.wake_at) == ("waiting", limit)
        return None if is_as_stored else record.revised(status="waiting", wake_at=limit)
    if limit == record.deadline:
        return record.revised(status="completed", after=id_bound(limit) if limit > record.started_at else "")
    return _failed(
        record, "heartbeat_timeout", "failed", f"no heartbeat came for {(heartbeat or 0) / 1000:g} s", id_bound(limit)
    )


def _failed(record: StepRecord, code: str, how: str, cause: str, place: str) -> StepRecord:
    failure = Failure(code, f"Step {record.name!r} {how}: {cause}", record.name, 1, cause_message=cause)
    return record.revised(status="failed", error=write_failure(failure), after=place)
