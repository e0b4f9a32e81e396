"""The built-in workflow that notifies the waiters which one transaction had no room for."""

from __future__ import annotations

import sys
from functools import partial
from itertools import count, islice
from typing import Any

from crux_cloud._codec import compact_json
from crux_cloud._errors import StepError
from crux_cloud._events import Bus, NewRun, Origin, Reconciler
from crux_cloud._store import EventRecord, RunRecord, Store
from crux_cloud._workflows import Definition, Step, Workflows, new_run

from .names import FAN_OUT

_PAGE = 500


def add_fan_out(workflows: Workflows) -> None:
    definition = _definition(workflows.bus)
    workflows.add(definition)
    workflows.bus.consumers.fan_out = partial(_new_fan_out, definition)


def _definition(bus: Bus) -> Definition:
    def reconcile_page(channel: str, after: list[str]) -> list[str]:
        """Reconcile a page of the channel's waiters. Return the next page's `after`, which is empty at the end."""
        waiters = list(islice(bus.store.channels.waiters(channel, after, page=_PAGE), _PAGE))
        Reconciler(bus.store).waiters(waiters)
        if len(waiters) < _PAGE:
            return []
        return [waiters[-1].run, waiters[-1].position]

    def fan_out(step: Step, target: dict[str, Any]) -> None:
        after: list[str] = []
        for page in count(1):
            try:
                after = step.run(f"page-{page}", reconcile_page, target["channel"], after)
            except StepError:  # Workers kept dying in the step.
                continue
            if not after:
                return

    # The run must survive any fault: nothing else would reconcile these waiters for a month.
    return Definition(FAN_OUT, fan_out, retries=sys.maxsize)


def _new_fan_out(definition: Definition, store: Store, event: EventRecord, channel: str) -> NewRun:
    run_id = RunRecord.derive_id(event.id, channel)
    target = compact_json({"channel": channel})
    return new_run(store, definition, Origin(event.id), id=run_id, input_text=target)
