"""A run's item, and each conditional write that moves it.

Index writes cost as much as table writes, so the two index keys change as seldom as they can: `listing` only
when a run fails or is retried, and `due_at` only once it has passed or must come sooner.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from crux_cloud._store.dynamodb import (
    FORMAT_VERSION,
    IS_NEW,
    RefusedError,
    Table,
    Write,
    assign,
    check,
    put,
    shard_of,
    stored_names,
    to_stored,
    update,
)
from crux_cloud._util import MINUTE, SWITCHED_OFF, Safeguard, now_millis

from .run_record import EVERY_STEP, INPUT_APART, InputRecord, RunRecord, id_in, input_key, readable_run, run_key
from .steps import position_hash
from .tags import add_tags, remove_tags

_NO_STEP = frozenset([-2])  # DynamoDB has no empty sets.


WATCHDOG = 15 * MINUTE
"""No `due_at` is set to less than this from now, so none can slip in behind the sweeper."""
DUE_SHARDS = 8
LISTING_SHARDS = 4

# The run item is rewritten often, so it stays within one write unit: a larger input has an item of its own.
_INLINE_INPUT = 256

_IS_LIVE = "attribute_not_exists(#ended)"
_HAS_LEASE = "#lease = :lease"
# `due_at` moves only if it was far off.
_DUE_SOON = "#due_at = if_not_exists(#watchdog, :soon), #watchdog = if_not_exists(#watchdog, :soon)"
_FIRST_REASON = "#stopping = if_not_exists(#stopping, :stopping)"
_NOT_STALLED = dict.fromkeys(("stalls", "stalled_since", "stall_mark", "stall_reason", "deaths"))
_NOT_LEASED = dict.fromkeys(("lease", "lease_until", "taken", "carried"))
_RELEASED = _NOT_LEASED | dict.fromkeys(("woken_at", "wake_at", "suspended_at", "resends", "open_from", "parked_by"))
_NOT_DUE = dict.fromkeys(("due_shard", "due_at", "watchdog", "closing"))


def _listing(run: RunRecord, *, failed: bool = False) -> str:
    return f"{run.workflow}#{'failed' if failed else shard_of(run.id, LISTING_SHARDS)}"


def _due(run: RunRecord, at: int, *, near: bool) -> dict[str, Any]:
    return {"due_shard": str(shard_of(run.id, DUE_SHARDS)), "due_at": at, "watchdog": at if near else None}


def _wake(
    run_id: str, positions: Iterable[str], also: str = "", when: str = "attribute_exists(#pk)", **values: Any
) -> Write:
    return update(
        run_key(run_id),
        f"SET #status = :queued, {_DUE_SOON}, #woken_at = if_not_exists(#woken_at, :now){also} ADD #touched :tags",
        f"{when} AND {_IS_LIVE}",
        queued="queued",
        now=now_millis(),
        soon=now_millis() + WATCHDOG,
        tags={position_hash(position) for position in positions},
        **values,
    )


def _hand_on(run: RunRecord, fields: dict[str, Any], unhandled: frozenset[int]) -> Write:
    add = "#touched :tags" if unhandled and Safeguard.PUT_BACK not in SWITCHED_OFF else ""
    return assign(run.item_key, fields | {"parked_by": run.lease}, _HAS_LEASE, add, lease=run.lease, tags=unhandled)


class Runs:
    def __init__(self, table: Table) -> None:
        self._table = table

    def get(self, run_id: str) -> RunRecord | None:
        return self._table.load(RunRecord, run_key(run_id))

    def require(self, run_id: str) -> RunRecord:
        """A run that another item names."""
        return self._table.require(RunRecord, run_key(run_id))

    def get_many(self, run_ids: Iterable[str]) -> Iterator[RunRecord]:
        return self._table.load_many(RunRecord, map(run_key, run_ids))

    def get_readable(self, run_ids: Iterable[str]) -> tuple[list[RunRecord], list[str]]:
        """Those that exist, and the ids of any that can't be read."""
        runs, unreadable = [], []
        for item in self._table.get_many(map(run_key, run_ids)):
            if run := readable_run(item):
                runs.append(run)
            else:
                unreadable.append(id_in(item))
        return runs, unreadable

    def latest(self, run: RunRecord) -> RunRecord:
        """The run itself, or the last of its successors."""
        while run.continued_as:
            run = self.require(run.continued_as)
        return run

    def input_records(self, run: RunRecord, *, must_exist: bool = True) -> list[InputRecord]:
        read = self._table.require if must_exist else self._table.load
        record = read(InputRecord, input_key(run.id)) if run.has_input_apart else None
        return [record] if record else []

    def inputs_apart(self, runs: Iterable[RunRecord]) -> Iterator[InputRecord]:
        return self._table.load_many(InputRecord, (input_key(run.id) for run in runs if run.has_input_apart))

    def stored_input(self, run: RunRecord) -> str | None:
        return next((record.input for record in self.input_records(run)), run.input)

    def create(self, run: RunRecord, *, exact_input: bool = False, inheritance: str | None = None) -> list[Write]:
        """The run's own write comes first."""
        watchdog = now_millis() + WATCHDOG
        due_at = max(run.wake_at or 0, watchdog)
        item = run.to_item(listing=_listing(run), **_due(run, due_at, near=due_at == watchdog))
        is_newer_format = exact_input or inheritance or run.bundle  # In the run's item, it would stop an older sweeper.
        tags = add_tags(run.id, run.tags)
        if run.input is None or (len(run.input.encode()) <= _INLINE_INPUT and not is_newer_format):
            return [put(item, IS_NEW), *tags]
        apart = InputRecord(run.id, run.input, exact_input, inheritance, run.bundle is not None).to_item()
        return [put({**item, "input": {"S": INPUT_APART}}, IS_NEW), put(apart), *tags]

    def wake(self, run_id: str, positions: Iterable[str]) -> Write:
        """Queue a live run, on account of these steps."""
        return _wake(run_id, positions)

    def wake_later(self, run_id: str, position: str, at: int) -> Write:
        """Give a timer to a run that is waiting without one. It is refused for any other."""
        change = f"SET #wake_at = :at, {_DUE_SOON} ADD #touched :tags"
        when, soon = "#status = :waiting AND attribute_not_exists(#wake_at)", now_millis() + WATCHDOG
        return update(
            run_key(run_id), change, when, at=at, soon=soon, waiting="waiting", tags={position_hash(position)}
        )

    def stop(self, run_id: str, stopping: str, replaced_by: str | None = None) -> RunRecord | None:
        """Wake a live run to stop it. The first reason stays. Returns the run as it stood before, live or not."""
        also = f", {_FIRST_REASON}" + (", #replaced_by = :replaced_by" if replaced_by else "")
        write = _wake(run_id, [""], also, stopping=stopping, replaced_by=replaced_by)
        try:
            return RunRecord.from_item(self._table.apply(write, ReturnValues="ALL_OLD")["Attributes"])
        except RefusedError as refusal:
            return refusal.found(write, RunRecord)

    def unmark(self, run: RunRecord, stopping: str) -> Write:
        """Put `stopping` in place of the mark that the run has, and wake it."""
        return _wake(run.id, [""], ", #stopping = :new", "#stopping IN (:mark, :new)", mark=run.stopping, new=stopping)

    def stop_under_lease(self, run: RunRecord, stopping: str) -> RunRecord:
        """The same, by its worker. Returns the run as it now stands, or raises `RefusedError` for a lost lease."""
        write = update(run.item_key, f"SET {_FIRST_REASON}", _HAS_LEASE, stopping=stopping, lease=run.lease)
        return RunRecord.from_item(self._table.apply(write, ReturnValues="ALL_NEW")["Attributes"])

    def note_progress(self, run: RunRecord, progress: str) -> Write:
        return assign(run.item_key, {"progress": progress}, _HAS_LEASE, lease=run.lease)

    def claim(self, run_id: str, lease: str, until: int, timer: int) -> tuple[bool, RunRecord | None]:
        """Take the lease and empty `touched`. Returns whether it worked, and the run as it stood before."""
        has_work = "attribute_not_exists(#lease) AND (#status = :queued OR #wake_at <= :timer) AND #v <= :readable"
        # A try that comes late would revive a lease that has been released, and its release would be repeated.
        has_work += " AND (attribute_not_exists(#parked_by) OR #parked_by <> :new_lease)"
        values = {"queued": "queued", "timer": max(now_millis(), timer), "readable": FORMAT_VERSION}
        return self._take_lease(run_id, lease, until, frozenset(), has_work, values)

    def renew(self, run: RunRecord, lease: str, until: int, unhandled: frozenset[int]) -> tuple[bool, RunRecord | None]:
        """As `claim`, by the worker that has the run."""
        return self._take_lease(run.id, lease, until, unhandled, _HAS_LEASE, {"lease": run.lease})

    def _take_lease(
        self, run_id: str, lease: str, until: int, carried: frozenset[int], when: str, values: dict[str, Any]
    ) -> tuple[bool, RunRecord | None]:
        write = update(
            run_key(run_id),
            "SET #status = :running, #lease = :new_lease, #lease_until = :until, #carried = :carried, "
            "#taken = if_not_exists(#touched, :no_tag) REMOVE #touched, #parked_by",
            when,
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
                return True, replace(run, touched=run.unhandled)
            return False, run

    def note_unhandled(self, run: RunRecord, tags: frozenset[int]) -> Write:
        """Only these would need putting back, should its worker die now."""
        return assign(run.item_key, {"taken": tags or _NO_STEP, "carried": None}, _HAS_LEASE, lease=run.lease)

    def check_lease(self, run: RunRecord) -> Write:
        return check(run.item_key, _HAS_LEASE, lease=run.lease)

    def note_lock(self, run: RunRecord, lock: str, key_shown: str) -> Write:
        return assign(
            run.item_key, {"lock": lock, "key_shown": key_shown, "arrival": None}, _HAS_LEASE, lease=run.lease
        )

    def note_tags(self, before: RunRecord, run: RunRecord) -> list[Write]:
        """Store the tags that `run` has in place of those of `before`, by its worker."""
        replaced = dict(before.tags.items() - run.tags.items())
        added = dict(sorted(run.tags.items() - before.tags.items()))
        note = assign(
            run.item_key, to_stored(run, "tags", "given_tags", "own_tags", "is_linked"), _HAS_LEASE, lease=run.lease
        )
        return [note, *remove_tags(run.id, dict(sorted(replaced.items()))), *add_tags(run.id, added)]

    def note_awaited(self, run: RunRecord, channels: frozenset[str]) -> Write:
        return update(run.item_key, "ADD #awaited :channels", _HAS_LEASE, channels=channels, lease=run.lease)

    def note_awaited_below(self, holder_id: str, channels: frozenset[str]) -> Write:
        """The same, by the worker of a descendant. It is refused once the holder has ended."""
        when = f"attribute_exists(#pk) AND {_IS_LIVE}"
        return update(run_key(holder_id), "ADD #awaited :channels", when, channels=channels)

    def still_live(self, run_id: str) -> Write:
        return check(run_key(run_id), f"attribute_exists(#pk) AND {_IS_LIVE}")

    def not_stopping(self, run_id: str) -> Write:
        return check(run_key(run_id), f"{_IS_LIVE} AND attribute_not_exists(#stopping)")

    def give_key(self, run: RunRecord, holder: RunRecord) -> Write:
        """Give a live run the holder's key, unless a worker has claimed it or it was cancelled since it was read."""
        fields = to_stored(holder, "lock", "key_shown", "awaited") | {"arrival": None}
        same_lease = _HAS_LEASE if run.lease else "attribute_not_exists(#lease)"
        when = f"attribute_exists(#pk) AND {_IS_LIVE} AND {same_lease} AND attribute_not_exists(#stopping)"
        return assign(run.item_key, fields, when, lease=run.lease)

    def note(self, run: RunRecord, *names: str, queue_state_before: str | None) -> Write:
        """Store these fields as `run` has them, by its worker. A repeat that comes late can't undo a later turn."""
        turns: dict[str, Any] = {"before": queue_state_before, "after": run.queue_state}
        is_either = " OR ".join(
            f"#turn = :{name}" if it else "attribute_not_exists(#turn)" for name, it in turns.items()
        )
        when = f"{_HAS_LEASE} AND ({is_either})" if queue_state_before != run.queue_state else _HAS_LEASE
        return assign(run.item_key, to_stored(run, *stored_names(RunRecord, names)), when, lease=run.lease, **turns)

    def give_events(self, run: RunRecord, ids: str) -> Write:
        return put(InputRecord(run.id, ids, names_events=True).to_item(), "#input = :none", none="null")

    def await_key(self, holder: RunRecord, run_id: str) -> Write:
        """Have the holder's end wake that run."""
        return assign(holder.item_key, {"replaced_by": run_id}, f"attribute_exists(#pk) AND {_IS_LIVE}")

    def suspend(self, run: RunRecord, wake_at: int | None, open_from: str | None) -> Write:
        """Suspend the run, unless something has woken it since the claim."""
        fields = {"status": "waiting", "parked_by": run.lease, "wake_at": wake_at, "open_from": open_from}
        fields["suspended_at"] = now_millis()
        # A run with waits or children keeps its watchdog, which checks those, however far off its timer is.
        far_timer = wake_at if open_from is None else None
        is_guarded = Safeguard.SUSPEND_GUARD not in SWITCHED_OFF
        when = f"{_HAS_LEASE} AND attribute_not_exists(#touched)" if is_guarded else _HAS_LEASE
        return assign(run.item_key, self._released(run, far_timer) | _NOT_STALLED | fields, when, lease=run.lease)

    def requeue(self, run: RunRecord, unhandled: frozenset[int]) -> Write:
        """Hand the run to another invocation, with the wake-ups that this one didn't get to."""
        fields = self._released(run) | _NOT_STALLED | {"status": "queued", "woken_at": now_millis()}
        if run.deaths:  # As given, since the step that is to blame may be yet to come.
            fields |= to_stored(run, "deaths", "stall_reason")
        return _hand_on(run, fields, unhandled)

    def stall(self, run: RunRecord, wake_at: int, unhandled: frozenset[int]) -> Write:
        """The same for a run that is getting nowhere, until `wake_at` and with its stall fields as given."""
        fields = to_stored(run, *_NOT_STALLED) | {"status": "waiting", "wake_at": wake_at}
        return _hand_on(run, self._released(run, wake_at) | fields, unhandled)

    def _released(self, run: RunRecord, timer: int | None = None) -> dict[str, Any]:
        now = now_millis()
        if timer is not None and timer > now + WATCHDOG:
            return _RELEASED | _due(run, timer, near=False)
        # One that is about to pass counts as passed: the sweeper may have read it already.
        if run.watchdog is None or run.watchdog <= now + MINUTE:
            return _RELEASED | _due(run, now + WATCHDOG, near=True)
        return dict(_RELEASED)

    def end(self, run: RunRecord, *, by_worker: bool) -> Write:
        """Store the outcome that `run` holds. A run that is `closing` stays due until `close`."""
        outcome = ("status", "ended", "output", "error", "failed_at", "continued_as", "left_at", "last_stop")
        fields = _RELEASED | _NOT_STALLED | _NOT_DUE | to_stored(run, *outcome)
        fields["had_undos"] = run.had_undos or None
        fields |= dict.fromkeys(("touched", "stopping", "replaced_by", "arrival"))
        if run.closing:
            fields |= _due(run, run.watchdog or now_millis() + WATCHDOG, near=True) | {"closing": run.closing}
        if run.status == "failed":
            fields["listing"] = _listing(run, failed=True)
        same_reason = "#stopping = :stopping" if run.stopping else "attribute_not_exists(#stopping)"
        same_heir = "#replaced_by = :heir" if run.replaced_by else "attribute_not_exists(#replaced_by)"
        when = f"{_HAS_LEASE} AND {same_reason} AND {same_heir}" if by_worker else same_reason
        return assign(run.item_key, fields, when, lease=run.lease, stopping=run.stopping, heir=run.replaced_by)

    def still_ended(self, run: RunRecord) -> Write:
        return check(run.item_key, "#ended = :ended", ended=run.ended)

    def close(self, run: RunRecord) -> Write:
        return assign(run.item_key, _NOT_DUE | {"turn": None, "bundle": None}, "#ended = :ended", ended=run.ended)

    def reopen(self, run: RunRecord, stopping: str | None = None, *, keeps_key: bool = True) -> Write:
        """Queue a run that has ended, to go on or to be stopped."""
        fields: dict[str, Any] = dict.fromkeys(("ended", "error", "failed_at", "closing", "left_at", "last_stop"))
        fields |= {"stopping": stopping, "lock": run.key_lock if keeps_key else None}
        fresh = {"status": "queued", "epoch": run.retries + 1, "woken_at": now_millis(), "listing": _listing(run)}
        due = _due(run, now_millis() + WATCHDOG, near=True)
        when = "#ended = :ended AND attribute_not_exists(#expiring) AND attribute_not_exists(#erased_by)"
        return assign(run.item_key, fields | fresh | due, when, "#touched :every", ended=run.ended, every={EVERY_STEP})

    def postpone(self, run: RunRecord, due_at: int, resends: int = 0) -> Write:
        """Move `due_at` far off, unless the run has moved since it was read."""
        unchanged = to_stored(run, "status", "due_at", "wake_at", "lease", "parked_by")
        when = " AND ".join(
            f"attribute_not_exists(#{name})" if value is None else f"#{name} = :{name}"
            for name, value in unchanged.items()
        )
        return assign(run.item_key, _due(run, due_at, near=False) | {"resends": resends or None}, when, **unchanged)

    def keep_watch(self, run: RunRecord) -> Write:
        """Set the watchdog again, which suits a run whatever it has done meanwhile."""
        now = now_millis()
        return update(
            run.item_key,
            "SET #due_at = :next, #watchdog = :next, #suspended_at = if_not_exists(#suspended_at, :now)",
            "#due_at = :read",
            next=now + WATCHDOG,
            now=now,
            read=run.due_at,
        )
