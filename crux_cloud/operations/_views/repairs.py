"""What a repair would do to a run, and the notes of those that it has had."""

from __future__ import annotations

from crux_cloud._store import RunRecord, StepRecord, Store
from crux_cloud._util import time_of
from crux_cloud._workflows import RepairPlan, full_name, status_of, with_children_to_end
from crux_cloud.operations._results import Pin, RepairNote, RepairPreview

from .common import to_timestamp
from .undoing import count_children


def describe_pin(run: RunRecord) -> Pin | None:
    if not run.pinned_to:
        return None
    return {"build": str(run.pinned_to), "since": to_timestamp(run.pinned_at), "reason": run.misfit or ""}


def describe_repairs(run: RunRecord) -> list[RepairNote]:
    """Return the repairs that have been carried out, and one that is yet to be, unless a cancel has overtaken it."""
    is_given_up = run.stopping or status_of(run) == "cancelled"
    return [
        {
            "at": to_timestamp(time_of(repair.stamp)),
            "from_step": repair.step,
            "undo": repair.undo,
            "was": repair.was,
            "job": repair.job,
            "is_done": number < run.edition,
        }
        for number, repair in enumerate(run.repairs)
        if number < run.edition or not is_given_up
    ]


def preview_repair(store: Store, run: RunRecord, plan: RepairPlan) -> RepairPreview:
    journal, scope = plan.journal, plan.scope

    def names(records: list[StepRecord]) -> list[str]:
        return [full_name(journal, record) for record in records]

    to_undo = scope.to_undo(plan.repair)
    undone = {record.position for record in to_undo}
    with_effects = (each for each in scope.taken_back if each.method in ("run", "emit", "send") and each.has_result)
    not_undone = [each for each in with_effects if each.position not in undone and not journal.undo_of(each)]
    at_stake = [each for each in journal.undoable() if each.position not in undone]
    return {
        "id": run.id,
        "workflow": run.workflow,
        "from_step": plan.repair.step,
        "again": names(scope.taken_back),
        "undone": [record.name if record.edition < run.edition else full_name(journal, record) for record in to_undo],
        "repeated": names(not_undone) if plan.repair.undo else [],
        "questions": names([record for record in scope.taken_back if record.secret]),
        "children": count_children(store, with_children_to_end(store, run, journal, scope.taken_back)),
        "at_stake": names(at_stake[::-1]) if run.status == "completed" else [],
        "pin": describe_pin(run),
    }
