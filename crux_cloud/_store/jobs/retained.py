"""Which events are retained, because a run that retention keeps still needs them.

Each round of retention works that out anew, and the last two rounds count.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from crux_cloud._store.dynamodb import IS_NEW, ItemKey, Table, delete, new_item, put
from crux_cloud._util import END_OF_TIME

EVERY_NAME = "*"
"""Retaining this name keeps all events' items and pointers, but not their payloads."""
EVERY_PAYLOAD = "**"
"""Retaining this name keeps all events' payloads."""


def _partition(round_: int) -> str:
    return f"hold#{round_ % 2}"


def _batch_key(round_: int, batch: str) -> ItemKey:
    return (_partition(round_), f"b#{round_}#{batch}")


_BOTH = (_partition(0), _partition(1))


class Retained:
    def __init__(self, table: Table) -> None:
        self._table = table

    def begin(self, round_: int) -> None:
        """Clear the partition that this round will use, which has the findings of the round before last."""
        self._table.delete_partition(_partition(round_))

    def add(self, round_: int, names: Mapping[str, int], event_ids: Iterable[str]) -> None:
        """Keep the events of each name from its time on, and those with these ids."""
        for name, since in names.items():
            item = new_item("hold", (_partition(round_), f"n#{name}"), since=since)
            retains_less = "#since > :since"
            self._table.commit_if(put(item, f"{IS_NEW} OR {retains_less}", since=since))
        self._table.write_many(put(new_item("hold", (_partition(round_), f"e#{id_}"))) for id_ in set(event_ids))

    def since(self, name: str) -> int:
        """Return the time from which the events of this name are retained."""
        items = self._table.get_many((partition, f"n#{name}") for partition in _BOTH)
        return min((int(item["since"]["N"]) for item in items), default=END_OF_TIME)

    def among(self, event_ids: Iterable[str]) -> set[str]:
        """Return the retained ids from the lowest of these to the highest. Usually there are none."""
        ids = sorted(event_ids)
        if not ids:
            return set()
        condition = "#pk = :partition AND #sk BETWEEN :low AND :high"
        reads = (self._table.query(condition, partition=each, low=f"e#{ids[0]}", high=f"e#{ids[-1]}") for each in _BOTH)
        return {item["sk"]["S"].removeprefix("e#") for read in reads for item in read}

    def expect(self, round_: int, batch: str) -> None:
        """Note that a batch of runs has been handed out, and has yet to report which events they need."""
        self._table.commit(put(new_item("hold", _batch_key(round_, batch))))

    def arrived(self, round_: int, batch: str) -> None:
        """Note that a batch of runs has reported."""
        self._table.commit(delete(_batch_key(round_, batch)))

    def have_all_reported(self, round_: int) -> bool:
        """Say whether every batch of the round has reported."""
        condition = "#pk = :partition AND begins_with(#sk, :prefix)"
        return not self._table.has_any(condition, partition=_partition(round_), prefix="b#")
