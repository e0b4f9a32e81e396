"""Answering a question, and keeping its wait alive, with nothing but its token."""

from __future__ import annotations

import re
from typing import Any

from crux_cloud._codec import checked_text, digest, normalize, schema_for
from crux_cloud._errors import ConfigError, SignalError
from crux_cloud._events import Bus, current_origin, refuse_in_body
from crux_cloud._services import deadline
from crux_cloud._store import QuestionRecord, RefusedError, RunRecord, Store, copy_with
from crux_cloud._types import AnswerReceipt
from crux_cloud._util import new_id, now_millis, time_of, to_datetime, well_formed

from .journal import Journal
from .reading import find_run
from .registry import Workflows
from .unwinding import EngineFault
from .worker import run_dry_replay

_TOKEN = re.compile(r"([0-9a-f]{32})-([0-9a-f]{32})")
MAX_ERROR = 2000


def answer_question(workflows: Workflows, token: str, value: Any = None, error: str | None = None) -> AnswerReceipt:
    refuse_in_body("Answering a question", "a step")
    if error is not None and not (isinstance(error, str) and error and value is None):
        raise SignalError("Answer with either a value, or error= and a text that isn't empty.", code="invalid_payload")
    store = workflows.bus.store
    with deadline():
        store.calibrate()
        run, question = _find(workflows.bus, token)
        if question.answered is None:
            _require_live(run)
        if error is None:
            text, digests = _accept(workflows, run, question, value)
        else:
            text = None
            digests = frozenset([digest(["error", error[:MAX_ERROR]])])
            error = well_formed(error[:MAX_ERROR])  # A sender that cuts its text short may split a character.
        if question.answered is None:
            stamp = new_id(after=run.id)
            stored = store.values.keep(text, run.id) if text else None
            cause = current_origin().cause
            mine = copy_with(question, answered=stamp, value=stored, error=error, digests=digests, answered_by=cause)
            question = _commit(store, mine)
            if question.answered == stamp:
                return AnswerReceipt(to_datetime(time_of(stamp)))
    if question.digests.isdisjoint(digests):
        raise SignalError(
            "This question already has another answer, and the first counts.", code="idempotency_conflict"
        )
    return AnswerReceipt(to_datetime(time_of(question.answered or "")), duplicate=True)


def send_heartbeat(bus: Bus, token: str) -> None:
    refuse_in_body("A heartbeat", "a step")
    with deadline():
        bus.store.calibrate()
        run, question = _find(bus, token)
        _require_live(run)
        bus.store.commit_if(bus.store.questions.beat(question, now_millis()))


def _find(bus: Bus, token: str) -> tuple[RunRecord, QuestionRecord]:
    """Find the run and the question of a token. No message here may show the token."""
    parts = _TOKEN.fullmatch(token.strip()) if isinstance(token, str) else None
    question = bus.store.questions.get(parts[1], parts[2]) if parts else None
    run = find_run(bus, question.run) if question else None
    if run is None or question is None:
        raise SignalError("No question has this token. Check that it was copied whole.", code="not_found")
    return run, question


def _require_live(run: RunRecord) -> None:
    if not run.live or run.stopping:
        raise _too_late()


def _too_late() -> SignalError:
    return SignalError("The run that asked this question has ended.", code="run_ended")


def _accept(workflows: Workflows, run: RunRecord, question: QuestionRecord, value: Any) -> tuple[str, frozenset[str]]:
    """Check an answer, and return its text and the digests by which a repeat is known."""
    what = "The answer"
    if question.is_typed:
        value, digests = schema_for(_answer_type(workflows, run, question)).accept(value, what)
    else:
        value = normalize(value, what)
        digests = frozenset([digest(value)])
    return checked_text(value, what), digests


def _answer_type(workflows: Workflows, run: RunRecord, question: QuestionRecord) -> Any:
    bus = workflows.bus
    definition = workflows.definitions.get(run.workflow)
    if definition is None:
        raise ConfigError(
            f"This answer must be checked by the code of workflow {run.workflow!r}, which this app lacks. "
            "Import that app, or use Client.answer."
        )
    journal = Journal.read(bus.store, run.id)
    try:
        types = run_dry_replay(bus, bus.store, run, journal, definition).answer_types
    except EngineFault as fault:
        raise fault.error from None
    if question.position not in types:
        raise ConfigError("The workflow's code no longer asks this question. Restore it.", code="code_changed")
    return types[question.position] or Any


def _commit(store: Store, answered: QuestionRecord) -> QuestionRecord:
    """Store the answer and wake its run. Returns the question with the answer that counts."""
    write = store.questions.answer(answered)
    link = current_origin().link_to(store, answered.run)
    try:
        store.commit(write, store.runs.wake(answered.run, [answered.position]), *link)
    except RefusedError as refusal:
        first = refusal.found(write, QuestionRecord)
        if first is None or first.answered != answered.answered:  # Or else it is an unanswered try of this very call.
            store.values.discard(answered.value)
        if first is None:
            raise _too_late() from None
        return first
    return answered
