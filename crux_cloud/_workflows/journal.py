"""A run's step records, as one worker knows them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from crux_cloud._observer import StepRecorded, telling
from crux_cloud._store import StepRecord, Store, Waiter, Write, slot_of

MAIN = ""
CANCEL_ON = "z."  # A branch that sorts after every step, so that it is always in the tail.
_DIGITS = 4
_RECORD_OVERHEAD = 1000  # Bytes of memory, roughly.


def branch_of(position: str) -> str:
    return position[:-_DIGITS]


def branch_below(position: str, number: int) -> str:
    return f"{position}.{number:0{_DIGITS}x}."


def branch_number(group: str, position: str) -> int:
    """Which branch of the group at that position another position is in."""
    return int(position[len(group) + 1 :][:_DIGITS], 16)


def save_step(store: Store, record: StepRecord) -> Write:
    return telling(StepRecorded(record), store.steps.save(record))


class Journal:
    def __init__(self, run_id: str, retries: int = 0) -> None:
        self.run_id = run_id
        self.retries = retries
        self.complete_as_of: str | None = None
        """The lease token at whose end it had every record."""
        self.records: dict[str, StepRecord] = {}
        self.open: set[str] = set()
        self.inline_bytes = 0
        self._by_name: dict[str, dict[str, str]] = defaultdict(dict)
        self._last: dict[str, str] = {}

    def add(self, record: StepRecord) -> StepRecord:
        """Take in a stored record, and return the newest that is known for its position."""
        known = self.records.get(record.position)
        if known and known.revision >= record.revision:
            return known
        self.records[record.position] = record
        self.inline_bytes += _size(record) - (_size(known) if known else 0)
        branch = branch_of(record.position)
        self._by_name[branch][record.name] = record.position
        self._last[branch] = max(self._last.get(branch, ""), record.position)
        if record.finished:
            self.open.discard(record.position)
        else:
            self.open.add(record.position)
        return record

    def add_all(self, records: Iterable[StepRecord]) -> None:
        for record in records:
            self.add(record)

    def read_tail(self, store: Store) -> None:
        """Read all that may have changed: whatever is before the first open step stays as it is."""
        start = min(self.open | {self._last.get(MAIN, "")})
        self.add_all(store.steps.read(self.run_id, start.partition(".")[0]))

    def find(self, branch: str, name: str) -> StepRecord | None:
        position = self._by_name[branch].get(name)
        return self.records[position] if position else None

    def last(self, branch: str) -> StepRecord | None:
        position = self._last.get(branch)
        return self.records[position] if position else None

    def next_position(self, branch: str) -> str:
        last = self._last.get(branch)
        return _position(branch, int(last[-_DIGITS:], 16) + 1 if last else 1)

    def following(self, position: str, count: int) -> list[StepRecord]:
        """The next records of the same branch."""
        first = int(position[-_DIGITS:], 16) + 1
        positions = (_position(branch_of(position), number) for number in range(first, first + count))
        return [self.records[later] for later in positions if later in self.records]

    def in_slots(self, slots: Collection[int]) -> set[str]:
        """Only an open step, or one that was open until just now, can be woken."""
        return {position for position in {*self.open, *self._last.values()} if slot_of(position) in slots}

    def waiters(self) -> list[Waiter]:
        return [waiter for position in sorted(self.open) for waiter in self.records[position].waiters()]

    def children(self) -> list[str]:
        return [child for position in sorted(self.open) if (child := self.records[position].child)]

    @property
    def progress(self) -> int:
        return sum(record.revision for record in self.records.values())

    @property
    def memory(self) -> int:
        return self.inline_bytes + _RECORD_OVERHEAD * (len(self.records) + 1)


def _position(branch: str, number: int) -> str:
    return f"{branch}{number:0{_DIGITS}x}"


def _size(record: StepRecord) -> int:
    return len(record.result or "") + len(record.error or "")
