"""The names of the library's own workflows. They are stored, so they can never change."""

REPLAY = "crux.replay"
DELIVERY = "crux.delivery"
"""Gives one replayed event to a subscriber."""
ERASURE = "crux.erasure"
ERASURE_READER = "crux.erasure-reader"
"""Reads one segment of the table for an erasure."""
MIGRATION = "crux.migration"
TIMER = "crux.timer"

THE_ONE_STEP = "0001"
"""The position of a job's only step."""
