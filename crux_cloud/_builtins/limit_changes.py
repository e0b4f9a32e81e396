"""The built-in workflow by which a deploy that has changed a limit takes effect on the runs that wait for the limit.

A run's input is a *change*: the `kind` and `name` of the wait queues to go through, whether it `wakes_all` their
tickets or only grants the free slots, and the cursor to start `after`.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from itertools import islice
from typing import Any

from crux_cloud._codec import compact_json
from crux_cloud._events import Origin
from crux_cloud._limits import Limits, grant_free_slots, read_queue
from crux_cloud._store import QueueKind, Store, Ticket
from crux_cloud._util import in_parallel
from crux_cloud._workflows import Definition, Step, Workflows, new_run

from .names import LIMIT_CHANGE

_QUEUES_A_STEP = 50
_TICKETS_A_STEP = 500
_STEPS_A_RUN = 500

Cursor = list[str]
"""The id of the last wait queue that is done, and the order of the last ticket that was woken in the next queue."""


def add_limit_change(workflows: Workflows) -> None:
    bus = workflows.bus
    limits = workflows.limits

    def page(change: dict[str, Any], after: Cursor) -> Cursor | None:
        return _apply_to_a_page(bus.store, limits, change, after)

    def body(step: Step, change: dict[str, Any]) -> None:
        after = change["after"]
        for _ in range(_STEPS_A_RUN):
            after = step.run("page", page, change, after)
            if after is None:
                return
        step.continue_as_new(change | {"after": after})

    workflows.add(Definition(LIMIT_CHANGE, body, retries=sys.maxsize))


def _apply_to_a_page(store: Store, limits: Limits, change: dict[str, Any], after: Cursor) -> Cursor | None:
    """Apply the change to a page of its wait queues. Return the cursor of the next page, or None at the end."""

    def wake(ticket: Ticket) -> None:
        store.commit_if(store.runs.wake(ticket.run, [ticket.position]))

    last_queue, last_ticket = after
    most_woken = _TICKETS_A_STEP if change["wakes_all"] else 0
    headers = list(islice(store.wait_queues.listed(change["kind"], change["name"], last_queue), _QUEUES_A_STEP))
    for header in headers:
        state = read_queue(store, limits, header.queue)
        grant_free_slots(store, limits, state)
        # A rate's holders sleep until a time that the old rate gave.
        wakes_holders = change["kind"] == QueueKind.RATE and not last_ticket
        holders = list(state.holders.values()) if wakes_holders else []
        waiting = list(islice(store.wait_queues.waiting(header.queue, last_ticket), most_woken))
        in_parallel(wake, holders + waiting)
        if len(waiting) == _TICKETS_A_STEP:
            return [last_queue, waiting[-1].order]
        last_queue = header.id
        last_ticket = ""
    return [last_queue, ""] if len(headers) == _QUEUES_A_STEP else None


def start_limit_changes(workflows: Workflows, old: Mapping[str, Any]) -> None:
    """Start a run for each limit that differs from `old`, which is what the last deploy's manifest says of them."""
    store = workflows.bus.store
    new = workflows.limits.manifest()
    if old == new:
        return
    for kind, name in store.wait_queues.names():
        is_of_a_limit = kind in (QueueKind.SLOTS, QueueKind.RATE)
        has_changed = name in old and old[name] != new.get(name)
        if is_of_a_limit and has_changed:
            wakes_all = _may_no_longer_apply(kind, old[name], new.get(name, {}))
            change = {"kind": kind, "name": name, "wakes_all": wakes_all, "after": ["", ""]}
            run = new_run(store, workflows.definitions[LIMIT_CHANGE], Origin(), input_text=compact_json(change))
            store.commit_if(*run.writes)


def _may_no_longer_apply(kind: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    """Return whether the limit has been lifted, or has lost a user.

    Then each run that waits must see for itself whether it still has to. Otherwise waking the oldest is enough.
    """
    setting = "concurrency" if kind == QueueKind.SLOTS else "rate"
    is_lifted = not new.get(setting)
    return is_lifted or not set(old["users"]) <= set(new["users"])
