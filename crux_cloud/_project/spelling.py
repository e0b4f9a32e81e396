"""Finding the name that a misspelt one was meant to be."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches

SURELY = 0.85
"""How alike two names must be for one to count as a misspelling, where a name of the user's own is allowed too."""


def nearest(name: object, names: Iterable[str], likeness: float = 0.7) -> str | None:
    by_lower_case = {str(each).lower(): each for each in names}
    found = get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=likeness)
    return by_lower_case[found[0]] if found else None


def suggestion(name: object, names: Iterable[str]) -> str:
    """Return a sentence to end a message with, which is empty if no name is near."""
    meant = nearest(name, names)
    return f" Did you mean {meant}?" if meant else ""
