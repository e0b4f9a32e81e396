"""Finding a step's record by its name, and failing the run if the code no longer fits what is recorded."""

from __future__ import annotations

from typing import NoReturn

from crux_cloud._observer import WaitFoundEnded, tell
from crux_cloud._store import StepRecord, copy_with
from crux_cloud._util import check_label, now_millis
from crux_cloud._workflows.journal import ACTING_METHODS, CANCEL_ON, CallDigests, Undo, position_after
from crux_cloud._workflows.unwinding import HasWork, Suspend

from .branch import Branch
from .mode import Mode
from .unknown_result import ResultIsUnknown

MAX_STEPS = 10_000


def reach(
    branch: Branch, name: str, method: str, digests: CallDigests | None = None, undo: Undo | None = None
) -> StepRecord:
    """Find the step's record, or make a new one that isn't stored yet. The run fails if the record doesn't fit."""
    numbered = _numbered(branch.name_counts, check_label(name, "Step name"))
    record = branch.lease.journal.find(branch.path, numbered) or _new_record(branch, numbered, method, digests)
    position = record.position
    _check_fit(branch, record, method, undo)
    branch.record = record
    branch.order = 0
    branch.steps_reached += 1
    branch.replay.reached.add(position)
    if undo:
        branch.replay.undos[position] = undo
    if digests:
        check_digests(branch, name, record, digests)
    if branch.unreached and position == branch.unreached.position:
        branch.unreached = None
    if record.status == "cancelled" and branch.group_has_ended and not branch.is_ordered:
        _refuse_cancelled(branch, record)
    if record.status == "cancelled" and not (record.branches and must_replay_stopped(branch, f"{position}.")):
        raise Suspend  # Whatever cancelled it will do so again.
    if position in branch.lease.wakeups and record.finished:
        _go_on_from_outside_end(branch, record)
    if branch.replay.look_ahead and position in branch.replay.look_ahead.with_unknown_results:
        raise ResultIsUnknown
    return record


def check_that_it_can_wake(body: Branch) -> None:
    """Fail a suspended run that waits only for cancelled steps. Code that no longer reached them cancelled them."""
    replay = body.replay
    if replay.has_work_left or any(not position.startswith(CANCEL_ON) for position in replay.paused):
        return
    for record in map(body.lease.journal.records.get, sorted(replay.reached, reverse=True)):
        if record and record.status == "cancelled":
            _refuse_cancelled(body, record)


def _refuse_cancelled(branch: Branch, record: StepRecord) -> NoReturn:
    branch.code_changed(record.name, f"step {record.name!r} was cancelled, and its branch now waits for it")


def must_replay_stopped(branch: Branch, prefix: str) -> bool:
    """Tell whether the stopped branches under `prefix` must still be replayed, for what only their code knows."""
    # Their code may have changed since the run was last found to fit, so nothing goes into them without need.
    has_the_question = branch.mode is Mode.DRY and branch.replay.question.startswith(prefix)
    return has_the_question or bool(branch.lease.journal.at_stake(prefix))


def check_digests(branch: Branch, name: str, record: StepRecord, digests: CallDigests) -> None:
    """Fail the run if this record, or an earlier one of the same name, was made for other work."""
    for_other_work = branch.replay.repeated_names.note(name, record, digests)
    if not for_other_work:
        return
    if branch.mode is Mode.DRY:  # It has no effects, and an undo is given its own step's result.
        branch.replay.has_met_other_work = True
        return
    first = for_other_work[0].name
    branch.code_changed(
        first,
        f"it takes other or fewer steps named {name!r} than before, and step {first!r} was recorded with other "
        "arguments. If no code has changed, one of them varies between replays: take it from a step",
    )


def check_passed_over(branch: Branch, until: StepRecord | None = None) -> None:
    """Check the records between the branch's last step and `until`, or its end, which the code no longer reaches.

    A step may be removed, unless it has an undo, or others of its name would then get the wrong results.
    """
    if not branch.unreached:
        return
    journal, counts = branch.lease.journal, branch.name_counts
    for record in journal.between(branch.path, branch.record, until):
        branch.replay.has_passed_over_a_record = True
        name, _, number = record.name.rpartition("#")
        if number.isdigit() and name in counts and record.name not in counts:
            branch.code_changed(record.name, f"it takes fewer steps named {name!r} than were recorded")
        for lost in journal.at_stake(record.position):
            branch.code_changed(lost.name, f"the recorded step {lost.name!r} has an undo=, and is no longer reached")


