"""The only code that knows keys, expressions, transactions, retries and S3.

The rules ask a `Store` for records and for `Write`s, and commit the writes that belong together.
"""

from ._api_keys import ApiKeyRecord
from ._channels import LOG_SHARDS, LogEntry, Shape, Shapes, Survey, Waiter
from ._dead_letters import DeadLetters
from ._eventbridge import check_bus, put_on_bus
from ._events import EventRecord, KeyRecord
from ._export import export_run, open_export
from ._functions import FailedBatch, FailedBatches, function_name, invoke_function, queue_caps, unreserved_concurrency
from ._items import from_stored, stored_as, to_stored
from ._locks import LockRecord
from ._machines import MachineRecord, TransitionRecord
from ._patience import Patience, deadline
from ._queues import MAX_DELAY, Queue, Received
from ._removal import remove_event, remove_run
from ._run_record import RunRecord
from ._runs import WATCHDOG
from ._secrets import Secrets
from ._steps import StepRecord, slot_of
from ._store import Location, Store, connect, disconnect, stack_output, stack_outputs
from ._stream import changed_records
from ._table import MAX_WRITES, RefusedError
from ._user_writes import user_writes
from ._writes import Write

__all__ = [
    "LOG_SHARDS",
    "MAX_DELAY",
    "MAX_WRITES",
    "WATCHDOG",
    "ApiKeyRecord",
    "DeadLetters",
    "EventRecord",
    "FailedBatch",
    "FailedBatches",
    "KeyRecord",
    "Location",
    "LockRecord",
    "LogEntry",
    "MachineRecord",
    "Patience",
    "Queue",
    "Received",
    "RefusedError",
    "RunRecord",
    "Secrets",
    "Shape",
    "Shapes",
    "StepRecord",
    "Store",
    "Survey",
    "TransitionRecord",
    "Waiter",
    "Write",
    "changed_records",
    "check_bus",
    "connect",
    "deadline",
    "disconnect",
    "export_run",
    "from_stored",
    "function_name",
    "invoke_function",
    "open_export",
    "put_on_bus",
    "queue_caps",
    "remove_event",
    "remove_run",
    "slot_of",
    "stack_output",
    "stack_outputs",
    "stored_as",
    "to_stored",
    "unreserved_concurrency",
    "user_writes",
]
