"""The built-in workflow by which a deploy that has changed a limit takes effect on what is held back."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from itertools import islice
from typing import Any

from crux_cloud._codec import compact_json
from crux_cloud._events import Origin
from crux_cloud._limits import grant_free_slots, read_queue
from crux_cloud._store import QueueKind
from crux_cloud._util import in_parallel
from crux_cloud._workflows import Definition, Step, Workflows, new_run

NAME = "crux.limit-change"
_QUEUES_A_STEP = 50
_TICKETS_A_STEP = 500
_STEPS_A_RUN = 500

Cursor = list[str]
"""The id of the last line that is done, and the last ticket that was woken in the one after it."""


def add_limit_change(workflows: Workflows) -> None:
    bus, limits = workflows.bus, workflows.limits

    def go_on(change: dict[str, Any], after: Cursor) -> Cursor | None:
        store, (done, woken) = bus.store, after
        headers = list(islice(store.wait_queues.listed(change["kind"], change["name"], done), _QUEUES_A_STEP))
        for header in headers:
            look = read_queue(store, limits, header.queue)
            grant_free_slots(store, limits, look)
            # A rate's holders sleep until a time that the old rate gave.
            tickets = list(look.holders.values()) if change["kind"] == QueueKind.RATE and not woken else []
            waiting = list(
                islice(store.wait_queues.waiting(header.queue, woken), _TICKETS_A_STEP * change["wakes_all"])
            )
            in_parallel(
                lambda ticket: store.commit_if(store.runs.wake(ticket.run, [ticket.position])), tickets + waiting
            )
            if len(waiting) == _TICKETS_A_STEP:
                return [done, waiting[-1].order]
            done, woken = header.id, ""
        return [done, ""] if len(headers) == _QUEUES_A_STEP else None

    def body(step: Step, change: dict[str, Any]) -> None:
        after = change["after"]
        for _ in range(_STEPS_A_RUN):
            if (after := step.run("page", go_on, change, after)) is None:
                return
        step.continue_as_new(change | {"after": after})

    workflows.add(Definition(NAME, body, retries=sys.maxsize))


def start_limit_changes(workflows: Workflows, old: Mapping[str, Any]) -> None:
    """Start a run for each limit that differs from `old`, which is what the last deploy's manifest says of them."""
    store, definition, new = workflows.bus.store, workflows.definitions[NAME], workflows.limits.manifest()
    for kind, name in store.wait_queues.names() if old != new else ():
        if kind in (QueueKind.SLOTS, QueueKind.RATE) and name in old and old[name] != new.get(name):
            # Then each that waits must see for itself whether it still has to. Otherwise the oldest are enough.
            setting = "concurrency" if kind == QueueKind.SLOTS else "rate"
            is_unlimited = not new.get(name, {}).get(setting)
            wakes_all = is_unlimited or not set(old[name]["users"]) <= set(new[name]["users"])
            change = {"kind": kind, "name": name, "wakes_all": wakes_all, "after": ["", ""]}
            store.commit_if(*new_run(store, definition, Origin(), input_text=compact_json(change)).writes)
