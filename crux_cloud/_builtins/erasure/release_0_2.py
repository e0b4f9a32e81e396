"""Taking over the judgements of release 0.2, which stored them as notes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from crux_cloud._store import EventRecord, Judgement, Lead, MachineRecord, Note, RunRecord, Store

from .data import Person, RunData, Subject, Verdict, read_subject
from .worklist import Worklist

_KINDS_BY_TOPIC = {"event": EventRecord.kind, "run": RunRecord.kind, "data": MachineRecord.kind}


class JudgementsOf02:
    def __init__(self, store: Store, worklist: Worklist, arguments: dict[str, Any]) -> None:
        self._store = store
        self._worklist = worklist
        self._arguments = arguments

    def take_over(self, notes: Sequence[Note]) -> None:
        """Judge each note's subject anew, since release 0.2 took some for the person's by their words alone."""
        notes = [note for note in notes if note.topic in _KINDS_BY_TOPIC]
        known = self._worklist.judgements(note.id for note in notes)
        for note in notes:
            if note.id not in known:
                self._take_over_one(note)

    def _take_over_one(self, note: Note) -> None:
        subject = read_subject(self._store, note.id)
        is_a_successor = isinstance(subject, RunData) and subject.run.first
        if note.is_shared and not is_a_successor:
            self._worklist.add_leads(0, [Lead(note.id)])  # What the run received is among the notes too.
            return
        verdict = self._verdict_on(note, subject)
        if verdict:
            kind = _KINDS_BY_TOPIC[note.topic]
            is_shared = verdict is Verdict.SHARED
            self._worklist.add_judgement(
                Judgement(self._worklist.job, note.id, kind, is_shared=is_shared, data_from=note.text)
            )

    def _verdict_on(self, note: Note, subject: Subject) -> Verdict | None:
        if note.is_shared:
            return Verdict.SHARED
        if not isinstance(subject, EventRecord | RunData) or not self._may_be_a_guess(note, subject):
            return Verdict.OWNED
        naming = Person(self._arguments).named_in(self._input_or_payload(subject))
        if naming.verdict:
            return naming.verdict
        return None if naming.others else Verdict.SHARED

    def _input_or_payload(self, subject: EventRecord | RunData) -> Any:
        if isinstance(subject, RunData):
            return subject.input
        return None if subject.gone else self._store.events.payload(subject)

    def _may_be_a_guess(self, note: Note, subject: EventRecord | RunData) -> bool:
        """Return whether any run in the chain of causes that the old erasure had found may have been shared."""
        while True:
            record = _record_of(subject)
            if record.id == self._arguments.get("run"):
                return False
            is_an_earlier_run = isinstance(subject, RunData) and record.id != note.id
            if is_an_earlier_run and _is_a_bundle_or_successor(subject):
                return True
            cause = read_subject(self._store, record.cause) if record.cause else None
            if not (isinstance(cause, EventRecord | RunData) and self._was_found(note.job, cause)):
                return is_an_earlier_run  # Since its cause wasn't found, a wait brought such a run the data.
            subject = cause

    def _was_found(self, job: str, subject: EventRecord | RunData) -> bool:
        record = _record_of(subject)
        if record.erased_by:
            return True
        return next(self._store.worklists.notes_of(job, record.kind, [record.id]), None) is not None


def _record_of(subject: EventRecord | RunData) -> EventRecord | RunRecord:
    return subject.run if isinstance(subject, RunData) else subject


def _is_a_bundle_or_successor(subject: Subject) -> bool:
    return isinstance(subject, RunData) and (subject.bundled is not None or subject.run.first is not None)
