"""What the runs that retention keeps still need. Each round works that out anew, and the last two rounds count."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from crux_cloud._store.dynamodb import IS_NEW, Table, delete, new_item, put
from crux_cloud._util import END_OF_TIME

EVERY_NAME = "*"
"""A hold on it keeps events' items and pointers, but not their payloads."""
EVERY_PAYLOAD = "**"


def _partition(round_: int) -> str:
    return f"hold#{round_ % 2}"


_BOTH = (_partition(0), _partition(1))


class Retained:
    def __init__(self, table: Table) -> None:
        self._table = table

    def begin(self, round_: int) -> None:
        self._table.delete_partition(_partition(round_))

    def add(self, round_: int, names: Mapping[str, int], event_ids: Iterable[str]) -> None:
        """Keep the events of each name from its time on, and those with these ids."""
        for name, since in names.items():
            item = new_item("hold", (_partition(round_), f"n#{name}"), since=since)
            self._table.commit_if(put(item, f"{IS_NEW} OR #since > :since", since=since))
        self._table.write_many(put(new_item("hold", (_partition(round_), f"e#{id_}"))) for id_ in set(event_ids))

    def since(self, name: str) -> int:
        items = self._table.get_many((partition, f"n#{name}") for partition in _BOTH)
        return min((int(item["since"]["N"]) for item in items), default=END_OF_TIME)

    def among(self, event_ids: Iterable[str]) -> set[str]:
        """It reads the held ones in the range of these ids, which are usually none."""
        ids = sorted(event_ids)
        condition = "#pk = :partition AND #sk BETWEEN :low AND :high"
        reads = (self._table.query(condition, partition=each, low=f"e#{ids[0]}", high=f"e#{ids[-1]}") for each in _BOTH)
        return {item["sk"]["S"][2:] for read in reads for item in read} if ids else set()

    def expect(self, round_: int, batch: str) -> None:
        """Note that a batch of runs has been handed out, and has yet to say what they hold."""
        self._table.commit(put(new_item("hold", (_partition(round_), f"b#{round_}#{batch}"))))

    def arrived(self, round_: int, batch: str) -> None:
        self._table.commit(delete((_partition(round_), f"b#{round_}#{batch}")))

    def are_all_in(self, round_: int) -> bool:
        condition = "#pk = :partition AND begins_with(#sk, :prefix)"
        return next(self._table.query(condition, page=1, partition=_partition(round_), prefix="b#"), None) is None
