"""`step.emit` and `step.send`: exactly once, because the event commits with the step's record."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from crux_cloud._codec import digest
from crux_cloud._errors import SignalError, TransitionError, WriteError
from crux_cloud._events import Bus, JointWrites, Writes
from crux_cloud._machines import Machine, Sending, send_along
from crux_cloud._store import RefusedError, StepRecord, Write, copy_with
from crux_cloud._types import Receipt, Transition
from crux_cloud._util import observe_id, time_of, to_datetime
from crux_cloud._workflows.journal import CallDigests, error_of, refused, save_step
from crux_cloud._workflows.replay import Begin, Branch, Plan, Save, StoreWork, precedent_of, reach, with_its_key
from crux_cloud._workflows.unwinding import EngineFault

Recorder = Callable[[str], list[Write]]
"""Makes the write that records the step, from the step's result."""


def plan_emit(branch: Branch, bus: Bus, name: str, event: str, payload: Any, writes: Writes) -> Plan[Receipt]:
    events = branch.store.events

    def commit(record: Recorder) -> str:
        joint = JointWrites(lambda receipt: record(events.write_receipt(receipt)))
        draft = bus.draft(event, payload, None, writes)
        return events.write_receipt(bus.commit(draft, branch.lease.body_origin, joint))

    def is_repeat_of(earlier: StepRecord) -> bool:
        if earlier.given_writes != given_writes:
            return False
        emitted = events.get(events.read_receipt(earlier.result or "").id)
        if emitted is None or emitted.gone:
            return earlier.given == digests.write()
        return emitted.name == event and digest(events.payload(emitted)) == digest(bus.draft(event, payload).payload)

    digests = CallDigests.of(event=event, payload=payload)
    given_writes = CallDigests.of(writes=writes).write() if writes else None
    result = yield from _once(branch, name, "emit", digests, commit, is_repeat_of, given_writes)
    receipt = events.read_receipt(result)
    observe_id(receipt.id)  # A run's events keep their order, even if its next worker's clock is behind.
    return receipt


def plan_send(branch: Branch, name: str, machine: Machine, sending: Sending) -> Plan[Transition]:
    def commit(record: Recorder) -> str:
        made = send_along(machine, sending, branch.lease.body_origin, lambda made: record(_write_transition(made)))
        return _write_transition(made)

    def is_repeat_of(earlier: StepRecord) -> bool:
        if earlier.given is None:  # Release 0.2 kept no digests.
            return read_transition(earlier.result or "").event == sending.event
        return earlier.given == digests.write()

    digests = CallDigests.of(machine=machine.name, id=sending.id, event=sending.event, data=sending.data)
    result = yield from _once(branch, name, "send", digests, commit, is_repeat_of)
    transition = read_transition(result)
    observe_id(transition.event_id)
    return transition


def _once(
    branch: Branch,
    name: str,
    method: str,
    digests: CallDigests,
    commit: Callable[[Recorder], str],
    is_repeat_of: Callable[[StepRecord], bool],
    given_writes: str | None = None,
) -> Plan[str]:
    """Have `commit` store its event together with the step's record, and return the recorded result.

    A step that was taken back, and would only store the same event again, gets its earlier result.
    """
    record = reach(branch, name, method, digests)

    def completed(result: str) -> StepRecord:
        return branch.in_order(record.revised(status="completed", result=result, attempts=record.attempts + 1))

    while not record.finished:
        yield Begin(has_effects=True)
        record = copy_with(with_its_key(branch, record), given=digests.write(), given_writes=given_writes)
        precedent = precedent_of(branch, record)
        try:
            if precedent and (yield StoreWork(partial(is_repeat_of, precedent))):
                record = yield Save(completed(precedent.result or ""))
                continue
            result = yield StoreWork(partial(commit, lambda result: [save_step(branch.store, completed(result))]))
        except RefusedError as refusal:
            save = next(iter(refusal.failed))  # The emit passes on no other refusal than the record's.
            record = branch.adopt(record, refusal.found(save, StepRecord))
        except (SignalError, WriteError, TransitionError) as error:
            aws_refused_the_engines_writes = error.code == "publication_rejected" and not given_writes
            if error.transient or aws_refused_the_engines_writes:
                raise EngineFault(error) from None
            record = yield Save(refused(record, error))
        else:
            record = branch.adopt(record, completed(result))
    if record.status == "failed":
        raise error_of(record)
    return record.result or ""


def _write_transition(transition: Transition) -> str:
    return json.dumps([transition.from_state, transition.to_state, transition.event, transition.event_id])


def read_transition(text: str) -> Transition:
    from_state, to_state, event, event_id, *_ = json.loads(text)
    return Transition(from_state, to_state, event, to_datetime(time_of(event_id)), event_id)
