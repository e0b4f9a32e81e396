"""What each replay needs of a wait that has ended. A loop passes the same waits at every wake-up, so it is kept."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple

from crux_cloud._store import StepRecord

from .call_digests import CallDigests
from .earlier_waits import Source, WaitSummary


class EndedWait(NamedTuple):
    """What was worked out about an ended wait. It is valid while the code reaches this `record` by this `call`."""

    record: StepRecord
    call: bytes | None
    """All that the rest was worked out from besides the record, or None if that can't be compared."""
    digests: CallDigests
    as_checked: StepRecord
    """The record to check the digests against. It has none of its own if the code has only adjusted the match."""
    sources: list[Source]
    summary: WaitSummary
    emitted_at: datetime | None
    """When its event was emitted, if the record has that event's whole payload."""
