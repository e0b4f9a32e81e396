"""What an erasure has found so far. It is kept in the table, so a page needs no more memory however much there is."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from crux_cloud._store import Judgement, Lead, Note, RunRecord, Store, Write, copy_with
from crux_cloud._util import RESERVED

from .late_writes import Writers

_MOST_READ_AT_ONCE = 100
_TIME_DIGITS = 16  # An id begins with its time.


class Reason:
    """What is known about a lead's subject, beyond that it should be judged. The values are stored."""

    ROOT = "root"
    """The caller asked for the subject to be erased."""
    COPY = "copy"
    """The subject is an event of which a run has a copy that matches."""
    DESCENDS = "descends"
    """The subject is a triggered run, a child or the successor of the lead's `source`."""
    INPUT = "input"
    """The subject is an event in the input of a run whose tags name the person.

    If it is the run's only event, the lead's `source` is that run.
    """
    SHOWN = "shown"
    """The subject is an instance whose data a matching transition shows."""


class Topic:
    """What a note says. The values are stored."""

    NEEDED = "needed"
    """In this round, a run that keeps its data still reads the event."""
    OUTSIDE_PATTERN = "named"
    """The run's input or tags match, but the erasure's pattern doesn't cover those."""
    FOUND_NEW = "news"
    """The round has found something new. This is noted, since a page that is repeated after a crash finds nothing."""
    WRITERS = "writers"
    """In this round, the run had the `Writers` in the note's text."""
    WORKERS_MAY_HAVE_READ = "awaited"
    """An event has been erased under a name that waits listen to, or taken from a bundle under a worker."""
    BUNDLED_BEFORE = "bundled"
    """The round before had judged the event, which had joined so many bundles by then."""
    UNLINKED = "unlinked"
    """Something may have consequences that only reading the table can find."""
    SCHEDULE = "schedule"
    """The schedule names the person, or was put by something that has the person's data."""
    SCHEDULE_REMOVED = "unscheduled"
    """The schedule was the person's alone."""
    INPUT_LEFT = "input_left"
    """This object in S3 is the input of a schedule that is shared, and stays."""


def topic_of_round(topic: str, round_: int) -> str:
    """Return the topic under which notes count for one round alone."""
    return f"{topic} {round_}"


class Worklist:
    """One page's view of the worklist. What the page adds is seen only by a later page, once it has been saved."""

    def __init__(self, store: Store, job: str, writer: str | None) -> None:
        """`writer` is the token from `begin_page`. The reader of a segment has none."""
        self._worklists = store.worklists
        self.job = job
        self._writer = writer
        self._known: dict[str, Judgement | None] = {}
        self._judgement_writes: list[Write] = []
        self._other_writes: list[Write] = []

    @cached_property
    def _is_all_known(self) -> bool:
        """Read the first judgements, and return whether they are all. Most worklists need only this one request."""
        limit = _MOST_READ_AT_ONCE + 1
        first = list(islice(self._worklists.judgements(self.job, page=limit), limit))
        self._known |= {each.id: each for each in first}
        return len(first) <= _MOST_READ_AT_ONCE

    def judgements(self, ids: Iterable[str | None]) -> dict[str, Judgement]:
        """Return, by id, the judgements of the subjects that have one."""
        wanted = list(dict.fromkeys(id_ for id_ in ids if id_))
        if wanted and not self._is_all_known:
            unknown = [id_ for id_ in wanted if id_ not in self._known]
            found = {each.id: each for each in self._worklists.judgements_of(self.job, unknown)}
            self._known.update({id_: found.get(id_) for id_ in unknown})
        known = {id_: self._known.get(id_) for id_ in wanted}
        return {id_: judgement for id_, judgement in known.items() if judgement}

    def judgement(self, id_: str | None) -> Judgement | None:
        return self.judgements([id_]).get(id_ or "")

    def source_of(self, cause: str | None, consequence: str) -> Judgement | None:
        """Return the cause's judgement, unless the consequence is from before the erased data reached the cause."""
        source = self.judgement(cause)
        if source is None:
            return None
        is_from_before = consequence[:_TIME_DIGITS] < source.since[:_TIME_DIGITS]
        return None if is_from_before else source

    def noted(self, topic: str, ids: Iterable[str]) -> set[str]:
        """Return the ids that have a note of this topic."""
        return {note.id for note in self._worklists.notes_of(self.job, topic, ids)}

    def has_note(self, topic: str, id_: str = "") -> bool:
        return bool(self.noted(topic, [id_]))

    def add_judgement(self, judgement: Judgement) -> None:
        self._judgement_writes.append(self._worklists.add(judgement))

    def add_leads(self, wave: int, leads: Iterable[Lead]) -> None:
        self.add_writes(self._worklists.add(copy_with(lead, job=self.job, wave=wave)) for lead in leads)

    def add_note(self, topic: str, id_: str = "", text: str | None = None) -> None:
        self._other_writes.append(self._worklists.add(Note(self.job, topic, id_, text)))

    def note_writers(self, round_: int, run: RunRecord) -> None:
        if not run.workflow.startswith(RESERVED) and (writers := Writers.of(run)):
            self.add_note(topic_of_round(Topic.WRITERS, round_), run.id, writers.write())

    def add_writes(self, writes: Iterable[Write]) -> None:
        self._other_writes += writes

    def save(self) -> None:
        """Write all that has been added.

        Judgements go last, because a page that is repeated doesn't follow up what it finds judged already.
        """
        writes = [*self._other_writes, *self._judgement_writes]
        self._other_writes = []
        self._judgement_writes = []
        self._worklists.write(self.job, self._writer, writes)
