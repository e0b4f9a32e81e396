"""Declaring the library's own workflows, and starting them. Their work is imported only where it is done."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from crux_cloud._codec import Match, compact_json
from crux_cloud._errors import (
    ConfigError,
    RunError,
    SignalError,
    StepError,
    StoreError,
    TransitionError,
    quote,
    unconfirmed,
)
from crux_cloud._events import Origin, Span, current_origin, deliver_to_subscriber, refuse_in_body
from crux_cloud._machines import Machine, Timer, send_on_time
from crux_cloud._store import ERASED, JobRecord, MachineRecord, RunRecord, Write, leftovers_of, list_a_page
from crux_cloud._types import Run
from crux_cloud._util import VERIFY, Pattern, check_name, check_tags, time_of, to_datetime
from crux_cloud._workflows import Definition, Page, Retry, Step, Workflows, new_run, report_run, require_run

from .names import DELIVERY, ERASURE, ERASURE_READER, MIGRATION, REPLAY, THE_ONE_STEP, TIMER
from .probe import add_probe

Json = dict[str, Any]
Listeners = Mapping[str, Mapping[str, Sequence[str]]]
"""For `workflow` and `subscriber`, each one's name and the patterns that it listens to."""


class Jobs:
    def __init__(self, workflows: Workflows, machines: Mapping[str, Machine]) -> None:
        self.workflows = workflows
        self._bus = workflows.bus
        self._machines = machines
        jobs = {REPLAY: self._replay, ERASURE: self._erase, ERASURE_READER: self._read, MIGRATION: self._migrate}
        for name, advance in jobs.items():
            workflows.add(Definition(name, _job_of(advance)))
        workflows.add(Definition(TIMER, self._fire, retries=sys.maxsize))
        workflows.add(Definition(DELIVERY, self._deliver, retries=Retry(attempts=8, first="10s", longest="1h")))
        add_probe(workflows)

    def listeners(self) -> Listeners:
        consumers = self._bus.consumers
        of_each_kind = {
            "workflow": {trigger.workflow: trigger.selectors for trigger in consumers.triggers},
            "subscriber": {name: listener.selectors for name, listener in consumers.subscribers.items()},
        }
        return {
            kind: {
                name: [each.pattern.text for each in selectors] for name, selectors in of_kind.items() if name != VERIFY
            }
            for kind, of_kind in of_each_kind.items()
        }

    def replay(self, name: str, to: str, listeners: Listeners, span: Span, match: Match, *, dry_run: bool) -> Run:
        check_name(name, "Event name", SignalError, reserved=True)
        kind, consumer = _consumer(name, to, listeners)
        arguments = {"name": name, "kind": kind, "to": consumer, "span": span, "match": match.conditions}
        return self._start(REPLAY, arguments | {"dry_run": dry_run}, {"events": name, "to": consumer})

    def erase_events(self, pattern: str, match: Match, *, cancel: bool, dry_run: bool) -> Run:
        arguments = {"pattern": Pattern(pattern).text, "match": match.conditions}
        return self._start_erasure(arguments, {"events": pattern}, cancel=cancel, dry_run=dry_run)

    def erase_tagged(self, tags: object, *, cancel: bool, dry_run: bool) -> Run:
        if not (wanted := check_tags(tags)):
            raise ConfigError('An erasure by tags needs one at least, such as {"customer": "c7"}.', code="invalid_tags")
        return self._start_erasure({"tags": wanted}, {"tags": list(wanted)}, cancel=cancel, dry_run=dry_run)

    def erase_run(self, id: str, *, cancel: bool, dry_run: bool) -> Run:
        run = require_run(self._bus, id)
        if run.has_worklist:
            raise RunError(
                f"Run {id} is one of the library's jobs, which keep no data.", code="not_erasable", run_id=id
            )
        return self._start_erasure({"run": run.id}, {"run": run.id}, cancel=cancel, dry_run=dry_run)

    def erase_instance(self, machine: str, id: str, *, cancel: bool, dry_run: bool) -> Run:
        store, arguments = self._bus.store, {"machine": machine, "id": id}
        exists = store.machines.get(machine, id) or next(store.machines.history(machine, id, 1), None)
        if not exists and store.worklists.is_empty(leftovers_of(arguments)):
            raise TransitionError(f"There is no {machine} {quote(id)}.", code="not_found")
        return self._start_erasure(arguments, {"machine": machine}, cancel=cancel, dry_run=dry_run)

    def migrate(self) -> None:
        self._start(MIGRATION, {}, {})

    def set_paused(self, job: str, *, is_paused: bool) -> Run:
        run, store = require_run(self._bus, job), self._bus.store
        if not run.has_worklist:
            raise RunError(f"Run {job} is no replay or erasure.", code="not_found", run_id=job)
        if store.commit_if(store.worklists.set_paused(job, is_paused=is_paused)) and not is_paused:
            store.commit_if(store.runs.wake(job, [THE_ONE_STEP]))
        return report_run(store, run, None, steps=())

    def start_timer(self, record: MachineRecord, timer: Timer, since: int) -> list[Write]:
        """It has no cause, so that a timer which repeats makes no chain."""
        run_id = RunRecord.derive_id(record.last_event or record.born or "", TIMER)
        given = compact_json([record.machine, record.id, record.born, record.version, *timer])
        delay, definition = max(since + timer.after - time_of(run_id), 0), self.workflows.definitions[TIMER]
        return new_run(self._bus.store, definition, Origin(), id=run_id, input_text=given, delay=delay).writes

    def _start_erasure(self, what: Json, shown: Json, *, cancel: bool, dry_run: bool) -> Run:
        if type(cancel) is not bool or type(dry_run) is not bool:
            raise ConfigError("cancel and dry_run must each be True or False.")
        options = {"cancel": cancel, "dry_run": dry_run, "caller": current_origin().cause}
        return self._start(ERASURE, what | options, shown)

    def _start(self, name: str, arguments: Json, shown: Json) -> Run:
        """`shown` is the run's input, which outlasts it."""
        refuse_in_body("Starting a replay or an erasure", "a step")
        store, text = self._bus.store, compact_json(shown | ({"dry_run": True} if arguments.get("dry_run") else {}))
        try:
            store.calibrate()
            run = new_run(store, self.workflows.definitions[name], Origin(), input_text=text, has_worklist=True)
            store.commit_if(*run.writes, store.worklists.create(JobRecord(run.record.id, compact_json(arguments))))
        except StoreError as error:
            raise unconfirmed(f"The start of {name!r}", error, maybe_written=error.maybe_written) from error
        return report_run(store, run.record, None, steps=(), input_text=text)

    def _replay(self, job: str, arguments: Json, state: Json) -> Page:
        from .event_replay import replay_a_page

        return replay_a_page(self.workflows, job, arguments, state)

    def _erase(self, job: str, arguments: Json, state: Json) -> Page:
        from .erasure import erase_a_page

        return erase_a_page(self.workflows, job, arguments, state)

    def _read(self, _reader: str, arguments: Json, _state: Json) -> Page:
        from .erasure import read_a_page

        return read_a_page(self.workflows, arguments)

    def _migrate(self, _job: str, _arguments: Json, state: Json) -> Page:
        count, start = list_a_page(self._bus.store, state.get("start"))
        read = {"items": state.get("items", 0) + count}
        return Page(read | {"start": start}, read, is_last=start is None)

    def _fire(self, step: Step, given: Any) -> None:
        def send(after: int, event: str) -> tuple[int, str, int] | None:
            (name, id, born, version), origin = given[:4], Origin(step.run_id, 1)
            machine = self._machines.get(name)
            return send_on_time(machine, id, born, version, Timer(after, event), origin) if machine else None

        timer = given[4:6]
        while given != ERASED:
            with contextlib.suppress(StepError):  # Workers kept dying in it.
                if not (following := step.run("send", send, *timer)):
                    return
                *timer, due = following
                step.sleep_until("the next timer", to_datetime(due))

    def _deliver(self, step: Step, given: Json) -> None:
        step.run("deliver", deliver_to_subscriber, self._bus, given["subscriber"], given["event"])


def _job_of(advance: Callable[[str, Json, Json], Page]) -> Callable[[Step, Any], Any]:
    return lambda step, _: step._job(lambda arguments, state: advance(step.run_id, arguments, state))  # noqa: SLF001


def _consumer(name: str, to: str, listeners: Listeners) -> tuple[str, str]:
    """Its kind and its name. `to` may say the kind, as in `subscriber/mail`."""
    listening = [
        (kind, consumer)
        for kind, of_kind in listeners.items()
        for consumer, patterns in of_kind.items()
        if any(Pattern(pattern).matches(name) for pattern in patterns)
    ]
    found = [(kind, consumer) for kind, consumer in listening if to in (consumer, f"{kind}/{consumer}")]
    if len(found) > 1:
        raise ConfigError(f"{to!r} is a workflow and a subscriber. Give 'workflow/{to}' or 'subscriber/{to}'.")
    if not found:
        known = ", ".join(consumer for _, consumer in listening) or "none"
        message = f"No workflow or subscriber named {quote(to)} listens to {name!r}. Those that do: {known}."
        raise ConfigError(message, code="not_found")
    return found[0]
