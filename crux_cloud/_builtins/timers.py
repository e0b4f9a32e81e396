"""The built-in workflow that sends a state machine instance the `after` events of its state, each when it is due."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from crux_cloud._codec import compact_json
from crux_cloud._errors import StepError
from crux_cloud._events import Origin
from crux_cloud._machines import Machine, Timer, send_on_time
from crux_cloud._store import ERASED, MachineRecord, RunRecord, Write
from crux_cloud._util import time_of, to_datetime
from crux_cloud._workflows import Definition, Step, Workflows, new_run

from .names import TIMER


class _TimerInput(NamedTuple):
    """The instance as it was when it entered its state, and that state's first timer. This is stored as a list."""

    machine: str
    id: str
    born: str | None
    version: int
    after: int
    event: str

    @classmethod
    def read(cls, stored: list[Any]) -> _TimerInput:
        """Name the fields of a stored input, and ignore any that a later release has appended."""
        return cls(*stored[: len(cls._fields)])


def id_of_timer_run(entered_by: str) -> str:
    """Return the id of the run for a state's timers, given the transition's event or else the instance's `born`."""
    return RunRecord.derive_id(entered_by, TIMER)


class Timers:
    def __init__(self, workflows: Workflows, machines: Mapping[str, Machine]) -> None:
        self._bus = workflows.bus
        self._machines = machines
        self.definition = Definition(TIMER, self._body, retries=sys.maxsize)

    def start(self, record: MachineRecord, timer: Timer, since: int) -> list[Write]:
        """Return the writes that create the run for a state which was entered at `since`, delayed until `timer` is due.

        The run has no cause, so that a timer which repeats makes no chain of causes.
        """
        run_id = id_of_timer_run(record.last_event or record.born or "")
        text = compact_json(_TimerInput(record.machine, record.id, record.born, record.version, *timer))
        delay = max(since + timer.after - time_of(run_id), 0)
        return new_run(self._bus.store, self.definition, Origin(), id=run_id, input_text=text, delay=delay).writes

    def _body(self, step: Step, given: Any) -> None:
        if given == ERASED:
            return

        # The step's record has digests of these arguments, and of the closed-over list under the name `given`.
        def send(after: int, event: str) -> tuple[int, str, int] | None:
            return self._send(step.run_id, _TimerInput.read(given), Timer(after, event))

        first = _TimerInput.read(given)
        timer = Timer(first.after, first.event)
        while True:
            with contextlib.suppress(StepError):  # Workers kept dying in the step.
                following = step.run("send", send, timer.after, timer.event)
                if not following:
                    return
                after, event, due = following
                timer = Timer(after, event)
                step.sleep_until("the next timer", to_datetime(due))

    def _send(self, run_id: str, instance: _TimerInput, timer: Timer) -> tuple[int, str, int] | None:
        """Send the timer's event. Return the next timer's `after`, event and due time, if the state has another."""
        machine = self._machines.get(instance.machine)
        if machine is None:
            return None
        return send_on_time(machine, instance.id, instance.born, instance.version, timer, Origin(run_id, 1))
