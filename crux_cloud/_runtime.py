"""`Runtime`: all that an app has declared, as handlers and tools are given it."""

from __future__ import annotations

from typing import Any

from crux_cloud._builtins import Jobs, add_fan_out, add_limit_change, add_maps, start_limit_changes
from crux_cloud._errors import ConfigError
from crux_cloud._events import Bus, Inbound
from crux_cloud._http import Webhook
from crux_cloud._machines import Machine
from crux_cloud._release import library_version
from crux_cloud._store import Location, Store
from crux_cloud._util import RESERVED
from crux_cloud._workflows import Workflows, how_it_starts

_LAYOUT = 2
"""The version of the table's layout. It rises when a table that an earlier release has used needs a migration."""


class Runtime:
    def __init__(self, name: str, location: Location, max_depth: int) -> None:
        self.name = name
        self.bus = Bus(location, max_depth)
        self.workflows = Workflows(self.bus)
        add_fan_out(self.workflows)
        add_maps(self.workflows)
        add_limit_change(self.workflows)
        self.machines: dict[str, Machine] = {}
        self.jobs = Jobs(self.workflows, self.machines)
        self.inbound = Inbound(self.bus)
        self.webhooks: dict[str, Webhook] = {}

    @property
    def store(self) -> Store:
        return self.bus.store

    @property
    def has_users_consumers(self) -> bool:
        names = (*self.workflows.definitions, *self.bus.consumers.subscribers)
        return any(not name.startswith(RESERVED) for name in names)

    def add_webhook(self, webhook: Webhook) -> None:
        if webhook.name in self.webhooks:
            raise ConfigError(f"There is already a webhook named {webhook.name!r}.", code="duplicate_webhook")
        self.webhooks[webhook.name] = webhook

    def manifest(self) -> dict[str, Any]:
        """Return the declarations as JSON. The sweeper stores them, for tools that don't have the app's code."""
        schemas = self.bus.consumers.durable_schemas()
        return {
            "app": self.name,
            "library": library_version(),
            "workflows": list(self.workflows.definitions),
            "starts": {
                name: how_it_starts(each)
                for name, each in self.workflows.definitions.items()
                if not name.startswith(RESERVED)
            },
            "layout": _LAYOUT,
            "listeners": self.jobs.listeners(),
            "limits": self.workflows.limits.manifest(),
            "signals": {name: schema.json_schema() if schema else {} for name, schema in schemas.items()},
            "machines": {
                name: {"initial": each.initial, "transitions": each.transitions} for name, each in self.machines.items()
            },
        }

    def publish(self, worker: str) -> None:
        """Store the manifest with the name of the worker's function, and act on what has changed since the last."""
        published = self.store.catalog.manifest()
        if published and published.get("layout", 1) < _LAYOUT:
            self.jobs.migrate()
        start_limit_changes(self.workflows, (published or {}).get("limits", {}))
        self.store.catalog.publish(self.manifest() | {"worker": worker}, published)
