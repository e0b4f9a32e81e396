"""Judging a subject of any kind, or one that no longer exists."""

from __future__ import annotations

from collections.abc import Sequence

from crux_cloud._builtins.erasure.data import Person, RunData, Strings, Subject
from crux_cloud._builtins.erasure.worklist import Reason, Worklist
from crux_cloud._store import EventRecord, Judgement, Lead, MachineRecord, RunRecord, Store
from crux_cloud._workflows import Workflows

from .events import EventJudge
from .instances import judge_instance
from .judgements import Judged, has_reason, is_any_owned
from .runs import RunJudge


class Judge:
    """Judges subjects during one page."""

    def __init__(self, workflows: Workflows, store: Store, person: Person, worklist: Worklist) -> None:
        self._person = person
        self._worklist = worklist
        self._events = EventJudge(workflows, store, person, worklist)
        self._runs = RunJudge(workflows, store, person, worklist)

    def judge(self, id_: str, subject: Subject, leads: Sequence[Lead]) -> Judged:
        """Judge a subject, given all the leads to it in this page."""
        if isinstance(subject, EventRecord):
            return self._events.judge(subject, leads)
        if isinstance(subject, RunData):
            is_a_job = subject.run.has_worklist  # Jobs keep no data.
            return Judged(None) if is_a_job else self._runs.judge(subject, leads)
        if isinstance(subject, MachineRecord):
            return Judged(judge_instance(self._person, self._worklist, subject, leads))
        return Judged(self._judge_removed(id_, leads))

    def _judge_removed(self, id_: str, leads: Sequence[Lead]) -> Judgement | None:
        """Judge something that retention has removed. What came of it may still be there."""
        job = self._worklist.job
        copies = [lead for lead in leads if lead.reason == Reason.COPY]
        if copies:
            return Judgement(job, id_, EventRecord.kind, strings=Strings.read_all(copies).write())
        sources = self._worklist.judgements(lead.source for lead in leads if lead.reason == Reason.DESCENDS)
        if is_any_owned(sources.values()) or has_reason(leads, Reason.ROOT):
            return Judgement(job, id_, RunRecord.kind)
        return None
