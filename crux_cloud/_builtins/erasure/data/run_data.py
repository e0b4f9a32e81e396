"""All the data that a run holds, read from the store as it is needed."""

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
        return sorted(self._store.steps.read_every_edition(self.run.id), key=lambda step: step.edition)

    @cached_property
    def waits_by_event(self) -> dict[str, StepRecord]:
        """The waits that have received an event, by the event's id."""
        return {step.event: step for step in self.steps if step.event}

    @cached_property
    def questions(self) -> list[QuestionRecord]:
        asked = (self._store.questions.get(self.run.id, step.secret) for step in self.steps if step.secret)
        return list(dict.fromkeys(filter(None, asked)))  # Several editions may have the same one.

    @cached_property
    def input_record(self) -> InputRecord | None:
        for record in self._store.runs.input_records(self.run, must_exist=False):
            return record
        return None

    @property
    def parts(self) -> list[Part]:
        """All the run's records other than its own item."""
        parts: list[Part] = [*self.steps, *self.questions]
        if self.input_record:
            parts.append(self.input_record)
        return parts

    @cached_property
    def bundled(self) -> list[str] | None:
        """The ids of the events that the run has collected, or None unless it is a bundle's run."""
        record = self.input_record
        return record.event_ids() if record and record.names_events else None

    @property
    def input_events(self) -> list[str]:
        """The ids of the events that are the run's input."""
        if self.bundled is not None:
            return self.bundled
        event_id = self.run.cause if self.run.is_replay else self.run.event
        return [event_id] if event_id else []

    @property
    def uncopied_events(self) -> list[str]:
        """The ids of the input events, and of the events that waits have received without recording a copy."""
        of_waits = [step.event for step in self.steps if step.event and step.result is None]
        return [*self.input_events, *of_waits]

    @cached_property
    def input(self) -> Any:
        """The run's input without any types. If the run only refers to its input events, this lists their payloads."""
        if self.run.event or self.bundled is not None:
            return list(self._payloads(self.input_events).values())
        if self.input_record:
            stored: str | None = self.input_record.input
        else:
            stored = None if self.run.has_input_apart else self.run.input
        return decode_input(self._store.values.read(stored or "null"))

    @property
    def inherited_values(self) -> list[Any]:
        """The values that the waits of a successor's predecessors matched on, which its inheritance records."""
        stored = self.input_record.inheritance if self.input_record else None
        text = self._store.values.read(stored or ERASED_JSON)
        if text == ERASED_JSON:
            return []
        _woken, waited_until, *_ = json.loads(text)
        values = []
        for sources in waited_until:
            for _name, conditions, *_ in json.loads(sources):
                values += [json.loads(value) for _path, value, *_ in conditions]
        return values

    def _payloads(self, event_ids: Iterable[str]) -> dict[str, Any]:
        """Return, by id, the payloads of the events that still have one."""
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
        """Return the text of each value that the run was given or has fetched, by event id or by step position."""
        values = self._payloads(self.uncopied_events)
        if not (self.run.event or self.bundled):
            values["input"] = [self.input, self.inherited_values]
        for step in self.steps:
            if step.method in ("run", "invoke", "map") or step.event:
                values[f"{step.position}#{step.edition}" if step.edition else step.position] = self.outcome(step)
        for question in self.questions:
            was_asked_anew = question.position in values
            values[question.secret_hash if was_asked_anew else question.position] = self.answer(question)
        return {name: searchable(value) for name, value in values.items()}
