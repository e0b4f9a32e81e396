"""Time, names, threads and other small things that know nothing of events or runs."""

from .backoff import Backoff
from .cache import Cache
from .clock import (
    DAY,
    END_OF_TIME,
    HOUR,
    MINUTE,
    SECOND,
    Duration,
    ProcessClock,
    current_clock,
    from_datetime,
    id_bound,
    is_id,
    latest_stamp,
    new_id,
    new_token,
    now_millis,
    observe_id,
    time_of,
    to_datetime,
    to_millis,
    use_clock,
)
from .event_loop import await_on_event_loop
from .names import MAX_KEY, MAX_NAME, RESERVED, Pattern, as_segments, check_label, check_name
from .safeguards import SWITCHED_OFF, Safeguard
from .threads import call_within, in_parallel, use_runner

__all__ = [
    "DAY",
    "END_OF_TIME",
    "HOUR",
    "MAX_KEY",
    "MAX_NAME",
    "MINUTE",
    "RESERVED",
    "SECOND",
    "SWITCHED_OFF",
    "Backoff",
    "Cache",
    "Duration",
    "Pattern",
    "ProcessClock",
    "Safeguard",
    "as_segments",
    "await_on_event_loop",
    "call_within",
    "check_label",
    "check_name",
    "current_clock",
    "from_datetime",
    "id_bound",
    "in_parallel",
    "is_id",
    "latest_stamp",
    "new_id",
    "new_token",
    "now_millis",
    "observe_id",
    "time_of",
    "to_datetime",
    "to_millis",
    "use_clock",
    "use_runner",
]
