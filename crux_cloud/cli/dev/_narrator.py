"""What the engine does, told as lines. Payloads, inputs, results, answers, tokens and match values are left out."""

import json
import threading
from collections.abc import Callable
from typing import TypeVar

from crux_cloud._limits import QueueState
from crux_cloud._observer import (
    ChangeRelayed,
    EventStored,
    ProgressSet,
    RepairAsked,
    RunBlocked,
    RunCreated,
    RunEnded,
    RunPinned,
    RunRetried,
    RunTakenBack,
    RunUnpinned,
    ScheduleFailed,
    StepRecorded,
    WaitFoundEnded,
    listen,
)
from crux_cloud._schedules import problem_of
from crux_cloud._store import MAP_PAGE, MAP_ROOT, EventRecord, QueueKind, RunRecord, StepRecord, WaitQueue
from crux_cloud._util import Cache, now_millis
from crux_cloud._workflows import UNDO_ALL, read_failure
from crux_cloud.cli.output import left_behind

from ._console import run_label, say

Happening = TypeVar("Happening")


class Narrator:
    """Prints a line for each thing that happens. It may hear of a thing twice, so it remembers what it has told."""

    def __init__(self) -> None:
        self._workflows: Cache[str] = Cache(100_000)
        self._events: Cache[bool] = Cache(100_000)
        self._steps: Cache[tuple[str, int]] = Cache(100_000)
        """The status and attempts that were last told of each step."""
        self._stopped: Cache[bool] = Cache(100_000)
        """The runs that were told to be stopping, or to have ended."""
        self._undoing_itself: Cache[bool] = Cache(100_000)
        """The runs that are in a `step.undo` or a repair, whose undos don't mean that they are stopping."""
        self._left_behind: Cache[list[str]] = Cache(10_000)
        """What a run's last event says of its undos, to be told with its end."""
        self._telling = threading.RLock()

    def start(self) -> None:
        self._listen(EventStored, lambda stored: self._event(stored.event))
        self._listen(RunCreated, lambda created: self._run(created.run))
        self._listen(RunRetried, lambda retried: self._retried(retried.run.id))
        self._listen(ProgressSet, lambda progress: say("run", f"{self._label(progress.run.id)} set its progress"))
        self._listen(
            RunBlocked, lambda blocked: say("wait", f"{self._label(blocked.run.id)} {_why_blocked(blocked.queue)}")
        )
        self._listen(RunPinned, lambda pinned: self._pinned(pinned.run))
        self._listen(
            RunUnpinned, lambda unpinned: say("run", f"{self._label(unpinned.run.id)} is back on the latest code")
        )
        self._listen(RepairAsked, lambda asked: self._undoing_itself.put(asked.run.id, True, 1))
        self._listen(RunTakenBack, self._taken_back)
        self._listen(RunEnded, self._run_ended)
        self._listen(StepRecorded, lambda recorded: self._step(recorded.step))
        self._listen(WaitFoundEnded, lambda found: self._step(found.step))
        self._listen(ScheduleFailed, _schedule_failed)
        self._listen(ChangeRelayed, self._change_relayed)

    def _listen(self, kind: type[Happening], tell: Callable[[Happening], None]) -> None:
        """Tell one thing at a time, so that no thread overtakes a line which another has remembered but not printed."""

        def tell_in_turn(happening: Happening) -> None:
            with self._telling:
                tell(happening)

        listen(kind, tell_in_turn)

    def _label(self, run_id: str) -> str:
        return run_label(self._workflows.get(run_id) or "run", run_id)

    def _change_relayed(self, change: ChangeRelayed) -> None:
        """Tell of what another process wrote, or this one did without getting the answer."""
        if isinstance(change.new, EventRecord):
            self._event(change.new)
        elif isinstance(change.new, RunRecord) and change.old is None:
            self._run(change.new)
        elif isinstance(change.new, RunRecord) and change.new.stopping and not change.new.map_terms:
            self._stopping(change.new.id)

    def _stopping(self, run_id: str) -> None:
        if not self._stopped.get(run_id):
            self._stopped.put(run_id, True, 1)
            say("run", f"{self._label(run_id)} is stopping")

    def _event(self, event: EventRecord) -> None:
        if not self._events.get(event.id):
            self._events.put(event.id, True, 1)
            say("event", f"{event.name} {event.id}")
            is_a_runs_end = event.name.startswith("crux.run.")
            if is_a_runs_end and event.payload.startswith("{"):  # Otherwise it is in S3, or has been erased.
                payload = json.loads(event.payload)
                self._left_behind.put(payload["run_id"], left_behind(payload.get("undo", {})), 1)

    def _run(self, run: RunRecord) -> None:
        if not self._workflows.get(run.id):
            self._workflows.put(run.id, run.workflow, 1)
            if run.map_terms:  # Its children and the run that took the map tell the story.
                return
            tags = "".join(f" {name}={value}" for name, value in run.tags.items())
            say("run", f"{self._label(run.id)} created {run.id}{tags}")

    def _retried(self, run_id: str) -> None:
        self._stopped.put(run_id, False, 1)
        say("run", f"{self._label(run_id)} retried")

    def _pinned(self, run: RunRecord) -> None:
        say(
            "warning",
            f"{self._label(run.id)} goes on with build {run.pinned_to}. The latest code doesn't fit: {run.misfit}",
        )

    def _taken_back(self, taken: RunTakenBack) -> None:
        self._stopped.put(taken.run.id, False, 1)
        self._undoing_itself.put(taken.run.id, False, 1)
        say("run", f"{self._label(taken.run.id)} was taken back to {taken.repair.step}")

    def _run_ended(self, ended: RunEnded) -> None:
        run, reason = ended
        label = run_label(run.workflow, run.id)
        self._stopped.put(run.id, True, 1)
        if run.status == "failed" and reason:
            # A step's traceback was shown with the step.
            say("failed", f"{label} failed: {reason}", "" if reason.step else reason.traceback)
        elif run.continued_as:
            say("run", f"{label} continued as {run_label(run.workflow, run.continued_as)}")
        else:
            say("run", f"{label} {run.status}")
        for line in self._left_behind.pop(run.id) or ():
            say("warning", f"{label} {line}")
        if run.left_by_bug:
            say("warning", f"{label} was left by a bug. Mend it and retry, or undo it: crux runs cancel {run.id}")

    def _step(self, step: StepRecord) -> None:
        if self._workflows.get(step.run) in (MAP_ROOT, MAP_PAGE):
            return
        key = " ".join(step.item_key)
        old = self._steps.get(key)
        self._steps.put(key, (step.status, step.attempts), 1)
        if old == (step.status, step.attempts):
            return
        if step.method == UNDO_ALL:
            self._undoing_itself.put(step.run, not step.finished, 1)
        elif step.method == "undo" and not self._undoing_itself.get(step.run):
            self._stopping(step.run)
        run = self._label(step.run)
        label = f"{run} {step.name}"
        failure = read_failure(step.error) if step.error else None
        if step.status == "failed" and failure:
            say("failed", f"{run} {failure}", failure.traceback)
        elif step.status == "cancelled":
            say("step", f"{label}: cancelled")
        elif step.status == "retrying" and failure and step.wake_at:
            cause = f"{failure.cause_type}: {failure.cause_message}"
            text = f"{label}: attempt {step.attempts} failed, again in {_time_until(step.wake_at)}: {cause}"
            say("retry", text, failure.traceback if step.attempts == 1 else "")
        elif step.status == "completed":
            say("step", f"{label}: {_outcome(step)}")
        elif waiting := _what_is_waited_for(step):
            say("wait", f"{label}: {waiting}")
        if step.is_uncertain():
            say("warning", f"{label}: uncertain. It may have taken effect, and no undo covers it.")


