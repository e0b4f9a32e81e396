"""Declaring, starting and pausing jobs. The code that does a job's work is imported only by the worker that does it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from crux_cloud._codec import Match, compact_json
from crux_cloud._errors import (
    ConfigError,
    RunError,
    SignalError,
    StoreError,
    TransitionError,
    quote,
    unconfirmed,
)
from crux_cloud._events import Origin, Selector, Span, current_origin, refuse_in_body
from crux_cloud._machines import Machine, Timer
from crux_cloud._store import JobRecord, MachineRecord, Write, leftovers_of
from crux_cloud._types import Run
from crux_cloud._util import RESERVED, VERIFY, Pattern, check_name, check_tags
from crux_cloud._workflows import (
    Definition,
    Page,
    RunFilter,
    Workflows,
    check_repair_options,
    new_run,
    report_run,
    require_run,
)

from .delivery import add_delivery
from .names import ERASURE, ERASURE_READER, JOB_STEP_POSITION, MIGRATION, REPAIR, REPLAY
from .probe import add_probe
from .timers import Timers

Json = dict[str, Any]
Listeners = Mapping[str, Mapping[str, Sequence[str]]]
"""By kind of consumer (`workflow` or `subscriber`) and then by name, the patterns that the consumer listens to."""


class Jobs:
    def __init__(self, workflows: Workflows, machines: Mapping[str, Machine]) -> None:
        self.workflows = workflows
        self._bus = workflows.bus
        self._timers = Timers(workflows, machines)
        # The stored manifest lists the workflows in this order.
        workflows.add(_job_definition(REPLAY, self._replay_a_page))
        workflows.add(_job_definition(ERASURE, self._erase_a_page))
        workflows.add(_job_definition(ERASURE_READER, self._read_a_page))
        workflows.add(_job_definition(MIGRATION, self._migrate_a_page))
        workflows.add(self._timers.definition)
        add_delivery(workflows)
        add_probe(workflows)
        workflows.add(_job_definition(REPAIR, self._repair_a_page))

    def listeners(self) -> Listeners:
        """Return the consumers that events can be replayed to, with their patterns."""
        consumers = self._bus.consumers
        workflows = {trigger.workflow: trigger.selectors for trigger in consumers.triggers}
        subscribers = {name: listener.selectors for name, listener in consumers.subscribers.items()}
        return {"workflow": _patterns_by_name(workflows), "subscriber": _patterns_by_name(subscribers)}

    def replay(self, name: str, to: str, listeners: Listeners, span: Span, match: Match, *, dry_run: bool) -> Run:
        check_name(name, "Event name", SignalError, reserved=True)
        kind, consumer = _find_consumer(name, to, listeners)
        arguments = {"name": name, "kind": kind, "to": consumer, "span": span, "match": match.conditions}
        return self._start(REPLAY, arguments | {"dry_run": dry_run}, {"events": name, "to": consumer})

    def repair(self, wanted: RunFilter, span: Span, from_step: str, *, undo: bool, dry_run: bool) -> Run:
        """Start taking the wanted runs that were created within `span` back to a step."""
        check_repair_options(from_step or "", undo)
        if wanted.workflow and wanted.workflow.startswith(RESERVED):
            raise ConfigError("The library's own runs can't be taken back to a step.")
        arguments = wanted._asdict() | {"span": span, "from_step": from_step, "undo": undo, "dry_run": dry_run}
        return self._start(REPAIR, arguments, {"workflow": wanted.workflow, "tags": list(wanted.tags), "undo": undo})

    def erase_events(self, pattern: str, match: Match, *, cancel: bool, dry_run: bool) -> Run:
        target = {"pattern": Pattern(pattern).text, "match": match.conditions}
        return self._start_erasure(target, {"events": pattern}, cancel=cancel, dry_run=dry_run)

    def erase_tagged(self, tags: object, *, cancel: bool, dry_run: bool) -> Run:
        wanted = check_tags(tags)
        if not wanted:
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
        store = self._bus.store
        target = {"machine": machine, "id": id}
        exists = store.machines.get(machine, id) or next(store.machines.history(machine, id, 1), None)
        # An earlier erasure may have removed the instance, and left runs that came of it.
        if not exists and store.worklists.is_empty(leftovers_of(target)):
            raise TransitionError(f"There is no {machine} {quote(id)}.", code="not_found")
        return self._start_erasure(target, {"machine": machine}, cancel=cancel, dry_run=dry_run)

    def migrate(self) -> None:
        self._start(MIGRATION, {}, {})

    def set_paused(self, job: str, *, is_paused: bool) -> Run:
        run = require_run(self._bus, job)
        if not run.has_worklist:
            raise RunError(f"Run {job} is no replay, repair or erasure.", code="not_found", run_id=job)
        store = self._bus.store
        is_under_way = store.commit_if(store.worklists.set_paused(job, is_paused=is_paused))
        if is_under_way and not is_paused:
            store.commit_if(store.runs.wake(job, [JOB_STEP_POSITION]))
        return report_run(store, run, None, steps=())

    def start_timer(self, record: MachineRecord, timer: Timer, since: int) -> list[Write]:
        return self._timers.start(record, timer, since)

    def _start_erasure(self, target: Json, shown: Json, *, cancel: bool, dry_run: bool) -> Run:
        if type(cancel) is not bool or type(dry_run) is not bool:
            raise ConfigError("cancel and dry_run must each be True or False.")
        options = {"cancel": cancel, "dry_run": dry_run, "caller": current_origin().cause}
        return self._start(ERASURE, target | options, shown)

    def _start(self, name: str, arguments: Json, shown: Json) -> Run:
        """Start a job. Its `arguments` are deleted when it ends, whereas `shown` is the run's input and is kept."""
        refuse_in_body("Starting a replay, a repair or an erasure", "a step")
        store = self._bus.store
        if arguments.get("dry_run"):
            shown = shown | {"dry_run": True}
        text = compact_json(shown)
        try:
            store.calibrate()
            run = new_run(store, self.workflows.definitions[name], Origin(), input_text=text, has_worklist=True)
            store.commit_if(*run.writes, store.worklists.create(JobRecord(run.record.id, compact_json(arguments))))
        except StoreError as error:
            raise unconfirmed(f"The start of {name!r}", error, maybe_written=error.maybe_written) from error
        return report_run(store, run.record, None, steps=(), input_text=text)

    def _replay_a_page(self, job: str, arguments: Json, state: Json) -> Page:
        from .event_replay import replay_a_page

        return replay_a_page(self.workflows, job, arguments, state)

    def _repair_a_page(self, job: str, arguments: Json, state: Json) -> Page:
        from .bulk_repair import repair_a_page

        return repair_a_page(self.workflows, job, arguments, state)

    def _erase_a_page(self, job: str, arguments: Json, state: Json) -> Page:
        from .erasure import erase_a_page

        return erase_a_page(self.workflows, job, arguments, state)

    def _read_a_page(self, _job: str, arguments: Json, _state: Json) -> Page:
        from .erasure import read_a_page

        return read_a_page(self.workflows, arguments)

    def _migrate_a_page(self, _job: str, _arguments: Json, state: Json) -> Page:
        from .migration import migrate_a_page

        return migrate_a_page(self._bus.store, state)


