"""A machine's state and its history, in one partition."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import ClassVar

from crux_cloud._util import merged, time_of

from .catalog import Catalog
from .dynamodb import IS_NEW, ItemKey, Record, Table, Write, assign, copy_with, delete, put, stored_as, to_stored
from .values import ERASED_JSON


class MachineRecord(Record):
    """The present state of one instance of a machine."""

    kind: ClassVar[str] = "machine"

    machine: str = stored_as("machine")
    id: str = stored_as("id")
    state: str = stored_as("state")
    created: str = stored_as("created")
    """This is a token of the call that created the instance, by which that call knows its own write."""
    version: int = stored_as("version")
    """The instance has made this many transitions."""
    last_event: str | None = stored_as("last_event", absent=None)
    """The event with this id announced the latest transition. Release 0.1 didn't write it."""
    born: str | None = stored_as("born", absent=None)
    """The instance was created at this stamp. Release 0.1 didn't write it."""
    stayed: str | None = stored_as("stayed", absent=None)
    """This has `version`, a space, and the time when the instance entered its state.

    It is set if a timer has led back to the same state, and a later timer is to come.
    """
    data: str | None = stored_as("data", absent=None)
    data_from: str | None = stored_as("data_from", absent=None)
    """This is the transition's event that set the data, or else the run or event in which the instance was created."""
    linked_from: str | None = stored_as("linked_from", absent=None)
    """This run or event has a link to the instance."""
    listing: str | None = stored_as("listing", absent=None)
    """This is the instance's key in the `listing` index."""

    @property
    def full_id(self) -> str:
        return f"{self.machine}/{self.id}"

    @property
    def since(self) -> int | None:
        """Return the time when the instance entered its state, if that is known without its history."""
        if self.stayed and self.stayed.startswith(f"{self.version} "):
            return int(self.stayed.split()[1])
        entered = self.last_event if self.version else self.born
        return time_of(entered) if entered else None

    @property
    def item_key(self) -> ItemKey:
        return _state_key(self.machine, self.id)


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


def _state_key(machine: str, id: str) -> ItemKey:
    return (_partition(machine, id), "state")


def _transition_key(machine: str, id: str, version: int) -> ItemKey:
    return (_partition(machine, id), f"t#{version:012}")


def _listing(machine: str, state: str) -> str:
    return f"crux.machine/{machine}/{state}"


class Machines:
    def __init__(self, table: Table, catalog: Catalog) -> None:
        self._table = table
        self._catalog = catalog

    def get(self, machine: str, id: str) -> MachineRecord | None:
        return self._table.load(MachineRecord, _state_key(machine, id))

    def get_by_full_id(self, full_id: str) -> MachineRecord | None:
        return self.get(*full_id.split("/", 1))

    def create(self, record: MachineRecord) -> Write:
        return put(copy_with(record, listing=self._listed_as(record)).to_item(), IS_NEW)

    def move(self, moved: MachineRecord, transition: TransitionRecord) -> list[Write]:
        """Store the instance's new state and the transition to it, unless it has moved since it was read."""
        fields = to_stored(moved, "state", "version", "last_event", "stayed")
        sets_data = moved.data_from == transition.event
        if sets_data:
            fields |= to_stored(moved, "data", "data_from")
        fields["listing"] = self._listed_as(moved)
        # Comparing states instead would miss a transition from a state to itself.
        has_not_moved = "#version = :read"
        return [assign(moved.item_key, fields, has_not_moved, read=moved.version - 1), put(transition.to_item())]

    def _listed_as(self, record: MachineRecord) -> str:
        """Note the instance's state in the catalog, and return its key in the `listing` index."""
        self._catalog.note("states", [f"{record.machine}/{record.state}"])
        return _listing(record.machine, record.state)

    def mend_listing(self, record: MachineRecord) -> None:
        """Correct the `listing` of an instance that was created or moved by release 0.1, which knew of none."""
        if record.listing != _listing(record.machine, record.state):
            fields = {"listing": self._listed_as(record)}
            is_in_same_state = "#state = :state"
            self._table.commit_if(assign(record.item_key, fields, is_in_same_state, state=record.state))

    def states(self) -> Iterator[tuple[str, str]]:
        """Yield each machine and state that an instance has been in."""
        return self._catalog.pairs("states")

    def listed(self, machine: str, state: str | None, after: str = "", page: int = 100) -> Iterator[MachineRecord]:
        """Read instances in the order of their ids. The index may lag, so one that has just moved can be missing."""
        states = [state] if state else [each for name, each in self.states() if name == machine]
        reads = (self._partitions_in(machine, each, after, page) for each in states)
        partitions = merged(reads, key=str.encode)
        records = self._table.load_many(MachineRecord, ((partition, "state") for partition, _ in groupby(partitions)))
        return (record for record in records if state in (None, record.state))

    def _partitions_in(self, machine: str, state: str, after: str, page: int) -> Iterator[str]:
        items = self._table.query(
            "#listing = :listing AND #pk > :after",
            index="listing",
            page=page,
            listing=_listing(machine, state),
            after=_partition(machine, after),
        )
        return (item["pk"]["S"] for item in items)

    def erase_data(self, machine: str, id: str, data_from: str | None) -> Write:
        """Erase the instance's data, unless it has been given other data than that from `data_from`."""
        if data_from is None:
            has_same_data = "attribute_exists(#data) AND attribute_not_exists(#data_from)"
        else:
            has_same_data = "#data_from = :was"
        return assign(_state_key(machine, id), {"data": ERASED_JSON}, has_same_data, was=data_from)

    def remove(self, machine: str, id: str) -> Write:
        return delete(_state_key(machine, id))

    def remove_history(self, transitions: Iterable[TransitionRecord]) -> None:
        self._table.write_many(delete(transition.item_key) for transition in transitions)

    def last_event(self, record: MachineRecord) -> str | None:
        """Return the id of the event that announced the latest transition, reading the history if need be."""
        if record.last_event or not record.version:
            return record.last_event
        return self._table.require(TransitionRecord, _transition_key(record.machine, record.id, record.version)).event

    def since(self, record: MachineRecord) -> int | None:
        """Return the time when the instance entered its state, or None if release 0.1 created it and it never moved."""
        if record.since:
            return record.since
        last_event = self.last_event(record)
        return time_of(last_event) if last_event else record.since

    def history(self, machine: str, id: str, page: int | None, before: int = 10**12 - 1) -> Iterator[TransitionRecord]:
        """Read the transitions whose versions are below `before`, newest first."""
        partition, low = _transition_key(machine, id, 0)
        _, high = _transition_key(machine, id, before - 1)
        condition = "#pk = :partition AND #sk BETWEEN :low AND :high"
        items = self._table.query(condition, descending=True, page=page, partition=partition, low=low, high=high)
        return map(TransitionRecord.from_item, items)
