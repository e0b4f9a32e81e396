"""Objects in S3 that no item came to name, because their writer died. An object's key says what it came of."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cache, cached_property

from crux_cloud._codec import decode_input
from crux_cloud._events import COMMIT_WINDOW
from crux_cloud._store import (
    UNCAUSED_INPUTS,
    EventRecord,
    InputRecord,
    Judgement,
    MachineRecord,
    RunRecord,
    Store,
    StoredObject,
    objects_of,
    owner_for_name,
)
from crux_cloud._util import in_parallel, time_of

from .following import Follower, Thing, read_things
from .person import Person
from .run_data import RunData
from .worklist import Topic, Worklist


class Orphans:
    """For one page, once nothing that was judged is live."""

    def __init__(self, store: Store, person: Person, worklist: Worklist, follower: Follower) -> None:
        self._store = store
        self._person = person
        self._worklist = worklist
        self._follower = follower
        self._in_use = cache(self._objects_in_use)

    def note_any_unknown(self, judgements: Sequence[Judgement]) -> None:
        """Look for an object of theirs that nothing known names. Only reading the table tells if it is an orphan."""

        def has_one(judgement: Judgement) -> bool:
            objects, has_more = self._store.values.listed(owner=judgement.id)
            return has_more or any(each.stored not in self._in_use(judgement.id) for each in objects)

        if any(in_parallel(has_one, [each for each in judgements if each.subject != MachineRecord.kind])):
            self._worklist.add_note(Topic.UNLINKED)

    def remove_among(self, objects: Sequence[StoredObject], read_at: int) -> None:
        """`read_at` is when the last reading of the table began."""
        owners = self._worklist.judgements(each.owner for each in objects)

        def remove_if_orphaned(found: StoredObject) -> None:
            owner = owners.get(found.owner)
            if self._is_an_orphan_of(owner, found, read_at) if owner else self._matches(found):
                self._store.values.delete(found.stored)

        in_parallel(remove_if_orphaned, objects, 2)

    def _is_an_orphan_of(self, owner: Judgement, found: StoredObject, read_at: int) -> bool:
        if owner.is_shared:  # The item that names a later one may have come after the reading.
            return found.written_at < read_at - COMMIT_WINDOW and found.stored not in self._in_use(owner.id)
        # A run has ended by now, but a subscriber of an event may still be emitting.
        return owner.subject == RunRecord.kind or found.written_at <= time_of(self._worklist.job)

    def _matches(self, found: StoredObject) -> bool:
        """Whether it is a payload or an input that nothing caused, and that the erasure would have started from."""
        if found.written_at >= time_of(self._worklist.job) - COMMIT_WINDOW:  # It may be of a later emit or trigger.
            return False
        read, person = self._store.values.read, self._person
        if found.owner == UNCAUSED_INPUTS and person.pattern and person.is_named_everywhere:
            return bool(person.named_in(decode_input(read(found.stored))).own)
        return found.owner in self._owners_of_payloads and person.match.accepts(json.loads(read(found.stored)))

    @cached_property
    def _owners_of_payloads(self) -> set[str]:
        pattern = self._person.pattern
        return (
            set(map(owner_for_name, filter(pattern.matches, self._store.catalog.names("events")))) if pattern else set()
        )

    def _objects_in_use(self, owner: str) -> set[str]:
        """Return the objects that the owner and its consequences name."""
        own = read_things(self._store, [owner])[owner]
        consequences = read_things(self._store, (lead.id for lead in self._follower.leads_from(owner, own)))
        named = [*(own.parts if isinstance(own, RunData) else ()), *_given_to(own)]
        named += [record for thing in consequences.values() for record in _given_to(thing)]
        return {stored for record in named for stored in objects_of(self._store, record)}


def _given_to(thing: Thing) -> list[EventRecord | RunRecord | InputRecord]:
    if isinstance(thing, RunData):
        return [thing.run, *filter(None, [thing.input_record])]
    return [thing] if isinstance(thing, EventRecord) else []
