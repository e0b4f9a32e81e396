"""Reading the whole table, once a round.

Items name only their causes. So the reading turns each such name round, into an *edge* from the cause to the item, and
a chain of any length can then be followed without reading the table again. It also makes a lead of each item that
matches. The erasure reads the start of every segment itself, and starts a *reader* for each segment that has more.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from crux_cloud._builtins.names import ERASURE_READER, THE_ONE_STEP
from crux_cloud._codec import compact_json, decode_input
from crux_cloud._errors import RunError, StoreError
from crux_cloud._events import Origin, matches
from crux_cloud._store import (
    ERASED,
    SEGMENT,
    SEGMENTS,
    BundleEntry,
    Edge,
    EventRecord,
    InputRecord,
    JobRecord,
    Lead,
    MachineRecord,
    QuestionRecord,
    Record,
    RunRecord,
    StepRecord,
    Store,
    WorklistClosedError,
    read_segment,
    start_after,
)
from crux_cloud._types import Event
from crux_cloud._util import RESERVED, SECOND, current_clock, in_parallel, now_millis
from crux_cloud._workflows import Page, Workflows, new_run, read_failure

from .following import as_a_target
from .judging import instance_in
from .person import Person
from .strings import Strings
from .worklist import Reason, Worklist

_FIRST_ITEMS, _ITEMS = 100, 2500
# A request reads 1 MB at most, so a reader takes up to a third of its partition's reads, and leaves the rest to runs.
_BETWEEN_REQUESTS = 250
_REQUESTS_A_PAGE, _LONGEST_PAGE = 20, 10 * SECOND


class Reading(NamedTuple):
    """One round's reading of the table, for the erasure `job`. Its leads are of that `wave`."""

    job: str
    round: int
    wave: int


class _Place(NamedTuple):
    """How far one segment has been read."""

    start: str | None = ""
    """It is None at the segment's end."""
    records: int = 0


@contextmanager
def failing_if_unreadable() -> Iterator[None]:
    """Fail the job at a fault that won't pass. Other runs wait for it to be mended, but this one has a caller."""
    try:
        yield
    except StoreError as error:
        if error.transient:
            raise
        raise incomplete(str(error)) from None


def incomplete(cause: str) -> RunError:
    return RunError(f"The erasure is incomplete. {cause} Mend that, then erase again.", code="erasure_incomplete")


def read_a_page(workflows: Workflows, arguments: dict[str, Any]) -> Page:
    """Do a page of a reader's work. It ends with its segment, and as soon as its erasure has ended or is paused."""
    store, reading, segment = workflows.bus.store.afresh(), Reading(*arguments["reading"]), arguments["segment"]
    with failing_if_unreadable():
        erasure = store.worklists.job(reading.job)
        place = _places(store, reading).get(segment) if erasure and not erasure.is_paused else None
        if erasure is None or place is None:
            return Page({}, {}, is_last=True)
        reader = _Reader(store, Person(json.loads(erasure.arguments)), Worklist(store, reading.job, None), reading)
        place = reader.read_on(segment, place)
        try:
            reader.save({segment: place})
        except WorklistClosedError:
            return Page({}, {}, is_last=True)
    return Page({}, {"examined": place.records}, is_last=place.start is None, wait=None if place.start is None else 0)


def read_the_table(
    workflows: Workflows, store: Store, person: Person, worklist: Worklist, reading: Reading, tries: list[int]
) -> tuple[bool, int]:
    """Do the erasure's own part. Returns whether the table has been read, and how many records so far.

    `tries` counts each segment's readers that have stopped early, and is changed in place.
    """
    ids = [RunRecord.derive_id(reading.job, f"{reading.round} {at} {tries[at]}") for at in range(SEGMENTS)]
    readers = {run.id: run for run in store.runs.get_many(ids)}  # First, since a reader notes its place before it ends.
    if len(places := _places(store, reading)) < SEGMENTS:
        places = _Reader(store, person, worklist, reading).read_starts()
    for segment in (segment for segment, place in places.items() if place.start is not None):
        reader = readers.get(ids[segment])
        if reader is None:
            _start_reader(workflows, store, ids[segment], reading, segment)
        elif reader.status == "failed":
            failure = read_failure(reader.error or "{}")
            raise RunError(failure.cause_message or failure.message, code="erasure_incomplete")
        elif not reader.live:
            tries[segment] += 1
            return read_the_table(workflows, store, person, worklist, reading, tries)
    return all(place.start is None for place in places.values()), sum(place.records for place in places.values())


def _start_reader(workflows: Workflows, store: Store, id_: str, reading: Reading, segment: int) -> None:
    """It is the erasure's child, so its end wakes the erasure."""
    definition, parent = workflows.definitions[ERASURE_READER], StepRecord(reading.job, THE_ONE_STEP, "", "", 0)
    shown = compact_json({"segment": segment})
    run = new_run(store, definition, Origin(), id=id_, input_text=shown, parent=parent, has_worklist=True)
    arguments = JobRecord(id_, compact_json({"reading": reading, "segment": segment}))
    store.commit_if(*run.writes, store.worklists.create(arguments))


