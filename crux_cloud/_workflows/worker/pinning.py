"""Which build a run goes on with: the deployed one if that fits, and otherwise the newest of those that it has been on.

A run's `builds` has every build that may have written to its journal since one was last seen to fit all of it.
"""

from __future__ import annotations

import math
from dataclasses import replace

from crux_cloud._store import Claimant, RunRecord, copy_with
from crux_cloud._util import now_millis
from crux_cloud._workflows.journal import Failed

_MOST_EARLIER_BUILDS = 4
_LONGEST_MISFIT = 250


class Pinning:
    """One worker's decisions about one run's builds. Each returns the run as that worker is to store it."""

    def __init__(self, claimed: RunRecord, by: Claimant, gone: int | None = None) -> None:
        """`claimed` is the run as the claim found it. `gone` is a build of its that has been deleted."""
        self._claimed = claimed
        self._by = by
        self._gone = gone
        last_tried = gone or (by.build if by.is_earlier else math.inf)
        self.fallbacks = frozenset(each for each in claimed.builds if by.build not in (0, each) and each < last_tried)
        """The builds that are yet to be tried. They take their turns from the newest to the oldest."""

    def settled(self, run: RunRecord, *, needs_earlier_builds: bool) -> RunRecord:
        """Note that this worker's code fits the run."""
        if not self._by.build:
            return run
        earlier = sorted(self.fallbacks)[:_MOST_EARLIER_BUILDS] if needs_earlier_builds else []
        run = copy_with(run, builds=frozenset([*earlier, self._by.build]))
        return run if self._by.is_earlier else run.unpinned()

    def pinned(self, run: RunRecord, misfit: Failed, *, has_acted: bool) -> RunRecord:
        """Pin the run to the newest of the `fallbacks`."""
        builds = (run.builds if has_acted else self._claimed.builds) - {self._gone}
        run = copy_with(run, builds=builds, pinned_to=max(self.fallbacks), pinned_at=run.pinned_at or now_millis())
        if self._by.is_earlier:  # What is noted of the deployed build stays.
            return run
        return copy_with(run, refused_by=self._by.build, misfit=(misfit.misfit or "")[:_LONGEST_MISFIT])

    def untouched(self, run: RunRecord) -> RunRecord:
        """Note nothing of this worker's build, since the run has got nowhere with it."""
        run = copy_with(run, builds=self._claimed.builds)
        return run.unpinned() if self._gone else run

    @property
    def has_lost_its_build(self) -> bool:
        return self._gone is not None

    def failure(self, misfit: Failed) -> Failed:
        """Return the outcome of a run that has no other build to go on with."""
        if self._gone is None:
            return misfit
        message = f"{misfit.reason.message} It can't go on with its earlier code, since build {self._gone} is gone."
        return Failed(replace(misfit.reason, code="code_changed", message=message))
