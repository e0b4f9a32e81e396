"""A run's step records, as one worker knows them."""

from __future__ import annotations

import bisect
import json
import re
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from crux_cloud._observer import StepRecorded, telling
from crux_cloud._store import JournalId, RunRecord, StepRecord, Store, Waiter, Write, copy_with, position_hash

from .ended_waits import EndedWait
from .positions import (
    CANCEL_ON,
    MAIN,
    UNDOS,
    as_taken_back,
    branch_of,
    is_undo,
    own_position,
    position_after,
    position_at,
    step_number,
    undo_branch,
)
from .precedents import Identity, Precedents, key_of_attempts

UNDO_ALL = "undo_all"
"""The method of the record of `step.undo`. Each undo that it runs has a record of its own."""
_RECORD_OVERHEAD = 1000  # Bytes of memory, roughly.


def in_order_shown(records: Collection[StepRecord]) -> list[StepRecord]:
    """Sort the steps by position, and the undos as they run: after their `step.undo`, or else at the end."""
    undo_alls = [record for record in records if record.method == UNDO_ALL]
    sort_keys = {}
    for rank, record in enumerate(_last_first(each for each in records if each.can_undo), 1):
        asked_by = undo_all_for(record, undo_alls)
        sort_keys[undo_branch(record.position)] = (asked_by.position if asked_by else UNDOS, rank)
    return sorted(records, key=lambda record: sort_keys.get(branch_of(record.position), (record.position, 0)))


def undo_all_for(record: StepRecord, undo_alls: Iterable[StepRecord]) -> StepRecord | None:
    """Find the `step.undo` by which the body has had a step undone."""
    later = (each for each in undo_alls if each.after > record.after)
    return next((each for each in later if record.position.startswith(each.scope or MAIN)), None)


def _last_first(records: Iterable[StepRecord]) -> list[StepRecord]:
    return sorted(records, key=lambda record: (record.after, record.position), reverse=True)


def branch_label(position: str, records: Mapping[str, StepRecord]) -> str:
    """Return the groups and tasks that a step is in, such as `pages[3].fetch[mirror]`."""
    if is_undo(position):
        return ""
    # A position alternates between the number of a group and that of its branch, and ends with the step's own.
    parts = position.split(".")
    labels = []
    for at in range(1, len(parts) - 1, 2):
        group = records.get(".".join(parts[:at]))
        number = int(parts[at], 16)
        if group is None:
            labels.append(f"task[{number}]")
        elif group.labels:
            labels.append(f"{group.name}[{json.loads(group.labels)[number]}]")
        else:
            labels.append(f"{group.name}[{number}]")
    return ".".join(labels)


def save_step(store: Store, record: StepRecord) -> Write:
    """Make the write that stores a record, and that reports it once it has committed."""
    return telling(StepRecorded(record), store.steps.save(record))


