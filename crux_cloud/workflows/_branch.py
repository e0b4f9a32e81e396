"""One line of execution through a journal: the body itself, or a branch of `step.all`."""

from __future__ import annotations

from collections import ChainMap, deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

from crux_cloud.store import RefusedError, StepRecord, Write
from crux_cloud.values import _clock
from crux_cloud.values._errors import CruxError, StoreError
from crux_cloud.values._names import check_label
from crux_cloud.values._records import Failure

from . import _failures
from ._control import Abort, HasWork, LeaseLost, Stall, Suspend, Unwind
from ._journal import MAIN
from ._turn import Turn

T = TypeVar("T")

MAX_STEPS = 10_000

# Past this much, results go to S3 even if small, so that no journal outgrows a worker's memory.
_INLINE_PER_RUN = 16 * 1024 * 1024
_ALWAYS_INLINE = 1024


class Branch:
    """Used as a context manager around the engine's part of each step, to keep the store's faults from user code."""

    def __init__(
        self, turn: Turn, path: str = MAIN, parent: Branch | None = None, *, dry: bool = False, sealed: bool = False
    ) -> None:
        self.turn = turn
        self.store = turn.store
        self.path = path
        self.dry = dry
        """Only replay: raise `HasWork` in place of doing any."""
        self.sealed = sealed
        """Later steps were recorded after this branch ended, so it can't have new ones."""
        self.had: ChainMap[str, None] = parent.had.new_child() if parent else ChainMap({turn.run.event or "": None})
        """The ids of the events that it has received, its trigger included."""
        self.reached: dict[tuple[str | None, str], int] = dict(parent.reached) if parent else {}
        """For each set of sources and window, the time up to which its waits have got."""
        self.backlogs: dict[tuple[str | None, str], deque[str]] = {}
        last = turn.journal.last(path)
        self.replaying: bool = last is not None or bool(parent and parent.replaying)
        self.unwinding: Unwind | None = None
        self.step_name: str | None = None
        """The last that it has reached."""
        self._unreached = last
        self._names: set[str] = set()
        self._in_step = False

    def __enter__(self) -> Branch:
        # A `finally` or a bare `except` must not get to run steps.
        if self.unwinding:
            raise self.unwinding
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
        if isinstance(error, CruxError) and (isinstance(error, StoreError) or error.transient):
            self.unwind(Stall(error))
        if isinstance(error, Unwind):
            self.unwind(error)

    def drive(self, code: Callable[[], T]) -> T:
        """Run a body to its end. It can't escape an unwinding by swallowing it, or by raising something else."""
        try:
            return code()
        finally:
            if reason := self.turn.current.halted or self.unwinding:
                raise reason

    def unwind(self, reason: Unwind) -> NoReturn:
        self.unwinding = reason
        if not isinstance(reason, Suspend | HasWork):
            self.turn.current.halted = self.turn.current.halted or reason
        raise reason

    def abort(self, code: str, message: str, step: str | None = None) -> NoReturn:
        self.unwind(Abort(Failure(code, message, step)))

    def abort_for(self, error: CruxError, step: str) -> NoReturn:
        if self.store.is_outage(error):  # A predicate was reading this engine's store.
            self.unwind(Stall(error))
        self.unwind(Abort(_failures.describe(error, f"Step {step!r} can't go on", error.code, step)))

    def reach(self, name: str, method: str) -> StepRecord:
        """The step's record, or a new one that isn't stored yet."""
        journal = self.turn.journal
        record = journal.find(self.path, check_label(name, "Step name"))
        if name in self._names:
            message = f"The step name {name!r} is used twice. Give each step its own, such as f'{name}-{{n}}'."
            self.abort("duplicate_step", message, name)
        self._names.add(name)
        self.step_name = name
        if record is None:
            return self._new(name, method)
        if record.method != method:
            self.code_changed(name, f"step {name!r} is now step.{method}, but was recorded as step.{record.method}")
        if self._unreached and record.position == self._unreached.position:
            self._unreached = None
        if record.finished and record.position in self.turn.touched:
            if self.dry:
                raise HasWork
            self.turn.touched.discard(record.position)
            self.replaying = self._unreached is not None
        return record

    def _new(self, name: str, method: str) -> StepRecord:
        journal = self.turn.journal
        if self._unreached or self.sealed:
            recorded = f"the recorded step {self._unreached.name!r}" if self._unreached else "steps already recorded"
            self.code_changed(name, f"the new step {name!r} comes before {recorded}")
        if len(journal.records) + len(self.turn.current.arming) >= MAX_STEPS:
            message = f"Step {name!r} is refused: a run holds {MAX_STEPS:,} steps. Go on in a new run or a child."
            self.abort("too_many_steps", message, name)
        return StepRecord(self.turn.run.id, journal.next_position(self.path), name, method, _clock.now())

    def code_changed(self, step: str, difference: str) -> NoReturn:
        self.abort(
            "code_changed",
            f"The workflow's code no longer fits this run: {difference}. Restore the old steps for runs like this "
            "one (see step.version), then retry it.",
            step,
        )

    def begin(self, *, acts: bool = False) -> None:
        if self.dry:
            raise HasWork
        self.turn.begin(acts=acts)
        if acts:
            self.replaying = False  # What a step's own function logs is never a replay.

    def keep(self, text: str) -> str:
        if self.turn.journal.inline_bytes > _INLINE_PER_RUN:
            return self.store.values.keep(text, _ALWAYS_INLINE)
        return self.store.values.keep(text)

    def save(self, record: StepRecord, *along: Write, **changes: Any) -> StepRecord:
        """Store the next revision. If another writer was first, its record is the one that counts."""
        mine = revised(record, **changes)
        write = self.store.steps.save(mine)
        try:
            self.store.table.commit(write, *along)
        except RefusedError as refusal:
            stored = self.adopt(record, refusal.found(write, StepRecord))
            if stored.result != mine.result:
                self.store.values.discard(changes.get("result"))
            return stored
        return self.adopt(record, mine)

    def adopt(self, reached: StepRecord, stored: StepRecord | None) -> StepRecord:
        if stored is None or (stored.name, stored.method) != (reached.name, reached.method):
            raise LeaseLost
        self.turn.touched.discard(stored.position)
        self.replaying = self._unreached is not None
        return self.turn.journal.add(stored)

    def park(self, record: StepRecord, *, watched: bool = False) -> NoReturn:
        """Suspend this branch until the record's timer or, if `watched`, until it is woken."""
        if record.wake_at is not None:
            self.turn.current.timers.append(record.wake_at)
        if watched:
            self.turn.current.watched.append(record.position)
        raise Suspend


def revised(record: StepRecord, **changes: Any) -> StepRecord:
    if changes.get("status") in ("completed", "failed"):
        changes.setdefault("finished_at", _clock.now())
    return replace(record, revision=record.revision + 1, **changes)


def is_due(record: StepRecord) -> bool:
    return record.wake_at is not None and record.wake_at <= _clock.now()
