"""Erasure: finding all that came of some events, a run or an instance, and removing its data."""

from .phases import erase_a_page

__all__ = ["erase_a_page"]