class Journal:
    def __init__(self, run: RunRecord, edition: int | None = None) -> None:
        self.id = run.journal_id if edition is None else JournalId(run.id, edition)
        self.retries = run.retries
        self.earlier = [Journal(run, each) for each in range(run.edition)] if edition is None else []
        """The editions that repairs have replaced, the first first."""
        self.precedents: Precedents | None = None
        """What new steps take over from those that were taken back, once a worker has read that."""
        self.complete_as_of: str | None = None
        """The token of the lease at whose end it had every record."""
        self.records: dict[str, StepRecord] = {}
        """By position."""
        self.open: set[str] = set()
        """The positions of the steps that haven't finished."""
        self.inline_bytes = 0
        self.ended_waits: dict[str, EndedWait] = {}
        """By position, what earlier replays have worked out about the waits that have ended."""
        self._by_name: dict[str, dict[str, str]] = defaultdict(dict)
        self._last: dict[str, str] = {}
        """The position of each branch's last record."""
        self._positions: list[str] = []
        """All of them, sorted."""
        self._adding = threading.Lock()
        self.highest_order = 0

    @classmethod
    def read(cls, store: Store, run: RunRecord) -> Journal:
        journal = cls(run)
        journal.read_tail(store)
        return journal

    @classmethod
    def of_records(cls, run: RunRecord, records: Iterable[StepRecord]) -> Journal:
        """Make the run's journal from records of any of its editions."""
        journal = cls(run)
        editions = [*journal.earlier, journal]
        for record in records:
            if record.edition <= run.edition:
                editions[record.edition].add(record)
        return journal

    def add(self, record: StepRecord) -> StepRecord:
        """Take in a stored record, and return the newest that is known for its position."""
        known = self.records.get(record.position)
        if known and known.revision >= record.revision:
            return known
        self.records[record.position] = record
        self.inline_bytes += _size(record) - (_size(known) if known else 0)
        branch = branch_of(record.position)
        if known is None:
            with self._adding:
                bisect.insort(self._positions, record.position)
        self.highest_order = max(self.highest_order, record.order)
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
        """Read all that may have changed. Whatever is before the first open step stays as it is."""
        start = min(self.open | {self._last.get(MAIN, "")})
        self.add_all(store.steps.read(self.id, start.partition(".")[0]))
        for edition in self.earlier:
            if not edition.records:
                edition.read_tail(store)

    def identity(self, record: StepRecord) -> Identity:
        """Return what makes it the same step in another edition, where it may have another position."""
        return Identity(branch_label(record.position, self.records), record.name)

    def find(self, branch: str, name: str) -> StepRecord | None:
        position = self._by_name[branch].get(name)
        return self.records[position] if position else None

    def last(self, branch: str) -> StepRecord | None:
        position = self._last.get(branch)
        return self.records[position] if position else None

    def previous(self, position: str) -> StepRecord | None:
        """Return the record before this position in its branch."""
        return self.records.get(position_at(branch_of(position), step_number(position) - 1))

    def under(self, prefix: str, limit: int | None = None) -> list[StepRecord]:
        """List the records whose positions begin so, in order."""
        with self._adding:
            start = bisect.bisect_left(self._positions, prefix)
            end = bisect.bisect_left(self._positions, f"{prefix}~")
            if limit is not None:
                end = min(end, start + limit)
            positions = self._positions[start:end]
        return [self.records[position] for position in positions]

    def has_steps_under(self, prefix: str) -> bool:
        return bool(self.under(prefix, limit=1))

    def next_position(self, branch: str, after: str = "") -> str:
        last = max(self._last.get(branch, ""), after)
        return position_after(last) if last else position_at(branch, 1)

    def following(self, position: str, count: int) -> list[StepRecord]:
        """List up to `count` of the next records of the same branch."""
        first = step_number(position) + 1
        positions = (position_at(branch_of(position), number) for number in range(first, first + count))
        return [self.records[later] for later in positions if later in self.records]

    def between(self, branch: str, after: StepRecord | None, before: StepRecord | None) -> list[StepRecord]:
        """List one branch's records between these two. None stands for its beginning or its end."""
        start = after.position if after else position_at(branch, 0)
        end = before.position if before else self.next_position(branch)
        return self.following(start, step_number(end) - step_number(start) - 1)

    def woken_by(self, hashes: Collection[int]) -> set[str]:
        """Find the positions with these hashes. Only an open step, or one that was open until now, can be woken."""
        woken = {position for position in {*self.open, *self._last.values()} if position_hash(position) in hashes}
        # An answer wakes its run by the question's position, since it may come before any wait for it.
        questions = ((position, self.records[position].question) for position in self.open)
        return woken | {position for position, question in questions if question and position_hash(question) in hashes}

    @property
    def has_steps_of_the_body(self) -> bool:
        return any(not record.position.startswith(CANCEL_ON) for record in self.under(MAIN, limit=1))

    def in_wait_queues(self) -> list[StepRecord]:
        """List the steps that have places in the wait queues of limits."""
        records = (self.records[position] for position in sorted(self.open))
        return [record for record in records if record.queue_state]

    def undos(self) -> list[StepRecord]:
        return self.undos_of(MAIN)

    def undo_of(self, record: StepRecord) -> StepRecord | None:
        return self.last(undo_branch(record.position))

    def undos_of(self, prefix: str) -> list[StepRecord]:
        """List the undos of the steps whose positions begin so, in this edition or in an earlier one."""
        prefixes = [prefix, *(as_taken_back(prefix, number) for number in range(len(self.earlier)) if prefix)]
        return [record for each in prefixes for record in self.under(undo_branch(each).removesuffix("."))]

    def undos_of_taken_back(self) -> list[StepRecord]:
        return [undo for number in range(len(self.earlier)) for undo in self.undos_of(as_taken_back(MAIN, number))]

    def failed_undos(self, prefix: str = MAIN) -> list[StepRecord]:
        return [record for record in self.undos_of(prefix) if record.status == "failed"]

    def is_at_stake(self, record: StepRecord) -> bool:
        """Tell whether a step has an undo that is yet to end, and has taken effect or may have."""
        may_have_effect = record.has_result or record.begun or (record.child and not record.finished)
        if not (record.can_undo and may_have_effect):
            return False
        undo = self.undo_of(record)
        return undo is None or not undo.finished

    def at_stake(self, prefix: str = MAIN) -> list[StepRecord]:
        """List the steps at stake whose positions begin so. The last to end is first."""
        return _last_first(filter(self.is_at_stake, self.under(prefix)))

    def undoable(self, prefix: str = MAIN) -> list[StepRecord]:
        """List the steps at stake, less those that wait for a child, which undoes its own steps if it is cancelled."""
        return [record for record in self.at_stake(prefix) if record.has_result or record.begun]

    def to_undo(self, prefix: str = MAIN) -> list[StepRecord]:
        """List the steps that are `undoable`, with those that were taken back. The last to end is first."""
        taken_back = (each for each in self.taken_back_at_stake() if own_position(each.position).startswith(prefix))
        return _last_first([*self.undoable(prefix), *taken_back])

    def taken_back_at_stake(self) -> Iterator[StepRecord]:
        """Yield the steps of earlier editions that have been neither undone nor done again under their keys.

        Each has the position by which this edition knows it.
        """
        editions = [*self.earlier, self]
        redone: set[str] = set()
        for number, edition in reversed(list(enumerate(self.earlier))):
            later_steps = editions[number + 1].under(MAIN)
            redone.update(key_of_attempts(record) for record in later_steps if record.has_result)
            for record in edition.undoable():
                is_owed = record.has_result and key_of_attempts(record) not in redone
                if is_owed and not any(undo.finished for undo in self.later_undos_of(record)):
                    yield copy_with(record, position=as_taken_back(record.position, number))

    def later_undos_of(self, taken_back: StepRecord) -> list[StepRecord]:
        """List the undos that later editions have recorded for a step of an earlier one."""
        branch = undo_branch(as_taken_back(taken_back.position, taken_back.edition))
        undos = (edition.last(branch) for edition in [*self.earlier, self])
        return [undo for undo in undos if undo]

    def waiters(self) -> list[Waiter]:
        return [waiter for position in sorted(self.open) for waiter in self.records[position].waiters()]

    @property
    def progress(self) -> int:
        """A number that grows with each write to the journal, but not because the same attempt was begun again."""
        return sum(map(_progress_of, self.records.values()))

    @property
    def memory(self) -> int:
        """Roughly how many bytes it takes."""
        items = len(self.records) + len(self.ended_waits) + len(self.precedents or ()) + 1
        return self.inline_bytes + _RECORD_OVERHEAD * items + sum(edition.memory for edition in self.earlier)


def _progress_of(record: StepRecord) -> int:
    if record.method in ("run", "undo"):
        return 1 + record.attempts + int(record.finished)
    return record.revision


def _size(record: StepRecord) -> int:
    return len(record.result or "") + len(record.error or "")


def unnumbered(name: str) -> str:
    """Return the name that the code gave a step, such as `page` for `page#2`."""
    return re.sub(r"#\d+$", "", name)
