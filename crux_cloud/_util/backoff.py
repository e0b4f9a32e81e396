"""The one formula for waiting longer after each try."""

from __future__ import annotations

from typing import NamedTuple

from .clock import current_clock


class Backoff(NamedTuple):
    first: int
    longest: int
    """Both in milliseconds."""
    factor: float = 2
    jitter: float = 0
    """The largest share of a delay that is taken off at random."""

    def delay(self, tries: int) -> float:
        """The milliseconds to wait after this many tries."""
        full = min(self.first * self.factor ** min(tries - 1, 50), self.longest)
        return full * current_clock().chance.uniform(1 - self.jitter, 1) if self.jitter else full
