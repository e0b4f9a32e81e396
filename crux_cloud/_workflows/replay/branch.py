"""Where a replay has got to: each branch's place in the journal, and what the branches share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from crux_cloud._errors import CruxError
from crux_cloud._observer import WaitFoundEnded, tell
from crux_cloud._store import StepRecord
from crux_cloud._types import Failure
from crux_cloud._user_code import decisive
from crux_cloud._util import check_label, now_millis
from crux_cloud._workflows.journal import (
    MAIN,
    CallDigests,
    Inbox,
    Undo,
    all_tasks_below,
    as_bug,
    body_of,
    branch_of,
    describe_failure,
    raised_too_soon,
)
from crux_cloud._workflows.unwinding import Abort, EngineFault, HasWork, LeaseLost, Suspend, Unwind, is_fault

from .commands import Raised, Returned
from .replay import Replay, _Paused
from .standings import Gate, Standing

MAX_STEPS = 10_000


class _Tense:
    """Whether the code now running has run before. A body's tasks share one, as they move through the past together."""

    def __init__(self, *, is_past: bool) -> None:
        self.is_past = is_past


class Branch:
    """The body itself, a branch of a group, or one of asyncio's tasks.

    It is a context manager around the engine's part of each step, which keeps the store's faults from users' code.
    """

    def __init__(
        self,
        replay: Replay,
        path: str = MAIN,
        parent: Branch | None = None,
        *,
        only_checking: bool = False,
        has_ended: bool = False,
        gate: Gate | None = None,
        is_task: bool = False,
    ) -> None:
        self.replay = replay
        self.lease = lease = replay.lease
        self.store = lease.store
        self.path = path
        self.only_checking = only_checking
        """It is being held against the journal, and raises `HasWork` in place of doing any."""
        self.has_ended = has_ended
        """Its group has, so it can have no new step."""
        self.inbox: Inbox = (
            parent.inbox.fork(parent_goes_on=is_task) if parent else Inbox.at_the_start(lease.run, replay.bundled)
        )
        self.woken: str = parent.woken if parent else lease.run.window_start
        """The place among ids of what last woke it: its run's creation, an event, a timer, a child or an answer."""
        self.standing: Standing | None = parent.standing if parent else None
        """None outside any race."""
        self.gates: tuple[Gate, ...] = (*(parent.gates if parent else ()), *([gate] if gate else ()))
        self.record: StepRecord | None = None
        """That of the last step that it has reached."""
        self.steps_reached: int = parent.steps_reached if parent else 0
        self.is_ordered = False
        """Other tasks are in steps too, so the record of this one must say in which order they ended."""
        self.is_in_step = False
        self.has_acted: bool = bool(parent and parent.has_acted)
        """It has finished an attempt in this replay, so it is further than the last worker can have been."""
        self.unreached = lease.journal.last(path)
        """Its last record, until it gets there."""
        has_records = self.unreached is not None or lease.journal.has_steps_under(all_tasks_below(path))
        own_tense = _Tense(is_past=has_records or bool(parent and parent.tense.is_past))
        self.tense: _Tense = parent.tense if parent and is_task else own_tense
        self.left_open: list[str] = []
        """The branches that a bug in a sibling has halted. They are cancelled only if this one goes on."""
        self._order = 0
        self._unwinding: Unwind | None = None
        self._uses: Counter[str] = Counter()

    @property
    def is_repeating(self) -> bool:
        """Whether the code now running has run before, or is being abandoned."""
        return self.tense.is_past or self.only_checking or self._unwinding is not None

    @property
    def may_have_been_cut_short(self) -> bool:
        """The code now running follows the last record, and the worker that wrote that came to grief."""
        is_live = not self.only_checking and self._unwinding is None
        return is_live and self.unreached is None and self.lease.run.stalls > 0

    def join(self, child: Branch) -> None:
        """Go on from where a branch or task of its own has ended."""
        self.inbox.join(child.inbox)
        self.woken = max(self.woken, child.woken)
        self.has_acted |= child.has_acted
        self.left_open += child.left_open
        self.standing = self.standing and child.standing and self.standing.joined(child.standing)

    def woke(self, cause: str) -> None:
        if cause:
            self.woken = max(self.woken, cause)
            self.standing = self.standing and self.standing.after_waking(cause)

    def __enter__(self) -> Branch:
        if self._unwinding:  # A `finally` or a bare `except` must not get to run steps.
            raise self._unwinding
        if self.is_in_step:
            self.refuse_nested_step()
        self.is_in_step = True
        return self

    def refuse_nested_step(self) -> NoReturn:
        self.abort(
            "nested_step",
            "A step was started inside another. A step's function can't use `step`, and a branch of "
            "step.all or step.race must use the `step` that it is given.",
        )

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.is_in_step = False
        if isinstance(error, Unwind):
            self.unwind(error)
        if error is not None and is_fault(error):
            self.unwind(EngineFault(error))

    def follow(self, body: Callable[[], Any]) -> Returned | Raised | Unwind:
        """Run a body to its end. It can't escape an unwinding by swallowing it, or by raising something else."""
        ending: Returned | Raised | Unwind
        try:
            ending = Returned(body())
        except Unwind as unwinding:
            ending = unwinding
        except Exception as error:
            ending = Raised(error)
            if self.store.caused(cause := decisive(error)):  # The body was reading this engine's store.
                self.replay.halted = self.replay.halted or EngineFault(cause)
        ending = self.replay.halted or self._unwinding or ending
        # An unwinding's frames refer back to it, so a whole replay would stay in memory until a rare collection.
        return ending.with_traceback(None) if isinstance(ending, Unwind) else ending

    def follow_body(self, body: Callable[[], Any], prefix: str) -> Returned | Raised | Unwind:
        """`follow`, for all of this branch's code. To raise where it once went on is a bug, which nothing may catch."""
        ending = self.follow(body)
        if isinstance(ending, Raised) and (unreached := self._first_unreached()):
            ending = self.replay.halted = Abort(raised_too_soon(ending.error, prefix, unreached))
        return ending

    def _first_unreached(self) -> StepRecord | None:
        """Its own last record, or that of one of its tasks, if it hasn't got there."""
        journal, reached = self.lease.journal, self.replay.reached
        tasks = dict.fromkeys(branch_of(record.position) for record in journal.under(all_tasks_below(self.path)))
        lasts = filter(None, map(journal.last, tasks))
        of_tasks = (each for each in lasts if each.position not in reached and body_of(each.position) == self.path)
        return self.unreached or next(of_tasks, None)

    def unwind(self, reason: Unwind) -> NoReturn:
        self._unwinding = reason
        stops_only_this_branch = isinstance(reason, Suspend | HasWork)
        if not stops_only_this_branch:
            self.replay.halted = self.replay.halted or reason
        raise reason

    def resume(self) -> None:
        """For a task: its step is suspended, but its code is not unwound, and may be cancelled and go on."""
        self._unwinding = None

    def abort(self, code: str, message: str, step: str | None = None, *, is_bug: bool = True) -> NoReturn:
        self.unwind(Abort(Failure(code, message, step, is_bug=is_bug)))

    def abort_for(self, error: CruxError, step: str) -> NoReturn:
        if self.store.is_outage(error):  # A predicate was reading this engine's store.
            self.unwind(EngineFault(error))
        self.unwind(Abort(as_bug(describe_failure(error, f"Step {step!r} can't go on", error.code, step))))

    def code_changed(self, step: str, difference: str) -> NoReturn:
        self.abort(
            "code_changed",
            f"The workflow's code no longer fits this run: {difference}. Restore the old steps for runs like this "
            "one (see step.version), then retry it.",
            step,
        )

    def reach(self, name: str, method: str, given: CallDigests | None = None, undo: Undo | None = None) -> StepRecord:
        """Find the step's record, or make a new one that isn't stored yet. The run fails if it doesn't fit."""
        numbered = self._numbered(check_label(name, "Step name"))
        record = self.lease.journal.find(self.path, numbered) or self._new_record(numbered, method)
        self._check_that_it_fits(record, method, undo)
        self.record = record
        self.steps_reached, self._order = self.steps_reached + 1, 0
        self.replay.reached.add(record.position)
        if undo:
            self.replay.undos[record.position] = undo
        if given:
            self.check_what_was_given(name, record, given)
        if self.unreached and record.position == self.unreached.position:
            self.unreached = None
        if record.status == "cancelled" and not (record.branches and self.must_go_through(f"{record.position}.")):
            raise Suspend  # Whatever cancelled it will do so again.
        was_ended_from_outside = record.finished and self.lease.is_woken(record.position)
        if was_ended_from_outside:  # The code after it has never run.
            if self.only_checking:
                raise HasWork
            if not record.order:
                tell(WaitFoundEnded(record))
                self._go_on_from(record)
            self.lease.handled(record.position)
        return record

    def must_go_through(self, prefix: str) -> bool:
        """Whether branches that were stopped must be replayed all the same, for what only their code knows."""
        return self.replay.is_survey or bool(self.lease.journal.at_stake(prefix))

    def _check_that_it_fits(self, record: StepRecord, method: str, undo: Undo | None) -> None:
        name = record.name
        if self.record and record.position < self.record.position:
            self.code_changed(name, f"step {name!r} now comes after {self.record.name!r}, but was recorded before it")
        self.check_what_was_passed_over(until=record)
        if record.method != method:
            self.code_changed(name, f"step {name!r} is now step.{method}, but was recorded as step.{record.method}")
        if record.can_undo and undo is None and self.lease.journal.is_at_stake(record):
            self.code_changed(name, f"step {name!r} has lost the undo= that it was recorded with")

    def check_what_was_given(self, name: str, record: StepRecord, given: CallDigests) -> None:
        """Fail the run if this record, or an earlier one of the name, was made for other work."""
        for_other_work = self.replay.name_uses.note(name, record, given)
        if self.replay.is_survey:  # It has no effects, and an undo is given its own step's result.
            self.replay.has_met_other_work |= bool(for_other_work)
        elif for_other_work:
            first = for_other_work[0].name
            self.code_changed(
                first,
                f"it takes other or fewer steps named {name!r} than before, and step {first!r} was recorded with other "
                "arguments. If no code has changed, one of them varies between replays: take it from a step",
            )

    def check_what_was_passed_over(self, until: StepRecord | None = None) -> None:
        """A step may be removed, unless it has an undo, or others of its name would then get the wrong results."""
        journal = self.lease.journal
        for record in journal.between(self.path, self.record, until) if self.unreached else ():
            name, _, number = record.name.rpartition("#")
            if number.isdigit() and self._uses[name] and not self._uses[record.name]:
                self.code_changed(record.name, f"it takes fewer steps named {name!r} than were recorded")
            for lost in journal.at_stake(record.position):
                self.code_changed(lost.name, f"the recorded step {lost.name!r} has an undo=, and is no longer reached")

    def _numbered(self, name: str) -> str:
        """`page`, then `page#2`. A number is passed over if the code has used that very name."""
        self._uses[name] += 1
        if self._uses[name] == 1:
            return name
        while self._uses[numbered := f"{name}#{self._uses[name]}"]:
            self._uses[name] += 1
        self._uses[numbered] = 1
        return numbered

    def _new_record(self, name: str, method: str) -> StepRecord:
        if self.unreached:
            self.code_changed(name, f"the new step {name!r} comes before the recorded step {self.unreached.name!r}")
        if self.has_ended and self.is_ordered:  # Another task's failure ended the branch before this step began.
            raise Suspend
        if self.has_ended:
            self.code_changed(name, f"the new step {name!r} comes before steps already recorded")
        if self.lease.step_count >= MAX_STEPS and not self.lease.run.stopping:
            message = f"Step {name!r} is refused: a run holds {MAX_STEPS:,} steps. Go on with step.continue_as_new."
            self.abort("too_many_steps", message, name, is_bug=False)
        position = self.lease.journal.next_position(self.path, after=self.record.position if self.record else "")
        return StepRecord(self.lease.run.id, position, name, method, now_millis())

    def begin(self, *, has_effects: bool, may_take: int = 0) -> None:
        """Unwind, unless this branch may do new work."""
        if self.only_checking:
            raise HasWork
        if self.replay.halted:
            raise self.replay.halted
        # Every gate is asked, since each must learn that this branch has work.
        if has_effects and not all([gate.admits(self.standing) for gate in self.gates]):  # noqa: C419
            raise Suspend
        if not self.lease.may_begin(has_effects=has_effects, may_take=may_take):
            self.replay.has_work_left = True
            raise Suspend
        if has_effects:
            self.tense.is_past = False  # What a step's own function logs is never a repeat.

    def in_order(self, record: StepRecord) -> StepRecord:
        """A record as it is to be stored."""
        ends_this_step = record.finished and self.record is not None and record.position == self.record.position
        if not (self.is_ordered and ends_this_step):
            return record
        self._order = self._order or self.replay.next_order()
        return replace(record, order=self._order)

    def adopt(self, mine: StepRecord, stored: StepRecord | None) -> StepRecord:
        """Go on with the record that is stored in this one's place, whoever wrote it."""
        if stored is None or (stored.name, stored.method) != (mine.name, mine.method):
            raise LeaseLost  # A worker with other code has taken over.
        if stored.order and stored != mine and not self.lease.is_still_valid():
            raise LeaseLost  # That worker may have ended other tasks' steps first, which this one doesn't know.
        if stored.status == "cancelled" and mine.status != "cancelled":  # Another worker has got further.
            self.lease.journal.add(stored)
            self.replay.has_work_left = True
            raise Suspend
        if stored.attempts and not stored.begun:
            self.has_acted = True
            self.lease.note_action()
        self._go_on_from(stored)
        return self.lease.journal.add(stored)

    def suspend(self, record: StepRecord, *, until_woken: bool) -> NoReturn:
        self.replay.paused[record.position] = _Paused(record.wake_at, until_woken)
        raise Suspend

    def _go_on_from(self, record: StepRecord) -> None:
        self.lease.handled(record.position)
        self.tense.is_past = self.unreached is not None
