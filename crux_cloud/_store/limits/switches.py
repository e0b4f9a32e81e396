"""The one item that says which workflows are paused and which limits have overrides, and a process's memory of it."""

from __future__ import annotations

from typing import ClassVar, NamedTuple

from crux_cloud._store.dynamodb import Item, Table
from crux_cloud._util import SECOND, current_clock

SWITCHES_KEY = ("catalog#app", "paused")
OF_THE_SWITCHES = {"kind": "paused", "v": 1}
"""Every write sets these attributes, since any may be the one that creates the item."""
_TRUSTED_FOR = 5 * SECOND
"""A process goes by its last read for this long, so a change can take this long to have effect."""


class SwitchesRead(NamedTuple):
    paused: frozenset[str] = frozenset()
    overridden: frozenset[str] = frozenset()
    began_at: int = 0
    generation: int = 0


def _names(item: Item, attribute: str) -> frozenset[str]:
    return frozenset(item[attribute]["SS"] if attribute in item else ())


class Switches:
    _generation: ClassVar[int] = 0
    """Where a test's clock stands still, no read grows old. Raising this outdates those of all the process's stores."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.last_read = SwitchesRead()

    def read(self) -> SwitchesRead:
        began_at, generation = current_clock().local(), Switches._generation
        item = self._table.get(SWITCHES_KEY) or {}
        self.last_read = read = SwitchesRead(_names(item, "workflows"), _names(item, "limits"), began_at, generation)
        return read

    def is_trusted(self, read: SwitchesRead) -> bool:
        return read.generation == Switches._generation and 0 <= current_clock().local() - read.began_at < _TRUSTED_FOR

    def recent(self) -> SwitchesRead:
        """Return the item as this process has read it in the last few seconds."""
        read = self.last_read
        return read if self.is_trusted(read) else self.read()

    def forget(self) -> None:
        self.last_read = SwitchesRead()

    def wait_until_all_know(self) -> None:
        """Wait until no process trusts a read from before this call."""
        current_clock().pause(_TRUSTED_FOR / SECOND)
        if not current_clock().runs_by_itself:
            Switches._generation += 1
