"""Erasure: finding whose data each run and event holds, and removing one person's."""

from .phases import erase_a_page
from .reading import read_a_page

__all__ = ["erase_a_page", "read_a_page"]
