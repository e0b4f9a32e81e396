"""Which of a run's steps have been woken, and are yet to be handled by a replay."""

from __future__ import annotations

from collections.abc import Iterable

from crux_cloud._store import EVERY_STEP, position_hash
from crux_cloud._workflows.journal import Journal


class Wakeups:
    """The run's item lists woken steps by the hashes of their positions. This turns those into positions, and back."""

    def __init__(self, journal: Journal) -> None:
        self.claimed: frozenset[int] = frozenset()
        """The hashes that the run's item keeps for this lease. They are put back if the worker dies."""
        self._journal = journal
        self._woken: set[str] = set()
        self._urgent: dict[int, str] = {}

    def locate(self, touched: frozenset[int]) -> None:
        """Find the steps that a claim has found in `touched`. The journal must be up to date."""
        self._woken |= self._journal.woken_by(touched)
        if EVERY_STEP in self.claimed:
            self._woken |= self._journal.open
        self.claimed = self.pending

    @property
    def pending(self) -> frozenset[int]:
        """The hashes of the woken steps that no replay has handled."""
        return hashes_of(self._woken)

    @property
    def unhandled(self) -> frozenset[int]:
        """The hashes that the next worker must attend to, if this one is cut short here."""
        return self.claimed | self.pending

    def __contains__(self, position: str) -> bool:
        return position in self._woken

    def within(self, group: str) -> list[str]:
        """List the woken steps in the branches of the group at this position."""
        return [position for position in self._woken.copy() if position.startswith(f"{group}.")]

    def add(self, position: str) -> None:
        """Have a replay attend to this step, in this worker or in the next."""
        self._woken.add(position)

    def handled(self, position: str) -> None:
        self._woken.discard(position)

    def make_urgent(self, position: str) -> None:
        """Have a wake-up of this step interrupt the body at its next effect, rather than wait until it suspends."""
        self._urgent[position_hash(position)] = position

    def interrupt(self, touched: Iterable[int], *, has_acted: bool) -> bool:
        """Tell whether any of these new wake-ups is urgent. `has_acted` says that this replay has had an effect."""
        for position in (self._urgent[each] for each in touched if each in self._urgent):
            record = self._journal.records.get(position)
            # Every event of its name wakes a wait with a predicate, so a step goes first between two of its scans.
            if has_acted or not (record and record.has_predicate):
                return True
        return False


def hashes_of(positions: Iterable[str]) -> frozenset[int]:
    return frozenset(map(position_hash, list(positions)))  # Other threads may be adding to the positions.
