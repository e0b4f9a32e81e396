"""Acting on an erasure's judgements: cancelling runs, removing data, and counting."""

from .cancelling import cancel_all, has_waiting_parent, mark_all, open_owned_runs
from .counts import Counts
from .orphans import Orphans
from .remover import Remover
from .schedules import ScheduleRemover

__all__ = [
    "Counts",
    "Orphans",
    "Remover",
    "ScheduleRemover",
    "cancel_all",
    "has_waiting_parent",
    "mark_all",
    "open_owned_runs",
]
