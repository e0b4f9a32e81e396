"""How much of a worker's invocation is left for steps."""

from __future__ import annotations

from collections.abc import Callable

from crux_cloud._util import SECOND

_TIME_TO_RECORD = 5 * SECOND


class TimeBudget:
    """The invocation's time, in milliseconds. Half of it is kept for the last step to finish in."""

    def __init__(self, time_left: Callable[[], int]) -> None:
        self.left = time_left
        self.reserve = time_left() // 2
        """The time that is kept for the last step."""
        self._has_worked = False
        self._needs_new_invocation = False

    def is_spent(self) -> bool:
        """Tell whether the run must go on in another invocation. Every lease gets some work done first."""
        return self._needs_new_invocation or (self._has_worked and self.left() < self.reserve)

    def has_room_for(self, duration: int) -> bool:
        """Tell whether work that may take so long can start. If it can't, no other work starts either."""
        if duration and self._has_worked and self.for_an_attempt() < duration:
            self.give_up_the_rest()
        return not self.is_spent()

    def for_an_attempt(self) -> int:
        """Return the time that is left, less the time to record that the attempt didn't finish."""
        time_to_record = min(_TIME_TO_RECORD, self.reserve // 5)
        return max(self.left() - time_to_record, 1)

    def note_work(self) -> None:
        self._has_worked = True

    def give_up_the_rest(self) -> None:
        """Have the run go to the back of the run queue before it does more."""
        self._needs_new_invocation = True