def _numbered(counts: dict[str, int], name: str) -> str:
    """Count a use of a name, and return `page`, then `page#2`. A number is skipped if the code has used that name."""
    if name not in counts:
        counts[name] = 1
        return name
    counts[name] += 1
    while f"{name}#{counts[name]}" in counts:
        counts[name] += 1
    numbered = f"{name}#{counts[name]}"
    counts[numbered] = 1
    return numbered


def _new_record(branch: Branch, name: str, method: str, digests: CallDigests | None) -> StepRecord:
    lease, replay = branch.lease, branch.replay
    position = lease.journal.next_position(branch.path, after=branch.record.position if branch.record else "")
    record = StepRecord(
        lease.run.id, position, name, method, now_millis(), follows=branch.follows, edition=lease.run.edition
    )
    given = digests.text if digests else None
    if replay.look_ahead and len(lease.journal.records) < MAX_STEPS:
        return replay.look_ahead.stand_in(record, given, replay.next_order())
    if branch.unreached:
        first, *_ = *lease.journal.between(branch.path, branch.record, branch.unreached), branch.unreached
        branch.code_changed(name, f"the new step {name!r} comes before the recorded step {first.name!r}")
    if branch.group_has_ended and branch.is_ordered:  # Another task's failure ended the branch before this step began.
        raise Suspend
    if branch.group_has_ended:
        branch.code_changed(name, f"the new step {name!r} comes before steps already recorded")
    step_count = len(lease.journal.records) + len(lease.deferred)
    if step_count >= MAX_STEPS and not lease.run.stopping:
        message = f"Step {name!r} is refused: a run holds {MAX_STEPS:,} steps. Go on with step.continue_as_new."
        branch.abort("too_many_steps", message, name, is_bug=False)
    precedents = lease.journal.precedents
    if precedents is None or method == "undo":
        return record
    key = precedents.propose(lease.journal.identity(record), record, given)
    return copy_with(record, attempt_key=key if method in ACTING_METHODS else precedents.settle(record))


def with_its_key(branch: Branch, record: StepRecord) -> StepRecord:
    """Settle the key of a step that is about to act. By now the steps that begin beside it have made their claims."""
    precedents = branch.lease.journal.precedents
    if precedents is None or record.is_stored or record.method not in ACTING_METHODS:
        return record
    if precedents.ask_to_look_ahead(record):
        branch.suspend_with_work_left()
    return copy_with(record, attempt_key=precedents.settle(record))


def precedent_of(branch: Branch, record: StepRecord) -> StepRecord | None:
    """Find what a step was before a repair took it back, unless that has been undone."""
    precedents = branch.lease.journal.precedents
    return None if precedents is None else precedents.of(record)


def _check_fit(branch: Branch, record: StepRecord, method: str, undo: Undo | None) -> None:
    name, previous, journal = record.name, branch.record, branch.lease.journal
    if previous is None or record.position != position_after(previous.position):
        if previous and record.position < previous.position:
            branch.code_changed(name, f"step {name!r} now comes after {previous.name!r}, but was recorded before it")
        check_passed_over(branch, until=record)
    if record.method != method:
        branch.code_changed(name, f"step {name!r} is now step.{method}, but was recorded as step.{record.method}")
    if record.can_undo and undo is None and journal.is_at_stake(record):
        branch.code_changed(name, f"step {name!r} has lost the undo= that it was recorded with")


def _go_on_from_outside_end(branch: Branch, record: StepRecord) -> None:
    """Handle the wake-up of a step that someone else has ended, as an emit does. The code after it has never run."""
    if not branch.is_live:
        raise HasWork
    if not record.order:
        tell(WaitFoundEnded(record))
        branch.note_news()
    branch.lease.wakeups.handled(record.position)
