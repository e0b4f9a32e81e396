"""A run's `limit=`, its key's queue and a pause: taking the slots that it needs before its body starts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from crux_cloud._limits import Place, Taker, Turn, lines_of
from crux_cloud._observer import RunHeld, tell
from crux_cloud._store import Line, LineKind, RunRecord
from crux_cloud._user_code import call_user
from crux_cloud._util import RESERVED
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.keys import ancestors
from crux_cloud._workflows.lease import Lease
from crux_cloud._workflows.starting import age_in_line
from crux_cloud._workflows.unwinding import faults_as_the_engines


class Hold(NamedTuple):
    until: int | None
    """Otherwise until something wakes it."""


def take_turn(lease: Lease, definition: Definition, read_input: Callable[[], Any]) -> Hold | None:
    """None if the body may start now, or has started before."""
    run = lease.run
    if has_started(run, lease.journal.has_steps_of_the_body):
        return None
    with faults_as_the_engines(lease.store):
        lines = lines_of(
            definition.limits, lambda key: call_user("A limit's key", key, definition.typed_input(read_input(), key))
        )
        may_be_paused = not (lease.journal.has_steps_of_the_body or run.first or run.workflow.startswith(RESERVED))
        if may_be_paused and lease.is_paused():
            lines.insert(0, Line.of(LineKind.PAUSE, definition.name))
        if not (lines or run.turn):
            return None
        taker = acquirer_for(lease)
        if run.retries or run.deaths:  # It has steps from before, or a frozen worker may yet record one.
            taker.turn = taker.turn._replace(has_started=False)
        held = taker.enter(lines, leaving_alone=[LineKind.KEY])
        if held is None:
            taker.save()
            held = taker.pace()
        if held:
            taker.save()
            tell(RunHeld(lease.run, taker.turn.waits_at))
            return Hold(held.until)
    if taker.turn.has_started is False:  # A request now would make its start late.
        lease.note_later(turn=taker.turn._replace(has_started=True).write())
    return None


def has_started(run: RunRecord, has_steps: bool) -> bool:
    turn = Turn.read(run.turn) if run.turn else None
    if turn and turn.has_started is not None and turn.retries == run.retries:
        return turn.has_started
    return has_steps and not run.retries


def acquirer_for(lease: Lease) -> Taker:
    run = lease.run
    turn = Turn.read(run.turn) if run.turn else Turn(age_in_line(run, run.collected or run.id), retries=run.retries)
    taker = Taker(
        lease.store,
        lease.limits,
        turn,
        (run.id, ""),
        lambda noted: lease.note(turn=noted.write()),
        lambda: places_above(lease),
    )
    if turn.retries != run.retries:  # It was retried before its end had given these back.
        taker.give_up(turn.places)
        taker.turn = Turn(turn.age, retries=run.retries)
    return taker


def places_above(lease: Lease) -> list[Place]:
    """Those of the run's live ancestors, the nearest first."""
    if lease.places_above is None:
        live = (run for run in ancestors(lease.store, lease.run) if run.live)
        lease.places_above = [place for run in live for place in Turn.places_in(run.turn)]
    return lease.places_above
