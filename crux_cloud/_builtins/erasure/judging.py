"""Judging whose an event, a run or an instance's data is, by the table in the manual.

A thing is judged again whenever something that it came of is, and its judgement only ever grows. So the order in which
leads are taken doesn't matter.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from crux_cloud._events import matches
from crux_cloud._store import ERASED, ERASED_JSON, EventRecord, Judgement, Lead, MachineRecord, RunRecord, Store
from crux_cloud._util import RESERVED
from crux_cloud._workflows import Workflows

from .person import Person, Verdict
from .received import Receipt, Received
from .run_data import RunData
from .strings import Strings
from .worklist import Reason, Topic, Worklist


class Judged(NamedTuple):
    judgement: Judgement | None
    leads: Sequence[Lead] = ()
    """What the judging itself has turned up, apart from the thing's consequences."""


class _Start(NamedTuple):
    verdict: Verdict | None
    strings: Strings = Strings()
    """The person's, in the run's input."""
    leads: Sequence[Lead] = ()


def merge(old: Judgement | None, new: Judgement | None) -> Judgement | None:
    """Combine two judgements of one thing. The data that the earlier rested on may have been erased since."""
    if old is None or new is None:
        return old or new
    strings = Strings.read(old.strings).plus(Strings.read(new.strings)).write()
    merged = replace(old, strings=strings, data_from=new.data_from, is_shared=old.is_shared and new.is_shared)
    if merged.is_shared:
        return replace(merged, since=min(old.since, new.since), received=old.received | new.received)
    return replace(merged, since="", received=frozenset(), is_unreadable=False)


def instance_in(event: EventRecord, payload: Any) -> str | None:
    """Return the full id of the instance whose transition the event announces, if it does."""
    is_a_transition = isinstance(payload, dict) and event.name == f"{payload.get('machine')}.{payload.get('to')}"
    return f"{payload['machine']}/{payload.get('id')}" if is_a_transition else None


