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
    """A token of the call that created it, by which that call knows its own write."""
    version: int = stored_as("version")
    """How many transitions it has made."""
    last_event: str | None = stored_as("last_event", absent=None)
    """The id of the event that announced the latest. Release 0.1 didn't write it."""
    born: str | None = stored_as("born", absent=None)
    """Its creation's place among ids. Release 0.1 didn't write it."""
    stayed: str | None = stored_as("stayed", absent=None)
    """If a timer has led back to the same state, and a later one is to come: `version`, and when the stay began."""
    data: str | None = stored_as("data", absent=None)
    data_from: str | None = stored_as("data_from", absent=None)
    """The transition's event that set the data, or else the run or event in which the instance was created."""
    linked_from: str | None = stored_as("linked_from", absent=None)
    """The run or event that has a link to it."""
    listing: str | None = stored_as("listing", absent=None)

    @property
    def full_id(self) -> str:
        return f"{self.machine}/{self.id}"

    @property
    def since(self) -> int | None:
        """When it entered its state, if that is known without its history."""
        if self.stayed and self.stayed.startswith(f"{self.version} "):
            return int(self.stayed.split()[1])
        entered = self.last_event if self.version else self.born
        return time_of(entered) if entered else None

    @property
    def item_key(self) -> ItemKey:
        return (_partition(self.machine, self.id), "state")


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


def _listing(machine: str, state: str) -> str:
    return f"crux.machine/{machine}/{state}"


class Machines:
    def __init__(self, table: Table, catalog: Catalog) -> None:
        self._table = table
        self._catalog = catalog

    def get(self, machine: str, id: str) -> MachineRecord | None:
        return self._table.load(MachineRecord, (_partition(machine, id), "state"))

    def get_by_full_id(self, full_id: str) -> MachineRecord | None:
        return self.get(*full_id.split("/", 1))

    def create(self, record: MachineRecord) -> Write:
        return put(copy_with(record, listing=self._listed_as(record)).to_item(), IS_NEW)

    def move(self, moved: MachineRecord, transition: TransitionRecord) -> list[Write]:
        """The version guards it, not the state, so that self-transitions are counted too."""
        data = ("data", "data_from") if moved.data_from == transition.event else ()
        fields = to_stored(moved, "state", "version", "last_event", "stayed", *data)
        fields["listing"] = self._listed_as(moved)
        return [assign(moved.item_key, fields, "#version = :read", read=moved.version - 1), put(transition.to_item())]

    def _listed_as(self, record: MachineRecord) -> str:
        self._catalog.note("states", [f"{record.machine}/{record.state}"])
        return _listing(record.machine, record.state)

    def mend_listing(self, record: MachineRecord) -> None:
        """For an instance that release 0.1 has created or moved, which knows of no listing."""
        if record.listing != _listing(record.machine, record.state):
            fields = {"listing": self._listed_as(record)}
            self._table.commit_if(assign(record.item_key, fields, "#state = :state", state=record.state))

    def states(self) -> Iterator[tuple[str, str]]:
        """Each machine and state that an instance has been in."""
        return ((machine, state) for machine, _, state in (it.partition("/") for it in self._catalog.names("states")))

    def listed(self, machine: str, state: str | None, after: str = "", page: int = 100) -> Iterator[MachineRecord]:
        """In the order of their ids. The index may lag, so one that has just moved can be missing."""
        states = [state] if state else [each for name, each in self.states() if name == machine]
        condition, start = "#listing = :listing AND #pk > :after", _partition(machine, after)
        reads = (
            self._table.query(condition, index="listing", page=page, listing=_listing(machine, each), after=start)
            for each in states
        )
        partitions = merged(((item["pk"]["S"] for item in read) for read in reads), key=str.encode)
        records = self._table.load_many(MachineRecord, ((partition, "state") for partition, _ in groupby(partitions)))
        return (record for record in records if state in (None, record.state))

    def erase_data(self, machine: str, id: str, data_from: str | None) -> Write:
        """Unless it has been given other data since."""
        key, fields = (_partition(machine, id), "state"), {"data": ERASED_JSON}
        if data_from is None:
            return assign(key, fields, "attribute_exists(#data) AND attribute_not_exists(#data_from)")
        return assign(key, fields, "#data_from = :was", was=data_from)

    def remove(self, machine: str, id: str) -> Write:
        return delete((_partition(machine, id), "state"))

    def remove_history(self, transitions: Iterable[TransitionRecord]) -> None:
        self._table.write_many(delete(transition.item_key) for transition in transitions)

    def last_event(self, record: MachineRecord) -> str | None:
        if record.last_event or not record.version:
            return record.last_event
        return self._table.require(TransitionRecord, _transition_key(record.machine, record.id, record.version)).event

    def since(self, record: MachineRecord) -> int | None:
        """None for one that release 0.1 created, and that has never moved."""
        last = None if record.since else self.last_event(record)
        return time_of(last) if last else record.since

    def history(self, machine: str, id: str, page: int | None, before: int = 10**12 - 1) -> Iterator[TransitionRecord]:
        """Newest first, from the version before that one."""
        (partition, low), (_, high) = _transition_key(machine, id, 0), _transition_key(machine, id, before - 1)
        condition = "#pk = :partition AND #sk BETWEEN :low AND :high"
        items = self._table.query(condition, descending=True, page=page, partition=partition, low=low, high=high)
        return map(TransitionRecord.from_item, items)
