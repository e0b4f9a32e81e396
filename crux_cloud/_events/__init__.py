"""The rules for events: how one is committed, and how it finds its consumers."""

from .bus import Bus, Writes
from .causes import (
    Origin,
    acting_as,
    chain_of_causes,
    check_origin,
    current_origin,
    may_reach,
    origin_for,
    refuse_if_erased,
    refuse_in_body,
    serving_a_request,
)
from .consumers import Bundled, Callback, Consumers, Listener, NewRun, Trigger
from .emit import Draft, JointWrites, check_own_writes, first_answer, hash_idempotency_key
from .inbound import Delivery, Inbound, Provenance, Rewrite
from .index import COMMIT_WINDOW, MAX_SHAPES, ExpiredError, register_shape
from .log import EventLog, Span, matches, stored_match
from .payload_types import PayloadType
from .reconcile import Reconciler
from .scanning import Channel, Scan, scan, window_end
from .selectors import Selector, as_seen_by, selector_for, wanted
from .signals import On, Signal, View
from .subscribers import (
    SUBSCRIBER_AWAITED,
    SUBSCRIBER_TRIES,
    deliver_to_subscriber,
    is_nearly_a_dead_letter,
    redelivery_delay,
    subscriber_messages,
    to_eventbridge,
)

__all__ = [
    "COMMIT_WINDOW",
    "MAX_SHAPES",
    "SUBSCRIBER_AWAITED",
    "SUBSCRIBER_TRIES",
    "Bundled",
    "Bus",
    "Callback",
    "Channel",
    "Consumers",
    "Delivery",
    "Draft",
    "EventLog",
    "ExpiredError",
    "Inbound",
    "JointWrites",
    "Listener",
    "NewRun",
    "On",
    "Origin",
    "PayloadType",
    "Provenance",
    "Reconciler",
    "Rewrite",
    "Scan",
    "Selector",
    "Signal",
    "Span",
    "Trigger",
    "View",
    "Writes",
    "acting_as",
    "as_seen_by",
    "chain_of_causes",
    "check_origin",
    "check_own_writes",
    "current_origin",
    "deliver_to_subscriber",
    "first_answer",
    "hash_idempotency_key",
    "is_nearly_a_dead_letter",
    "matches",
    "may_reach",
    "origin_for",
    "redelivery_delay",
    "refuse_if_erased",
    "refuse_in_body",
    "register_shape",
    "scan",
    "selector_for",
    "serving_a_request",
    "stored_match",
    "subscriber_messages",
    "to_eventbridge",
    "wanted",
    "window_end",
]
