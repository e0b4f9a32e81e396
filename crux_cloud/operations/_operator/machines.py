"""The operations on state machines."""

from __future__ import annotations

from itertools import islice
from typing import Any

from crux_cloud._errors import TransitionError, quote
from crux_cloud._http import as_json
from crux_cloud._util import check_label, check_name
from crux_cloud.operations._results import (
    InstanceDetails,
    InstancePage,
    MachineDefinition,
    RecentTransitions,
    TransitionReport,
)
from crux_cloud.operations._views import describe_instance, newest_event_ids, summarize_instance

from .base import OperatorBase


class MachineOperations(OperatorBase):
    def machine(self, name: str, id: str, before: int | None = None) -> InstanceDetails:
        """Return an instance's state, its pending timer, a page of its history, newest first, and its definition."""
        check_name(name, "Machine name")
        check_label(id, "Machine id", TransitionError)
        instance = self._store.machines.get(name, id)
        if instance is None:
            raise TransitionError(f"There is no {name} {quote(id)}.", code="not_found")
        return describe_instance(self._store, instance, self._definition_of(name), before)

    def instances(self, name: str, state: str | None = None, after: str | None = None, limit: int = 50) -> InstancePage:
        """Return a page of a machine's instances, in the order of their ids."""
        machines = self._store.machines
        states = set(self._definition_of(name)["transitions"])
        states.update(stored_state for machine, stored_state in machines.states() if machine == name)
        if not states:
            raise TransitionError(f"There is no machine {quote(name)}.", code="not_found")
        if state is not None and state not in states:
            raise TransitionError(f"{name} has no state {quote(state)}.", code="not_found")
        found = list(islice(machines.listed(name, state, after or "", page=limit + 1), limit + 1))
        return {
            "instances": [summarize_instance(self._store, instance) for instance in found[:limit]],
            "next": found[limit - 1].id if len(found) > limit else None,
        }

    def transitions(self, name: str, limit: int = 15) -> RecentTransitions:
        """Return the latest transitions of all of a machine's instances."""
        store = self._store
        event_names = [f"{name}.{state}" for state in self._definition_of(name)["transitions"]]
        records = store.events.get_many(newest_event_ids(store, event_names, limit))
        events = (store.events.open(record) for record in records if not record.gone)
        return {
            "transitions": [
                {"id": event.payload["id"], "event_id": event.id, "name": event.name, "at": as_json(event.emitted_at)}
                for event in events
                if isinstance(event.payload, dict) and event.payload.get("machine") == name
            ]
        }

    def send(
        self,
        name: str,
        id: str,
        event: str,
        idempotency_key: str | None = None,
        expect: str | None = None,
        data: Any = None,
    ) -> TransitionReport:
        """Send an event to an instance, and return the transition that it made."""
        if "/" in check_label(id, "Machine id", TransitionError):
            raise TransitionError(
                "An id with a slash can be sent to only from the app's own code.", code="invalid_name"
            )
        path = f"/machines/{check_name(name, 'Machine name')}/{id}/events"
        fields = {"event": event, "expect": expect, "data": data}
        body = {field: value for field, value in fields.items() if value is not None}
        transition: TransitionReport = self._target.call_api("POST", path, body, idempotency_key)
        return transition

    def _definition_of(self, name: str) -> MachineDefinition:
        return self._declared_machines().get(name, {"initial": None, "transitions": {}})
