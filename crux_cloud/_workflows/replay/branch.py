"""One branch of a replay: where it has got to, whether it may do new work, and how it is unwound."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from crux_cloud._errors import CruxError
from crux_cloud._store import StepRecord, copy_with
from crux_cloud._types import Failure
from crux_cloud._user_code import decisive
from crux_cloud._workflows.journal import (
    MAIN,
    Inbox,
    all_tasks_below,
    as_bug,
    body_of,
    branch_of,
    describe_failure,
    raised_too_soon,
)
from crux_cloud._workflows.unwinding import Abort, EngineFault, HasWork, LeaseLost, Suspend, Unwind, is_fault

from .commands import Raised, Returned
from .mode import Mode
from .replay import PausedStep, Replay
from .standings import Gate, Standing

Ending = Returned | Raised | Unwind
"""How a branch's code has come out."""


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
        mode: Mode | None = None,
        group_has_ended: bool = False,
        gate: Gate | None = None,
        is_task: bool = False,
    ) -> None:
        self.replay = replay
        self.lease = lease = replay.lease
        self.store = lease.store
        self.path = path
        self.mode = mode or replay.mode
        self.is_live = self.mode is Mode.LIVE
        self.group_has_ended = group_has_ended
        """Whether its group is recorded as ended, so that it can have no new step."""

        # Where it is in the journal.
        self.record: StepRecord | None = None
        """The record of the last step that it has reached."""
        self.unreached = lease.journal.last(path)
        """Its last record, until it gets there."""
        self.name_counts: dict[str, int] = {}
        """How often it has used each step name."""
        self.is_in_step = False
        self.is_ordered = False
        """Whether other tasks are in steps too, so that this step's record must say in which order they ended."""
        self.order = 0
        """The present step's number in that order, once it has one."""
        self.follows: str | None = None
        """In an async body, the position of the last step whose result was handed back before the present one began."""
        self.left_open: list[str] = []
        """The branches that a bug in a sibling has halted. They are cancelled only if this one goes on."""
        self._unwinding: Unwind | None = None

        # What it takes over from its parent.
        self.inbox: Inbox
        self.woken: str = lease.run.window_start
        """The stamp of what last woke it: its run's creation, an event, a timer, a child or an answer."""
        self.standing: Standing | None = None
        """How far it has got in a race, or None outside any."""
        self.gates: tuple[Gate, ...] = ()
        self.steps_reached = 0
        self.has_acted = False
        """Whether it has finished an attempt in this replay, so that it is further than the last worker got."""
        has_records = self.unreached is not None or lease.journal.has_steps_under(all_tasks_below(path))
        self.tense = _Tense(is_past=has_records)
        if parent:
            self._inherit(parent, is_task=is_task)
        else:
            self.inbox = Inbox.at_the_start(lease.run, replay.bundled)
        if gate:
            self.gates = (*self.gates, gate)

    def _inherit(self, parent: Branch, *, is_task: bool) -> None:
        self.inbox = parent.inbox.fork(parent_goes_on=is_task)
        self.woken = parent.woken
        self.standing = parent.standing
        self.gates = parent.gates
        self.steps_reached = parent.steps_reached
        self.has_acted = parent.has_acted
        if is_task:
            self.tense = parent.tense
        else:
            self.tense.is_past |= parent.tense.is_past

    def join(self, child: Branch) -> None:
        """Go on from where a branch or task of its own has ended."""
        self.inbox.join(child.inbox)
        self.woken = max(self.woken, child.woken)
        self.has_acted |= child.has_acted
        self.left_open += child.left_open
        self.standing = self.standing.joined(child.standing) if self.standing and child.standing else None

    def woke(self, stamp: str) -> None:
        """Note that the event, timer, child or answer with this stamp has woken it. An empty stamp means none."""
        if stamp > self.woken:
            self.woken = stamp
        if stamp and self.standing:
            self.standing = self.standing.after_waking(stamp)

    @property
    def is_repeating(self) -> bool:
        """Whether the code now running has run before, or is being abandoned."""
        return self.tense.is_past or not self.is_live or self._unwinding is not None

    @property
    def may_have_been_cut_short(self) -> bool:
        """Whether the code now running follows the last record, and the worker that wrote that got no further."""
        is_past_its_records = self.is_live and self._unwinding is None and self.unreached is None
        return is_past_its_records and self.lease.run.stalls > 0

    # Running users' code, and unwinding it.

    def __enter__(self) -> Branch:
        if self._unwinding:  # A `finally` or a bare `except` must not get to run steps.
            raise self._unwinding
        if self.is_in_step:
            self.refuse_nested_step()
        self.is_in_step = True
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.is_in_step = False
        if error is None:
            return
        if isinstance(error, Unwind):
            self.unwind(error)
        if is_fault(error):
            self.unwind(EngineFault(error))

    def follow(self, code: Callable[[], Any]) -> Ending:
        """Run some code to its end. It can't escape an unwinding by swallowing it, or by raising something else."""
        ending: Ending
        try:
            ending = Returned(code())
        except Unwind as unwinding:
            ending = unwinding
        except Exception as error:
            ending = Raised(error)
            cause = decisive(error)
            if self.store.caused(cause):  # The body was reading this engine's store.
                self.replay.halt(EngineFault(cause))
        ending = self.replay.halted or self._unwinding or ending
        # An unwinding's frames refer back to it, so a whole replay would stay in memory until a rare collection.
        return ending.with_traceback(None) if isinstance(ending, Unwind) else ending

    def follow_body(self, body: Callable[[], Any], prefix: str) -> Ending:
        """Run all of this branch's code. To raise where it once went on is a bug, which nothing may catch."""
        ending = self.follow(body)
        if isinstance(ending, Raised) and (unreached := self._first_unreached()):
            ending = self.replay.halted = Abort(raised_too_soon(ending.error, prefix, unreached))
        return ending

    def _first_unreached(self) -> StepRecord | None:
        """Find the last record of this branch, or of one of its tasks, if the code hasn't got there."""
        if self.unreached:
            return self.unreached
        journal = self.lease.journal
        tasks = dict.fromkeys(branch_of(record.position) for record in journal.under(all_tasks_below(self.path)))
        for last in map(journal.last, tasks):
            if last and last.position not in self.replay.reached and body_of(last.position) == self.path:
                return last
        return None

    def unwind(self, reason: Unwind) -> NoReturn:
        self._unwinding = reason
        stops_only_this_branch = isinstance(reason, Suspend | HasWork)
        if not stops_only_this_branch:
            self.replay.halt(reason)
        raise reason

    def resume(self) -> None:
        """Let a task take steps again. A suspension doesn't unwind a task's code, which may be cancelled and go on."""
        self._unwinding = None

    def abort(self, code: str, message: str, step: str | None = None, *, is_bug: bool = True) -> NoReturn:
        """Fail the run, in a way that the body can't catch."""
        self.unwind(Abort(Failure(code, message, step, is_bug=is_bug)))

    def abort_for(self, error: CruxError, step: str) -> NoReturn:
        """Fail the run for an error that keeps a step from giving its result."""
        if self.store.is_outage(error):  # A predicate was reading this engine's store.
            self.unwind(EngineFault(error))
        self.unwind(Abort(as_bug(describe_failure(error, f"Step {step!r} can't go on", error.code, step))))

    def code_changed(self, step: str, difference: str) -> NoReturn:
        """Fail the run because the code no longer fits its journal."""
        message = (
            f"The workflow's code no longer fits this run: {difference}. Restore the old steps for runs like this "
            "one (see step.version), then retry it."
        )
        self.unwind(Abort(Failure("code_changed", message, step, is_bug=True), difference))

    def refuse_nested_step(self) -> NoReturn:
        self.abort(
            "nested_step",
            "A step was started inside another. A step's function can't use `step`, and a branch of "
            "step.all or step.race must use the `step` that it is given.",
        )

    # Doing new work.

    def begin(self, *, has_effects: bool, may_take: int = 0) -> None:
        """Unwind, unless this branch may do new work."""
        if not self.is_live:
            raise HasWork
        if self.replay.halted:
            raise self.replay.halted
        if has_effects:
            verdicts = [gate.admits(self.standing) for gate in self.gates]  # Each must learn that this one has work.
            if not all(verdicts):
                raise Suspend
        if not self.lease.may_begin(has_effects=has_effects, may_take=may_take):
            self.suspend_with_work_left()
        if has_effects:
            self.tense.is_past = False  # What a step's own function logs is never a repeat.

    def in_order(self, record: StepRecord) -> StepRecord:
        """Give a record its `order`, if it ends the present step and that step needs one."""
        if not (self.is_ordered and record.finished and self.record and record.position == self.record.position):
            return record
        if not self.order:
            self.order = self.replay.next_order()
        return copy_with(record, order=self.order)

    def adopt(self, mine: StepRecord, stored: StepRecord | None) -> StepRecord:
        """Go on with the record that is stored in the place of `mine`, whoever wrote it."""
        if stored is None or (stored.name, stored.method) != (mine.name, mine.method):
            raise LeaseLost  # A worker with other code has taken over.
        if stored.order and stored != mine and not self.lease.is_still_valid():
            raise LeaseLost  # That worker may have ended other tasks' steps first, which this one doesn't know.
        if stored.status == "cancelled" and mine.status != "cancelled":  # Another worker has got further.
            self.lease.journal.add(stored)
            self.suspend_with_work_left()
        has_finished_an_attempt = stored.attempts and not stored.begun
        if has_finished_an_attempt:
            self.has_acted = True
            self.lease.note_action()
        self.lease.wakeups.handled(stored.position)
        self.note_news()
        return self.lease.journal.add(stored)

    def note_news(self) -> None:
        """Note that a step has just ended or changed. The code after it is new, unless later records show otherwise."""
        self.tense.is_past = self.unreached is not None

    def suspend(self, record: StepRecord, *, until_woken: bool) -> NoReturn:
        self.replay.paused[record.position] = PausedStep(record.wake_at, until_woken)
        raise Suspend

    def suspend_with_work_left(self) -> NoReturn:
        """Suspend this branch, and have the run replayed again without waiting for anything."""
        self.replay.has_work_left = True
        raise Suspend
