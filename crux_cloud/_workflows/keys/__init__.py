"""A workflow's `key=`: which run has a key, and which run handles each event of that key."""

from .handover import hand_over, note_received_as_taken
from .lending import loan_from, with_what_its_child_took
from .locks import Replace, ancestors, await_key, take_key, withdraw_arrival
from .retaking import keep_key_if_last_holder, not_retryable, retake_key
from .shared_events import EVENT_TAKEN, lenders_of, newly_awaited, shared_with_trigger, was_handled_by_another
from .skipping import skipped_if_taken

__all__ = [
    "EVENT_TAKEN",
    "Replace",
    "ancestors",
    "await_key",
    "hand_over",
    "keep_key_if_last_holder",
    "lenders_of",
    "loan_from",
    "newly_awaited",
    "not_retryable",
    "note_received_as_taken",
    "retake_key",
    "shared_with_trigger",
    "skipped_if_taken",
    "take_key",
    "was_handled_by_another",
    "with_what_its_child_took",
    "withdraw_arrival",
]