class Judge:
    """For one page."""

    def __init__(self, workflows: Workflows, store: Store, person: Person, worklist: Worklist) -> None:
        self._definitions = workflows.definitions
        self._store = store
        self._person = person
        self._worklist = worklist
        self._job = worklist.job

    def removed(self, id_: str, leads: Sequence[Lead]) -> Judged:
        """Judge something that retention has removed. What came of it may still be there."""
        if copies := [Strings.read(lead.strings) for lead in leads if lead.reason == Reason.COPY]:
            return Judged(Judgement(self._job, id_, EventRecord.kind, strings=Strings().plus(*copies).write()))
        sources = self._worklist.judgements(lead.source for lead in leads if lead.reason == Reason.DESCENDS).values()
        is_owned = _is_any_owned(sources) or _has(leads, Reason.ROOT)
        return Judged(Judgement(self._job, id_, RunRecord.kind) if is_owned else None)

    def event(self, event: EventRecord, leads: Sequence[Lead]) -> Judged:
        person, old = self._person, self._worklist.judgement(event.id)
        payload: Any = ERASED if event.has_expired else self._store.events.payload(event)
        cause = self._worklist.source_of(event.cause, event.id)
        carried = self._worklist.source_of(event.carries, event.id)
        given = Strings().plus(*(Strings.read(each.strings) for each in (cause, carried, *leads) if each))
        data = payload.get("data") if instance_in(event, payload) else None
        is_a_match = person.is_among(event.name, event.id, self._job) and matches(self._store, person.match, event)
        is_a_root = is_a_match or _has(leads, Reason.ROOT, Reason.COPY) or self._is_owned_by_tags(event, leads)
        if cause and not cause.is_shared:
            verdict: Verdict | None = Verdict.SHARED if self._repeats_anothers_data(event, payload) else Verdict.OWNED
        else:
            verdict = person.judge(payload, given) if cause else None
        verdict = verdict or (person.named_in_data(data) if event.id < self._job else None)
        is_owned = is_a_root or verdict is Verdict.OWNED or _is_any_owned([old])
        repeats_an_error = cause and event.name.startswith(RESERVED)
        if is_owned or _has(leads, Reason.INPUT):
            strings = Strings.of(payload)
        elif carried and data != ERASED and self._is_in_data_from(carried, ERASED if payload == ERASED else data):
            strings = Strings() if carried.is_shared else Strings.of(data)
        elif verdict or repeats_an_error or old:
            strings = person.named_in(payload).strings()
        else:
            return Judged(None)
        judgement = Judgement(
            self._job,
            event.id,
            EventRecord.kind,
            is_shared=not is_owned,
            is_unreadable=payload == ERASED and not (is_owned or old or repeats_an_error or carried),
            strings=strings.plus(given).write(),
        )
        return Judged(judgement, self._instance_shown(event, payload) if is_a_match else ())

    def _repeats_anothers_data(self, event: EventRecord, payload: Any) -> bool:
        """Whether it is a transition whose instance had data before, which came of nothing that is owned."""
        full_id = instance_in(event, payload)
        if full_id is None or payload.get("data") is None:
            return False
        if event.carries:
            return not _is_any_owned([self._worklist.judgement(event.carries)])
        record = self._store.machines.get_by_full_id(full_id)
        was_created_with_it = record is not None and record.data_from is None
        return was_created_with_it or self._person.named_in(payload["data"]).has_only_others

    def _is_owned_by_tags(self, event: EventRecord, leads: Sequence[Lead]) -> bool:
        """Whether it is the whole input of one of the person's runs, and no other run's tags can name someone else."""
        tagged = {lead.source for lead in leads if lead.reason == Reason.INPUT and lead.source}
        if not tagged:
            return False
        payload = cache(partial(self._store.events.payload, event))
        with_tags = [name for name, each in self._definitions.items() if each.tags]
        listening = [
            name
            for name in with_tags
            if any(it.selects(event.name, payload) for it in self._definitions[name].selectors)
        ]
        ids = [*tagged, *self._store.events.read_receipt(event.receipt).run_ids]
        runs = list(self._store.runs.get_many([*ids, *(RunRecord.derive_id(event.id, name) for name in listening)]))
        are_all_known = {run.workflow for run in runs if run.has_own_tags}.issuperset(listening)
        return are_all_known and not any(self._person.named_in(None, run.tags).others for run in runs)

    def _instance_shown(self, event: EventRecord, payload: Any) -> list[Lead]:
        """A transition's event repeats its instance's data, which the next transition would emit again."""
        if (full_id := instance_in(event, payload)) is None:
            return []
        record = self._store.machines.get_by_full_id(full_id)
        is_shown = record and record.data and json.loads(record.data) == payload.get("data")
        return [Lead(full_id, Reason.SHOWN, record.data_from)] if record and is_shown else []

    def instance(self, record: MachineRecord, leads: Sequence[Lead]) -> Judged:
        if record.data is None or record.data == ERASED_JSON:
            return Judged(None)
        source, data = self._worklist.judgement(record.data_from), json.loads(record.data)
        is_shown = any(lead.reason == Reason.SHOWN and lead.source == record.data_from for lead in leads)
        if is_shown or self._person.named_in_data(data) or (source and self._is_in_data_from(source, data)):
            return Judged(Judgement(self._job, record.full_id, MachineRecord.kind, data_from=record.data_from))
        return Judged(None)

    def _is_in_data_from(self, source: Judgement, data: Any) -> bool:
        """An instance's data is a copy of the transition that set it, or else came of whatever created it."""
        is_a_copy = (source.subject == EventRecord.kind and not source.is_unreadable) or not source.is_shared
        return is_a_copy or self._person.judge(data, Strings.read(source.strings)) is not None

    def run(self, data: RunData, leads: Sequence[Lead]) -> Judged:
        run, owned = data.run, Judgement(self._job, data.run.id, RunRecord.kind)
        old, received = self._worklist.judgement(run.id), Received(self._store, self._person, self._worklist, data)
        if _is_any_owned([old]) or _has(leads, Reason.ROOT):
            return Judged(owned)
        verdict, strings, further_leads = self._by_its_start(data, leads)
        if verdict is Verdict.OWNED:
            if not self._works_for_others(run, received):
                return Judged(owned, further_leads)
            strings = strings.plus(Strings.of(data.input))
        receipts = [*received.in_steps(), *([Receipt("")] if verdict else ())]
        if old:  # What that rested on may have been erased since.
            receipts.append(Receipt(old.since))
        if not receipts:
            return Judged(None)
        shared = replace(
            owned,
            is_shared=True,
            since=min(receipt.since for receipt in receipts),
            received=frozenset(position for receipt in receipts for position in receipt.positions),
            strings=received.strings(strings).write(),
        )
        return Judged(shared, further_leads)

    def _by_its_start(self, data: RunData, leads: Sequence[Lead]) -> _Start:
        """Judge a run by its cause, its input and its tags."""
        inputs, sources = self._worklist.judgements(data.input_events), self._sources_of(data, leads)
        owned_events = {id_ for id_, each in inputs.items() if not each.is_shared}
        if (owned_events and owned_events == set(data.input_events)) or _is_any_owned(sources):
            return _Start(Verdict.OWNED)
        given = Strings().plus(*(Strings.read(source.strings) for source in sources))
        verdict = self._by_its_input(data, given) if sources else None
        if verdict is not Verdict.OWNED:
            verdict = self._as_a_root(data, has_judged_sources=bool(sources)) or verdict
        if verdict is Verdict.OWNED:
            source = data.run.id if len(data.input_events) == 1 else None
            return _Start(verdict, leads=[Lead(id_, Reason.INPUT, source) for id_ in data.input_events])
        if verdict:
            return _Start(verdict, given.plus(self._person.named_in(data.input).strings()))
        return _Start(Verdict.SHARED if inputs else None)

    def _works_for_others(self, run: RunRecord, received: Received) -> bool:
        """Whether a run that began as the person's is someone else's too. A child goes the way of its parent."""
        is_tagged_as_anothers = self._person.named_in(None, run.tags_not_inherited).has_only_others
        return (is_tagged_as_anothers and not run.parent) or received.has_events_of_others()

    def _sources_of(self, data: RunData, leads: Sequence[Lead]) -> list[Judgement]:
        """Return the judged things that gave the run its input, other than the events that are that input."""
        run = data.run
        if data.input_events or data.bundled is not None:
            return []
        cause = self._worklist.source_of(run.cause, run.id)
        definition = self._definitions.get(run.workflow)
        if cause and run.first and not (definition and definition.bundling is None):
            cause = replace(cause, is_shared=True)  # It may be only the first of a bundle's events.
        predecessors = self._worklist.judgements(lead.source for lead in leads if run.first).values()
        return [*filter(None, [cause]), *predecessors]

    def _by_its_input(self, data: RunData, strings: Strings) -> Verdict | None:
        """Judge a run that came of something shared."""
        run = data.run
        if run.first:  # It goes on with its predecessor's work, so it is neither owned nor someone else's.
            is_reached = self._person.judge(data.input, strings) or strings.occur_in([data.input, data.inheritance])
            return Verdict.SHARED if is_reached else None
        if run.workflow.startswith(RESERVED):  # It has an event's id, and may have a subscriber's error about it.
            return Verdict.SHARED
        # A tag that it has only inherited says nothing of what its parent gave it.
        return self._person.judge(data.input, strings, run.tags_not_inherited)

    def _as_a_root(self, data: RunData, *, has_judged_sources: bool) -> Verdict | None:
        """Judge a run by whom its input or tags name, whatever it came of."""
        run, person = data.run, self._person
        if run.id >= self._job or run.workflow.startswith(RESERVED) or not person.may_be_named:
            return None
        is_tagged = bool(person.named_in(None, run.tags).own)
        if data.input_events and not is_tagged:  # Whether an event matches is its own matter.
            return None
        verdict = person.named_in(data.input, run.tags).verdict
        if verdict and not person.is_named_everywhere:
            if not has_judged_sources:
                self._worklist.add_note(Topic.NAMED, run.id)
            return None
        may_go_on_for_others = verdict and run.first and not is_tagged  # Its predecessor may yet make it owned.
        return Verdict.SHARED if may_go_on_for_others else verdict


def _is_any_owned(judgements: Iterable[Judgement | None]) -> bool:
    return any(each and not each.is_shared for each in judgements)


def _has(leads: Sequence[Lead], *reasons: str) -> bool:
    return any(lead.reason in reasons for lead in leads)
