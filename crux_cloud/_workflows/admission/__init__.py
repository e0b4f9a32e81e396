"""Whether a run may start: the one order in which its options apply."""

from .bundling import check_due_bundle, collect, ensure_collector, join_bundle, let_next_run_collect, queue_of_bundle
from .order import acquire_slots, admit, take_key_in_turn
from .slots import has_started, places_above

__all__ = [
    "acquire_slots",
    "admit",
    "check_due_bundle",
    "collect",
    "ensure_collector",
    "has_started",
    "join_bundle",
    "let_next_run_collect",
    "places_above",
    "queue_of_bundle",
    "take_key_in_turn",
]
