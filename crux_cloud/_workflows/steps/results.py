"""What `step.run` and `step.invoke` share: noting what a step was given, and giving back its recorded result."""

from __future__ import annotations

from functools import partial
from typing import Any

from crux_cloud._codec import TypeSource, decode_result
from crux_cloud._errors import ConfigError, SignalError
from crux_cloud._store import StepRecord, copy_with
from crux_cloud._workflows.journal import CallDigests, Undo, error_of
from crux_cloud._workflows.replay import Branch, Plan, StoreWork


def with_its_call(branch: Branch, record: StepRecord, digests: CallDigests | None, undo: Undo | None) -> StepRecord:
    """Note in a record that is about to take effect what the present code gives the step and its undo."""
    return copy_with(
        record,
        given=digests.write(branch.lease.code.id) if digests else None,
        can_undo=undo is not None,
        given_to_undo=undo.write() if undo else None,
    )


def recorded_result(branch: Branch, record: StepRecord, declared: TypeSource) -> Plan[Any]:
    """Return a finished step's result, or raise its failure. Even the first replay goes on with what was stored."""
    if record.status == "failed":
        raise error_of(record)
    try:
        text = yield StoreWork(partial(branch.store.values.read, record.result or "null"))
        return decode_result(text, "Its recorded result", declared)
    except (SignalError, ConfigError) as error:
        branch.abort_for(error, record.name)
