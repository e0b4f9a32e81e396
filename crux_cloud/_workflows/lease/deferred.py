"""Step records that wait to share a transaction: those of waits, with their waiters, and of new children.

Each such transaction includes the run's item. If the branches each sent their own, they would conflict on it.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

from crux_cloud._store import MAX_WRITES, StepRecord, Write
from crux_cloud._util import SECOND, Backoff, current_clock

_UNTIL_STORED = Backoff(first=5, longest=SECOND)


class DeferredSave(NamedTuple):
    record: StepRecord
    save: Write
    along: Sequence[Write]

    @property
    def writes(self) -> list[Write]:
        return [self.save, *self.along]


class DeferredSaves:
    """The saves that wait. Any branch may add one, and one at a time stores a batch.

    No lock is held during a request.
    """

    def __init__(self) -> None:
        self._saves: dict[str, DeferredSave] = {}
        self._under_way: list[DeferredSave] = []
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._saves)

    def add(self, save: DeferredSave) -> None:
        with self._lock:
            self._saves[save.record.position] = save

    def remove(self, saves: Iterable[DeferredSave]) -> None:
        with self._lock:
            for save in saves:
                del self._saves[save.record.position]

    def has_a_start(self) -> bool:
        """Tell whether one of them starts a child."""
        with self._lock:
            return any(save.record.child for save in self._saves.values())

    @contextmanager
    def next_batch(self) -> Iterator[list[DeferredSave]]:
        """Give as many saves as fit in a transaction beside the run's item, or none if another batch is under way."""
        with self._lock:
            batch = [] if self._under_way else _first_transaction(self._saves.values())
            self._under_way = self._under_way or batch
        try:
            yield batch
        finally:
            if batch:
                self._under_way = []

    def forget(self, prefix: str) -> None:
        """Drop the saves whose positions begin so. One that is under way is waited for, since it may yet be stored."""
        for tries in count(1):
            with self._lock:
                if not any(save.record.position.startswith(prefix) for save in self._under_way):
                    self._saves = {at: save for at, save in self._saves.items() if not at.startswith(prefix)}
                    return
            current_clock().pause(_UNTIL_STORED.delay(tries) / 1000)


def _first_transaction(saves: Iterable[DeferredSave]) -> list[DeferredSave]:
    batch = []
    room = MAX_WRITES - 1
    for save in saves:
        room -= len(save.writes)
        if room < 0:
            break
        batch.append(save)
    return batch
