"""Judging whose an event, a run or an instance's data is, by the table in the manual.

A thing is judged again whenever something that it came of is, and its judgement only ever grows. So the order in which
leads are taken doesn't matter.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from crux_cloud._events import matches
from crux_cloud._store import ERASED, EventRecord, Judgement, Lead, MachineRecord, QuestionRecord, RunRecord, Store
from crux_cloud._util import END_OF_TIME, RESERVED, id_bound
from crux_cloud._workflows import Workflows

from .person import Person, Verdict
from .run_data import RunData, is_collecting
from .strings import Strings
from .worklist import Reason, Topic, Worklist

NOT_YET = id_bound(END_OF_TIME)
"""The `since` of a run that is collecting an erased event, and may well close without it."""


class Judged(NamedTuple):
    judgement: Judgement | None
    leads: Sequence[Lead] = ()
    """What the judging itself has turned up, apart from the thing's consequences."""


class _Receipt(NamedTuple):
    """One way in which the erased data has reached a run."""

    since: str
    """The id of what brought it. It is empty for the run's input."""
    positions: Sequence[str] = ()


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
        is_owned = any(not source.is_shared for source in sources) or _has(leads, Reason.ROOT)
        return Judged(Judgement(self._job, id_, RunRecord.kind) if is_owned else None)

    def event(self, event: EventRecord, leads: Sequence[Lead]) -> Judged:
        person, old = self._person, self._worklist.judgement(event.id)
        payload = ERASED if event.has_expired else self._store.events.payload(event)
        cause, carried = self._source(event.cause, event.id), self._source(event.carries, event.id)
        given = Strings().plus(*(Strings.read(each.strings) for each in (cause, carried, *leads) if each))
        is_a_match = person.is_among(event.name, event.id, self._job) and matches(self._store, person.match, event)
        verdict = person.judge(payload, given) if cause else None
        is_owned = any(each and not each.is_shared for each in (cause, old)) or verdict is Verdict.OWNED
        is_owned = (
            is_owned or is_a_match or _has(leads, Reason.ROOT, Reason.COPY) or self._is_hers_by_tags(event, leads)
        )
        data = payload.get("data") if isinstance(payload, dict) else payload
        repeats_an_error = cause and event.name.startswith(RESERVED)
        is_unreadable = payload == ERASED and not (is_owned or old or repeats_an_error or carried)
        if is_owned or _has(leads, Reason.INPUT):
            strings = Strings.of(payload)
        elif carried and self._is_in_data_from(carried, data):
            strings = Strings() if carried.is_shared else Strings.of(data)
        elif verdict or repeats_an_error or old:
            strings = person.named_in(payload).strings()
        else:
            return Judged(None)
        judgement = Judgement(
            self._job, event.id, EventRecord.kind, is_shared=not is_owned, strings=strings.plus(given).write()
        )
        judgement = replace(judgement, is_unreadable=is_unreadable)
        return Judged(judgement, self._instance_shown(event, payload) if is_a_match else ())

    def _is_hers_by_tags(self, event: EventRecord, leads: Sequence[Lead]) -> bool:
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
        record = self._store.machines.get(*full_id.split("/", 1))
        is_shown = record and record.data and json.loads(record.data) == payload.get("data")
        return [Lead(full_id, Reason.SHOWN, record.data_from)] if record and is_shown else []

    def instance(self, record: MachineRecord, leads: Sequence[Lead]) -> Judged:
        source = self._worklist.judgement(record.data_from)
        is_shown = any(lead.reason == Reason.SHOWN and lead.source == record.data_from for lead in leads)
        if record.data and (is_shown or (source and self._is_in_data_from(source, json.loads(record.data)))):
            return Judged(Judgement(self._job, record.full_id, MachineRecord.kind, data_from=record.data_from))
        return Judged(None)

    def _is_in_data_from(self, source: Judgement, data: Any) -> bool:
        """An instance's data is a copy of the transition that set it, or else came of whatever created it."""
        is_a_copy = (source.subject == EventRecord.kind and not source.is_unreadable) or not source.is_shared
        return is_a_copy or self._person.judge(data, Strings.read(source.strings)) is not None

    def run(self, data: RunData, leads: Sequence[Lead]) -> Judged:
        run, owned = data.run, Judgement(self._job, data.run.id, RunRecord.kind)
        old, inputs = self._worklist.judgement(run.id), self._worklist.judgements(data.input_events)
        sources = self._sources_of(data, leads)
        has_only_owned_events = (
            bool(inputs)
            and not is_collecting(run)
            and all(id_ in inputs and not inputs[id_].is_shared for id_ in data.input_events)
        )
        is_owned = has_only_owned_events or any(each and not each.is_shared for each in (*sources, old))
        if is_owned or _has(leads, Reason.ROOT):
            return Judged(owned)
        inherited = Strings().plus(*(Strings.read(source.strings) for source in sources))
        verdict = self._by_its_input(data, inherited) if sources else None
        if verdict is not Verdict.OWNED:
            verdict = self._as_a_root(data, has_judged_sources=bool(sources)) or verdict
        if verdict is Verdict.OWNED:
            return Judged(
                owned,
                [Lead(id_, Reason.INPUT, run.id if len(data.input_events) == 1 else None) for id_ in data.input_events],
            )
        receipts = self._receipts_in_steps(data)
        if verdict or inputs:
            receipts.append(_Receipt(NOT_YET if is_collecting(run) else ""))
        if old:  # What that rested on may have been erased since.
            receipts.append(_Receipt(old.since))
        if not receipts:
            return Judged(None)
        if verdict:
            inherited = inherited.plus(self._person.named_in(data.input).strings())
        shared = replace(
            owned,
            is_shared=True,
            since=min(receipt.since for receipt in receipts),
            received=frozenset(position for receipt in receipts for position in receipt.positions),
            strings=self._strings_in(data, inherited if verdict else Strings()).write(),
        )
        return Judged(shared)

    def _source(self, cause: str | None, consequence: str) -> Judgement | None:
        """Return the cause's judgement, unless the consequence is from before the erased data reached it."""
        source = self._worklist.judgement(cause)
        return source if source and consequence[:16] >= source.since[:16] else None

    def _sources_of(self, data: RunData, leads: Sequence[Lead]) -> list[Judgement]:
        """Return the judged things that gave the run its input, other than the events that are that input."""
        run = data.run
        if data.input_events or data.bundled is not None:
            return []
        cause = self._source(run.cause, run.id)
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
        tags = {name: value for name, value in run.tags.items() if run.has_own_tags or name in run.given_tags}
        return self._person.judge(data.input, strings, tags)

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
        return verdict

    def _receipts_in_steps(self, data: RunData) -> list[_Receipt]:
        found = self._worklist.judgements(step.event or step.child for step in data.steps)
        receipts = [
            _Receipt(source.id, [step.position])
            for step in data.steps
            if (source := found.get(step.event or step.child or ""))
            if not source.is_unreadable or self._person.judge(data.result(step), Strings.read(source.strings))
        ]
        for question in self._erased_answers(data):
            waits = [step.position for step in data.steps if step.question == question.position]
            receipts.append(_Receipt(question.answered or "", waits))
        return receipts

    def _erased_answers(self, data: RunData) -> list[QuestionRecord]:
        def is_erased(question: QuestionRecord, answered: str) -> bool:
            source = self._source(question.answered_by, answered)
            if source and (
                not source.is_shared or self._person.judge(data.answer(question), Strings.read(source.strings))
            ):
                return True
            is_in_reach = self._person.is_named_everywhere and answered < self._job
            return is_in_reach and bool(self._person.named_in(data.answer(question)).own)

        return [question for question in data.questions if question.answered and is_erased(question, question.answered)]

    def _strings_in(self, data: RunData, given: Strings) -> Strings:
        """Return the person's strings that a shared run has been given, without those of other people's data."""
        old = self._worklist.judgement(data.run.id)
        recovered = Strings.at(old.spans, data.texts()) if old and old.spans else Strings()
        own, others = self._strings_of_events(data)
        answers = (self._strings_of_answer(data, question) for question in self._erased_answers(data))
        given = given.plus(self._person.strings, own, *answers).without(others)
        return given.plus(recovered, self._strings_of_children(data))

    def _strings_of_events(self, data: RunData) -> tuple[Strings, Strings]:
        """Return the strings of the erased events that a run has received, and those of other people's."""
        waits = {step.event: step for step in data.steps if step.event}
        found = self._worklist.judgements([*data.input_events, *waits])
        copies = [data.result(waits[id_]) for id_, each in found.items() if id_ in waits and not each.is_shared]
        own = Strings.of(copies).plus(*(Strings.read(each.strings) for each in found.values()))
        events = list(self._store.events.get_all([*data.input_events, *waits]))
        names = {id_: step.event_name for id_, step in waits.items()} | {event.id: event.name for event in events}
        payloads = {id_: data.result(step) for id_, step in waits.items() if id_ not in found}
        payloads |= {
            it.id: self._store.events.payload(it) for it in events if not (it.id in found or it.gone or it.has_expired)
        }
        erased_names = {names.get(id_) for id_ in found}

        def is_someone_elses(id_: str) -> bool:
            """An event of another kind may be about the same person, unless it says otherwise."""
            naming = self._person.named_in(payloads[id_])
            return not naming.own and bool(naming.others or names[id_] in erased_names)

        return own, Strings.of([payloads[id_] for id_ in payloads if is_someone_elses(id_)])

    def _strings_of_answer(self, data: RunData, question: QuestionRecord) -> Strings:
        source, answer = self._worklist.judgement(question.answered_by), data.answer(question)
        if source and not source.is_shared:
            return Strings.of(answer)
        return Strings.read(source.strings if source else None).plus(self._person.named_in(answer).strings())

    def _strings_of_children(self, data: RunData) -> Strings:
        invokes = {step.child: step for step in data.steps if step.child and step.result}
        found = self._worklist.judgements(invokes)
        outputs = Strings.of([data.result(invokes[id_]) for id_, each in found.items() if not each.is_shared])
        if outputs.own:
            outputs = outputs.without(
                Strings.of([data.result(step) for id_, step in invokes.items() if id_ not in found])
            )
        return outputs.plus(*(Strings.read(each.strings) for each in found.values()))


def _has(leads: Sequence[Lead], *reasons: str) -> bool:
    return any(lead.reason in reasons for lead in leads)