def _outcome(step: StepRecord) -> str:
    if step.method == "wait_for_event":
        return f"got {step.event_name}" if step.event else "timed out"
    if step.method == "wait_for_answer":
        return "timed out" if step.result is None else "answered"
    if step.method == "question":
        return "asked"
    if step.method == "race" and step.winner is not None:
        return f"won by {json.loads(step.labels or '[]')[step.winner]}"
    return f"done on attempt {step.attempts}" if step.attempts > 1 else "done"


def _what_is_waited_for(step: StepRecord) -> str | None:
    if step.queue_state:
        return _why_blocked(QueueState.read(step.queue_state).waits_at) if step.status == "waiting" else None
    if names := dict.fromkeys(name for name, _ in step.read_sources()):
        return f"waits for {' or '.join(names)}" + (f", up to {_time_until(step.wake_at)}" if step.wake_at else "")
    if step.question:
        return "waits for an answer" + (f", up to {_time_until(step.deadline)}" if step.deadline else "")
    if step.labels:
        return f"races {', '.join(json.loads(step.labels))}"
    if step.child and step.method == "map":
        return "waits for its children"
    if step.child:
        return f"waits for {run_label('run', step.child)}"
    if step.branches:
        return f"waits for {step.branches} branches"
    return f"sleeps {_time_until(step.wake_at)}" if step.wake_at else None


def _schedule_failed(failed: ScheduleFailed) -> None:
    say("failed", f"schedule {failed.schedule.id}: {problem_of(failed.schedule)}")


def _why_blocked(queue: WaitQueue | None) -> str:
    """Say what blocks a run or a step. The key is left out, since it comes from a payload."""
    if queue is None:
        return "is held back"
    if queue.kind in (QueueKind.SLOTS, QueueKind.RATE):
        return f"is held back by limit {queue.name}"
    if queue.kind == QueueKind.PAUSE:
        return "is held back, since its workflow is paused"
    return f"waits for its {queue.kind}"


def _time_until(when: int) -> str:
    millis = max(0, when - now_millis())
    if millis < 59_500:
        return f"{round(millis / 1000, 1):g}s"
    minutes, seconds = divmod(round(millis / 1000), 60)
    parts = {"d": minutes // 1440, "h": minutes // 60 % 24, "m": minutes % 60, "s": seconds}
    return "".join(f"{amount}{unit}" for unit, amount in parts.items() if amount)
