"""Taking leads: each is judged, and what came of whatever is erased becomes a lead of the next wave."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from crux_cloud._store import EventRecord, Judgement, Lead, MachineRecord, Store
from crux_cloud._util import in_parallel
from crux_cloud._workflows import Workflows

from .following import Follower, Thing, read_things
from .judging import Judge, Judged, merge
from .person import Person
from .run_data import RunData
from .worklist import Topic, Worklist


class Search:
    """For one page."""

    def __init__(
        self, workflows: Workflows, store: Store, person: Person, worklist: Worklist, round_: int, *, has_edges: bool
    ) -> None:
        self._store = store
        self._worklist = worklist
        self._round = round_
        self._has_edges = has_edges
        self._judge = Judge(workflows, store, person, worklist)
        self.follower = Follower(workflows, store, worklist, round_ if has_edges else 0)

    def revisit(self, judgements: Sequence[Judgement], wave: int) -> None:
        """Make leads of the judgements of earlier rounds that may have new consequences."""
        for each in judgements:
            if self._is_unsettled(each):
                self._worklist.add_leads(wave, [Lead(each.id)])

    def _is_unsettled(self, judgement: Judgement) -> bool:
        if judgement.round == self._round:
            return False
        if not self._has_edges or judgement.was_open or not judgement.round:
            return True
        return judgement.edges != self.follower.digest_of_edges(judgement.id)

    def take(self, leads: Sequence[Lead], next_wave: int) -> None:
        by_id: dict[str, list[Lead]] = defaultdict(list)
        for lead in leads:
            by_id[lead.id].append(lead)
        known = self._worklist.judgements([*by_id, *(lead.source for lead in leads)])
        # Nothing can add to the judgement that a run or an event is owned.
        settled = {id_ for id_, it in known.items() if not (it.is_shared or "/" in id_ or self._is_unsettled(it))}
        things = read_things(self._store, (id_ for id_ in by_id if id_ not in settled))
        self._worklist.judgements(cause for thing in things.values() for cause in _causes_of(thing))
        for id_ in things:  # In turn, so that no two threads read one bucket of edges.
            self.follower.edges_of(id_)
        has_large = any(isinstance(it, EventRecord) and self._store.values.in_s3(it.payload) for it in things.values())

        def take_one(id_: str) -> None:
            self._take_one(id_, things.pop(id_), by_id[id_], known.get(id_), next_wave)

        in_parallel(take_one, list(things), 2 if has_large else 16)

    def _take_one(self, id_: str, thing: Thing, leads: Sequence[Lead], old: Judgement | None, next_wave: int) -> None:
        judged = self._judged(id_, thing, leads)
        judgement = merge(old, judged.judgement)
        if judgement is None and isinstance(thing, RunData) and not self._has_edges:
            self._worklist.note_if_busy(self._round, thing.run)
        if judgement is None or (judgement == old and not self._is_unsettled(judgement)):
            return
        if judgement != old:
            self._worklist.add_note(Topic.NEWS, str(self._round))
        self._worklist.add_leads(next_wave, [*judged.leads, *self.follower.leads_from(id_, thing)])
        was_open = judgement.was_open or (isinstance(thing, RunData) and thing.run.may_go_on)
        edges = self.follower.digest_of_edges(id_)
        self._worklist.add_judgement(replace(judgement, round=self._round, was_open=was_open, edges=edges))

    def _judged(self, id_: str, thing: Thing, leads: Sequence[Lead]) -> Judged:
        if isinstance(thing, EventRecord):
            return self._judge.event(thing, leads)
        if isinstance(thing, RunData):
            return Judged(None) if thing.run.has_worklist else self._judge.run(thing, leads)
        if isinstance(thing, MachineRecord):
            return self._judge.instance(thing, leads)
        return self._judge.removed(id_, leads)


def _causes_of(thing: Thing) -> list[str | None]:
    if isinstance(thing, EventRecord):
        return [thing.cause, thing.carries]
    return [thing.run.cause] if isinstance(thing, RunData) else []
