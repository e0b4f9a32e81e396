"""The writes by which a worker takes a run's lease, changes the run under it, and releases it."""

from __future__ import annotations

from typing import Any, NamedTuple

from crux_cloud._store.dynamodb import (
    FORMAT_VERSION,
    RefusedError,
    Table,
    Write,
    assign,
    check,
    copy_with,
    still_has,
    to_stored,
    update,
)
from crux_cloud._util import SWITCHED_OFF, Safeguard, now_millis

from .clauses import (
    HAS_NO_LEASE,
    HAS_SAME_LEASE,
    KEEP_FIRST_STOPPING,
    NOT_STALLED,
    RELEASED,
    builds_and_pin,
    has_same_repairs,
)
from .due_writes import DueWrites
from .run_record import EVERY_STEP, RunRecord, run_key
from .tags import add_tags, remove_tags
from .wake_writes import queuing

_NO_STEP = frozenset([-2])  # DynamoDB has no empty sets.

_HAS_WORK = "(#status = :queued OR #wake_at <= :timer)"
_IS_READABLE = "#v <= :readable"
# A try that comes late would revive a lease that has been released, and its release would be repeated.
_IS_NOT_A_LATE_TRY = "(attribute_not_exists(#parked_by) OR #parked_by <> :new_lease)"
_CAN_BE_CLAIMED = f"{HAS_NO_LEASE} AND {_HAS_WORK} AND {_IS_READABLE} AND {_IS_NOT_A_LATE_TRY}"
_WAS_NOT_WOKEN = "attribute_not_exists(#touched)"
_WAS_NOT_REFUSED = "(attribute_not_exists(#refused_by) OR #refused_by <> :build)"
_IS_PINNED_TO_IT = "#pinned_to = :build"


class Claimant(NamedTuple):
    """The worker that claims a run."""

    build: int = 0
    """This is 0 if the worker runs from no published version."""
    is_earlier: bool = False
    """The deployed build has passed the run on to it."""
    overrides_pin: bool = False
    """It is the deployed build, and takes a run that it doesn't fit, since the run's own build can't be reached."""


