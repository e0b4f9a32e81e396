"""The items of events, and of the channels that index them."""

from .channels import ChannelRead, Channels, LogEntry, Role, Waiter
from .events import GONE_VERSION, EventRecord, Events, Gone, IdempotencyRecord, event_key
from .shapes import LOG_SHARDS, Shape, Shapes, shapes_key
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
    "shapes_key",
]
