"""The results of the operations on builds, and of `crux check`."""

from typing import Literal

from typing_extensions import TypedDict

from .common import Timestamp
from .runs import Pin, RunSummary


class PinnedRun(RunSummary):
    pin: Pin | None


class BuildSummary(TypedDict):
    build: str
    status: Literal["deployed", "newer", "needed", "unneeded", "gone"]
    """A build is `gone` if runs may need it, and it has been deleted."""
    published_at: Timestamp | None
    live: int
    """How many live runs may fall back on it, with those that are pinned to it."""
    failed: int
    """How many failed runs may, if they are retried or cancelled."""
    pinned: int
    pinned_runs: list[PinnedRun]
    """The oldest of those."""


class BuildList(TypedDict):
    builds: list[BuildSummary]


class PruneResult(TypedDict):
    builds: list[str]


class Misfits(TypedDict):
    """The runs of one workflow that some code doesn't fit, for one reason."""

    workflow: str
    outcome: Literal["pinned", "failed"]
    """A run fails if it has no build to go on with."""
    reason: str
    message: str
    """The whole error, for the first of them."""
    runs: int
    examples: list[str]


class CheckReport(TypedDict):
    checked: int
    pinned: int
    failing: int
    misfits: list[Misfits]
