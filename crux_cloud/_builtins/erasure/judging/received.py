"""What a run has received of the erased data: in which steps, and which of the person's strings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from crux_cloud._builtins.erasure.data import Person, RunData, Strings
from crux_cloud._builtins.erasure.worklist import Worklist
from crux_cloud._store import MAP_ROOT, EventRecord, Judgement, QuestionRecord, RunRecord, StepRecord, Store
from crux_cloud._util import id_bound

from .judgements import is_owned

_SIBLINGS_COMPARED = 20


class Exposure(NamedTuple):
    """One way in which the erased data has reached a run."""

    since: str
    """The id of what brought the data, or else a stamp. It is empty for the run's input."""
    positions: Sequence[str] = ()
    """The steps in which the run got the data."""


FROM_THE_START = Exposure("")


class _EventStrings(NamedTuple):
    """The strings in the events that a run has received."""

    own: Strings
    of_others: Strings


class Received:
    def __init__(self, store: Store, person: Person, worklist: Worklist, data: RunData) -> None:
        self._store = store
        self._person = person
        self._worklist = worklist
        self._data = data

    def exposures(self) -> list[Exposure]:
        """List the erased events, children and answers that the run's steps have received."""
        steps = self._data.steps
        exposures = []
        judged = self._worklist.judgements(step.event or step.child for step in steps)
        for step in steps:
            source = judged.get(step.event or step.child or "")
            if source and self._has_data_of(source, step):
                exposures.append(Exposure(source.id, [step.position]))
        for question in self._erased_answers:
            waits = [step.position for step in steps if step.question == question.position]
            exposures.append(Exposure(question.answered or "", waits))
        children = {step.child for step in steps}
        is_only_through_children = all(exposure.since in children for exposure in exposures)
        if is_only_through_children:
            exposures += self._origins_of_childrens_inputs()
        return exposures

    def _origins_of_childrens_inputs(self) -> Iterator[Exposure]:
        """Find where the run had got what it gave to the person's children: in its input, or from a step."""
        data = self._data
        strings = self._strings_of_childrens_inputs.plus(self._strings_of_mapped_items())
        if not strings.own:
            return
        if not data.input_events and strings.occur_in(data.input):
            yield FROM_THE_START
        for step in data.steps:
            if step.method in ("run", "map") and step.result and strings.occur_in(data.result(step)):
                yield Exposure(id_bound(step.started_at), [step.position])

    def _strings_of_mapped_items(self) -> Strings:
        """Return the person's strings in the items that the run gave to a map's root, or as a root to its pages."""
        run, steps = self._data.run, self._data.steps
        parts = [step.child for step in steps if step.method == "map" or run.workflow == MAP_ROOT]
        return Strings.read_all(each for each in self._worklist.judgements(parts).values() if not each.since)

    def has_events_of_others(self) -> bool:
        """Return whether a wait has received an event that is known to be about other people alone."""
        person = self._person
        if not person.may_be_named:
            return False
        waits = self._data.waits_by_event
        payloads = self._payloads_of_waits()
        for event_id, step in waits.items():
            fits_the_pattern = person.pattern and person.pattern.matches(step.event_name or "")
            if fits_the_pattern and person.named_in(payloads[event_id]).has_only_others:
                return True
        # The holder of a chat's key receives events whose own runs are skipped, but have been tagged.
        own_runs = self._store.runs.get_many(RunRecord.derive_id(id_, self._data.run.workflow) for id_ in waits)
        return any(person.named_in_tags(run.tags).has_only_others for run in own_runs)

    def _payloads_of_waits(self) -> dict[str, Any]:
        """Return, by event id, each wait's copy of its event's payload, or the event's own if the wait has no copy."""
        waits = self._data.waits_by_event
        events = list(self._store.events.get_many(waits))
        payloads = {event_id: self._data.result(step) for event_id, step in waits.items()}
        for event in events:
            if waits[event.id].result is None:
                payloads[event.id] = self._store.events.payload(event)
        return payloads

    def _has_data_of(self, source: Judgement, step: StepRecord) -> bool:
        if source.is_unreadable:  # The event had lost its payload before, so only the step's copy can tell.
            return self._has_strings_or_name(self._data.result(step), source)
        return True

    def _has_strings_or_name(self, value: Any, source: Judgement) -> bool:
        return self._person.judge(value, Strings.read(source.strings)) is not None

    @cached_property
    def _erased_answers(self) -> list[QuestionRecord]:
        return [each for each in self._data.questions if each.answered and self._is_erased(each, each.answered)]

    def _is_erased(self, question: QuestionRecord, answered: str) -> bool:
        """Return whether the question's answer has the person's data. `answered` is the answer's stamp."""
        source = self._worklist.source_of(question.answered_by, answered)
        answer = self._data.answer(question)
        if is_owned(source) or (source and self._has_strings_or_name(answer, source)):
            return True
        may_be_a_root = self._person.is_named_everywhere and answered < self._worklist.job
        return may_be_a_root and bool(self._person.named_in(answer).own)

    def strings(self, input_strings: Strings) -> Strings:
        """Return the person's strings that the run has been given, without those that other people's data has too."""
        of_events = self._strings_of_events
        of_answers = [self._strings_of_answer(question) for question in self._erased_answers]
        received = input_strings.plus(self._person.strings, of_events.own, *of_answers)
        return received.without(of_events.of_others).plus(self._strings_from_before(), self._strings_of_children())

    def _strings_from_before(self) -> Strings:
        """Return the strings that an earlier erasure knew, if it left this run."""
        run = self._data.run
        old = self._worklist.judgement(run.id)
        if not (old and old.spans):
            return Strings()
        in_the_run = Strings.from_spans(old.spans, self._data.texts())
        # This is read last, since whoever blanks the run writes here first.
        notes = (note for note in self._store.worklists.who_left(run.id) if note.id == self._person.leftovers)
        return in_the_run.plus(*(Strings.read(note.text) for note in notes))

    @cached_property
    def _strings_of_events(self) -> _EventStrings:
        data = self._data
        waits = data.waits_by_event
        erased = self._worklist.judgements([*data.input_events, *waits])
        owned_copies = [data.result(waits[id_]) for id_, each in erased.items() if id_ in waits and is_owned(each)]
        own = Strings.of(owned_copies).plus(Strings.read_all(erased.values()))
        return _EventStrings(own, Strings.of(self._payloads_of_others(erased)))

    def _payloads_of_others(self, erased: dict[str, Judgement]) -> list[Any]:
        """Return the payloads of the events that the run has received about other people."""
        data = self._data
        waits = data.waits_by_event
        names = {id_: step.event_name for id_, step in waits.items()}
        payloads = {id_: data.result(step) for id_, step in waits.items() if id_ not in erased}
        # The events count before the run's copies of them, which this very erasure may have blanked.
        events = list(self._store.events.get_all([*data.input_events, *waits]))
        for event in events:
            names[event.id] = event.name
            if not (event.id in erased or event.gone or event.has_expired):
                payloads[event.id] = self._store.events.payload(event)
        own_by_tags = self._own_by_tags([event for event in events if event.id not in erased])
        erased_names = {names.get(id_) for id_ in erased}

        def is_someone_elses(id_: str) -> bool:
            naming = self._person.named_in(payloads[id_])
            if naming.own or id_ in own_by_tags:
                return False
            # An event of another name may be about the same person, unless it says otherwise.
            return bool(naming.others) or names[id_] in erased_names

        return [payload for id_, payload in payloads.items() if is_someone_elses(id_)]

    def _own_by_tags(self, unjudged: list[EventRecord]) -> set[str]:
        """Return the ids of the person's events that are too new for an erasure by tag. Their runs' tags show whose."""
        store, person = self._store, self._person
        is_by_tag = person.may_be_named and person.pattern is None
        newer = [event for event in unjudged if is_by_tag and event.id >= self._worklist.job]
        runs = store.runs.get_many(id_ for event in newer for id_ in store.events.read_receipt(event.receipt).run_ids)
        return {run.event for run in runs if run.event and person.named_in_tags(run.tags).own}

    def _strings_of_answer(self, question: QuestionRecord) -> Strings:
        source = self._worklist.judgement(question.answered_by)
        answer = self._data.answer(question)
        if is_owned(source):
            return Strings.of(answer)
        passed_on = Strings.read(source.strings) if source else Strings()
        return passed_on.plus(self._person.named_in(answer).strings())

    @cached_property
    def _strings_of_childrens_inputs(self) -> Strings:
        """The strings that the run gave to the person's children, less those of other children and events."""
        children = [step.child for step in self._data.steps if step.child]
        judged = self._worklist.judgements(children)
        own = self._strings_of_inputs([id_ for id_, each in judged.items() if is_owned(each)])
        if not own.own:
            return own
        other_children = [id_ for id_ in children if id_ not in judged]
        of_other_children = self._strings_of_inputs(other_children[:_SIBLINGS_COMPARED])
        return own.without(of_other_children.plus(self._strings_of_events.of_others))

    def _strings_of_inputs(self, run_ids: Sequence[str]) -> Strings:
        return Strings.of([RunData(self._store, run).input for run in self._store.runs.get_many(run_ids)])

    def _strings_of_children(self) -> Strings:
        """Return the person's strings in the inputs and outcomes of the run's children."""
        data = self._data
        invokes = {step.child: step for step in data.steps if step.child}
        erased = self._worklist.judgements(invokes)
        own = Strings.of([data.outcome(invokes[id_]) for id_, each in erased.items() if is_owned(each)])
        if own.own:
            other_outcomes = [data.outcome(step) for id_, step in invokes.items() if id_ not in erased]
            own = own.without(Strings.of(other_outcomes))
        return own.plus(self._strings_of_childrens_inputs, Strings.read_all(erased.values()))
