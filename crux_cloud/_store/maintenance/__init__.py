"""Work that spans many kinds of item: erasing, removing, migrating and verifying."""

from .erasing import (
    Kept,
    Part,
    erase_event,
    erase_input,
    erase_late_record,
    erase_run,
    objects_of,
    remove_instance,
    unless_erased,
    would_change,
)
from .migrating import list_a_page
from .removal import expire_payloads, remove_events, remove_run
from .segments import SEGMENTS, read_segment, start_after
from .verifying import contend, forget, has_a_date_header

__all__ = [
    "SEGMENTS",
    "Kept",
    "Part",
    "contend",
    "erase_event",
    "erase_input",
    "erase_late_record",
    "erase_run",
    "expire_payloads",
    "forget",
    "has_a_date_header",
    "list_a_page",
    "objects_of",
    "read_segment",
    "remove_events",
    "remove_instance",
    "remove_run",
    "start_after",
    "unless_erased",
    "would_change",
]
