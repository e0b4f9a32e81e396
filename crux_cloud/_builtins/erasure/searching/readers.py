"""The runs that read the table for an erasure, side by side.

The erasure reads the start of every segment itself, and starts a *reader* for each segment that has more.
"""

from __future__ import annotations

import json
from typing import Any

from crux_cloud._builtins.erasure.data import Person
from crux_cloud._builtins.erasure.incomplete import failing_if_unreadable
from crux_cloud._builtins.erasure.worklist import Worklist
from crux_cloud._builtins.names import ERASURE_READER, JOB_STEP_POSITION
from crux_cloud._codec import compact_json
from crux_cloud._errors import RunError
from crux_cloud._events import Origin
from crux_cloud._store import SEGMENTS, JobRecord, RunRecord, StepRecord, Store, WorklistClosedError
from crux_cloud._workflows import Page, Workflows, new_run, read_failure

from .segments import Reading, SegmentProgress, SegmentScanner, read_progress


def read_a_page(workflows: Workflows, arguments: dict[str, Any]) -> Page:
    """Do a page of a reader's work. A reader ends with its segment, and as soon as its erasure ends or is paused."""
    store = workflows.bus.store.afresh()
    with failing_if_unreadable():
        progress = _read_on(store, Reading(*arguments["reading"]), arguments["segment"])
    if progress is None:
        return Page({}, {}, is_last=True)
    shown = {"examined": progress.records}
    return Page({}, shown, is_last=True) if progress.is_done else Page({}, shown, wait=0)


def _read_on(store: Store, reading: Reading, segment: int) -> SegmentProgress | None:
    """Read more of the segment and return its progress, or None if the erasure has ended or is paused."""
    erasure = store.worklists.job(reading.job)
    if erasure is None or erasure.is_paused:
        return None
    progress = read_progress(store, reading).get(segment)
    if progress is None:
        return None
    person = Person(json.loads(erasure.arguments))
    scanner = SegmentScanner(store, person, Worklist(store, reading.job, None), reading)
    progress = scanner.read_on(segment, progress)
    try:
        scanner.save({segment: progress})
    except WorklistClosedError:
        return None
    return progress


def keep_reading(
    workflows: Workflows, store: Store, person: Person, worklist: Worklist, reading: Reading, stopped: list[int]
) -> list[SegmentProgress]:
    """See that each segment has been read or has a live reader, and return the progress of them all.

    `stopped` counts each segment's readers that have stopped early, and is changed in place.
    """
    ids = [RunRecord.derive_id(reading.job, f"{reading.round} {at} {stopped[at]}") for at in range(SEGMENTS)]
    # The readers are read first, since each saves its progress before it ends.
    readers = {run.id: run for run in store.runs.get_many(ids)}
    by_segment = read_progress(store, reading)
    if len(by_segment) < SEGMENTS:
        by_segment = SegmentScanner(store, person, worklist, reading).read_starts()
    for segment, progress in by_segment.items():
        if progress.is_done:
            continue
        reader = readers.get(ids[segment])
        if reader is None:
            _start_reader(workflows, store, ids[segment], reading, segment)
        elif reader.status == "failed":
            failure = read_failure(reader.error or "{}")
            raise RunError(failure.cause_message or failure.message, code="erasure_incomplete")
        elif not reader.live:
            stopped[segment] += 1
            return keep_reading(workflows, store, person, worklist, reading, stopped)
    return list(by_segment.values())


def _start_reader(workflows: Workflows, store: Store, id_: str, reading: Reading, segment: int) -> None:
    """Start a reader as the erasure's child, so that its end wakes the erasure."""
    definition = workflows.definitions[ERASURE_READER]
    parent = StepRecord(reading.job, JOB_STEP_POSITION, "", "", 0)
    shown = compact_json({"segment": segment})
    run = new_run(store, definition, Origin(), id=id_, input_text=shown, parent=parent, has_worklist=True)
    arguments = JobRecord(id_, compact_json({"reading": reading, "segment": segment}))
    store.commit_if(*run.writes, store.worklists.create(arguments))
