"""What a run holds, read as it is needed."""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from crux_cloud._codec import decode_input, decode_result
from crux_cloud._store import ERASED_JSON, InputRecord, Part, QuestionRecord, RunRecord, StepRecord, Store
from crux_cloud._workflows import read_failure

from .strings import searchable


class RunData:
    def __init__(self, store: Store, run: RunRecord) -> None:
        self._store = store
        self.run = run

    @cached_property
    def steps(self) -> list[StepRecord]:
        return list(self._store.steps.read(self.run.id))

    @cached_property
    def questions(self) -> list[QuestionRecord]:
        asked = (self._store.questions.get(self.run.id, step.secret) for step in self.steps if step.secret)
        return list(filter(None, asked))

    @cached_property
    def input_record(self) -> InputRecord | None:
        return next(iter(self._store.runs.input_records(self.run, must_exist=False)), None)

    @property
    def parts(self) -> list[Part]:
        return [*self.steps, *self.questions, *filter(None, [self.input_record])]

    @cached_property
    def bundled(self) -> list[str] | None:
        """The ids of the events that it has collected. It is None unless this is a bundle's run."""
        record = self.input_record
        return record.event_ids() if record and record.names_events else None

    @property
    def input_events(self) -> list[str]:
        """The ids of the events that are its input."""
        run = self.run
        if self.bundled is not None:
            return self.bundled
        return list(filter(None, [run.cause if run.is_replay else run.event]))

    @cached_property
    def input(self) -> Any:
        """Its input without any types, or the payloads of its `input_events` that aren't copied."""
        if self.run.event or self.bundled is not None:
            return list(self.payloads(self.input_events).values())
        stored = self.input_record.input if self.input_record else None if self.run.has_input_apart else self.run.input
        return decode_input(self._store.values.read(stored or "null"))

    @property
    def inheritance(self) -> Any:
        """What a successor knows of its predecessors' waits, which has the values that they matched on."""
        stored = self.input_record.inheritance if self.input_record else None
        text = self._store.values.read(stored or ERASED_JSON)
        sources = [] if text == ERASED_JSON else json.loads(text)[1]
        return [json.loads(value) for each in sources for _, match, *_ in json.loads(each) for _, value, *_ in match]

    def payloads(self, event_ids: Iterable[str]) -> dict[str, Any]:
        """Return the payloads of those of the events that still have one."""
        events = self._store.events
        return {event.id: events.payload(event) for event in events.get_many(event_ids) if not event.gone}

    def result(self, step: StepRecord) -> Any:
        text = self._store.values.read(step.result or "null")
        return json.loads(text) if step.event else decode_result(text)

    def outcome(self, step: StepRecord) -> Any:
        """Return a step's result, or the message of what it raised."""
        return read_failure(step.error).cause_message if step.error else self.result(step)

    def answer(self, question: QuestionRecord) -> Any:
        return question.error or json.loads(self._store.values.read(question.value or "null"))

    def texts(self) -> dict[str, str]:
        """Return the text of each thing that it was given or has fetched, by an event's id or a step's position."""
        uncopied = [step.event for step in self.steps if step.event and step.result is None]
        given = self.payloads([*self.input_events, *uncopied])
        given |= {} if self.run.event or self.bundled else {"input": [self.input, self.inheritance]}
        given |= {
            step.position: self.outcome(step) for step in self.steps if step.method in ("run", "invoke") or step.event
        }
        given |= {question.position: self.answer(question) for question in self.questions}
        return {name: searchable(value) for name, value in given.items()}