def _places(store: Store, reading: Reading) -> dict[int, _Place]:
    ids = {f"{reading.round} {segment}": segment for segment in range(SEGMENTS)}
    notes = store.worklists.notes_of(reading.job, SEGMENT, ids)
    return {ids[note.id]: _Place(*json.loads(note.text or "")) for note in notes}


class _Reader:
    """For one page."""

    def __init__(self, store: Store, person: Person, worklist: Worklist, reading: Reading) -> None:
        self._store = store
        self._person = person
        self._worklist = worklist
        self._reading = reading
        self._edges: list[Edge] = []
        self._ends_at = now_millis() + _LONGEST_PAGE

    def read_starts(self) -> dict[int, _Place]:
        self._worklist.add_note(SEGMENT)
        pages = in_parallel(lambda segment: read_segment(self._store, segment, "", _FIRST_ITEMS), range(SEGMENTS))
        places = {segment: self._take(_Place(), *page) for segment, page in enumerate(pages)}
        self.save(places)
        return places

    def read_on(self, segment: int, place: _Place) -> _Place:
        next_request_at = 0
        for _ in range(_REQUESTS_A_PAGE):
            if place.start is None or now_millis() > self._ends_at:
                break
            current_clock().pause(max(next_request_at - now_millis(), 0) / SECOND)
            next_request_at = now_millis() + _BETWEEN_REQUESTS
            place = self._take(place, *read_segment(self._store, segment, place.start, _ITEMS))
        return place

    def save(self, places: dict[int, _Place]) -> None:
        job, round_, _ = self._reading
        self._worklist.add_writes(self._store.worklists.add_edges(job, round_, self._edges))
        for segment, place in places.items():
            self._worklist.add_note(SEGMENT, f"{round_} {segment}", compact_json(place))
        self._worklist.save()

    def _take(self, place: _Place, records: Sequence[Record], following: str | None) -> _Place:
        """Note the edges and leads of these records, or of as many as there is time for, and return the new place."""
        for count, record in enumerate(records, 1):
            self._edges += (Edge(source, target) for source, target in _edges_of(record) if source)
            if isinstance(record, RunRecord):
                self._worklist.note_if_busy(self._reading.round, record)
            if self._person.pattern:
                self._worklist.add_leads(self._reading.wave, self._leads_to(record))
            if now_millis() > self._ends_at:  # Each may have had a value to fetch from S3.
                return _Place(start_after(record), place.records + count)
        return _Place(following, place.records + len(records))

    def _leads_to(self, record: Record) -> Iterator[Lead]:
        person, read = self._person, self._store.values.read
        if isinstance(record, EventRecord):
            if person.is_among(record.name, record.id, self._reading.job) and matches(
                self._store, person.match, record
            ):
                yield Lead(record.id)
            elif person.is_named_everywhere and not record.gone and not record.name.startswith(RESERVED):
                payload = self._store.events.payload(record)
                if instance_in(record, payload) and person.named_in_data(payload.get("data")):
                    yield Lead(record.id)
        elif isinstance(record, MachineRecord):
            if person.named_in_data(json.loads(record.data or "null")):
                yield Lead(record.full_id)
        elif isinstance(record, StepRecord):
            if record.result and person.is_among(record.event_name or "", record.event or "", self._reading.job):
                yield from self._copy(record.event or "", json.loads(read(record.result)))
        elif isinstance(record, QuestionRecord):
            if record.value and person.is_named_everywhere and person.named_in(json.loads(read(record.value))).own:
                yield Lead(record.run)
        elif isinstance(record, InputRecord):
            yield from () if record.names_events else self._input(record.run, record.input)
        elif isinstance(record, RunRecord) and not record.workflow.startswith(RESERVED):
            yield from [Lead(record.id)] if person.named_in(None, record.tags).own else ()
            yield from self._input(record.id, record.input) if record.input and not record.has_input_apart else ()

    def _input(self, run_id: str, stored: str) -> Iterator[Lead]:
        given = decode_input(self._store.values.read(stored))
        if isinstance(given, Event) and self._person.is_among(given.name, given.id, self._reading.job):
            yield from self._copy(given.id, given.payload)
        if self._person.named_in(given).own:
            yield Lead(run_id)

    def _copy(self, event_id: str, payload: Any) -> Iterator[Lead]:
        """Retention may have taken an event, and left a run that had received it."""
        if payload != ERASED and self._person.match.accepts(payload):
            yield Lead(event_id, Reason.COPY, strings=Strings.of(payload).write())


def _edges_of(record: Record) -> list[tuple[str | None, str]]:
    if isinstance(record, EventRecord):
        return [(record.cause, record.id), (record.carries, record.id)]
    if isinstance(record, RunRecord):
        return [(record.cause, record.id)]
    if isinstance(record, StepRecord):
        return [(record.event, record.run)]
    if isinstance(record, InputRecord):
        return [(event_id, record.run) for event_id in record.event_ids()]
    if isinstance(record, BundleEntry):
        return [(record.event, as_a_target(record.queue))]
    if isinstance(record, QuestionRecord):
        return [(record.answered_by, record.run)]
    return [(record.data_from, record.full_id)] if isinstance(record, MachineRecord) else []
