"""The operations that list, change and delete schedules."""

from __future__ import annotations

from itertools import islice
from typing import cast

from crux_cloud._errors import ConfigError, quote
from crux_cloud._http import as_json
from crux_cloud._schedules import (
    ScheduleFilter,
    change_times,
    delete_schedule,
    find_schedule,
    list_schedules,
    report_schedule,
    schedule_with_input,
)
from crux_cloud._store import ScheduleRecord
from crux_cloud.operations._results import Json, ScheduleDeleted, ScheduleDetails, SchedulePage, ScheduleSummary

from .base import OperatorBase


class ScheduleOperations(OperatorBase):
    def schedules(
        self,
        workflow: str | None = None,
        tags: Json | None = None,
        failing: bool = False,
        after: str | None = None,
        limit: int = 50,
    ) -> SchedulePage:
        """Return a page of the schedules, in the order of their ids. With `failing`, only those that have an error."""
        wanted = ScheduleFilter.of(workflow, tags, only_with_problems=failing)
        found = list(islice(list_schedules(self._store, wanted, after or ""), limit + 1))
        return {
            "schedules": [_summary(schedule) for schedule in found[:limit]],
            "next": found[limit - 1].id if len(found) > limit else None,
        }

    def schedule(self, id: str) -> ScheduleDetails:
        """Return a schedule, with its input."""
        record = find_schedule(self._store, id)
        schedule = report_schedule(self._store, record, {}) if record else None
        if schedule is None:
            raise _no_such_schedule(id)
        details: ScheduleDetails = as_json(schedule)
        return details

    def change_schedule(self, id: str, cron: str | None = None, timezone: str | None = None) -> ScheduleSummary:
        """Give a schedule another expression or time zone. Only the app's code can check another input."""
        if cron is None and timezone is None:
            raise ConfigError("Give the schedule's new cron, its new timezone, or both.", code="invalid_request")
        schedule = change_times(self._store, id, cron, timezone)
        if schedule is None:
            raise _no_such_schedule(id)
        return _summary(schedule)

    def delete_schedule(self, id: str) -> ScheduleDeleted:
        """Delete a schedule. The runs that it has started go on."""
        if not delete_schedule(self._store, id):
            raise _no_such_schedule(id)
        return {"deleted": id}


def _summary(schedule: ScheduleRecord) -> ScheduleSummary:
    fields = as_json(schedule_with_input(schedule, "null", None))
    del fields["input"]
    return cast(ScheduleSummary, fields)


def _no_such_schedule(id_: str) -> ConfigError:
    return ConfigError(f"There is no schedule {quote(id_)}.", code="not_found")
