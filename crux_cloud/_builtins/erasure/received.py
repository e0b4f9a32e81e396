"""What a run has received of the erased data: in which steps, and which of the person's strings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from crux_cloud._store import Judgement, QuestionRecord, RunRecord, StepRecord, Store
from crux_cloud._util import id_bound

from .person import Person
from .run_data import RunData
from .strings import Strings
from .worklist import Worklist

_SIBLINGS_COMPARED = 20


class Receipt(NamedTuple):
    """One way in which the erased data has reached a run."""

    since: str
    """The id of what brought it. It is empty for the run's input."""
    positions: Sequence[str] = ()


class Received:
    def __init__(self, store: Store, person: Person, worklist: Worklist, data: RunData) -> None:
        self._store = store
        self._person = person
        self._worklist = worklist
        self._data = data

    def in_steps(self) -> list[Receipt]:
        """List the erased events, children and answers that the run has had."""
        steps, receipts = self._data.steps, []
        judged = self._worklist.judgements(step.event or step.child for step in steps)
        for step in steps:
            source = judged.get(step.event or step.child or "")
            if source and self._has_data_of(source, step):
                receipts.append(Receipt(source.id, [step.position]))
        for question in self._erased_answers:
            waits = [step.position for step in steps if step.question == question.position]
            receipts.append(Receipt(question.answered or "", waits))
        are_all_children = {receipt.since for receipt in receipts} <= {step.child for step in steps}
        return [*receipts, *(self._origins_of_childrens_inputs() if are_all_children else ())]

    def _origins_of_childrens_inputs(self) -> Iterator[Receipt]:
        """Find where the run had got what it gave to the person's children: in its input, or from a step."""
        data, strings = self._data, self._strings_of_childrens_inputs
        if not strings.own:
            return
        if not data.input_events and strings.occur_in(data.input):
            yield Receipt("")
        for step in data.steps:
            if step.method == "run" and step.result and strings.occur_in(data.result(step)):
                yield Receipt(id_bound(step.started_at), [step.position])

    def has_events_of_others(self) -> bool:
        """Whether a wait has received an event that is known to be about other people alone."""
        person, store = self._person, self._store
        waits = {step.event: step for step in self._data.steps if step.event} if person.may_be_named else {}
        events = list(store.events.get_many(waits))
        payloads = {id_: self._data.result(step) for id_, step in waits.items()}
        payloads |= {event.id: store.events.payload(event) for event in events if waits[event.id].result is None}
        in_the_pattern = (
            id_ for id_, step in waits.items() if person.pattern and person.pattern.matches(step.event_name or "")
        )
        if any(person.named_in(payloads[id_]).has_only_others for id_ in in_the_pattern):
            return True
        # A chat's holder takes events whose own runs are skipped, but have been tagged.
        own_runs = store.runs.get_many(RunRecord.derive_id(id_, self._data.run.workflow) for id_ in waits)
        return any(person.named_in(None, run.tags).has_only_others for run in own_runs)

    def _has_data_of(self, source: Judgement, step: StepRecord) -> bool:
        return not source.is_unreadable or self._is_reached(self._data.result(step), source)

    def _is_reached(self, value: Any, source: Judgement) -> bool:
        return self._person.judge(value, Strings.read(source.strings)) is not None

    @cached_property
    def _erased_answers(self) -> list[QuestionRecord]:
        return [each for each in self._data.questions if each.answered and self._is_erased(each, each.answered)]

    def _is_erased(self, question: QuestionRecord, answered: str) -> bool:
        source, answer = self._worklist.source_of(question.answered_by, answered), self._data.answer(question)
        if source and (not source.is_shared or self._is_reached(answer, source)):
            return True
        is_in_reach = self._person.is_named_everywhere and answered < self._worklist.job
        return is_in_reach and bool(self._person.named_in(answer).own)

    def strings(self, in_its_input: Strings) -> Strings:
        """Return the person's strings that the run has been given, without those that other people's data has too."""
        old = self._worklist.judgement(self._data.run.id)
        recovered = Strings.at(old.spans, self._data.texts()) if old and old.spans else Strings()
        own, others = self._strings_of_events
        given = in_its_input.plus(self._person.strings, own, *map(self._strings_of_answer, self._erased_answers))
        return given.without(others).plus(recovered, self._strings_of_children())

    @cached_property
    def _strings_of_events(self) -> tuple[Strings, Strings]:
        """The strings of the erased events that the run has received, and those of other people's."""
        data, events = self._data, self._store.events
        waits = {step.event: step for step in data.steps if step.event}
        erased = self._worklist.judgements([*data.input_events, *waits])
        owned_copies = [data.result(waits[id_]) for id_, each in erased.items() if id_ in waits and not each.is_shared]
        own = Strings.of(owned_copies).plus(*(Strings.read(each.strings) for each in erased.values()))

        # The events count before the run's copies of them, which this very erasure may have blanked.
        names = {id_: step.event_name for id_, step in waits.items()}
        payloads = {id_: data.result(step) for id_, step in waits.items() if id_ not in erased}
        for event in events.get_all([*data.input_events, *waits]):
            names[event.id] = event.name
            if not (event.id in erased or event.gone or event.has_expired):
                payloads[event.id] = events.payload(event)
        erased_names = {names.get(id_) for id_ in erased}

        def is_someone_elses(id_: str) -> bool:
            """An event of another name may be about the same person, unless it says otherwise."""
            naming = self._person.named_in(payloads[id_])
            return not naming.own and bool(naming.others or names[id_] in erased_names)

        return own, Strings.of([payloads[id_] for id_ in payloads if is_someone_elses(id_)])

    def _strings_of_answer(self, question: QuestionRecord) -> Strings:
        source, answer = self._worklist.judgement(question.answered_by), self._data.answer(question)
        if source and not source.is_shared:
            return Strings.of(answer)
        return Strings.read(source.strings if source else None).plus(self._person.named_in(answer).strings())

    @cached_property
    def _strings_of_childrens_inputs(self) -> Strings:
        """The strings that the run gave to the person's children, less those of other children and events."""
        children = [step.child for step in self._data.steps if step.child]
        judged = self._worklist.judgements(children)

        def strings_of(ids: Sequence[str]) -> Strings:
            return Strings.of([RunData(self._store, run).input for run in self._store.runs.get_many(ids)])

        own = strings_of([id_ for id_, each in judged.items() if not each.is_shared])
        others = [id_ for id_ in children if id_ not in judged][:_SIBLINGS_COMPARED]
        return own.without(strings_of(others).plus(self._strings_of_events[1])) if own.own else own

    def _strings_of_children(self) -> Strings:
        data = self._data
        invokes = {step.child: step for step in data.steps if step.child}
        erased = self._worklist.judgements(invokes)
        own = Strings.of([data.outcome(invokes[id_]) for id_, each in erased.items() if not each.is_shared])
        if own.own:
            own = own.without(Strings.of([data.outcome(step) for id_, step in invokes.items() if id_ not in erased]))
        return own.plus(self._strings_of_childrens_inputs, *(Strings.read(each.strings) for each in erased.values()))
