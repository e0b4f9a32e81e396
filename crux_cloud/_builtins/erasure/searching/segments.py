"""Reading the table's segments, once a round, to find edges and leads.

Items name only their causes. So the reading turns each such name round, into an edge from the cause to the item, and a
chain of any length can then be followed without another reading. Each item that matches also becomes a lead.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from crux_cloud._builtins.erasure.data import Person, Strings, instance_in
from crux_cloud._builtins.erasure.worklist import Reason, Topic, Worklist
from crux_cloud._codec import compact_json, decode_input
from crux_cloud._events import matches
from crux_cloud._store import (
    ERASED,
    SEGMENT,
    SEGMENTS,
    BundleEntry,
    Edge,
    EventRecord,
    InputRecord,
    Lead,
    MachineRecord,
    QuestionRecord,
    Record,
    RunRecord,
    ScheduleRecord,
    StepRecord,
    Store,
    read_segment,
    start_after,
)
from crux_cloud._types import Event
from crux_cloud._util import RESERVED, SECOND, current_clock, in_parallel, now_millis, tags_of

from .following import queue_as_target, schedule_as_target

_ITEMS_IN_FIRST_REQUEST = 100
_ITEMS_A_REQUEST = 2500
# A request reads 1 MB at most, so a reader takes up to a third of its partition's reads, and leaves the rest to runs.
_BETWEEN_REQUESTS = 250
_REQUESTS_A_PAGE = 20
_LONGEST_PAGE = 10 * SECOND


class Reading(NamedTuple):
    """One round's reading of the table, for the erasure `job`. The leads that it finds belong to `wave`."""

    job: str
    round: int
    wave: int


class SegmentProgress(NamedTuple):
    """How far one segment has been read."""

    start: str | None = ""
    """Where the next request starts, or None at the segment's end."""
    records: int = 0

    @property
    def is_done(self) -> bool:
        return self.start is None


def read_progress(store: Store, reading: Reading) -> dict[int, SegmentProgress]:
    """Return the saved progress of each segment that has any."""
    segments = {_id_of_progress(reading, segment): segment for segment in range(SEGMENTS)}
    notes = store.worklists.notes_of(reading.job, SEGMENT, segments)
    return {segments[note.id]: SegmentProgress(*json.loads(note.text or "")) for note in notes}


def _id_of_progress(reading: Reading, segment: int) -> str:
    return f"{reading.round} {segment}"


