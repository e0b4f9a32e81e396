"""The items of flow control: wait queues, overrides and pauses."""

from .bundles import BundleEntry
from .headers import QueueHeader, QueueKind, WaitQueue, queue_partition, shown_key
from .overrides import Override, Overrides
from .pauses import Pauses
from .switches import Switches
from .tickets import Ticket
from .wait_queues import QueueRead, WaitQueues

__all__ = [
    "BundleEntry",
    "Override",
    "Overrides",
    "Pauses",
    "QueueHeader",
    "QueueKind",
    "QueueRead",
    "Switches",
    "Ticket",
    "WaitQueue",
    "WaitQueues",
    "queue_partition",
    "shown_key",
]
