"""What one erasure leaves for the next with the same match, and what release 0.2 left."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from crux_cloud._store import EventRecord, Judgement, Lead, MachineRecord, Note, RunRecord, Store, leftovers_of
from crux_cloud._util import Pattern

from .following import Thing, read_things
from .person import Person, Verdict
from .run_data import RunData
from .worklist import Worklist

_SUBJECTS_IN_0_2 = {"event": EventRecord.kind, "run": RunRecord.kind, "data": MachineRecord.kind}


class Leftovers:
    """For one page."""

    def __init__(self, store: Store, worklist: Worklist, arguments: dict[str, Any]) -> None:
        self._store = store
        self._worklists = store.worklists
        self._worklist = worklist
        self._arguments = arguments
        self.id = leftovers_of(arguments)

    def take_over(self, judgements: Sequence[Judgement]) -> None:
        """A page that is repeated meets this job's own copies, which lack the strings that its judgements have."""
        known = self._worklist.judgements(each.id for each in judgements)
        for each in judgements:
            if each.id not in known and _overlap(each.pattern, self._arguments.get("pattern")):
                self._worklist.add_judgement(replace(each, job=self._worklist.job, pattern=None))

    def keep(self, judgements: Iterable[Judgement]) -> None:
        """They are kept without the person's strings, and without instances, whose ids may name the person."""
        fresh: dict[str, Any] = {"strings": None, "round": 0, "edges": "", "was_open": False}
        about_ids = (each for each in judgements if each.subject != MachineRecord.kind)
        copies = (replace(each, job=self.id, pattern=self._arguments.get("pattern"), **fresh) for each in about_ids)
        self._worklist.add_writes(map(self._worklists.add, copies))

    def forget(self, records: Iterable[Judgement] | Iterable[Note]) -> None:
        self._worklist.add_writes(self._worklists.forget(replace(each, job=self.id)) for each in records)

    def take_over_from_0_2(self, findings: Sequence[Note]) -> None:
        """Release 0.2 took some runs and events for the person's by their words alone, so each is judged anew."""
        wanted = [each for each in findings if each.topic in _SUBJECTS_IN_0_2]
        known = self._worklist.judgements(each.id for each in wanted)
        for finding in (each for each in wanted if each.id not in known):
            thing = read_things(self._store, [finding.id])[finding.id]
            if finding.is_shared and not (isinstance(thing, RunData) and thing.run.first):
                self._worklist.add_leads(0, [Lead(finding.id)])  # What it received is among the findings too.
            elif verdict := self._verdict_on(finding, thing):
                subject, is_shared = _SUBJECTS_IN_0_2[finding.topic], verdict is Verdict.SHARED
                self._worklist.add_judgement(
                    Judgement(self._worklist.job, finding.id, subject, is_shared=is_shared, data_from=finding.text)
                )

    def _verdict_on(self, finding: Note, thing: Thing) -> Verdict | None:
        if finding.is_shared:
            return Verdict.SHARED
        if not isinstance(thing, EventRecord | RunData) or not any(self._guesses_behind(finding, thing)):
            return Verdict.OWNED
        value = thing.input if isinstance(thing, RunData) else None if thing.gone else self._store.events.payload(thing)
        naming = Person(self._arguments).named_in(value)
        return naming.verdict or (None if naming.others else Verdict.SHARED)

    def _guesses_behind(self, finding: Note, thing: EventRecord | RunData) -> Iterator[bool]:
        """Go up the chain of causes that the erasure had found, and say of each whether it may have been shared."""
        while True:
            record = thing.run if isinstance(thing, RunData) else thing
            if record.id == self._arguments.get("run"):
                return
            if record.id != finding.id and isinstance(thing, RunData):
                yield thing.bundled is not None or thing.run.first is not None
            cause = read_things(self._store, [record.cause])[record.cause] if record.cause else None
            if not (isinstance(cause, EventRecord | RunData) and self._was_found(finding.job, cause)):
                yield isinstance(thing, RunData) and record.id != finding.id  # A wait brought it the data.
                return
            thing = cause

    def _was_found(self, job: str, thing: EventRecord | RunData) -> bool:
        record = thing.run if isinstance(thing, RunData) else thing
        return bool(record.erased_by or next(self._worklists.notes_of(job, record.kind, [record.id]), None))


def _overlap(one: str | None, other: str | None) -> bool:
    """Under unrelated patterns, one match may name an order and a user."""
    return one == other or bool(one and other and (Pattern(one).matches(other) or Pattern(other).matches(one)))
