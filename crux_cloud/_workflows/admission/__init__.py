"""Whether a run may start: the one order in which its options apply."""

from .bundling import collect, hand_on, join_bundle, line_of_bundle, tend, visit_bundle
from .order import admit
from .slots import Hold, has_started, places_above, take_turn

__all__ = [
    "Hold",
    "admit",
    "collect",
    "hand_on",
    "has_started",
    "join_bundle",
    "line_of_bundle",
    "places_above",
    "take_turn",
    "tend",
    "visit_bundle",
]
