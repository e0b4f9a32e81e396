"""Where a replay has got to: each branch's place in the journal, and what the branches share."""

from __future__ import annotations

from collections import ChainMap, deque
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple, NoReturn

from crux_cloud._errors import CruxError
from crux_cloud._observer import WaitFoundEnded, tell
from crux_cloud._store import StepRecord
from crux_cloud._types import Failure
from crux_cloud._user_code import decisive
from crux_cloud._util import check_label, now_millis, to_datetime

from .failures import describe_failure
from .journal import MAIN
from .lease import Lease
from .outcomes import Suspended
from .unwinding import Abort, EngineFault, HasWork, LeaseLost, Suspend, Unwind, is_fault

MAX_STEPS = 10_000


class Returned(NamedTuple):
    value: Any


class Raised(NamedTuple):
    """What a user's code raised. It is never a fault of the engine's."""

    error: Exception


class Replay:
    """One go at taking a run from the top of its body to an outcome. A `Restart` calls the body again within it."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self.started_at = to_datetime(lease.run.created_at)
        self.moments: dict[datetime, str] = {}
        """Each time that `step.now` has given, with that moment's place among ids."""
        self.timers: list[int] = []
        self.awaiting_wakeups: list[str] = []
        """The positions of the waits and children on which branches are suspended."""
        self.has_work_left = False
        self.halted: Unwind | None = None
        """Why every branch must stop."""
        self.was_restarted = False
        self.moving: dict[str, set[int]] = {}
        """For each `step.all`, by its position, the branches that were found to have work before the restart."""

    def suspended(self) -> Suspended:
        return Suspended(min(self.timers, default=None), min(self.awaiting_wakeups, default=None), self.has_work_left)


class Branch:
    """The body itself, or a branch of `step.all`.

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
    ) -> None:
        self.replay = replay
        self.lease = lease = replay.lease
        self.store = lease.store
        self.path = path
        self.only_checking = only_checking
        """It is being held against the journal, and raises `HasWork` in place of doing any."""
        self.received: ChainMap[str, None] = (
            parent.received.new_child() if parent else ChainMap({lease.run.event or "": None})
        )
        """The ids of the events that it has had, its trigger included."""
        self.waited_until: dict[tuple[str | None, str], int] = dict(parent.waited_until) if parent else {}
        """For each set of channels and window, the time up to which its waits have got."""
        self.backlogs: dict[tuple[str | None, str], deque[str]] = {}
        """For the same, the events that a scan has found and no wait has taken yet."""
        self.step_name: str | None = None
        """The last that it has reached."""
        self._has_ended = has_ended
        self._last_unreached = lease.journal.last(path)
        self._is_in_the_past: bool = self._last_unreached is not None or bool(parent and parent._is_in_the_past)  # noqa: SLF001
        self._unwinding: Unwind | None = None
        self._names: set[str] = set()
        self._in_step = False

    @property
    def is_repeating(self) -> bool:
        """Whether the code now running has run before, or is being abandoned."""
        return self._is_in_the_past or self.only_checking or self._unwinding is not None

    def __enter__(self) -> Branch:
        if self._unwinding:  # A `finally` or a bare `except` must not get to run steps.
            raise self._unwinding
        if self._in_step:
            self.abort(
                "nested_step",
                "A step was started inside another. A step's function can't use `step`, and a branch of "
                "step.all must use the `step` that it is given.",
            )
        self._in_step = True
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._in_step = False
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

    def unwind(self, reason: Unwind) -> NoReturn:
        self._unwinding = reason
        stops_only_this_branch = isinstance(reason, Suspend | HasWork)
        if not stops_only_this_branch:
            self.replay.halted = self.replay.halted or reason
        raise reason

    def abort(self, code: str, message: str, step: str | None = None) -> NoReturn:
        self.unwind(Abort(Failure(code, message, step)))

    def abort_for(self, error: CruxError, step: str) -> NoReturn:
        if self.store.is_outage(error):  # A predicate was reading this engine's store.
            self.unwind(EngineFault(error))
        self.unwind(Abort(describe_failure(error, f"Step {step!r} can't go on", error.code, step)))

    def code_changed(self, step: str, difference: str) -> NoReturn:
        self.abort(
            "code_changed",
            f"The workflow's code no longer fits this run: {difference}. Restore the old steps for runs like this "
            "one (see step.version), then retry it.",
            step,
        )

    def reach(self, name: str, method: str) -> StepRecord:
        """The step's record, or a new one that isn't stored yet."""
        record = self.lease.journal.find(self.path, check_label(name, "Step name"))
        if name in self._names:
            message = f"The step name {name!r} is used twice. Give each step its own, such as f'{name}-{{n}}'."
            self.abort("duplicate_step", message, name)
        self._names.add(name)
        self.step_name = name
        if record is None:
            return self._new_record(name, method)
        if record.method != method:
            self.code_changed(name, f"step {name!r} is now step.{method}, but was recorded as step.{record.method}")
        if self._last_unreached and record.position == self._last_unreached.position:
            self._last_unreached = None
        was_ended_from_outside = record.finished and self.lease.is_woken(record.position)
        if was_ended_from_outside:  # The code after it has never run.
            if self.only_checking:
                raise HasWork
            tell(WaitFoundEnded(record))
            self._go_on_from(record)
        return record

    def _new_record(self, name: str, method: str) -> StepRecord:
        if self._last_unreached:
            self.code_changed(
                name, f"the new step {name!r} comes before the recorded step {self._last_unreached.name!r}"
            )
        if self._has_ended:
            self.code_changed(name, f"the new step {name!r} comes before steps already recorded")
        if self.lease.step_count >= MAX_STEPS:
            message = f"Step {name!r} is refused: a run holds {MAX_STEPS:,} steps. Go on in a new run or a child."
            self.abort("too_many_steps", message, name)
        return StepRecord(self.lease.run.id, self.lease.journal.next_position(self.path), name, method, now_millis())

    def begin(self, *, has_effects: bool) -> None:
        """Unwind, unless this branch may do new work."""
        if self.only_checking:
            raise HasWork
        if self.replay.halted:
            raise self.replay.halted
        if not self.lease.may_begin(has_effects=has_effects):
            self.replay.has_work_left = True
            raise Suspend
        if has_effects:
            self._is_in_the_past = False  # What a step's own function logs is never a repeat.

    def adopt(self, mine: StepRecord, stored: StepRecord | None) -> StepRecord:
        """Go on with the record that is stored in this one's place, whoever wrote it."""
        if stored is None or (stored.name, stored.method) != (mine.name, mine.method):
            raise LeaseLost  # A worker with other code has taken over.
        self._go_on_from(stored)
        return self.lease.journal.add(stored)

    def suspend(self, record: StepRecord, *, until_woken: bool) -> NoReturn:
        if record.wake_at is not None:
            self.replay.timers.append(record.wake_at)
        if until_woken:
            self.replay.awaiting_wakeups.append(record.position)
        raise Suspend

    def _go_on_from(self, record: StepRecord) -> None:
        self.lease.handled(record.position)
        self._is_in_the_past = self._last_unreached is not None
