"""The results of the operations on schedules."""

from typing import Any

from typing_extensions import TypedDict

from .common import FailureReport, Timestamp


class ScheduleSummary(TypedDict):
    """The fields of a `Schedule`, but for its input."""

    id: str
    workflow: str
    cron: str
    timezone: str
    tags: dict[str, str]
    next_at: Timestamp
    last_run_id: str | None
    error: FailureReport | None
    is_declared: bool


class ScheduleDetails(ScheduleSummary):
    input: Any


class SchedulePage(TypedDict):
    schedules: list[ScheduleSummary]
    next: str | None
    """The `after` for the next page, or None on the last."""


class ScheduleDeleted(TypedDict):
    deleted: str
