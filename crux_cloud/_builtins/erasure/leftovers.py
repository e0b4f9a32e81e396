"""The judgements that one erasure leaves for the next with the same match, until nothing is left to erase."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from crux_cloud._store import Judgement, MachineRecord, Note, RunRecord, Store, copy_with, leftovers_of
from crux_cloud._util import Pattern

from .data import RunData, Strings
from .worklist import Worklist


class Leftovers:
    """Reads and changes the leftovers during one page."""

    def __init__(self, store: Store, worklist: Worklist, arguments: dict[str, Any]) -> None:
        self._store = store
        self._worklists = store.worklists
        self._worklist = worklist
        self._pattern: str | None = arguments.get("pattern")
        self.id = leftovers_of(arguments)

    def take_over(self, leftovers: Sequence[Judgement]) -> None:
        """Copy these leftovers to the worklist, except where it has a judgement already.

        A page that is repeated meets this job's own copies, which lack the strings that its judgements have.
        """
        known = self._worklist.judgements(each.id for each in leftovers)
        for each in leftovers:
            if each.id not in known and _are_related(each.pattern, self._pattern):
                self._worklist.add_judgement(copy_with(each, job=self._worklist.job, pattern=None))

    def save(self, judgements: Iterable[Judgement]) -> None:
        """Copy judgements to the leftovers, but neither strings nor instances, whose ids may name the person."""
        copies = (
            copy_with(each, job=self.id, pattern=self._pattern, strings=None, round=0, edges="", was_open=False)
            for each in judgements
            if each.subject != MachineRecord.kind
        )
        self._worklist.add_writes(map(self._worklists.add, copies))

    def point_into(self, data: RunData, judgement: Judgement) -> None:
        """Note where the person's strings stand in a shared run that is left, since it may yet pass them on."""
        self.save([copy_with(judgement, spans=Strings.read(judgement.strings).spans_in(data.texts()))])
        has_lost_them = data.run.erased_by is not None
        note = self._worklists.left_run(data.run.id, self.id, judgement.strings if has_lost_them else None)
        self._worklist.add_writes([self._worklists.add(note)])

    def hand_over_strings(self, data: RunData) -> None:
        """Give other people's unfinished erasures the strings that they point at, before the run loses them."""
        for note in self._worklists.who_left(data.run.id):
            theirs = self._worklists.judgements_of(note.id, [data.run.id]) if note.id != self.id else ()
            for spans in filter(None, (each.spans for each in theirs)):
                strings = Strings.from_spans(spans, data.texts()).plus(Strings.read(note.text))
                self._store.commit_if(self._worklists.set_text(note, strings.write()))

    def remove(self, records: Sequence[Judgement] | Sequence[Note]) -> None:
        """Delete the copies that these records have among the leftovers."""
        # Any run may have a note, since one that was left as shared can be judged owned later.
        runs = (each for each in records if isinstance(each, Judgement) and each.subject == RunRecord.kind)
        notes = [self._worklists.left_run(each.id, self.id) for each in runs]
        copies = [copy_with(each, job=self.id) for each in records]
        self._worklist.add_writes(map(self._worklists.forget, [*notes, *copies]))


def _are_related(one: str | None, other: str | None) -> bool:
    """Return whether one pattern covers the other. Under unrelated patterns, one match may name an order and a user."""
    if one == other:
        return True
    if not one or not other:
        return False
    return Pattern(one).matches(other) or Pattern(other).matches(one)
