"""What an erasure tells its caller."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

_RUNS_NAMED = 15


class Left:
    """Why a run keeps its data."""

    UNFINISHED = "unfinished"
    UNDOS_PENDING = "undos_pending"
    SHARED = "shared"
    AWAITED = "awaited"
    OUTSIDE_PATTERN = "outside_pattern"


@dataclass
class Counts:
    """The job's output, under these names. docs/stored-events.md says what each one means."""

    events: int = 0
    runs: int = 0
    shared_runs: int = 0
    instances: int = 0
    cancelled: int = 0
    live: int = 0
    live_runs: list[str] = field(default_factory=list)
    events_left: int = 0
    left: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add_left(self, run_id: str, why: str) -> None:
        """Count a run that keeps its data, for one of the reasons in `Left`."""
        of_its_kind = self.left.setdefault(why, {"count": 0, "runs": []})
        of_its_kind["count"] += 1
        of_its_kind["runs"] = [*of_its_kind["runs"], run_id][:_RUNS_NAMED]
        if why != Left.OUTSIDE_PATTERN:
            self.live += 1
            self.live_runs = [*self.live_runs, run_id][:_RUNS_NAMED]
