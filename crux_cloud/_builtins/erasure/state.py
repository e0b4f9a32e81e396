"""What one page of an erasure hands to the next."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from crux_cloud._store import SEGMENTS

from .removing import Counts


class Phase:
    """The phases of an erasure. The values are stored, and are shown in the job's progress."""

    TAKE_OVER_LEFTOVERS = "leftovers"
    TAKE_OVER_LEFTOVERS_OF_0_2 = "leftovers_of_0_2"
    TAKE_OVER_WORKLIST_OF_0_2 = "findings_of_0_2"
    WAIT_FOR_SUBSCRIBERS = "outlasting_subscribers"
    TAG_SCHEDULES = "tagging_schedules"
    FIND_SCHEDULES = "finding_schedules"
    FIND_ROOTS = "roots"
    READ_TABLE = "reading"
    REVISIT_JUDGEMENTS = "revisiting"
    JUDGE = "judging"
    WAIT_FOR_WORKERS = "outlasting"
    REMOVE_SCHEDULES = "schedules"
    SAVE_LEFTOVERS = "remembering"
    MARK_FOR_CANCEL = "marking"
    CANCEL = "cancelling"
    ERASE_RUNS = "erasing_runs"
    ERASE_INSTANCES = "erasing_instances"
    ERASE_EVENTS = "erasing_events"
    REPORT_OUTSIDE_PATTERN = "reporting"
    REMOVE_HISTORY = "history"
    ERASE_KEYS_OF_OVERRIDES = "overrides"
    REMOVE_ORPHANS = "orphans"
    REMOVE_LEFTOVERS = "forgetting"
    REMOVE_LEFTOVERS_OF_0_2 = "forgetting_0_2"
    DONE = "done"


@dataclass
class ErasureState:
    """How far an erasure has got. The fields are stored under these names."""

    phase: str = Phase.TAKE_OVER_LEFTOVERS
    after: str = ""
    """The phase's cursor. It is empty before the phase's first page."""
    page: int = 0
    round: int = 1
    wave: int = 0
    erasings: int = 0
    """How many rounds have gone on from searching to erasing."""
    is_last_erasing: bool = False
    """If runs are still live after this round, the erasure leaves them to the next erasure and has no further round."""
    outlasted: int = 0
    """The last round that has waited for the workers which it found at work."""
    subscribers_done_at: int = 0
    """By then, all is stored that subscribers have made of the erased events without checking for an erasure."""
    reads_the_table: bool = False
    read_at: int = 0
    """When the round's reading of the table began."""
    readers_stopped: list[int] = field(default_factory=lambda: [0] * SEGMENTS)
    """For each segment, how many of its readers have stopped before its end."""
    looks_in_vain: int = 0
    """How often the current page has been repeated, because what it waits for had not happened."""
    examined: int = 0
    counts: dict[str, Any] = field(default_factory=lambda: asdict(Counts()))
    schedules: dict[str, Any] = field(default_factory=dict)
    """The counts of schedules, which are in the output only if it has met any."""

    @property
    def has_left_live_runs(self) -> bool:
        return bool(self.counts["live"])
