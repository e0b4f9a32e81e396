"""The writes that wake a run, to go on, to stop or to be repaired. They need no lease."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from crux_cloud._store.dynamodb import EXISTS, Table, Write, update
from crux_cloud._util import now_millis

from .clauses import HAS_NOT_ENDED, IS_NOT_STOPPING, KEEP_FIRST_STOPPING, has_same_repairs
from .due_writes import MAKE_DUE_SOON, WATCHDOG
from .run_record import REPAIRED_VERSION, RunRecord, position_hash, run_key

_NO_PARTICULAR_STEP = ("",)


@dataclass(frozen=True, eq=False)
class QueuingWrite(Write):
    """A write that leaves a run in need of a worker. The dispatcher sends the run's message once it has committed."""

    run: str = ""
    tenant: str | None = None
    is_new: bool = False


def queuing(write: Write, run_id: str, tenant: str | None, *, may_be_needless: bool = False) -> Write:
    """Mark a write as one that queues this run. It `may_be_needless` if the run may be queued or have a worker."""
    marks: dict[str, Any] = {"run": run_id, "tenant": tenant, "is_new": write.action == "Put"}
    return QueuingWrite(write.action, write.request, write.item_key, returns_old_item=may_be_needless, **marks)


def _wake(run_id: str, positions: Iterable[str], *also_set: str, when: str = EXISTS, **values: Any) -> Write:
    """Return the update that queues a run that has not ended, and adds these positions' hashes to its `touched`."""
    keep_first_wake_time = "#woken_at = if_not_exists(#woken_at, :now)"
    to_set = ", ".join(["#status = :queued", MAKE_DUE_SOON, keep_first_wake_time, *also_set])
    return update(
        run_key(run_id),
        f"SET {to_set} ADD #touched :tags",
        f"{when} AND {HAS_NOT_ENDED}",
        queued="queued",
        now=now_millis(),
        soon=now_millis() + WATCHDOG,
        tags={position_hash(position) for position in positions},
        **values,
    )


class WakeWrites:
    _table: Table

    def wake(self, run_id: str, positions: Iterable[str], tenant: str | None = None) -> Write:
        """Queue a live run, on account of these steps. Only in a transaction does it need to be told the `tenant`."""
        return queuing(_wake(run_id, positions), run_id, tenant, may_be_needless=True)

    def wake_later(self, run_id: str, position: str, at: int) -> Write:
        """Give a timer to a run that is waiting without one. The write is refused for any other run."""
        waits_without_timer = "#status = :waiting AND attribute_not_exists(#wake_at)"
        return update(
            run_key(run_id),
            f"SET #wake_at = :at, {MAKE_DUE_SOON} ADD #touched :tags",
            waits_without_timer,
            at=at,
            soon=now_millis() + WATCHDOG,
            waiting="waiting",
            tags={position_hash(position)},
        )

    def stop(self, run_id: str, stopping: str, replaced_by: str | None = None) -> RunRecord | None:
        """Wake a live run to stop it, and return the run as it stood before, live or not. The first reason stays.

        Its direct message is left to the caller, which often ends the run without a worker.
        """
        also_set = [KEEP_FIRST_STOPPING]
        if replaced_by:
            also_set.append("#replaced_by = :replaced_by")
        write = _wake(run_id, _NO_PARTICULAR_STEP, *also_set, stopping=stopping, replaced_by=replaced_by)
        return self._table.apply_and_read(write, RunRecord, "ALL_OLD")

    def ask_for_repair(self, run: RunRecord, repairs: str) -> Write:
        """Wake a live run with these repairs, unless it has begun to stop or has got another since it was read."""
        when = f"{EXISTS} AND {IS_NOT_STOPPING} AND {has_same_repairs(run)}"
        values = {"repairs": run.repairs_text, "new": repairs, "v": REPAIRED_VERSION}
        write = _wake(run.id, _NO_PARTICULAR_STEP, "#repairs = :new, #v = :v", when=when, **values)
        return queuing(write, run.id, run.tenant, may_be_needless=True)

    def set_map_terms(self, page: RunRecord, terms: str) -> Write:
        """Wake a map's live page with new terms, unless it has got others since it was read."""
        values = {"old": page.map_terms, "new": terms}
        write = _wake(page.id, _NO_PARTICULAR_STEP, "#map_terms = :new", when="#map_terms = :old", **values)
        return queuing(write, page.id, page.tenant, may_be_needless=True)

    def unmark(self, run: RunRecord, stopping: str) -> Write:
        """Replace the provisional `stopping` that a cancel of many runs gave this run, and wake the run."""
        is_as_read_or_replaced = "#stopping IN (:mark, :new)"
        change = "#stopping = :new"
        return _wake(run.id, _NO_PARTICULAR_STEP, change, when=is_as_read_or_replaced, mark=run.stopping, new=stopping)
