"""Judging whose an event is.

A transition's event repeats its instance's data. The event's `carries` is the id of whatever set that data earlier.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from crux_cloud._builtins.erasure.data import Person, Strings, Verdict, instance_in
from crux_cloud._builtins.erasure.worklist import Reason, Worklist
from crux_cloud._events import matches
from crux_cloud._store import ERASED, EventRecord, Judgement, Lead, RunRecord, Store
from crux_cloud._util import RESERVED
from crux_cloud._workflows import Workflows

from .instances import has_data_from
from .judgements import Judged, has_reason, is_owned


class EventJudge:
    def __init__(self, workflows: Workflows, store: Store, person: Person, worklist: Worklist) -> None:
        self._definitions = workflows.definitions
        self._store = store
        self._person = person
        self._worklist = worklist
        self._job = worklist.job

    def judge(self, event: EventRecord, leads: Sequence[Lead]) -> Judged:
        person = self._person
        old = self._worklist.judgement(event.id)
        payload: Any = ERASED if event.has_expired else self._store.events.payload(event)
        instance_data = payload.get("data") if instance_in(event, payload) else None
        cause = self._worklist.source_of(event.cause, event.id)
        data_source = self._worklist.source_of(event.carries, event.id)
        passed_on = Strings.read_all(each for each in (cause, data_source, *leads) if each)

        is_a_match = person.covers_event(event.name, event.id, self._job) and matches(self._store, person.match, event)
        is_a_root = is_a_match or has_reason(leads, Reason.ROOT, Reason.COPY) or self._is_owned_by_tags(event, leads)
        verdict = self._by_its_cause(event, payload, cause, passed_on)
        if verdict is None and event.id < self._job:
            verdict = person.judge_instance_data(instance_data)
        is_the_persons_alone = is_a_root or verdict is Verdict.OWNED or is_owned(old)
        may_repeat_an_error = cause is not None and event.name.startswith(RESERVED)

        if is_the_persons_alone or has_reason(leads, Reason.INPUT):
            strings = Strings.of(payload)
        elif self._repeats_erased_data(data_source, payload, instance_data):
            strings = Strings.of(instance_data) if is_owned(data_source) else Strings()
        elif verdict or may_repeat_an_error or old:
            strings = person.named_in(payload).strings()
        else:
            return Judged(None)

        needs_no_payload_to_judge = is_the_persons_alone or old or may_repeat_an_error or data_source
        judgement = Judgement(
            self._job,
            event.id,
            EventRecord.kind,
            is_shared=not is_the_persons_alone,
            is_unreadable=payload == ERASED and not needs_no_payload_to_judge,
            strings=strings.plus(passed_on).write(),
        )
        return Judged(judgement, self._leads_to_instance(event, payload) if is_a_match else ())

    def _by_its_cause(
        self, event: EventRecord, payload: Any, cause: Judgement | None, passed_on: Strings
    ) -> Verdict | None:
        if cause is None:
            return None
        if cause.is_shared:
            return self._person.judge(payload, passed_on)
        return Verdict.SHARED if self._repeats_anothers_data(event, payload) else Verdict.OWNED

    def _repeats_erased_data(self, data_source: Judgement | None, payload: Any, instance_data: Any) -> bool:
        """Return whether the event is a transition that repeats data which is to be erased."""
        if instance_data == ERASED:
            return False
        return has_data_from(self._person, data_source, ERASED if payload == ERASED else instance_data)

    def _repeats_anothers_data(self, event: EventRecord, payload: Any) -> bool:
        """Return whether the event is a transition whose instance had data before, which came of nothing owned."""
        full_id = instance_in(event, payload)
        if full_id is None or payload.get("data") is None:
            return False
        if event.carries:
            return not is_owned(self._worklist.judgement(event.carries))
        record = self._store.machines.get_by_full_id(full_id)
        was_created_with_the_data = record is not None and record.data_from is None
        return was_created_with_the_data or self._person.named_in(payload["data"]).has_only_others

    def _is_owned_by_tags(self, event: EventRecord, leads: Sequence[Lead]) -> bool:
        """Return whether the event is the whole input of a run of the person's, and none of its runs is another's."""
        tagged = {lead.source for lead in leads if lead.reason == Reason.INPUT and lead.source}
        if not tagged:
            return False
        workflows = self._listeners_with_tags(event)
        ids = [
            *tagged,
            *self._store.events.read_receipt(event.receipt).run_ids,
            *(RunRecord.derive_id(event.id, name) for name in workflows),
        ]
        runs = list(self._store.runs.get_many(ids))
        # A run that has yet to get its tags may turn out to be someone else's.
        are_all_tags_known = {run.workflow for run in runs if run.has_own_tags}.issuperset(workflows)
        return are_all_tags_known and not any(self._person.named_in_tags(run.tags).others for run in runs)

    def _listeners_with_tags(self, event: EventRecord) -> list[str]:
        """Return the names of the workflows that the event triggers, and that have a `tags=` function."""
        payload = cache(partial(self._store.events.payload, event))
        return [
            name
            for name, definition in self._definitions.items()
            if definition.tags and any(selector.selects(event.name, payload) for selector in definition.selectors)
        ]

    def _leads_to_instance(self, event: EventRecord, payload: Any) -> list[Lead]:
        """Return a lead to the instance if it still has the event's data, which its next transition would repeat."""
        full_id = instance_in(event, payload)
        if full_id is None:
            return []
        record = self._store.machines.get_by_full_id(full_id)
        if record and record.data and json.loads(record.data) == payload.get("data"):
            return [Lead(full_id, Reason.SHOWN, record.data_from)]
        return []
