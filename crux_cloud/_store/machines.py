"""A machine's state and its history, in one partition."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from .items import IS_NEW, ItemKey, Record, Write, assign, put, stored_as
from .table import Table


@dataclass(frozen=True, slots=True)
class MachineRecord(Record):
    """The present state of one instance of a machine."""

    kind: ClassVar[str] = "machine"

    machine: str = stored_as("machine")
    id: str = stored_as("id")
    state: str = stored_as("state")
    created: str = stored_as("created")
    """A token of the call that created it, by which that call knows its own write."""
    version: int = stored_as("version")
    """How many transitions it has made."""
    last_event: str | None = stored_as("last_event", absent=None)
    """The id of the event that announced the latest. Release 0.1 didn't write it."""

    @property
    def item_key(self) -> ItemKey:
        return (_partition(self.machine, self.id), "state")


@dataclass(frozen=True, slots=True)
class TransitionRecord(Record):
    """One entry of an instance's history."""

    kind: ClassVar[str] = "transition"

    machine: str = stored_as("machine")
    id: str = stored_as("id")
    version: int = stored_as("version")
    from_state: str = stored_as("from_state")
    to_state: str = stored_as("to_state")
    sent: str = stored_as("sent")
    event: str = stored_as("event")

    @property
    def item_key(self) -> ItemKey:
        return _transition_key(self.machine, self.id, self.version)


def _partition(machine: str, id: str) -> str:
    return f"machine#{machine}/{id}"  # No name has a slash.


def _transition_key(machine: str, id: str, version: int) -> ItemKey:
    return (_partition(machine, id), f"t#{version:012}")


class Machines:
    def __init__(self, table: Table) -> None:
        self._table = table

    def get(self, machine: str, id: str) -> MachineRecord | None:
        return self._table.load(MachineRecord, (_partition(machine, id), "state"))

    def create(self, record: MachineRecord) -> Write:
        return put(record.to_item(), IS_NEW)

    def move(self, record: MachineRecord, transition: TransitionRecord) -> list[Write]:
        """The version guards it, not the state, so that self-transitions are counted too."""
        fields = {"state": transition.to_state, "version": transition.version, "last_event": transition.event}
        return [assign(record.item_key, fields, "#version = :read", read=record.version), put(transition.to_item())]

    def last_event(self, record: MachineRecord) -> str | None:
        if record.last_event or not record.version:
            return record.last_event
        return self._table.require(TransitionRecord, _transition_key(record.machine, record.id, record.version)).event

    def history(self, machine: str, id: str, page: int | None) -> Iterator[TransitionRecord]:
        condition = "#pk = :partition AND begins_with(#sk, :prefix)"
        items = self._table.query(condition, descending=True, page=page, partition=_partition(machine, id), prefix="t#")
        return map(TransitionRecord.from_item, items)
