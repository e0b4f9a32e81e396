"""The driver for an async body. Each of its tasks is a branch, numbered in the order of its creation.

The tasks run until all are waiting for steps. Steps that have ended are then handed back one at a time, in the order
that their records give, so that all which depends on that order is the same on every replay. Only when none is left do
the others do their work, side by side.

A task that a library creates for its own purposes has no number. Each step that it takes gets a task of its own.
"""

from __future__ import annotations

import asyncio
import contextvars
import heapq
import inspect
from collections import Counter
from collections.abc import Callable, Coroutine
from functools import partial
from itertools import count
from typing import Any, NoReturn, cast

from crux_cloud._events import Bus
from crux_cloud._store import StepRecord, copy_with
from crux_cloud._user_code import Interruption
from crux_cloud._util import side_by_side
from crux_cloud._workflows.journal import START, depth_of, raised_too_soon, task_below
from crux_cloud._workflows.replay import (
    Begin,
    Branch,
    Command,
    Ending,
    Follow,
    Mode,
    Plan,
    Raised,
    Returned,
    Save,
    check_passed_over,
    drive,
    run_commands,
    unwrap,
)
from crux_cloud._workflows.steps import MAX_NESTING, plan_cancel, plan_mark_children
from crux_cloud._workflows.unwinding import Abort, Continue, HasWork, Suspend, Unwind

from .body_loop import BodyLoop
from .body_task import BodyTask

_AT_ONCE = 32
MAX_TASKS = 50_000


class _AwaitedStep:
    """One step that a task awaits."""

    def __init__(self, branch: Branch, plan_for: Callable[[Branch], Plan[Any]], future: asyncio.Future[Any]) -> None:
        self.branch = branch
        self.plan_for = plan_for
        self.future = future
        self.context = contextvars.copy_context()
        self.plan: Plan[Any] | None = None
        self.command: Command | None = None
        """The plan's first command that takes work."""
        self.record: StepRecord | None = None
        self.roll_back: Callable[[], None] | None = None
        """Takes back the events that the step has received, if its task is cancelled before it sees them."""


