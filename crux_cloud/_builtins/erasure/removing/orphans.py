"""Removing orphans: objects in S3 that no item came to name, because their writer died.

The key of an object begins with its owner, which is the run or event that it came of.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cache, cached_property

from crux_cloud._builtins.erasure.data import Person, RunData, Subject, read_subject, read_subjects
from crux_cloud._builtins.erasure.searching import Follower
from crux_cloud._builtins.erasure.worklist import Topic, Worklist
from crux_cloud._codec import decode_input
from crux_cloud._events import COMMIT_WINDOW
from crux_cloud._store import (
    SCHEDULE_INPUTS,
    UNCAUSED_INPUTS,
    EventRecord,
    Judgement,
    MachineRecord,
    Record,
    RunRecord,
    Store,
    StoredObject,
    objects_of,
    owner_for_name,
)
from crux_cloud._util import in_parallel, time_of


class Orphans:
    """Finds and removes such objects during one page, once nothing that was judged is live."""

    def __init__(self, store: Store, person: Person, worklist: Worklist, follower: Follower) -> None:
        self._store = store
        self._person = person
        self._worklist = worklist
        self._follower = follower
        self._in_use = cache(self._objects_in_use)

    def note_any_unknown(self, judgements: Sequence[Judgement]) -> None:
        """Note that the table has to be read, if any of these subjects has an object that no known item names.

        Only reading the table tells whether such an object is an orphan.
        """

        def has_unknown_object(judgement: Judgement) -> bool:
            objects, has_more = self._store.values.listed(owner=judgement.id)
            return has_more or any(each.stored not in self._in_use(judgement.id) for each in objects)

        runs_and_events = [each for each in judgements if each.subject != MachineRecord.kind]
        if any(in_parallel(has_unknown_object, runs_and_events)):
            self._worklist.add_note(Topic.UNLINKED)

    def remove_among(self, objects: Sequence[StoredObject], read_at: int) -> None:
        """Delete the person's orphans among these objects. `read_at` is when the last reading of the table began."""
        owners = self._worklist.judgements(each.owner for each in objects)

        def remove_if_orphaned(found: StoredObject) -> None:
            owner = owners.get(found.owner)
            is_orphaned = self._is_an_orphan_of(owner, found, read_at) if owner else self._is_a_lost_root(found)
            if is_orphaned:
                self._store.values.delete(found.stored)

        in_parallel(remove_if_orphaned, objects, 2)

    def _is_an_orphan_of(self, owner: Judgement, found: StoredObject, read_at: int) -> bool:
        if owner.is_shared:
            may_be_named_since_the_reading = found.written_at >= read_at - COMMIT_WINDOW
            return not may_be_named_since_the_reading and found.stored not in self._in_use(owner.id)
        # A run has ended by now, but a subscriber of an event may still be emitting.
        return owner.subject == RunRecord.kind or found.written_at <= time_of(self._worklist.job)

    def _is_a_lost_root(self, found: StoredObject) -> bool:
        """Return whether the object is a payload or input that nothing caused, and that would have been a root."""
        may_be_of_a_later_call = found.written_at >= time_of(self._worklist.job) - COMMIT_WINDOW
        if may_be_of_a_later_call:
            return False
        read = self._store.values.read
        person = self._person
        is_an_input = found.owner == UNCAUSED_INPUTS or found.owner.startswith(SCHEDULE_INPUTS)
        if is_an_input and person.pattern and person.is_named_everywhere:
            names_the_person = bool(person.named_in(decode_input(read(found.stored))).own)
            return names_the_person and not self._worklist.has_note(Topic.INPUT_LEFT, found.stored)
        return found.owner in self._owners_of_payloads and person.match.accepts(json.loads(read(found.stored)))

    @cached_property
    def _owners_of_payloads(self) -> set[str]:
        """The owners under which the pattern's events have their payloads, if nothing caused those events."""
        pattern = self._person.pattern
        if pattern is None:
            return set()
        return {owner_for_name(name) for name in self._store.catalog.names("events") if pattern.matches(name)}

    def _objects_in_use(self, owner: str) -> set[str]:
        """Return the objects that the owner and its consequences name."""
        subject = read_subject(self._store, owner)
        leads = self._follower.leads_from(owner, subject)
        consequences = read_subjects(self._store, (lead.id for lead in leads))
        records: list[Record] = [*subject.parts] if isinstance(subject, RunData) else []
        for each in [subject, *consequences.values()]:
            records += _records_with_input(each)
        return {stored for record in records for stored in objects_of(self._store, record)}


def _records_with_input(subject: Subject) -> list[Record]:
    """Return the records that may hold an event's payload or a run's input."""
    if isinstance(subject, EventRecord):
        return [subject]
    if not isinstance(subject, RunData):
        return []
    return [subject.run, subject.input_record] if subject.input_record else [subject.run]
