"""The items of flow control: wait queues and pauses."""

from .pauses import Pauses
from .wait_queues import BundleEntry, Line, LineHeader, LineKind, Lines, Look, Ticket, shown_key

__all__ = ["BundleEntry", "Line", "LineHeader", "LineKind", "Lines", "Look", "Pauses", "Ticket", "shown_key"]
