"""An app's workflows, by name."""

from __future__ import annotations

from functools import partial

from crux_cloud._errors import ConfigError
from crux_cloud._events import Bus, Trigger

from .admission import triggered_run
from .definition import Definition
from .fan_out import fan_out_definition, fan_out_run
from .schedule import Schedule


class Workflows:
    def __init__(self, bus: Bus) -> None:
        self.bus = bus
        self.definitions: dict[str, Definition] = {}
        self.schedules: dict[str, Schedule] = {}
        fan_out = fan_out_definition(bus)
        self.add(fan_out)
        bus.consumers.fan_out = partial(fan_out_run, fan_out)

    def add(self, definition: Definition) -> None:
        if definition.name in self.definitions:
            raise ConfigError(
                f"There is already a workflow named {definition.name!r}. Give each its own name.",
                code="duplicate_workflow",
            )
        self.definitions[definition.name] = definition
        if definition.schedule:
            self.schedules[definition.name] = definition.schedule
        if definition.selectors:
            self.bus.consumers.triggers.append(Trigger(definition.selectors, partial(triggered_run, definition)))
