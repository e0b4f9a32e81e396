"""The items of flow control: wait queues and pauses."""

from .pauses import Pauses
from .wait_queues import BundleEntry, QueueHeader, QueueKind, QueueRead, Ticket, WaitQueue, WaitQueues, shown_key

__all__ = [
    "BundleEntry",
    "Pauses",
    "QueueHeader",
    "QueueKind",
    "QueueRead",
    "Ticket",
    "WaitQueue",
    "WaitQueues",
    "shown_key",
]
