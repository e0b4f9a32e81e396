"""`step.invoke`: start a child run, and wait for its end."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from crux_cloud.store import RunRecord, StepRecord
from crux_cloud.values import _clock
from crux_cloud.values._errors import SignalError
from crux_cloud.values._inputs import is_exact

from ._attempts import result_of
from ._branch import Branch
from ._effects import refused
from ._report import error_for
from ._workflow import Workflow


def invoke(branch: Branch, name: str, workflow: Workflow[Any], given: Any) -> Any:
    record = branch.reach(name, "invoke")
    while not record.finished:
        if record.child is None:
            record = _start(branch, record, workflow, given)
            continue
        # The child's end wakes this step in the same transaction, so until then there is nothing to ask.
        if record.position not in branch.turn.touched:
            branch.park(record, watched=True)
        branch.begin()
        child = branch.store.runs.require(record.child)
        branch.turn.touched.discard(record.position)
        if not child.live:
            record = _finish(branch, record, child)
    return result_of(branch, record, workflow.output_type)


def _start(branch: Branch, record: StepRecord, workflow: Workflow[Any], given: Any) -> StepRecord:
    turn, runs = branch.turn, branch.store.runs
    branch.begin(acts=True)
    try:
        text = workflow._accept(given, keyed=False)[0]
        child = workflow._new_run(text, turn.origin)
    except SignalError as error:
        return refused(branch, record, error)
    child = replace(child, parent=turn.run.id, parent_position=record.position)
    # The lease is checked so that a run which has just been cancelled can't leave a child behind.
    create = runs.create(child, exact_input=is_exact(text))
    stored = branch.save(record, *create, runs.holds(turn.run), status="waiting", child=child.id)
    if stored.child != child.id:
        turn.touched.add(record.position)
    return stored


def _finish(branch: Branch, record: StepRecord, child: RunRecord) -> StepRecord:
    _clock.observe(child.ended)
    if child.status != "completed":
        return refused(branch, record, error_for(child))
    # A copy, so that the child can be removed before its parent.
    return branch.save(record, status="completed", result=branch.keep(branch.store.values.read(child.output or "null")))
