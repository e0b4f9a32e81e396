"""What every class of operations can use: the stack, its store, and the names that the stack knows."""

from __future__ import annotations

from itertools import islice

from crux_cloud._store import EventRecord, RunRecord
from crux_cloud._workflows import require_run
from crux_cloud.operations._results import Json, MachineDefinition
from crux_cloud.operations._target import Target

_EVENT_NAMES_LISTED = 1000


class OperatorBase:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._runtime = target.runtime()
        self._store = self._runtime.store

    def _manifest(self) -> Json:
        return self._target.manifest() or {}

    def _declared_machines(self) -> dict[str, MachineDefinition]:
        machines: dict[str, MachineDefinition] = self._manifest().get("machines", {})
        return machines

    def _workflow_names(self) -> list[str]:
        """Return the workflows that the app declares or that have had runs, including the library's own."""
        return sorted({*self._manifest().get("workflows", ()), *self._store.catalog.names("workflows")})

    def _event_names(self) -> list[str]:
        declared = self._manifest().get("signals", ())
        return sorted({*declared, *islice(self._store.catalog.names("events"), _EVENT_NAMES_LISTED)})

    def _require_run(self, id: str) -> RunRecord:
        return require_run(self._runtime.bus, id)

    def _runs_started_by(self, event: EventRecord) -> list[RunRecord]:
        """Return the runs that the event triggered.

        The receipt lacks those that the relay started, but a triggered run's id follows from the event's.
        """
        in_receipt = self._store.events.read_receipt(event.receipt).run_ids
        possible = [RunRecord.derive_id(event.id, workflow) for workflow in self._workflow_names()]
        return list(self._store.runs.get_many(dict.fromkeys([*in_receipt, *possible])))
