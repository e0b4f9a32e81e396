"""The only code that knows the table's keys, expressions and transactions, and the bucket.

The rules ask a `Store` for records and for `Write`s, and commit the writes that belong together.
"""

from .api_keys import ApiKeyRecord
from .channels import LOG_SHARDS, ChannelRead, LogEntry, Role, Shape, Shapes, Waiter
from .dead_letters import DeadLetters
from .events import EventRecord, IdempotencyRecord
from .export import export_run, open_export
from .items import Write, from_stored, stored_as, to_stored
from .locks import LockRecord
from .machines import MachineRecord, TransitionRecord
from .questions import QuestionRecord
from .removal import remove_events, remove_run
from .run_indexes import Due
from .runs import EVERY_SLOT, LEASE_GRACE, WATCHDOG, Closing, RunRecord
from .steps import StepRecord, parse_sources, slot_of
from .store import Location, Store, connect, disconnect, use_stores
from .stream import changed_records
from .table import MAX_WRITES, RefusedError
from .user_writes import check_user_writes
from .values import INLINE_BYTES

__all__ = [
    "EVERY_SLOT",
    "INLINE_BYTES",
    "LEASE_GRACE",
    "LOG_SHARDS",
    "MAX_WRITES",
    "WATCHDOG",
    "ApiKeyRecord",
    "ChannelRead",
    "Closing",
    "DeadLetters",
    "Due",
    "EventRecord",
    "IdempotencyRecord",
    "Location",
    "LockRecord",
    "LogEntry",
    "MachineRecord",
    "QuestionRecord",
    "RefusedError",
    "Role",
    "RunRecord",
    "Shape",
    "Shapes",
    "StepRecord",
    "Store",
    "TransitionRecord",
    "Waiter",
    "Write",
    "changed_records",
    "check_user_writes",
    "connect",
    "disconnect",
    "export_run",
    "from_stored",
    "open_export",
    "parse_sources",
    "remove_events",
    "remove_run",
    "slot_of",
    "stored_as",
    "to_stored",
    "use_stores",
]
