"""An app's workflows, by name."""

from __future__ import annotations

from functools import partial

from crux_cloud._errors import ConfigError
from crux_cloud._events import Bus, Trigger
from crux_cloud._limits import Limits
from crux_cloud._store import RunRecord
from crux_cloud._util import this_code_id

from .declaring import Cron, Definition
from .journal import Journal
from .lifecycle import clean_up
from .starting import respond_to


class Workflows:
    def __init__(self, bus: Bus) -> None:
        self.bus = bus
        self.code_id = this_code_id()
        """Names this code, so that a replay can tell whether the code has changed since a step was recorded."""
        self.limits = Limits()
        self.definitions: dict[str, Definition] = {}
        self.declared_steps: set[str] = set()
        """The names of the functions of `@app.step`."""
        self.schedules: dict[str, Cron] = {}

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
            holder_keeps_its_key = definition.key and definition.on_conflict != "replace"
            if holder_keeps_its_key and not definition.bundling:  # See `keys/shared_events.py`.
                self.bus.consumers.keyed_triggers[definition.name] = definition.selectors

    def clean_up(self, run: RunRecord, journal: Journal, limits: Limits | None = None) -> None:
        """Clean up after a run that has ended, with its workflow and with `limits`, or else this app's own."""
        clean_up(self.bus.store, limits or self.limits, self.definitions.get(run.workflow), run, journal)
