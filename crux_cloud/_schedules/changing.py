"""Putting, changing and deleting a schedule."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from crux_cloud._errors import ConfigError, SignalError, StoreError, on_behalf_of, quote
from crux_cloud._events import COMMIT_WINDOW, Bus, Origin, origin_for, refuse_if_erased
from crux_cloud._services import deadline
from crux_cloud._store import LEASE_GRACE, RunRecord, ScheduleRecord, Store, copy_with, owner_for_schedule
from crux_cloud._types import Schedule
from crux_cloud._util import RESERVED, Tags, check_label, check_tags, new_id, now_millis, to_datetime
from crux_cloud._workflows import Cron, Definition

from .reading import schedule_with_input
from .tags import with_tags

LINK_TO_A_SCHEDULE = "/"
"""This is the target of a link from a run or an event that has put a schedule. No id begins with it."""

_DELETED_ITEM_STAYS = 2 * COMMIT_WINDOW
"""The item outlasts any try of an earlier `put` that is still on its way, which would otherwise create it again."""


def put_schedule(bus: Bus, id_: str, definition: Definition, cron: Cron, given: Any, tags: Tags | None) -> Schedule:
    """Create or replace a schedule, and return it. Everything is checked before anything is written."""
    _check_own_id(id_)
    given_tags = {} if tags is None else check_tags(tags)
    text = _accept_input(definition, given)
    origin = origin_for("Putting a schedule")
    wanted = ScheduleRecord(
        id_,
        due_at=0,
        spent_until=0,
        workflow=definition.name,
        cause=origin.cause if text else None,
        confinement=origin.confinement,
    )
    wanted = with_tags(wanted, definition, text, given_tags)
    store = bus.store
    with _confirming(store, f"Putting schedule {quote(id_)}"):
        refuse_if_erased(store, origin, f"schedule {quote(id_)}")
        schedule = _put(store, wanted, cron, text, origin)
    return schedule_with_input(schedule, text or "null", definition)


def _put(store: Store, wanted: ScheduleRecord, cron: Cron, text: str | None, origin: Origin) -> ScheduleRecord:
    budget = store.budget()
    links = origin.link_to(store, LINK_TO_A_SCHEDULE) if wanted.cause else []
    read = store.schedules.get(wanted.id)
    while True:
        # Each try has an object of its own. An earlier one may have been applied, and its object replaced since.
        stored = store.values.keep(text, owner_for_schedule(wanted.id)) if text else None
        wanted = copy_with(wanted, input=stored, cron=cron.expression, timezone=cron.timezone, put_at=new_id())
        if read and _is_the_same(read, wanted):
            return read
        early_run = _early_run_to_withdraw(store, read)
        schedule = _with_ticks(wanted, cron, read, early_run)
        if store.commit_if(*store.schedules.replace(read, schedule), *store.runs.withdraw(early_run), *links):
            _discard_inputs(store, read, early_run)
            return schedule
        replaced = read
        read = store.schedules.get(wanted.id)
        if read and read.put_at == wanted.put_at:  # An unanswered try of this very call stood in the way.
            _discard_inputs(store, replaced, early_run)
            return read
        store.values.discard(stored)
        budget.wait("the schedule keeps changing")


def change_times(store: Store, id_: str, expression: str | None, timezone: str | None) -> ScheduleRecord | None:
    """Give a schedule another expression or zone, which needs none of the app's code. Return None if there is none."""
    _check_own_id(id_)
    with _confirming(store, f"Changing schedule {quote(id_)}"):
        budget = store.budget()
        while (read := store.schedules.get(id_)) and not read.is_deleted:
            cron = Cron(
                read.cron if expression is None else expression, read.timezone if timezone is None else timezone
            )
            if _has_times(read, cron):
                return read
            early_run = _early_run_to_withdraw(store, read)
            changed = copy_with(read, cron=cron.expression, timezone=cron.timezone)
            schedule = _with_ticks(changed, cron, read, early_run)
            if store.commit_if(*store.schedules.replace(read, schedule), *store.runs.withdraw(early_run)):
                _discard_inputs(store, None, early_run)
                return schedule
            budget.wait("the schedule keeps changing")
    return None


def delete_schedule(store: Store, id_: str) -> bool:
    """Delete a schedule, and return whether there was one."""
    _check_own_id(id_)
    with _confirming(store, f"Deleting schedule {quote(id_)}"):
        return _delete(store, id_, lambda read: not read.is_deleted, keeps_item=True)


