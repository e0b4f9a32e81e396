"""One wave of the search: each lead is judged, and what came of whatever is to be erased is a lead of the next wave."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from crux_cloud._builtins.erasure.data import Person, RunData, Subject, is_an_instances_id, read_subjects
from crux_cloud._builtins.erasure.judging import Judge, merge_judgements
from crux_cloud._builtins.erasure.worklist import Topic, Worklist
from crux_cloud._store import EventRecord, Judgement, Lead, Store, copy_with
from crux_cloud._util import in_parallel
from crux_cloud._workflows import Workflows

from .following import Follower


class Search:
    """Does one page of the search. The round `has_edges` if it has read the table."""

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
        """Make leads of the subjects from earlier rounds that may have new consequences."""
        for each in judgements:
            if self._may_have_new_consequences(each):
                self._worklist.add_leads(wave, [Lead(each.id)])

    def _may_have_new_consequences(self, judgement: Judgement) -> bool:
        if judgement.round == self._round:
            return False
        was_never_followed = not judgement.round
        if not self._has_edges or judgement.was_open or was_never_followed:
            return True
        return judgement.edges != self.follower.digest_of_edges(judgement.id)

    def _is_final(self, judgement: Judgement) -> bool:
        """Return whether judging the subject again is pointless. Nothing can add to an owned run's or event's."""
        if judgement.is_shared or is_an_instances_id(judgement.id):
            return False
        return not self._may_have_new_consequences(judgement)

    def judge_leads(self, leads: Sequence[Lead], next_wave: int) -> None:
        by_id: dict[str, list[Lead]] = defaultdict(list)
        for lead in leads:
            by_id[lead.id].append(lead)
        known = self._worklist.judgements([*by_id, *(lead.source for lead in leads)])
        final = {id_ for id_, judgement in known.items() if self._is_final(judgement)}
        subjects = read_subjects(self._store, (id_ for id_ in by_id if id_ not in final))
        self._read_ahead(subjects)
        has_large = any(self._has_large_payload(subject) for subject in subjects.values())

        def judge_one(id_: str) -> None:
            self._judge_and_follow(id_, subjects.pop(id_), by_id[id_], known.get(id_), next_wave)

        in_parallel(judge_one, list(subjects), 2 if has_large else 16)

    def _read_ahead(self, subjects: dict[str, Subject]) -> None:
        """Fill the caches that the threads share, with the judgements of the subjects' causes and with their edges."""
        self._worklist.judgements(cause for subject in subjects.values() for cause in _causes_of(subject))
        for id_ in subjects:  # One by one, so that no two threads read one bucket of edges.
            self.follower.edges_of(id_)

    def _has_large_payload(self, subject: Subject) -> bool:
        return isinstance(subject, EventRecord) and self._store.values.in_s3(subject.payload)

    def _judge_and_follow(
        self, id_: str, subject: Subject, leads: Sequence[Lead], old: Judgement | None, next_wave: int
    ) -> None:
        judged = self._judge.judge(id_, subject, leads)
        judgement = merge_judgements(old, judged.judgement)
        if judgement is None:
            if isinstance(subject, RunData) and not self._has_edges:  # Reading the table notes every lease itself.
                self._worklist.note_writers(self._round, subject.run)
            return
        if judgement != old:
            self._worklist.add_note(Topic.FOUND_NEW, str(self._round))
        elif not self._may_have_new_consequences(judgement):
            return
        self._worklist.add_leads(next_wave, [*judged.leads, *self.follower.leads_from(id_, subject)])
        is_open = isinstance(subject, RunData) and subject.run.may_go_on
        edges = self.follower.digest_of_edges(id_)
        self._worklist.add_judgement(
            copy_with(judgement, round=self._round, was_open=judgement.was_open or is_open, edges=edges)
        )


def _causes_of(subject: Subject) -> list[str | None]:
    if isinstance(subject, EventRecord):
        return [subject.cause, subject.carries]
    if isinstance(subject, RunData):
        return [subject.run.cause]
    return []
