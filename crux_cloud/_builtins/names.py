"""The names of the library's own workflows. They are stored, so they can never change."""

from crux_cloud._util import VERIFY

FAN_OUT = "crux.fan-out"
LIMIT_CHANGE = "crux.limit-change"
REPLAY = "crux.replay"
REPAIR = "crux.repair"
ERASURE = "crux.erasure"
ERASURE_READER = "crux.erasure-reader"
"""A run of this reads one segment of the table for an erasure."""
MIGRATION = "crux.migration"
TIMER = "crux.timer"
DELIVERY = "crux.delivery"
"""A run of this gives one replayed event to a subscriber."""
PROBE = VERIFY
PROBE_CHILD = f"{VERIFY}-child"

JOB_STEP_POSITION = "0001"
"""The position of a job's only step."""
