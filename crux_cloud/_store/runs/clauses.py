"""The clauses and attributes that several writes to a run's item share. A clause is named for the case it admits."""

from __future__ import annotations

from typing import Any

from crux_cloud._store.dynamodb import still_has, to_stored

from .run_record import RunRecord

HAS_NOT_ENDED = "attribute_not_exists(#ended)"
IS_LIVE = f"attribute_exists(#pk) AND {HAS_NOT_ENDED}"
IS_NOT_STOPPING = "attribute_not_exists(#stopping)"
HAS_SAME_LEASE = "#lease = :lease"
HAS_NO_LEASE = "attribute_not_exists(#lease)"
HAS_SAME_END = "#ended = :ended"
"""The run has not been retried or reopened since it was read."""

KEEP_FIRST_STOPPING = "#stopping = if_not_exists(#stopping, :stopping)"

# `assign` removes the attributes that are None.
NOT_STALLED = dict.fromkeys(("stalls", "temporary_faults", "stalled_since", "stall_mark", "stall_reason", "deaths"))
_NOT_LEASED = dict.fromkeys(("lease", "lease_until", "taken", "carried"))
_OF_THE_LAST_RELEASE = ("woken_at", "wake_at", "suspended_at", "resends", "open_from", "parked_by", "stepless")
RELEASED = _NOT_LEASED | dict.fromkeys(_OF_THE_LAST_RELEASE)


def has_same_repairs(run: RunRecord) -> str:
    """Admit a run for which no repair has been asked since it was read. The write must be given `repairs`."""
    return still_has("repairs", run.repairs_text)


def builds_and_pin(run: RunRecord) -> dict[str, Any]:
    """Return the attributes by which a worker stores, as it lets go of a run, which builds the run may go on with."""
    fields = to_stored(run, "builds", "pinned_to", "refused_by", "pinned_at", "misfit")
    return {name: value or None for name, value in fields.items()}
