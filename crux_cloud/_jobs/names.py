"""The names of the library's own workflows. They are stored, so they can never change."""

REPLAY = "crux.replay"
DELIVERY = "crux.delivery"
"""Gives one replayed event to a subscriber."""
ERASURE = "crux.erasure"
MIGRATION = "crux.migration"
TIMER = "crux.timer"
