"""Finding schedules, and showing them as users see them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from crux_cloud._codec import decode_input
from crux_cloud._errors import CruxError, StoreError
from crux_cloud._store import ScheduleRecord, Store
from crux_cloud._types import Failure, Schedule
from crux_cloud._util import check_label, check_name, check_tags, now_millis, to_datetime
from crux_cloud._workflows import Definition

from .declared import ID_PREFIX
from .problems import describe


class ScheduleFilter(NamedTuple):
    """Which schedules are wanted."""

    workflow: str | None
    tags: Mapping[str, str]
    only_with_problems: bool

    @classmethod
    def of(
        cls, workflow: str | None = None, tags: object = None, *, only_with_problems: bool = False
    ) -> ScheduleFilter:
        """Check what a user has asked for, and return it as a filter."""
        if workflow is not None:
            check_name(workflow, "Workflow name")
        return cls(workflow, {} if tags is None else check_tags(tags), only_with_problems)

    def takes(self, schedule: ScheduleRecord) -> bool:
        if schedule.is_deleted or (self.only_with_problems and not schedule.problem):
            return False
        return self.workflow in (None, schedule.workflow) and self.tags.items() <= schedule.tags.items()


def find_schedule(store: Store, id_: str) -> ScheduleRecord | None:
    check_label(id_.removeprefix(ID_PREFIX) if isinstance(id_, str) else id_, "Schedule id")
    schedule = store.schedules.get(id_)
    return schedule if schedule and not schedule.is_deleted else None


def list_schedules(store: Store, wanted: ScheduleFilter, after: str = "") -> Iterator[ScheduleRecord]:
    """Iterate over the wanted schedules in the order of their ids, from beyond `after`."""
    if wanted.tags:
        ids = store.schedules.tagged(wanted.tags, after)
    else:
        workflows = [wanted.workflow] if wanted.workflow else store.schedules.workflows()
        ids = store.schedules.listed(workflows, after, only_with_problems=wanted.only_with_problems)
    yield from filter(wanted.takes, store.schedules.get_many(ids))


def problem_of(schedule: ScheduleRecord) -> Failure | None:
    return describe(schedule.problem, schedule.workflow) if schedule.problem else None


def report_schedule(store: Store, schedule: ScheduleRecord, definitions: Mapping[str, Definition]) -> Schedule | None:
    """Return the schedule as users see it. Return None if it was deleted before its large input could be read."""
    try:
        text = store.values.read(schedule.input or "null")
    except StoreError:
        current = find_schedule(store, schedule.id)
        if current and current.input == schedule.input:
            raise
        return report_schedule(store, current, definitions) if current else None
    return schedule_with_input(schedule, text, definitions.get(schedule.workflow))


def schedule_with_input(schedule: ScheduleRecord, text: str, definition: Definition | None) -> Schedule:
    early_tick = schedule.early_tick(after=now_millis())
    return Schedule(
        id=schedule.id,
        workflow=schedule.workflow,
        cron=schedule.cron,
        timezone=schedule.timezone,
        input=_typed(text, definition) if schedule.input else None,
        tags=schedule.tags,
        next_at=to_datetime(early_tick or schedule.due_at),
        last_run_id=schedule.last_run if early_tick else schedule.early_run or schedule.last_run,
        error=problem_of(schedule),
        is_declared=schedule.is_declared,
    )


def _typed(text: str, definition: Definition | None) -> Any:
    """Return the input as its workflow takes it, or as it is stored if it no longer fits."""
    if definition and definition.input_schema:
        with suppress(CruxError):
            return definition.typed_input(decode_input(text))
    return decode_input(text)
