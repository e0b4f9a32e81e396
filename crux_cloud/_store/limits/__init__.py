"""The items of flow control: wait queues and pauses."""

from .bundles import BundleEntry
from .headers import QueueHeader, QueueKind, WaitQueue, queue_partition, shown_key
from .pauses import Pauses
from .tickets import Ticket
from .wait_queues import QueueRead, WaitQueues

__all__ = [
    "BundleEntry",
    "Pauses",
    "QueueHeader",
    "QueueKind",
    "QueueRead",
    "Ticket",
    "WaitQueue",
    "WaitQueues",
    "queue_partition",
    "shown_key",
]