def _job_definition(name: str, do_page: Callable[[str, Json, Json], Page]) -> Definition:
    """Define a job. `do_page` is given the job's id, its arguments and the state that the last page returned."""
    return Definition(name, lambda step, _input: step._job(partial(do_page, step.run_id)))  # noqa: SLF001


def _patterns_by_name(selectors_by_name: Mapping[str, Sequence[Selector]]) -> dict[str, list[str]]:
    return {
        name: [selector.pattern.text for selector in selectors]
        for name, selectors in selectors_by_name.items()
        if name != VERIFY
    }


def _find_consumer(event_name: str, to: str, listeners: Listeners) -> tuple[str, str]:
    """Return the kind and the name of the consumer that `to` means. `to` may say the kind, as in `subscriber/mail`."""
    listening = [
        (kind, consumer)
        for kind, of_kind in listeners.items()
        for consumer, patterns in of_kind.items()
        if any(Pattern(pattern).matches(event_name) for pattern in patterns)
    ]
    found = [(kind, consumer) for kind, consumer in listening if to in (consumer, f"{kind}/{consumer}")]
    if len(found) > 1:
        raise ConfigError(f"{to!r} is a workflow and a subscriber. Give 'workflow/{to}' or 'subscriber/{to}'.")
    if not found:
        known = ", ".join(consumer for _, consumer in listening) or "none"
        message = f"No workflow or subscriber named {quote(to)} listens to {event_name!r}. Those that do: {known}."
        raise ConfigError(message, code="not_found")
    return found[0]
