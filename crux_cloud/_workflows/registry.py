"""An app's workflows, by name."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from crux_cloud._errors import ConfigError
from crux_cloud._events import Bus, Trigger
from crux_cloud._flow import Limits
from crux_cloud._store import RunRecord
from crux_cloud._util import this_build

from .admission import give_back
from .definition import Definition
from .fan_out import fan_out_definition, fan_out_run
from .journal import Journal
from .limit_changes import limit_change_definition, start_limit_changes
from .schedule import Schedule
from .triggers import respond_to


class Workflows:
    def __init__(self, bus: Bus) -> None:
        self.bus = bus
        self.build = this_build()
        """Names this code, so that a replay can tell whether the code has changed since a step was recorded."""
        self.limits = Limits()
        self.definitions: dict[str, Definition] = {}
        self.schedules: dict[str, Schedule] = {}
        fan_out, self._limit_change = fan_out_definition(bus), limit_change_definition(bus, self.limits)
        self.add(fan_out)
        self.add(self._limit_change)
        bus.consumers.fan_out = partial(fan_out_run, fan_out)

    def add(self, definition: Definition) -> None:
        if definition.name in self.definitions:
            raise ConfigError(
                f"There is already a workflow named {definition.name!r}. Give each its own name.",
                code="duplicate_workflow",
            )
        self.limits.note_user(f"workflow {definition.name}", definition.limits)
        self.definitions[definition.name] = definition
        if definition.schedule:
            self.schedules[definition.name] = definition.schedule
        if definition.selectors:
            respond = partial(respond_to, definition)
            trigger = Trigger(definition.name, definition.selectors, respond, has_tags=definition.tags is not None)
            self.bus.consumers.triggers.append(trigger)
            if definition.key and definition.on_conflict != "replace" and not definition.bundling:
                self.bus.consumers.taking_turns[definition.name] = definition.selectors

    def give_back(self, run: RunRecord, journal: Journal) -> None:
        give_back(self.bus.store, self.limits, self.definitions.get(run.workflow), run, journal)

    def apply_changed_limits(self, old: Mapping[str, Any]) -> None:
        """`old` is what the manifest of the last deploy says of them."""
        start_limit_changes(self.bus.store, self._limit_change, old, self.limits.manifest())
