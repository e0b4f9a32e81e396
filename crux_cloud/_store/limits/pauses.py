"""Which workflows an operator has paused."""

from __future__ import annotations

from crux_cloud._store.dynamodb import Item, Table, update
from crux_cloud._store.runs import RunRecord, run_key
from crux_cloud._util import SECOND, now_millis

PAUSE_TAKES = 5 * SECOND
_ITEM = ("catalog#app", "paused")


class Pauses:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._read_at = 0
        self._workflows: frozenset[str] = frozenset()

    def read(self) -> frozenset[str]:
        return self._remember(now_millis(), self._table.get(_ITEM))

    def read_with_run(self, run_id: str) -> tuple[frozenset[str], RunRecord | None]:
        now, items = now_millis(), {item["kind"]["S"]: item for item in self._table.get_many([_ITEM, run_key(run_id)])}
        return self._remember(now, items.get("paused")), RunRecord.from_item(items["run"]) if "run" in items else None

    def _remember(self, read_at: int, item: Item | None) -> frozenset[str]:
        self._workflows, self._read_at = frozenset((item or {}).get("workflows", {}).get("SS", ())), read_at
        return self._workflows

    def recent(self) -> frozenset[str] | None:
        """As of a few seconds ago at most, if this process knows that."""
        return self._workflows if 0 <= now_millis() - self._read_at < PAUSE_TAKES else None

    def set(self, workflow: str, *, is_paused: bool) -> None:
        """On condition, so that a repeat which comes late can't undo a later change."""
        change = f"SET #kind = :kind, #v = :v, #revision = :new {'ADD' if is_paused else 'DELETE'} #workflows :workflow"
        budget, values = self._table.budget(), {"kind": "paused", "v": 1, "workflow": {workflow}}
        while True:
            read = int((self._table.get(_ITEM) or {}).get("revision", {}).get("N", 0))
            when = "#revision = :read" if read else "attribute_not_exists(#revision)"
            if self._table.commit_if(update(_ITEM, change, when, read=read, new=read + 1, **values)):
                break
            budget.wait("the paused workflows kept changing")
        self._read_at = 0
