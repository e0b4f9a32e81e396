"""The built-in workflow by which a change to a limit, by a deploy or an override, takes effect on the runs that wait.

A run's input is a *change*: the `kind` and `name` of the wait queues to go through, whether it `wakes_all` their
tickets or only grants the free slots, and the cursor to start `after`. It may name the one `queue` to go through, a
`delay` before it begins, and the changes that are `then` to follow.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import partial
from itertools import islice
from typing import Any

from crux_cloud._codec import compact_json
from crux_cloud._events import Origin, refuse_in_body
from crux_cloud._limits import Limits, grant_free_slots, read_queue, remove_override, store_override
from crux_cloud._store import Override, QueueKind, Store, Ticket, WaitQueue, Write
from crux_cloud._util import in_parallel
from crux_cloud._workflows import Definition, Step, Workflows, new_run

from .names import LIMIT_CHANGE

_QUEUES_A_STEP = 50
_TICKETS_A_STEP = 500
_STEPS_A_RUN = 500
_SECONDS_FOR_THE_INDEX = 20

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
            if after is not None:
                continue
            if not change.get("then"):
                return
            change = _first_of(change["then"])
            after = change["after"]
            if "delay" in change:
                step.sleep("delay", change["delay"])
        step.continue_as_new(change | {"after": after})

    workflows.add(Definition(LIMIT_CHANGE, body, retries=sys.maxsize))
    limits.writer = OverrideChanges(workflows)


def _first_of(changes: list[dict[str, Any]]) -> dict[str, Any]:
    first, *rest = changes
    return first | {"then": rest}


def _change(kind: str, name: str, *, wakes_all: bool = False, **more: Any) -> dict[str, Any]:
    return {"kind": kind, "name": name, "wakes_all": wakes_all, "after": ["", ""], **more}


def _run_for(workflows: Workflows, change: dict[str, Any]) -> list[Write]:
    definition = workflows.definitions[LIMIT_CHANGE]
    return list(new_run(workflows.bus.store, definition, Origin(), input_text=compact_json(change)).writes)


class OverrideChanges:
    """Stores and removes overrides, each time with a run that applies the change. The run isn't told the key."""

    def __init__(self, workflows: Workflows) -> None:
        self._workflows = workflows

    def __deepcopy__(self, _memo: object) -> OverrideChanges:
        return self  # A copy of a limit is still that app's.

    def store(self, override: Override) -> Override:
        refuse_in_body("Setting a limit", "a step")
        return store_override(self._workflows.bus.store, override, partial(self._waking, override))

    def remove(self, override: Override) -> bool:
        refuse_in_body("Resetting a limit", "a step")
        return remove_override(self._workflows.bus.store, override, partial(self._waking, override))

    def _waking(self, override: Override) -> list[Write]:
        name = override.limit
        if override.key == "":
            slots, rate = _change(QueueKind.SLOTS, name), _change(QueueKind.RATE, name)
            # The index that lists the queues may lack the newest, so they are gone through twice.
            changes = [slots, rate, slots | {"delay": _SECONDS_FOR_THE_INDEX}, rate]
        else:
            changes = [_change(queue.kind, name, queue=queue.id) for queue in override.queues]
        return _run_for(self._workflows, _first_of(changes))


def _apply_to_a_page(store: Store, limits: Limits, change: dict[str, Any], after: Cursor) -> Cursor | None:
    """Apply the change to a page of its wait queues. Return the cursor of the next page, or None at the end."""

    def wake(ticket: Ticket) -> None:
        store.commit_if(store.runs.wake(ticket.run, [ticket.position]))

    def fill(queue: WaitQueue) -> None:
        read = read_queue(store, limits, queue)
        granted_by_others = grant_free_slots(store, limits, read)
        if queue.kind == QueueKind.RATE:  # Its holders sleep until a time that the old rate gave.
            in_parallel(wake, [*read.holders.values(), *granted_by_others])

    last_queue, last_ticket = after
    queues = _queues_after(store, change, last_queue)
    in_parallel(fill, queues)
    for queue in queues if change["wakes_all"] else ():
        waiting = list(islice(store.wait_queues.waiting(queue, last_ticket), _TICKETS_A_STEP))
        in_parallel(wake, waiting)
        if len(waiting) == _TICKETS_A_STEP:
            return [last_queue, waiting[-1].order]
        last_queue = queue.id
        last_ticket = ""
    return [queues[-1].id, ""] if len(queues) == _QUEUES_A_STEP else None


def _queues_after(store: Store, change: dict[str, Any], after: str) -> list[WaitQueue]:
    if "queue" in change:
        return [WaitQueue(change["queue"], change["kind"], change["name"], key="")]
    headers = store.wait_queues.listed(change["kind"], change["name"], after)
    return [header.queue for header in islice(headers, _QUEUES_A_STEP)]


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
            store.commit_if(*_run_for(workflows, _change(kind, name, wakes_all=wakes_all)))


def _may_no_longer_apply(kind: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    """Return whether the limit has been lifted, or has lost a user.

    Then each run that waits must see for itself whether it still has to. Otherwise waking the oldest is enough.
    """
    setting = "concurrency" if kind == QueueKind.SLOTS else "rate"
    is_lifted = not new.get(setting)
    return is_lifted or not set(old["users"]) <= set(new["users"])
