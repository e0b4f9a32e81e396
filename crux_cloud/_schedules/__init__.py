"""Schedules: putting and deleting them, keeping those of `cron=` as the code has them, and starting their runs.

Every write to a schedule is on condition of the revision that was read, and a tick's run commits with such a write. So
a tick gets one run at most, and none once its schedule has been replaced or deleted.
"""

from .changing import LINK_TO_A_SCHEDULE, change_times, delete_schedule, erase_schedule, put_schedule
from .declared import follow_the_code
from .reading import ScheduleFilter, find_schedule, list_schedules, problem_of, report_schedule, schedule_with_input
from .tags import tag_a_page
from .ticks import check_due_schedules

__all__ = [
    "LINK_TO_A_SCHEDULE",
    "ScheduleFilter",
    "change_times",
    "check_due_schedules",
    "delete_schedule",
    "erase_schedule",
    "find_schedule",
    "follow_the_code",
    "list_schedules",
    "problem_of",
    "put_schedule",
    "report_schedule",
    "schedule_with_input",
    "tag_a_page",
]
