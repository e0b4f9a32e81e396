"""The items of runs and their steps, and the indexes that find runs."""

from .clauses import HAS_SAME_END, HAS_SAME_LEASE
from .due_writes import WATCHDOG
from .indexes import Due, RunIndexes, due_key, is_run
from .lease_writes import Claimant
from .locks import LockRecord, Locks
from .maps import MAP_PAGE, MAP_ROOT, MapTally, MapTerms
from .questions import QuestionRecord, Questions
from .run_record import (
    EVERY_STEP,
    LEASE_GRACE,
    Closing,
    InputRecord,
    JournalId,
    Repair,
    RunRecord,
    id_in,
    position_hash,
    readable_run,
    run_key,
    short_digest,
    write_repairs,
)
from .runs import Runs
from .steps import StepRecord, Steps, parse_sources
from .tags import TagIndex, remove_tags
from .wake_writes import QueuingWrite

__all__ = [
    "EVERY_STEP",
    "HAS_SAME_END",
    "HAS_SAME_LEASE",
    "LEASE_GRACE",
    "MAP_PAGE",
    "MAP_ROOT",
    "WATCHDOG",
    "Claimant",
    "Closing",
    "Due",
    "InputRecord",
    "JournalId",
    "LockRecord",
    "Locks",
    "MapTally",
    "MapTerms",
    "QuestionRecord",
    "Questions",
    "QueuingWrite",
    "Repair",
    "RunIndexes",
    "RunRecord",
    "Runs",
    "StepRecord",
    "Steps",
    "TagIndex",
    "due_key",
    "id_in",
    "is_run",
    "parse_sources",
    "position_hash",
    "readable_run",
    "remove_tags",
    "run_key",
    "short_digest",
    "write_repairs",
]
