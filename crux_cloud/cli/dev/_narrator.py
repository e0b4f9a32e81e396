"""What the engine does, told as lines. Payloads, inputs, results and match values are left out."""

from crux_cloud._observer import EventDelivered, EventStored, RunCreated, RunEnded, RunRetried, StepRecorded, listen
from crux_cloud._store import StepRecord
from crux_cloud._util import Cache, now_millis
from crux_cloud._workflows import read_failure

from ._console import run_label, say


class Narrator:
    def __init__(self) -> None:
        self._workflows: Cache[str] = Cache(100_000)
        self._steps: Cache[StepRecord] = Cache(100_000)
        """The last that was told of each open step."""

    def start(self) -> None:
        listen(EventStored, lambda stored: say("event", f"{stored.event.name} {stored.event.id}"))
        listen(RunCreated, self._run_created)
        listen(RunRetried, lambda retried: say("run", f"{self._label(retried.run.id)} retried"))
        listen(RunEnded, self._run_ended)
        listen(StepRecorded, lambda recorded: self._step(recorded.step))
        listen(EventDelivered, self._event_delivered)

    def _label(self, run_id: str) -> str:
        return run_label(self._workflows.get(run_id) or "run", run_id)

    def _run_created(self, created: RunCreated) -> None:
        self._workflows.put(created.run.id, created.run.workflow, 1)
        say("run", f"{self._label(created.run.id)} created {created.run.id}")

    def _run_ended(self, ended: RunEnded) -> None:
        run, reason = ended
        label = run_label(run.workflow, run.id)
        if run.status == "failed" and reason:
            # A step's traceback was shown with the step.
            say("failed", f"{label} failed: {reason}", "" if reason.step else reason.traceback)
        else:
            say("run", f"{label} {run.status}")

    def _event_delivered(self, delivered: EventDelivered) -> None:
        if wait := self._steps.get(delivered.waiter.run + delivered.waiter.position):
            self._step(wait.ended_by(delivered.event, now_millis()))

    def _step(self, step: StepRecord) -> None:
        old = self._steps.pop(step.run + step.position)
        if not step.finished:
            self._steps.put(step.run + step.position, step, 1)
        if old and (old.status, old.attempts) == (step.status, step.attempts):
            return
        run = self._label(step.run)
        label = f"{run} {step.name}"
        failure = read_failure(step.error) if step.error else None
        if step.status == "failed" and failure:
            say("failed", f"{run} {failure}", failure.traceback)
        elif step.status == "retrying" and failure and step.wake_at:
            cause = f"{failure.cause_type}: {failure.cause_message}"
            text = f"{label}: attempt {step.attempts} failed, again in {_until(step.wake_at)}: {cause}"
            say("retry", text, failure.traceback if step.attempts == 1 else "")
        elif step.status == "completed":
            say("step", f"{label}: {_outcome(step)}")
        elif awaited := _awaited(step):
            say("wait", f"{label}: {awaited}")


def _outcome(step: StepRecord) -> str:
    if step.method == "wait_for_event":
        return f"got {step.event_name}" if step.event else "timed out"
    return f"done on attempt {step.attempts}" if step.attempts > 1 else "done"


def _awaited(step: StepRecord) -> str | None:
    if names := dict.fromkeys(name for name, _ in step.read_sources()):
        return f"waits for {' or '.join(names)}" + (f", up to {_until(step.wake_at)}" if step.wake_at else "")
    if step.child:
        return f"waits for {run_label('run', step.child)}"
    if step.branches:
        return f"waits for {step.branches} branches"
    return f"sleeps {_until(step.wake_at)}" if step.wake_at else None


def _until(when: int) -> str:
    millis = max(0, when - now_millis())
    if millis < 59_500:
        return f"{round(millis / 1000, 1):g}s"
    minutes, seconds = divmod(round(millis / 1000), 60)
    parts = {"d": minutes // 1440, "h": minutes // 60 % 24, "m": minutes % 60, "s": seconds}
    return "".join(f"{amount}{unit}" for unit, amount in parts.items() if amount)
