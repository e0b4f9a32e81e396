"""`app.schedules`. Each method imports what it needs, so that a cold start does without."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from crux_cloud._errors import ConfigError, quote
from crux_cloud._events import refuse_in_body
from crux_cloud._types import Schedule
from crux_cloud._util import Tags, check_name
from crux_cloud._workflows import Cron, Definition, Workflow, Workflows, definition_of, explains_wrong_arguments


class Schedules:
    """`app.schedules`: schedules that are set while the app runs, such as each customer's own."""

    def __init__(self, workflows: Workflows) -> None:
        self._definitions = workflows.definitions
        self._bus = workflows.bus

    @explains_wrong_arguments("app.schedules.put", "Write put(id, workflow, cron='0 6 * * 1').")
    def put(
        self,
        id: str,
        workflow: Workflow[Any] | str,
        *,
        cron: str,
        timezone: str = "UTC",
        input: Any = None,
        tags: Tags | None = None,
    ) -> Schedule:
        """Create the schedule with this id, or replace it. It starts the workflow at each tick of `cron` in `timezone`.

        Each run gets the `tags` and the `input`, or without one, the time of its tick. Putting a schedule again with
        the same times neither loses nor repeats a tick.
        """
        from crux_cloud._schedules import put_schedule

        refuse_in_body("Putting a schedule", "a step")
        return put_schedule(self._bus, id, self._definition(workflow), Cron(cron, timezone), input, tags)

    def get(self, id: str) -> Schedule | None:
        """Return the schedule with this id, or None."""
        from crux_cloud._schedules import find_schedule, report_schedule

        schedule = find_schedule(self._bus.store, id)
        return report_schedule(self._bus.store, schedule, self._definitions) if schedule else None

    def list(self, workflow: Workflow[Any] | str | None = None, *, tags: Tags | None = None) -> Iterator[Schedule]:
        """Iterate over the schedules in the order of their ids: all of them, or those with this workflow and `tags`.

        They are read a page at a time, and include those of `cron=`. A new schedule can take a moment to appear.
        """
        from crux_cloud._schedules import ScheduleFilter, list_schedules, report_schedule

        wanted = ScheduleFilter.of(workflow.name if isinstance(workflow, Workflow) else workflow, tags)
        store = self._bus.store
        return filter(None, (report_schedule(store, each, self._definitions) for each in list_schedules(store, wanted)))

    def delete(self, id: str) -> bool:
        """Delete the schedule, and return whether there was one. It starts no further run, and stops none."""
        from crux_cloud._schedules import delete_schedule

        refuse_in_body("Deleting a schedule", "step.run(name, app.schedules.delete, id)")
        return delete_schedule(self._bus.store, id)

    def _definition(self, workflow: Workflow[Any] | str) -> Definition:
        if isinstance(workflow, Workflow):
            return definition_of(workflow)
        if definition := self._definitions.get(check_name(workflow, "Workflow name")):
            return definition
        message = f"This app has no workflow named {quote(workflow)}. Declare it before you put its schedule."
        raise ConfigError(message, code="unknown_workflow")
