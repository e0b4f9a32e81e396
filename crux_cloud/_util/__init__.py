"""Time, names, threads and other small things that know nothing of events or runs."""

from .backoff import Backoff
from .cache import Cache
from .clock import (
    DAY,
    END_OF_TIME,
    HOUR,
    MINUTE,
    SECOND,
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
    use_clock,
)
from .code_id import new_code_id, this_code_id
from .context import Setting
from .durations import Duration, to_millis
from .event_loop import (
    await_as_call,
    await_before_call_ends,
    await_on_event_loop,
    is_on_event_loop,
    lend_loop,
    shared_loop,
)
from .merging import merged
from .names import (
    MAX_KEY,
    MAX_NAME,
    RESERVED,
    VERIFY,
    Pattern,
    as_segments,
    check_emitted_name,
    check_label,
    check_name,
)
from .safeguards import SWITCHED_OFF, Safeguard
from .tags import MAX_TAGS, Tags, check_tags, digits_or_same, parse_tags
from .text import well_formed
from .threads import call_within, has_left_threads_behind, in_parallel, keep_requests_in_order, side_by_side, use_runner
from .timers import call_later

__all__ = [
    "DAY",
    "END_OF_TIME",
    "HOUR",
    "MAX_KEY",
    "MAX_NAME",
    "MAX_TAGS",
    "MINUTE",
    "RESERVED",
    "SECOND",
    "SWITCHED_OFF",
    "VERIFY",
    "Backoff",
    "Cache",
    "Duration",
    "Pattern",
    "ProcessClock",
    "Safeguard",
    "Setting",
    "Tags",
    "as_segments",
    "await_as_call",
    "await_before_call_ends",
    "await_on_event_loop",
    "call_later",
    "call_within",
    "check_emitted_name",
    "check_label",
    "check_name",
    "check_tags",
    "current_clock",
    "digits_or_same",
    "from_datetime",
    "has_left_threads_behind",
    "id_bound",
    "in_parallel",
    "is_id",
    "is_on_event_loop",
    "keep_requests_in_order",
    "latest_stamp",
    "lend_loop",
    "merged",
    "new_code_id",
    "new_id",
    "new_token",
    "now_millis",
    "observe_id",
    "parse_tags",
    "shared_loop",
    "side_by_side",
    "this_code_id",
    "time_of",
    "to_datetime",
    "to_millis",
    "use_clock",
    "use_runner",
    "well_formed",
]
