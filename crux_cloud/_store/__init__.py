"""The only code that knows the table's keys, expressions and transactions, and the bucket.

The rules ask a `Store` for records and for `Write`s, and commit the writes that belong together.
"""

from .api_keys import ApiKeyRecord
from .channels import LOG_SHARDS, ChannelRead, LogEntry, Role, Shape, Shapes, Waiter
from .dead_letters import DeadLetters
from .erasing import Kept, Part, erase_event, erase_input, erase_run, objects_of, remove_instance, would_change
from .events import EventRecord, Gone, IdempotencyRecord
from .export import export_run, open_export
from .failures import SubscriberFailure
from .holds import EVERY_NAME, EVERY_PAYLOAD
from .items import Record, Write, from_stored, stored_as, to_stored
from .lines import BundleEntry, Line, LineHeader, LineKind, Look, Ticket, shown_key
from .locks import LockRecord
from .machines import MachineRecord, TransitionRecord
from .migrating import list_a_page
from .questions import QuestionRecord
from .removal import expire_payloads, remove_events, remove_run
from .run_indexes import Due, due_key, is_run
from .runs import EVERY_TAG, LEASE_GRACE, WATCHDOG, Closing, InputRecord, RunRecord
from .segments import SEGMENTS, read_segment, start_after
from .steps import StepRecord, parse_sources, tag_of
from .store import Location, Store, connect, disconnect, use_stores
from .stream import changed_records
from .table import MAX_WRITES, RefusedError
from .user_writes import check_user_writes
from .values import ERASED, ERASED_JSON, INLINE_BYTES, UNCAUSED_INPUTS, StoredObject, owner_for_name
from .verifying import contend, forget, has_a_date_header
from .worklists import SEGMENT, Edge, JobRecord, Judgement, Lead, Note, WorklistClosedError, leftovers_of

__all__ = [
    "ERASED",
    "ERASED_JSON",
    "EVERY_NAME",
    "EVERY_PAYLOAD",
    "EVERY_TAG",
    "INLINE_BYTES",
    "LEASE_GRACE",
    "LOG_SHARDS",
    "MAX_WRITES",
    "SEGMENT",
    "SEGMENTS",
    "UNCAUSED_INPUTS",
    "WATCHDOG",
    "ApiKeyRecord",
    "BundleEntry",
    "ChannelRead",
    "Closing",
    "DeadLetters",
    "Due",
    "Edge",
    "EventRecord",
    "Gone",
    "IdempotencyRecord",
    "InputRecord",
    "JobRecord",
    "Judgement",
    "Kept",
    "Lead",
    "Line",
    "LineHeader",
    "LineKind",
    "Location",
    "LockRecord",
    "LogEntry",
    "Look",
    "MachineRecord",
    "Note",
    "Part",
    "QuestionRecord",
    "Record",
    "RefusedError",
    "Role",
    "RunRecord",
    "Shape",
    "Shapes",
    "StepRecord",
    "Store",
    "StoredObject",
    "SubscriberFailure",
    "Ticket",
    "TransitionRecord",
    "Waiter",
    "WorklistClosedError",
    "Write",
    "changed_records",
    "check_user_writes",
    "connect",
    "contend",
    "disconnect",
    "due_key",
    "erase_event",
    "erase_input",
    "erase_run",
    "expire_payloads",
    "export_run",
    "forget",
    "from_stored",
    "has_a_date_header",
    "is_run",
    "leftovers_of",
    "list_a_page",
    "objects_of",
    "open_export",
    "owner_for_name",
    "parse_sources",
    "read_segment",
    "remove_events",
    "remove_instance",
    "remove_run",
    "shown_key",
    "start_after",
    "stored_as",
    "tag_of",
    "to_stored",
    "use_stores",
    "would_change",
]
