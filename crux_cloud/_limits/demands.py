"""What one run or attempt needs of its limits, and for how long it may rely on its read of their overrides."""

from __future__ import annotations

from collections.abc import Sequence

from crux_cloud._store import Override, QueueKind, Store, WaitQueue, short_digest
from crux_cloud._util import SECOND, SWITCHED_OFF, Safeguard, current_clock

from .limits import Limits

OVERRIDES_HOLD_FOR = SECOND
"""Nothing starts by a read of overrides that began longer ago. So whoever changes one waits for this long."""


def _acquiring_order(queue: WaitQueue) -> tuple[bool, bool, str, str]:
    """Put slots before rates, and one key's queues before those that everyone shares."""
    is_rate = queue.kind == QueueKind.RATE
    is_shared = not queue.key
    return is_rate, is_shared, queue.name, queue.id


class Demand:
    """The wait queues in which a run or an attempt needs a slot, by one read of the overrides."""

    def __init__(self, store: Store, limits: Limits, keys: Sequence[tuple[str, str]]) -> None:
        """`keys` has the name of each limit with the key, as `Limits.keys_in` gives them."""
        self._store = store
        self._slot_queues = [WaitQueue.of(QueueKind.SLOTS, name, key) for name, key in keys]
        self._read_at = current_clock().local()
        self._read = store.overrides.of_queues(self._slot_queues)
        self._has_changed = False
        self.overrides: dict[WaitQueue, Sequence[Override]] = {}
        for (name, key), slot_queue, overrides in zip(keys, self._slot_queues, self._read, strict=True):
            rate_queue = WaitQueue.of(QueueKind.RATE, name, key)
            settings = limits.settings(slot_queue, overrides)
            if settings.concurrency:
                self.overrides[slot_queue] = overrides
            if settings.rate:
                self.overrides[rate_queue] = overrides

    @property
    def queues(self) -> list[WaitQueue]:
        """Return the queues in the one order in which everyone takes them, so that no two wait for each other."""
        return sorted(self.overrides, key=_acquiring_order)

    @property
    def rates_digest(self) -> str:
        """Return text that tells which overrides of rates were read. It is empty if there were none."""
        rates = [(each.id, each.rate, each.burst) for read in self._read for each in read if each.rate or each.burst]
        return short_digest(repr(rates)) if rates else ""

    def has_changed(self) -> bool:
        """Read the overrides again, and return whether they differ."""
        if not self._has_changed:
            began_at = current_clock().local()
            self._has_changed = self._store.overrides.of_queues(self._slot_queues) != self._read
            self._read_at = began_at
        return self._has_changed

    def allows_a_start(self, within: int = 0) -> bool:
        """Return whether the overrides still hold for a start within so many milliseconds. It may read them again."""

        def is_recent() -> bool:
            return 0 <= current_clock().local() - self._read_at <= OVERRIDES_HOLD_FOR - within

        if not self._slot_queues or Safeguard.RECHECK_OVERRIDES in SWITCHED_OFF:
            return True
        if not is_recent():
            self.has_changed()
        return is_recent() and not self._has_changed