class SegmentScanner:
    """Reads segments during one page, of the erasure or of a reader."""

    def __init__(self, store: Store, person: Person, worklist: Worklist, reading: Reading) -> None:
        self._store = store
        self._person = person
        self._worklist = worklist
        self._reading = reading
        self._edges: list[Edge] = []
        self._ends_at = now_millis() + _LONGEST_PAGE

    def read_starts(self) -> dict[int, SegmentProgress]:
        """Read the first items of every segment, save what they show, and return each segment's progress."""
        self._worklist.add_note(SEGMENT)
        pages = in_parallel(lambda at: read_segment(self._store, at, "", _ITEMS_IN_FIRST_REQUEST), range(SEGMENTS))
        by_segment = {
            segment: self._examine(SegmentProgress(), records, next_start)
            for segment, (records, next_start) in enumerate(pages)
        }
        self.save(by_segment)
        return by_segment

    def read_on(self, segment: int, progress: SegmentProgress) -> SegmentProgress:
        """Read as much more of a segment as one page may, and return the new progress. The caller saves it."""
        next_request_at = 0
        for _ in range(_REQUESTS_A_PAGE):
            if progress.start is None or now_millis() > self._ends_at:
                break
            current_clock().pause(max(next_request_at - now_millis(), 0) / SECOND)
            next_request_at = now_millis() + _BETWEEN_REQUESTS
            records, next_start = read_segment(self._store, segment, progress.start, _ITEMS_A_REQUEST)
            progress = self._examine(progress, records, next_start)
        return progress

    def save(self, by_segment: dict[int, SegmentProgress]) -> None:
        reading = self._reading
        self._worklist.add_writes(self._store.worklists.add_edges(reading.job, reading.round, self._edges))
        for segment, progress in by_segment.items():
            self._worklist.add_note(SEGMENT, _id_of_progress(reading, segment), compact_json(progress))
        self._worklist.save()

    def _examine(self, progress: SegmentProgress, records: Sequence[Record], next_start: str | None) -> SegmentProgress:
        """Note the edges and leads of these records, or of as many as there is time for. Return the new progress."""
        for count, record in enumerate(records, 1):
            self._edges += (Edge(source, target) for source, target in _edges_of(record) if source)
            if isinstance(record, RunRecord):
                self._worklist.note_writers(self._reading.round, record)
            if isinstance(record, ScheduleRecord) and self._schedule_names_the_person(record):
                self._worklist.add_note(Topic.SCHEDULE, record.id)
            if isinstance(record, EventRecord) and self._is_from_the_persons_key(record):
                self._worklist.add_leads(self._reading.wave, [Lead(record.id, Reason.ROOT)])
            if self._person.pattern:
                self._worklist.add_leads(self._reading.wave, self._leads_in(record))
            if now_millis() > self._ends_at:  # Each record may have had a value to fetch from S3.
                return SegmentProgress(start_after(record), progress.records + count)
        return SegmentProgress(next_start, progress.records + len(records))

    def _leads_in(self, record: Record) -> Iterator[Lead]:
        """Yield leads for whatever in the record matches, or names the person."""
        if isinstance(record, EventRecord):
            if self._is_a_match(record) or self._shows_the_persons_instance(record):
                yield Lead(record.id)
        elif isinstance(record, MachineRecord):
            if self._person.judge_instance_data(json.loads(record.data or "null")):
                yield Lead(record.full_id)
        elif isinstance(record, StepRecord):
            yield from self._leads_in_wait(record)
        elif isinstance(record, QuestionRecord):
            if self._answer_names_the_person(record):
                yield Lead(record.run)
        elif isinstance(record, InputRecord):
            if not record.names_events:
                yield from self._leads_in_input(record.run, record.input)
        elif isinstance(record, RunRecord) and (record.map_terms or not record.workflow.startswith(RESERVED)):
            if self._person.named_in_tags(record.tags).own:
                yield Lead(record.id)
            if record.input and not record.has_input_apart:
                yield from self._leads_in_input(record.id, record.input)

    def _covers(self, event_name: str, event_id: str) -> bool:
        return self._person.covers_event(event_name, event_id, self._reading.job)

    def _is_a_match(self, event: EventRecord) -> bool:
        return self._covers(event.name, event.id) and matches(self._store, self._person.match, event)

    def _is_from_the_persons_key(self, event: EventRecord) -> bool:
        """Return whether a key that is confined to the person's tags emitted the event before the erasure began."""
        if not (event.confinement and self._person.is_named_everywhere) or event.cause or event.id >= self._reading.job:
            return False
        return bool(self._person.named_in_tags(tags_of(event.confinement)).own)

    def _shows_the_persons_instance(self, event: EventRecord) -> bool:
        if not self._person.is_named_everywhere or event.gone or event.name.startswith(RESERVED):
            return False
        payload = self._store.events.payload(event)
        return bool(instance_in(event, payload) and self._person.judge_instance_data(payload.get("data")))

    def _answer_names_the_person(self, question: QuestionRecord) -> bool:
        if not question.value or not self._person.is_named_everywhere:
            return False
        answer = json.loads(self._store.values.read(question.value))
        return bool(self._person.named_in(answer).own)

    def _schedule_names_the_person(self, schedule: ScheduleRecord) -> bool:
        if not (self._person.pattern and self._person.is_named_everywhere):
            return False
        given = decode_input(self._store.values.read(schedule.input or "null"))
        return bool(self._person.named_in(given, schedule.tags).own)

    def _leads_in_wait(self, step: StepRecord) -> Iterator[Lead]:
        event_id = step.event or ""
        if step.result and self._covers(step.event_name or "", event_id):
            yield from self._leads_in_copy(event_id, json.loads(self._store.values.read(step.result)))

    def _leads_in_input(self, run_id: str, stored: str) -> Iterator[Lead]:
        value = decode_input(self._store.values.read(stored))
        if isinstance(value, Event) and self._covers(value.name, value.id):
            yield from self._leads_in_copy(value.id, value.payload)
        if self._person.named_in(value).own:
            yield Lead(run_id)

    def _leads_in_copy(self, event_id: str, payload: Any) -> Iterator[Lead]:
        """Yield a lead to the event if a run's copy of it matches. Retention may have left nothing but the copy."""
        if payload != ERASED and self._person.match.accepts(payload):
            yield Lead(event_id, Reason.COPY, strings=Strings.of(payload).write())


def _edges_of(record: Record) -> list[tuple[str | None, str]]:
    """Return the source and the target of each edge that the record may make. Without a source there is no edge."""
    if isinstance(record, EventRecord):
        return [(record.cause, record.id), (record.carries, record.id)]
    if isinstance(record, RunRecord):
        return [(record.cause, record.id)]
    if isinstance(record, StepRecord):
        return [(record.event, record.run)]
    if isinstance(record, InputRecord):
        return [(event_id, record.run) for event_id in record.event_ids()]
    if isinstance(record, BundleEntry):
        return [(record.event, queue_as_target(record.queue))]
    if isinstance(record, QuestionRecord):
        return [(record.answered_by, record.run)]
    if isinstance(record, MachineRecord):
        return [(record.data_from, record.full_id)]
    if isinstance(record, ScheduleRecord):
        return [(record.cause, schedule_as_target(record.id))]
    return []
