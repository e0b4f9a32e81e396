"""The items of events, and of the channels that index them."""

from .channels import LOG_SHARDS, ChannelRead, Channels, LogEntry, Role, Shape, Shapes, Waiter
from .events import GONE_VERSION, EventRecord, Events, Gone, IdempotencyRecord, event_key
from .subscriber_failures import Failures, SubscriberFailure

__all__ = [
    "GONE_VERSION",
    "LOG_SHARDS",
    "ChannelRead",
    "Channels",
    "EventRecord",
    "Events",
    "Failures",
    "Gone",
    "IdempotencyRecord",
    "LogEntry",
    "Role",
    "Shape",
    "Shapes",
    "SubscriberFailure",
    "Waiter",
    "event_key",
]
