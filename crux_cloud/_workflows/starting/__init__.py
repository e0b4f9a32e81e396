"""Building a new run, for whatever transaction starts it."""

from .creation import Loan, deadline_from, is_to_join_a_bundle, new_run, successor_of
from .priority import lacks_own_priority, own_priority
from .run_keys import key_of, lock_of
from .scheduled import Scheduled, is_superseded, report_to_schedule
from .tags import lacks_own_tags, with_given_tags, with_own_tags
from .triggers import entry_for, respond_to

__all__ = [
    "Loan",
    "Scheduled",
    "deadline_from",
    "entry_for",
    "is_superseded",
    "is_to_join_a_bundle",
    "key_of",
    "lacks_own_priority",
    "lacks_own_tags",
    "lock_of",
    "new_run",
    "own_priority",
    "report_to_schedule",
    "respond_to",
    "successor_of",
    "with_given_tags",
    "with_own_tags",
]