def erase_schedule(store: Store, judged: ScheduleRecord) -> None:
    """Delete a schedule together with its id, unless it has been put anew since it was read."""
    _delete(store, judged.id, lambda read: read.is_deleted or read.put_at == judged.put_at, keeps_item=False)


def _delete(store: Store, id_: str, is_meant: Callable[[ScheduleRecord], bool], *, keeps_item: bool) -> bool:
    budget = store.budget()
    last_meant = None
    early_run = None
    while (read := store.schedules.get(id_)) and is_meant(read):
        last_meant = read
        early_run = _early_run_to_withdraw(store, read)
        spent_until = _spent_until(read, early_run)
        deleted = ScheduleRecord(id_, now_millis() + _DELETED_ITEM_STAYS, spent_until, is_deleted=True)
        writes = store.schedules.replace(read, deleted) if keeps_item else store.schedules.remove(read)
        if store.commit_if(*writes, *store.runs.withdraw(early_run)):
            break
        budget.wait("the schedule keeps changing")
    _discard_inputs(store, last_meant, early_run)
    return last_meant is not None


@contextmanager
def _confirming(store: Store, what: str) -> Iterator[None]:
    try:
        with deadline():
            store.calibrate()
            yield
    except StoreError as error:
        message = f"{what} was not confirmed. {error} It is safe to repeat the call."
        raise on_behalf_of(error, SignalError(message, code="publication_rejected")) from error


def _check_own_id(id_: str) -> None:
    check_label(id_, "Schedule id")
    if id_.startswith(RESERVED):
        raise ConfigError(
            f"Schedule id {quote(id_)} is refused: ids under {RESERVED!r} are for the schedules of cron=, which belong "
            "to the code. To change one of those, change its workflow and deploy.",
            code="invalid_name",
        )


def _accept_input(definition: Definition, given: Any) -> str | None:
    """Return the input as text to store, or None if each run is to be given its tick."""
    if definition.bundling:
        raise ConfigError(
            f"Workflow {definition.name!r} has a {definition.bundling.kind}=, so it can't have a schedule."
        )
    if given is None and definition.fits(to_datetime(0)):
        return None
    text, _ = definition.accept_input(given, keyed=False)
    return text


def _is_the_same(read: ScheduleRecord, wanted: ScheduleRecord) -> bool:
    compared = (
        "is_deleted",
        "problem",
        "workflow",
        "cron",
        "timezone",
        "input",
        "tags_text",
        "given_tags",
        "has_own_tags",
        "confinement",
    )
    return all(getattr(read, name) == getattr(wanted, name) for name in compared)


def _has_times(schedule: ScheduleRecord, cron: Cron) -> bool:
    return (schedule.cron, schedule.timezone) == (cron.expression, cron.timezone)


def _early_run_to_withdraw(store: Store, read: ScheduleRecord | None) -> RunRecord | None:
    """Return, with its input, the run that has been stored for a tick which is still to come by some host's clock."""
    if not (read and read.early_run and read.early_tick(after=now_millis() - LEASE_GRACE)):
        return None
    run = store.runs.get(read.early_run)
    if not (run and run.status == "waiting" and run.is_fresh):
        return None
    inputs = store.runs.input_records(run, must_exist=False)
    return copy_with(run, input=inputs[0].input) if inputs else run


def _spent_until(read: ScheduleRecord, withdrawn: RunRecord | None) -> int:
    return withdrawn.created_at - 1 if withdrawn else read.spent_until


def _with_ticks(
    schedule: ScheduleRecord, cron: Cron, read: ScheduleRecord | None, withdrawn: RunRecord | None
) -> ScheduleRecord:
    """Have the schedule go on from where the one that it replaces has got to. New times count only from now."""
    spent_until = _spent_until(read, withdrawn) if read else 0
    if not (read and _has_times(read, cron)):
        spent_until = max(spent_until, now_millis())
    return copy_with(
        schedule,
        spent_until=spent_until,
        due_at=cron.next_tick(spent_until),
        last_run=read.last_run if read else None,
        started_tick=read.started_tick if read else 0,
        early_run=read.early_run if read and not withdrawn else None,
    )


def _discard_inputs(store: Store, replaced: ScheduleRecord | None, withdrawn: RunRecord | None) -> None:
    """Remove the large inputs that nothing names any more."""
    if replaced:
        store.values.discard(replaced.input)
    if withdrawn and store.values.in_s3(withdrawn.input) and not store.runs.get(withdrawn.id):
        store.values.discard(withdrawn.input)
