"""Answering a question, and keeping its wait alive, with nothing but its token."""

from __future__ import annotations

import re
from typing import Any

from crux_cloud._codec import checked_text, digest, normalize
from crux_cloud._errors import SignalError
from crux_cloud._events import Bus, current_origin, refuse_if_erased, refuse_in_body
from crux_cloud._services import deadline
from crux_cloud._store import QuestionRecord, RefusedError, RunRecord, Store, copy_with
from crux_cloud._types import AnswerReceipt
from crux_cloud._util import new_id, now_millis, time_of, to_datetime, well_formed

from .answer_types import accept_typed
from .reading import find_run
from .registry import Workflows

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
            refuse_if_erased(store, current_origin(), "The answer")
            stamp = new_id(after=run.id)
            stored = store.values.keep(text, run.id) if text else None
            cause = current_origin().cause
            mine = copy_with(question, answered=stamp, value=stored, error=error, digests=digests, answered_by=cause)
            question = _commit(store, run, mine)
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


def without_tokens(store: Store, text: str) -> str:
    """Return the text with the secret of each question's token blanked, so that its reader can't answer."""
    for run_id, secret in set(re.findall(f"(?={_TOKEN.pattern})", text)):  # Matches may overlap, as in ID-TOKEN.
        if store.questions.get(run_id, secret):  # Users' own data may look the same.
            text = text.replace(secret, "withheld")
    return text


def _find(bus: Bus, token: str) -> tuple[RunRecord, QuestionRecord]:
    """Find the run and the question of a token. No message here may show the token."""
    parts = _TOKEN.fullmatch(token.strip()) if isinstance(token, str) else None
    question = bus.store.questions.get(parts[1], parts[2]) if parts else None
    run = find_run(bus, question.run) if question else None
    if run is None or question is None:
        raise SignalError("No question has this token. Check that it was copied whole.", code="not_found")
    if question.is_withdrawn:
        raise _withdrawn()
    return run, question


def _withdrawn() -> SignalError:
    return SignalError("The run has been taken back to before this question, and will ask it anew.", code="run_ended")


def _require_live(run: RunRecord) -> None:
    if not run.live or run.stopping:
        raise _too_late()


def _too_late() -> SignalError:
    return SignalError("The run that asked this question has ended.", code="run_ended")


def _accept(workflows: Workflows, run: RunRecord, question: QuestionRecord, value: Any) -> tuple[str, frozenset[str]]:
    """Check an answer, and return its text and the digests by which a repeat is known."""
    if question.is_typed:
        return accept_typed(workflows, run, question.position, value)
    value = normalize(value, "The answer")
    return checked_text(value, "The answer"), frozenset([digest(value)])


def _commit(store: Store, run: RunRecord, answered: QuestionRecord) -> QuestionRecord:
    """Store the answer and wake its run. Returns the question with the answer that counts."""
    write = store.questions.answer(answered)
    link = current_origin().link_to(store, answered.run)
    try:
        store.commit(write, store.runs.wake(run.id, [answered.position], run.tenant), *link)
    except RefusedError as refusal:
        first = refusal.found(write, QuestionRecord)
        if first is None or first.answered != answered.answered:  # Or else it is an unanswered try of this very call.
            store.values.discard(answered.value)
        if first is None:
            raise _too_late() from None
        if first.answered is None:
            raise _withdrawn() from None
        return first
    return answered
