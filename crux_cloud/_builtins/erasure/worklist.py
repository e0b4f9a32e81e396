"""What an erasure has found so far. It is in the table, so a page needs no more memory however much that is."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import islice

from crux_cloud._store import Judgement, Lead, Note, RunRecord, Store, Write
from crux_cloud._util import RESERVED

_READ_WHOLE = 100


class Reason:
    """What whoever made a lead knows about it, beyond that it is worth a look."""

    ROOT = "root"
    """The caller asked for it to be erased."""
    COPY = "copy"
    """It is an event of which a run has a copy that matches."""
    DESCENDS = "descends"
    """It is a triggered run, a child or the successor of the lead's `source`."""
    INPUT = "input"
    """It is an event in the input of a run whose tags name the person. If it is the only one, that is the `source`."""
    SHOWN = "shown"
    """It is an instance whose data a matching transition shows."""


class Topic:
    """What a note says."""

    NEEDED = "needed"
    """In this round, a run that was left still reads the event."""
    NAMED = "named"
    """The run's input or tags match, outside the erasure's pattern."""
    NEWS = "news"
    """This round has found something. A page that is repeated after a crash would find nothing new."""
    BUSY = "busy"
    """In this round, a worker had the run under the lease in the note's text."""
    AWAITED = "awaited"
    """An event has been erased under a name that waits listen to."""
    UNLINKED = "unlinked"
    """Something may have consequences that only reading the table can find."""


class Worklist:
    """For one page. What is added to it is seen only by a later one, once it is saved."""

    def __init__(self, store: Store, job: str, writer: str | None) -> None:
        """`writer` is from `begin_page`. A reader has none."""
        self._worklists = store.worklists
        self.job = job
        self._writer = writer
        self._known: dict[str, Judgement | None] = {}
        self._first: list[Write] = []
        self._judged: list[Write] = []

    @cached_property
    def _is_all_known(self) -> bool:
        """Most are short, and one request then answers every question."""
        first = list(islice(self._worklists.judgements(self.job, page=_READ_WHOLE + 1), _READ_WHOLE + 1))
        self._known |= {each.id: each for each in first}
        return len(first) <= _READ_WHOLE

    def judgements(self, ids: Iterable[str | None]) -> dict[str, Judgement]:
        """Return the judgements of those that have one."""
        wanted = list(dict.fromkeys(filter(None, ids)))
        unknown = [] if not wanted or self._is_all_known else [id_ for id_ in wanted if id_ not in self._known]
        found = {each.id: each for each in self._worklists.judgements_of(self.job, unknown)}
        self._known.update({id_: found.get(id_) for id_ in unknown})
        return {id_: judgement for id_ in wanted if (judgement := self._known.get(id_))}

    def judgement(self, id_: str | None) -> Judgement | None:
        return self.judgements([id_]).get(id_ or "")

    def source_of(self, cause: str | None, consequence: str) -> Judgement | None:
        """Return the cause's judgement, unless the consequence is from before the erased data reached the cause."""
        source = self.judgement(cause)
        return source if source and consequence[:16] >= source.since[:16] else None

    def noted(self, topic: str, ids: Iterable[str]) -> set[str]:
        return {note.id for note in self._worklists.notes_of(self.job, topic, ids)}

    def add_judgement(self, judgement: Judgement) -> None:
        self._judged.append(self._worklists.add(judgement))

    def add_leads(self, wave: int, leads: Iterable[Lead]) -> None:
        self._first += (self._worklists.add(replace(lead, job=self.job, wave=wave)) for lead in leads)

    def add_note(self, topic: str, id_: str = "", text: str | None = None) -> None:
        self._first.append(self._worklists.add(Note(self.job, topic, id_, text)))

    def note_if_busy(self, round_: int, run: RunRecord) -> None:
        if run.lease and not run.workflow.startswith(RESERVED):
            self.add_note(f"{Topic.BUSY} {round_}", run.id, run.lease)

    def add_writes(self, writes: Iterable[Write]) -> None:
        self._first += writes

    def save(self) -> None:
        """Judgements go last, because a page that is repeated doesn't follow up what it finds judged already."""
        writes, self._first, self._judged = [*self._first, *self._judged], [], []
        self._worklists.write(self.job, self._writer, writes)