class AsyncDriver:
    def __init__(self, root: Branch, bus: Bus) -> None:
        self._root = root
        self._bus = bus
        self._replay = root.replay
        self._loop = BodyLoop(partial(root.abort, "not_durable"), self._adopt)  # type: ignore[abstract]
        self._branches: dict[Any, Branch] = {}
        """The branch of each task, until the task ends."""
        self._creators: dict[Any, Branch] = {}
        """For each task that is no branch, the nearest branch that it came of."""
        self._parents: dict[Branch, Branch] = {}
        self._joined: set[Branch] = set()
        self._tasks_started: Counter[str] = Counter()
        self._unawaited: dict[object, tuple[Coroutine[Any, Any, Any], str]] = {}
        """The steps that haven't begun, each with a description of its call."""
        self._awaited: dict[_AwaitedStep, None] = {}
        self._new: list[_AwaitedStep] = []
        self._ended: list[tuple[int, str, int, _AwaitedStep, Returned | Raised]] = []
        """The steps whose results are yet to be handed back, as a heap by their order."""
        self._with_work: list[_AwaitedStep] = []
        self._cancelled: list[_AwaitedStep] = []
        self._arrivals = count()
        self._last_handed_back = (0, "")
        self._newest_result = START
        """The position of the step whose result a task was given last."""
        self._has_worked = False
        self._has_found_work = False
        self._interruption: BaseException | None = None
        self._ending: Returned | Raised | None = None
        """How the body's own function has come out."""
        self._is_abandoned = False

    def run(self, body: Callable[[], Any]) -> Any:
        async def main() -> None:
            try:
                result = body()
                while inspect.isawaitable(result):
                    result = await result
                self._ending = Returned(result)
            except Exception as error:  # asyncio would assign to it, and it may be frozen.
                self._ending = Raised(error)

        task = self._loop.create_task(main())
        try:
            self._run_until(task.done)
            task.result()  # It raises what isn't an `Exception`.
            if isinstance(self._ending, Returned):
                self._wind_down()
                self._leave_nothing_open()
            return _result_of(cast(Returned | Raised, self._ending))
        except Continue:
            self._replay.halted = None
            self._root.resume()
            self._leave_nothing_open()
            raise
        finally:
            self._abandon_tasks()

    def current_branch(self) -> Branch | None:
        task = self._loop.current_task()
        return self._branches.get(task) or self._creators.get(task)

    def take(
        self, plan_for: Callable[[Branch], Plan[Any]], call: str, *, is_recorded: bool = True
    ) -> Coroutine[Any, Any, Any]:
        """Make the coroutine of one step. `call` describes it, for the error if it is never awaited."""

        async def take_step() -> Any:
            del self._unawaited[key]
            if stop := self._interruption or self._replay.halted:
                raise stop
            branch = self.current_branch() or self._root.refuse_nested_step()
            task = cast(BodyTask, asyncio.current_task())
            if task.dropped_generator:
                self._refuse_cleanup(task.dropped_generator, call)
            if is_recorded and task.is_a_librarys:
                return await self._loop.create_task(self.take(plan_for, call))
            step = _AwaitedStep(branch, plan_for, self._loop.create_future())
            self._new.append(step)
            self._awaited[step] = None
            try:
                return _result_of(await step.future)
            except asyncio.CancelledError:
                self._drop(step)
                raise
            finally:
                del self._awaited[step]

        key = object()
        coroutine = take_step()
        self._unawaited[key] = (coroutine, call)
        return coroutine

    def _refuse_cleanup(self, generator: str, call: str) -> NoReturn:
        if isinstance(self._ending, Raised):  # The run fails anyway, and its own error says more.
            raise asyncio.CancelledError
        self._root.abort(
            "not_durable",
            f"The async generator {generator}() was left unfinished, and its cleanup calls {call}. Python closes such "
            f"a generator at a time that a replay can't repeat. Loop over it within "
            f"`async with contextlib.aclosing({generator}(...))`.",
        )

    def _adopt(self, task: BodyTask) -> None:
        """Give a new task its branch, or else note whose branch it uses."""
        if task.number == 0:
            self._branches[task] = self._root
            return
        parent = self.current_branch() or self._root
        if task.is_a_librarys or task.dropped_generator or self._is_abandoned:
            self._creators[task] = parent
        else:
            path = self._path_of_next_task(parent)
            has_ended = parent.group_has_ended
            branch = Branch(self._replay, path, parent, mode=parent.mode, group_has_ended=has_ended, is_task=True)
            self._branches[task] = branch
            self._parents[branch] = parent
        task.add_done_callback(self._task_ended)

    def _path_of_next_task(self, parent: Branch) -> str:
        path = task_below(parent.path, self._tasks_started[parent.path])
        if self._tasks_started[parent.path] >= MAX_TASKS:
            self._root.abort(
                "too_many_branches",
                f"The body, or one of its tasks, has started more than {MAX_TASKS:,} tasks. asyncio.gather starts one "
                "for each coroutine. Share the work among child runs, or go on with step.continue_as_new.",
            )
        if depth_of(path) > MAX_NESTING:
            self._root.abort(
                "too_many_branches",
                f"Tasks and branches are nested more than {MAX_NESTING} deep. Start them from one loop, rather than "
                "each from the last, or move the inner ones to a child run.",
            )
        self._tasks_started[parent.path] += 1
        return path

    def _task_ended(self, task: BodyTask) -> None:
        if self._is_abandoned:
            return
        if task in self._creators:
            del self._creators[task]
        else:
            branch = self._branches.pop(task)
            self._join_its_parent(branch)
            self._check_that_it_got_through(branch, task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, Interruption):
            self._interruption = self._interruption or error

    def _check_that_it_got_through(self, branch: Branch, task: BodyTask) -> None:
        """Fail the run if a task has ended before its last record, whether or not anything awaits the task."""
        if task.cancelled() or branch.unreached is None:
            return
        error = task.exception()
        if error is None:
            branch.follow(partial(check_passed_over, branch))
        elif isinstance(error, Exception):
            self._replay.halt(Abort(raised_too_soon(error, "A task failed", branch.unreached)))

    def _join_its_parent(self, branch: Branch) -> None:
        """Pass on what a task has received, so that none of it comes again.

        A task that outlives its parent joins the next above.
        """
        parent = self._parents.get(branch)
        while parent in self._joined:
            parent = self._parents[parent]
        if parent:
            woken = parent.woken
            parent.join(branch)
            if any(step.branch is parent for step in self._awaited):  # It isn't waiting for this task.
                parent.woken = woken
            self._joined.add(branch)

    def _drop(self, step: _AwaitedStep) -> None:
        """Cancel a step whose task will never see its result."""
        self._cancelled.append(step)
        if step.roll_back:
            step.roll_back()
        if step.record:
            lease = self._root.lease
            step.branch.inbox.keep_what_was_acted_on(lease.run, lease.journal.under(f"{step.record.position}."))

    def _run_until(self, is_done: Callable[[], bool]) -> None:
        while True:
            self._loop.run_until_idle(lambda: self._replay.halted or self._interruption)
            if stop := self._replay.halted or self._interruption:
                raise stop
            if is_done():
                return
            self._replay_new_steps()
            if not (self._hand_back_one() or self._work()):
                if self._is_only_recalling_cleanup and not self._has_found_work:
                    return
                self._suspend()

    def _replay_new_steps(self) -> None:
        """Take each step that a task has just begun as far as it goes without work."""
        new, self._new = self._new, []
        for step in new:
            if step.future.done():
                continue
            step.branch.follows = self._newest_result
            step.branch.is_ordered = len(self._awaited) > 1 or self._is_only_recalling_cleanup
            if step.branch.is_ordered:  # Only then can another task cancel it.
                step.roll_back = step.branch.inbox.savepoint()
            self._file(step, self._advance(step, until=_takes_work))

    @property
    def _is_only_recalling_cleanup(self) -> bool:
        """Whether the body has returned and its group has ended, so that cleanup goes only as far as is recorded."""
        return self._ending is not None and self._root.group_has_ended

    def _advance(self, step: _AwaitedStep, until: Callable[[Command], bool] | None = None) -> Ending | None:
        """Carry out a step's commands, and return how it has ended, or None if it has stopped at `until`."""
        branch = step.branch

        def go_on() -> Any:
            reached = branch.steps_reached
            try:
                step.plan = step.plan or step.plan_for(branch)
                with branch:
                    step.command, result = run_commands(branch, step.plan, step.command, until)
                return result
            finally:
                if branch.steps_reached != reached:
                    step.record = branch.record

        ending = branch.follow(partial(step.context.run, go_on))
        branch.resume()
        has_stopped_short = isinstance(ending, Returned) and step.command is not None
        return None if has_stopped_short else ending

    def _file(self, step: _AwaitedStep, ending: Ending | None) -> None:
        """Put a step with those that have ended, or with those that have work."""
        match ending:
            case Returned() | Raised():
                record = self._stored(step)
                order = (record.order, record.position) if record else (0, "")
                heapq.heappush(self._ended, (*order, next(self._arrivals), step, ending))
            case None if self._root.is_live:
                self._with_work.append(step)
            case None | HasWork():
                self._has_found_work = True
            case Suspend():
                pass
            case Unwind():
                raise ending

    def _stored(self, step: _AwaitedStep) -> StepRecord | None:
        return step.record and self._root.lease.journal.records.get(step.record.position)

    def _hand_back_one(self) -> bool:
        """Give the first step that has ended its result. Returns whether there was one."""
        while self._ended:
            order, position, _, step, result = heapq.heappop(self._ended)
            if not step.future.done():
                self._last_handed_back = max(self._last_handed_back, (order, position))
                self._newest_result = position or self._newest_result
                step.future.set_result(result)
                return True
        return False

    def _work(self) -> bool:
        """Do the work of all the steps that have any, side by side. Returns whether there were any."""
        batch = [each for each in self._with_work if not each.future.done()]
        self._with_work = []
        if not batch:
            return False
        if not self._has_worked:
            self._check_that_all_was_reached(batch[0].record.name if batch[0].record else "")
            self._has_worked = True
        self._record_cancellations()
        at_once = 1 if self._root.lease.runs_branches_one_by_one else _AT_ONCE
        for step, ending in zip(batch, side_by_side(self._advance, batch, at_once), strict=True):
            self._keep_in_order(step)
            self._file(step, ending)
        return True

    def _check_that_all_was_reached(self, name: str) -> None:
        """Fail the run if something recorded hasn't been replayed before the first new work, of the step `name`."""
        journal = self._root.lease.journal
        for branch in self._branches.values():
            if branch.unreached:
                self._root.code_changed(name, f"the recorded step {branch.unreached.name!r} is no longer reached")
            if journal.has_steps_under(task_below(branch.path, self._tasks_started[branch.path])):
                self._root.code_changed(name, "a task that has recorded steps is no longer started")

    def _keep_in_order(self, step: _AwaitedStep) -> None:
        """Give a step a later order, if a worker that had lost the run gave it one that this replay has gone past."""

        def plan() -> Plan[None]:
            while (record := self._stored(step)) and record.finished:
                if not (record.order > 0 and (record.order, record.position) < self._last_handed_back):
                    return
                yield Save(record.revised(order=self._replay.next_order()))

        self._drive_for_all(plan())

    def _record_cancellations(self) -> None:
        """Record the cancelled steps before any others, so that each task's journal has no gap."""
        cancelled, self._cancelled = self._cancelled, []
        if positions := [step.record.position for step in cancelled if step.record]:
            self._drive_for_all(plan_mark_children(self._root, positions))
        for step in cancelled:
            if step.record:
                stored = self._stored(step)
                was_open = stored is None or not stored.finished
                self._drive_for_all(self._plan_cancellation(step, step.record))
                if was_open:
                    self._keep_in_order(step)

    def _plan_cancellation(self, step: _AwaitedStep, record: StepRecord) -> Plan[None]:
        yield from plan_cancel(self._root, self._bus, record.position, self._replay.next_order)
        if self._stored(step) is None:
            yield Begin()
            yield Save(copy_with(record.cancelled(), order=self._replay.next_order()))

    def _drive_for_all(self, plan: Plan[None]) -> None:
        """Carry out a plan of the driver's own, which belongs to no task's step."""
        root = self._root
        drive(Branch(self._replay, root.path, mode=root.mode), plan)

    def _suspend(self) -> NoReturn:
        # Other replays make this check before their first work, and a check does none.
        if self._replay.mode is Mode.CHECK and not self._is_only_recalling_cleanup:
            self._check_that_all_was_reached("")
        if self._has_found_work:
            raise HasWork
        if not self._awaited:
            self._root.abort("not_durable", "The body waits for something that no step will bring. Use a step.")
        if self._root.group_has_ended:
            self._root.code_changed("", "a branch that had ended now waits for a step")
        stored = [self._stored(step) for step in self._awaited]
        if all(record and record.status == "cancelled" for record in stored) and self._root.is_live:
            self._root.code_changed(stored[0].name if stored[0] else "", "a step that was cancelled is now awaited")
        self._record_cancellations()
        raise Suspend

    def _wind_down(self) -> None:
        """Cancel the tasks that outlive the body and let them clean up, then its generators, as `asyncio.run` does."""
        tasks = list(self._loop.tasks)
        for task in tasks:
            if not (task.cancelling() or task.dropped_generator):  # These are cleaning up already.
                task.cancel()
        self._run_until(lambda: all(task.done() for task in tasks))
        self._loop.close_generators()
        self._run_until(lambda: True)

    def _leave_nothing_open(self) -> None:
        for coroutine, call in self._unawaited.values():
            if inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
                message = f"The workflow called {call} and never awaited it, so that step didn't run."
                self._root.abort("not_awaited", f"{message} Put `await` before the call.")
        for step in self._awaited:
            self._drop(step)
        for branch in reversed(self._branches.values()):
            self._join_its_parent(branch)
        self._record_cancellations()

    def _abandon_tasks(self) -> None:
        """Unwind each task as a plain body is unwound. Cancelling them would run their code for cancellations."""
        self._interruption = Suspend()
        self._is_abandoned = True
        was_past = self._root.tense.is_past
        self._root.tense.is_past = True  # It keeps `step.log` silent meanwhile.
        self._loop.unwind_tasks()
        for coroutine, _ in self._unawaited.values():
            coroutine.close()
        self._root.tense.is_past = was_past


def _result_of(ending: Returned | Raised) -> Any:
    return unwrap(ending.value if isinstance(ending, Returned) else ending)


def _takes_work(command: Command) -> bool:
    return isinstance(command, Begin) or (isinstance(command, Follow) and command.may_work)
