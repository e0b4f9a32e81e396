"""Removing the person's schedules.

A schedule is judged as a run that it starts would be, by its cause, its input and its tags. One that is shared with
other people is left and reported, as a live run is.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from crux_cloud._builtins.erasure.data import Person, Strings, Verdict
from crux_cloud._builtins.erasure.worklist import Topic, Worklist
from crux_cloud._codec import decode_input
from crux_cloud._schedules import erase_schedule
from crux_cloud._store import Note, ScheduleRecord, Store, owner_for_schedule
from crux_cloud._util import time_of

_SCHEDULES_NAMED = 15


class ScheduleRemover:
    """Judges and removes the schedules that the search has noted, a page at a time, and adds them to `counts`."""

    def __init__(
        self, store: Store, person: Person, worklist: Worklist, counts: dict[str, Any], *, is_real: bool
    ) -> None:
        self._store = store
        self._person = person
        self._worklist = worklist
        self._counts = counts
        self._is_real = is_real

    def remove(self, notes: Sequence[Note]) -> None:
        worklist = self._worklist
        ids = [note.id for note in notes]
        owned = []
        for schedule in self._store.schedules.get_many(ids):
            verdict = self._judge(schedule)
            if verdict is Verdict.OWNED:
                owned.append(schedule)
                worklist.add_note(Topic.SCHEDULE_REMOVED, schedule.id)
            elif verdict is Verdict.SHARED:
                self._leave(schedule)
        worklist.save()  # A page that is repeated after a crash no longer finds the schedules.
        removed = sorted(worklist.noted(Topic.SCHEDULE_REMOVED, ids))
        if removed:
            self._counts["schedules"] = self._counts.get("schedules", 0) + len(removed)
        if not self._is_real:
            return
        for schedule in owned:
            erase_schedule(self._store, schedule)
        if self._store.values.bucket:
            for id_ in removed:
                self._remove_inputs(id_)

    def _judge(self, schedule: ScheduleRecord) -> Verdict | None:
        person = self._person
        given = decode_input(self._store.values.read(schedule.input or "null"))
        source = self._worklist.source_of(schedule.cause, schedule.put_at)
        if source and not source.is_shared:
            return Verdict.SHARED if person.named_in_tags(schedule.tags).has_only_others else Verdict.OWNED
        verdict = person.judge(given, Strings.read_all([source]), schedule.tags) if source else None
        is_newer_than_the_erasure = schedule.put_at >= self._worklist.job
        if verdict is Verdict.OWNED or is_newer_than_the_erasure or not person.is_named_everywhere:
            return verdict
        return person.named_in(given, schedule.tags).verdict or verdict

    def _leave(self, schedule: ScheduleRecord) -> None:
        left = self._counts.setdefault("schedules_left", {"count": 0, "ids": []})
        left["count"] += 1
        left["ids"] = [*left["ids"], schedule.id][:_SCHEDULES_NAMED]
        if self._store.values.in_s3(schedule.input):
            self._worklist.add_note(Topic.INPUT_LEFT, schedule.input)

    def _remove_inputs(self, id_: str) -> None:
        """Delete the large inputs that the schedule has had, in case whoever replaced one died before it could."""
        current = self._store.schedules.get(id_)
        after = ""
        has_more = True
        while has_more:
            objects, has_more = self._store.values.listed(after, owner_for_schedule(id_))
            for found in objects:
                after = found.stored
                is_in_use = current is not None and current.input == found.stored
                if not is_in_use and found.written_at <= time_of(self._worklist.job):
                    self._store.values.delete(found.stored)
