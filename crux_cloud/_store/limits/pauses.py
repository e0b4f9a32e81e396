"""Which workflows an operator has paused."""

from __future__ import annotations

from crux_cloud._store.dynamodb import Item, Table, still_has, update
from crux_cloud._store.runs import RunRecord, run_key
from crux_cloud._util import SECOND, now_millis

_TRUSTED_FOR = 5 * SECOND
"""A process goes by its last read for this long, so a pause can take this long to have effect."""
_KEY = ("catalog#app", "paused")


class Pauses:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._read_at = 0
        self._workflows: frozenset[str] = frozenset()

    def read(self) -> frozenset[str]:
        return self._remember(now_millis(), self._table.get(_KEY))

    def read_with_run(self, run_id: str) -> tuple[frozenset[str], RunRecord | None]:
        """Read the paused workflows and a run in one request."""
        now = now_millis()
        by_kind = {item["kind"]["S"]: item for item in self._table.get_many([_KEY, run_key(run_id)])}
        paused = self._remember(now, by_kind.get("paused"))
        run = RunRecord.from_item(by_kind["run"]) if "run" in by_kind else None
        return paused, run

    def _remember(self, read_at: int, item: Item | None) -> frozenset[str]:
        names = item["workflows"]["SS"] if item and "workflows" in item else ()
        self._workflows = frozenset(names)
        self._read_at = read_at
        return self._workflows

    def recent(self) -> frozenset[str] | None:
        """Return the paused workflows if this process has read them in the last few seconds, and otherwise None."""
        age = now_millis() - self._read_at
        return self._workflows if 0 <= age < _TRUSTED_FOR else None

    def set(self, workflow: str, *, is_paused: bool) -> None:
        """Pause or resume a workflow."""
        budget = self._table.budget()
        while not self._try_to_set(workflow, is_paused=is_paused):
            budget.wait("the paused workflows kept changing")
        self._read_at = 0

    def _try_to_set(self, workflow: str, *, is_paused: bool) -> bool:
        item = self._table.get(_KEY)
        revision = int(item["revision"]["N"]) if item and "revision" in item else 0
        verb = "ADD" if is_paused else "DELETE"
        change = f"SET #kind = :kind, #v = :v, #revision = :new {verb} #workflows :workflow"
        # Without a condition, a repeat that comes late could undo a later change.
        is_unchanged = still_has("revision", revision, "read")
        write = update(
            _KEY, change, is_unchanged, kind="paused", v=1, read=revision, new=revision + 1, workflow={workflow}
        )
        return self._table.commit_if(write)