class LeaseWrites(DueWrites):
    _table: Table

    # Taking the lease

    def claim(self, run_id: str, lease: str, until: int, timer: int, by: Claimant) -> tuple[bool, RunRecord | None]:
        """Take the lease and empty `touched`. Return whether that worked, and the run as it stood before.

        The build is noted already here, since its worker may record steps and then die.
        """
        values = {"queued": "queued", "timer": max(now_millis(), timer), "readable": FORMAT_VERSION, "build": by.build}
        when = _CAN_BE_CLAIMED
        if not by.overrides_pin:
            when += f" AND {_IS_PINNED_TO_IT if by.is_earlier else _WAS_NOT_REFUSED}"
        return self._take_lease(run_id, lease, until, frozenset(), when, values, by.build)

    def renew(self, run: RunRecord, lease: str, until: int, unhandled: frozenset[int]) -> tuple[bool, RunRecord | None]:
        """Claim the run again under a new lease, as the worker that has it. The result is as for `claim`."""
        return self._take_lease(run.id, lease, until, unhandled, HAS_SAME_LEASE, {"lease": run.lease})

    def _take_lease(
        self,
        run_id: str,
        lease: str,
        until: int,
        carried: frozenset[int],
        when: str,
        values: dict[str, Any],
        build: int = 0,
    ) -> tuple[bool, RunRecord | None]:
        note_build = " ADD #builds :builds" if build else ""
        write = update(
            run_key(run_id),
            "SET #status = :running, #lease = :new_lease, #lease_until = :until, #carried = :carried, "
            f"#taken = if_not_exists(#touched, :no_tag) REMOVE #touched, #parked_by{note_build}",
            when,
            builds={build},
            running="running",
            new_lease=lease,
            until=until,
            carried=carried or _NO_STEP,
            no_tag=_NO_STEP,
            **values,
        )
        try:
            return True, RunRecord.from_item(self._table.apply(write, ReturnValues="ALL_OLD")["Attributes"])
        except RefusedError as refusal:
            run = refusal.found(write, RunRecord)
            if run and run.lease == lease:  # An unanswered try of this very write is what stands in the way.
                return True, copy_with(run, touched=run.unhandled)
            return False, run

    # Under the lease

    def check_lease(self, run: RunRecord) -> Write:
        return check(run.item_key, HAS_SAME_LEASE, lease=run.lease)

    def stop_under_lease(self, run: RunRecord, stopping: str) -> RunRecord | None:
        """Set `stopping` unless the run has a reason already, and return the run as it now stands.

        Nothing is set if the lease was lost, or if a repair has been asked for meanwhile.
        """
        when = f"{HAS_SAME_LEASE} AND {has_same_repairs(run)}"
        values = {"stopping": stopping, "lease": run.lease, "repairs": run.repairs_text}
        write = update(run.item_key, f"SET {KEEP_FIRST_STOPPING}", when, **values)
        return self._table.apply_and_read(write, RunRecord, "ALL_NEW")

    def note_progress(self, run: RunRecord, progress: str, chunk_entries: int = 0) -> Write:
        return _assign_under_lease(run, {"progress": progress, "progress_after": chunk_entries or None})

    def note_unhandled(self, run: RunRecord, position_hashes: frozenset[int]) -> Write:
        """Note that only these wake-ups would have to be put back if the worker died now."""
        return _assign_under_lease(run, {"taken": position_hashes or _NO_STEP, "carried": None})

    def note_tags(self, before: RunRecord, run: RunRecord) -> list[Write]:
        """Store the tags that `run` has instead of those of `before`, in its item and in the index of tags."""
        removed = dict(sorted(before.tags.items() - run.tags.items()))
        added = dict(sorted(run.tags.items() - before.tags.items()))
        note = _assign_under_lease(run, to_stored(run, "tags", "given_tags", "own_tags", "is_linked"))
        return [note, *remove_tags(run.id, removed), *add_tags(run.id, added)]

    def note(self, run: RunRecord, *names: str, queue_state_before: str | None) -> Write:
        """Store the named fields as `run` has them. A repeat that comes late can't undo a later queue state."""
        fields = to_stored(run, *RunRecord.stored_names(names))
        if queue_state_before == run.queue_state:
            return _assign_under_lease(run, fields)
        is_first_try = still_has("turn", queue_state_before, "before")
        is_repeat = still_has("turn", run.queue_state, "after")
        when = f"{HAS_SAME_LEASE} AND ({is_first_try} OR {is_repeat})"
        return assign(run.item_key, fields, when, lease=run.lease, before=queue_state_before, after=run.queue_state)

    # Releasing the lease

    def suspend(self, run: RunRecord, wake_at: int | None, open_from: str | None, *, has_no_steps: bool) -> Write:
        """Suspend the run, unless something has woken it since the claim."""
        waiting = {
            "status": "waiting",
            "parked_by": run.lease,
            "stepless": run.lease if has_no_steps else None,
            "wake_at": wake_at,
            "open_from": open_from,
            "suspended_at": now_millis(),
        }
        # A run with waits or children keeps its watchdog, which checks those, however far off its timer is.
        timer = wake_at if open_from is None else None
        fields = RELEASED | self._due_after_release(run, timer) | NOT_STALLED | builds_and_pin(run) | waiting
        if Safeguard.SUSPEND_GUARD in SWITCHED_OFF:
            return _assign_under_lease(run, fields)
        return assign(run.item_key, fields, f"{HAS_SAME_LEASE} AND {_WAS_NOT_WOKEN}", lease=run.lease)

    def requeue(self, run: RunRecord, unhandled: frozenset[int]) -> Write:
        """Queue the run for another invocation, with the wake-ups that this one didn't get to."""
        fields = RELEASED | self._due_after_release(run) | NOT_STALLED | {"status": "queued", "woken_at": now_millis()}
        if run.deaths:  # The count stays, since the step that is to blame may be yet to come.
            fields |= to_stored(run, "deaths", "stall_reason")
        if run.interrupted_at:
            fields |= to_stored(run, "interrupted_at")
        return queuing(_release_unfinished(run, fields, unhandled), run.id, run.tenant)

    def begin_edition(self, run: RunRecord, *, has_chunks: bool) -> Write:
        """Finish a repair: store the edition and the deadline that `run` has, and queue it with every step woken."""
        fields = RELEASED | self._due_after_release(run) | NOT_STALLED | {"status": "queued", "woken_at": now_millis()}
        if has_chunks:  # The next worker resets those whose steps the new edition lacks.
            fields["unsettled_from"] = 0
        release = _release_unfinished(run, fields | to_stored(run, "edition", "deadline"), frozenset([EVERY_STEP]))
        return queuing(release, run.id, run.tenant)

    def stall(self, run: RunRecord, wake_at: int, unhandled: frozenset[int]) -> Write:
        """Postpone a run that is getting nowhere until `wake_at`, and store its stall fields as `run` has them."""
        stalled = to_stored(run, *NOT_STALLED) | {
            "status": "waiting",
            "wake_at": wake_at,
            "interrupted_at": now_millis(),
        }
        return _release_unfinished(run, RELEASED | self._due_after_release(run, wake_at) | stalled, unhandled)


def _assign_under_lease(run: RunRecord, fields: dict[str, Any]) -> Write:
    return assign(run.item_key, fields, HAS_SAME_LEASE, lease=run.lease)


def _release_unfinished(run: RunRecord, fields: dict[str, Any], unhandled: frozenset[int]) -> Write:
    """Store the fields of a release, and put the `unhandled` wake-ups back in `touched`."""
    must_put_back = unhandled and Safeguard.PUT_BACK not in SWITCHED_OFF
    add = "#touched :tags" if must_put_back else ""
    fields = fields | builds_and_pin(run) | {"parked_by": run.lease}
    return assign(run.item_key, fields, HAS_SAME_LEASE, add, lease=run.lease, tags=unhandled)
