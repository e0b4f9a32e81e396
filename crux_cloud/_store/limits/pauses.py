"""Which workflows an operator has paused."""

from __future__ import annotations

from crux_cloud._store.dynamodb import Table, still_has, update

from .switches import OF_THE_SWITCHES, SWITCHES_KEY, Switches


class Pauses:
    def __init__(self, table: Table, switches: Switches) -> None:
        self._table = table
        self._switches = switches

    def read(self) -> frozenset[str]:
        return self._switches.read().paused

    @property
    def is_due_a_read(self) -> bool:
        return not self._switches.is_trusted(self._switches.last_read)

    def recent(self) -> frozenset[str]:
        """Return the paused workflows, as this process has read them in the last few seconds."""
        return self._switches.recent().paused

    def set(self, workflow: str, *, is_paused: bool) -> None:
        """Pause or resume a workflow."""
        budget = self._table.budget()
        while not self._try_to_set(workflow, is_paused=is_paused):
            budget.wait("the paused workflows kept changing")
        self._switches.forget()

    def _try_to_set(self, workflow: str, *, is_paused: bool) -> bool:
        item = self._table.get(SWITCHES_KEY)
        revision = int(item["revision"]["N"]) if item and "revision" in item else 0
        verb = "ADD" if is_paused else "DELETE"
        change = f"SET #kind = :kind, #v = :v, #revision = :new {verb} #workflows :workflow"
        # Without a condition, a repeat that comes late could undo a later change.
        is_unchanged = still_has("revision", revision, "read")
        write = update(
            SWITCHES_KEY, change, is_unchanged, **OF_THE_SWITCHES, read=revision, new=revision + 1, workflow={workflow}
        )
        return self._table.commit_if(write)
