"""The kinds of replay."""

from __future__ import annotations

from enum import Enum, auto


class Mode(Enum):
    """What a replay, or one of its branches, may do."""

    LIVE = auto()
    """It goes on past its records, and does new work."""
    CHECK = auto()
    """It only repeats what is recorded, and raises `HasWork` where it would do more."""
    DRY = auto()
    """It checks, and also goes past records of other work, and into a stopped branch that has its question."""

    def checking(self) -> Mode:
        """Return the mode for a branch within this one that must do no work."""
        return Mode.CHECK if self is Mode.LIVE else self
