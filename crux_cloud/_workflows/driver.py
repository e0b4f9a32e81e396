"""Meeting a primitive's needs on the thread that asked, for a plain workflow's `Step`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from crux_cloud._errors import CruxError
from crux_cloud._events import acting_as
from crux_cloud._store import INLINE_BYTES, RefusedError, StepRecord, Write
from crux_cloud._user_code import call_step, decisive
from crux_cloud._util import in_parallel

from .branch import Branch, Raised, Returned
from .journal import save_step
from .needs import Attempt, Begin, Follow, Keep, Need, Pause, Plan, Save, StoreWork
from .unwinding import EngineFault, Unwind

T = TypeVar("T")

# Past this much, results go to S3 even if small, so that no journal outgrows a worker's memory.
_INLINE_PER_RUN = 16 * 1024 * 1024
_ALWAYS_INLINE = 1024


def drive(branch: Branch, plan: Plan[T]) -> T:
    with branch:
        try:
            need = next(plan)
            while True:
                try:
                    answer = _meet(branch, need)
                except (CruxError, RefusedError) as error:
                    need = plan.throw(error)
                else:
                    need = plan.send(answer)
        except StopIteration as end:
            result: T = end.value
            return result


def _meet(branch: Branch, need: Need) -> Any:
    match need:
        case StoreWork(work):
            return work()
        case Begin(has_effects):
            return branch.begin(has_effects=has_effects)
        case Save(record, along):
            return _save(branch, record, along)
        case Keep(text):
            is_full = branch.lease.journal.inline_bytes > _INLINE_PER_RUN
            return branch.store.values.keep(text, _ALWAYS_INLINE if is_full else INLINE_BYTES)
        case Attempt(fn, args):
            return _attempt(branch, fn, args)
        case Follow(branches, limit):
            return in_parallel(_follow, branches, limit)
        case Pause(record, until_woken):
            branch.suspend(record, until_woken=until_woken)


def _save(branch: Branch, record: StepRecord, along: Sequence[Write]) -> StepRecord:
    store = branch.store
    write = save_step(store, record)
    try:
        store.table.commit(write, *along)
    except RefusedError as refusal:
        stored = branch.adopt(record, refusal.found(write, StepRecord))
        if stored.result != record.result:
            store.values.discard(record.result)
        return stored
    return branch.adopt(record, record)


def _attempt(branch: Branch, fn: Callable[..., Any], args: Sequence[Any]) -> Returned | Raised:
    try:
        with acting_as(branch.lease.origin):
            return Returned(call_step(fn, *args))
    except Exception as error:
        if branch.store.is_outage(cause := decisive(error)):
            raise EngineFault(cause) from None
        return Raised(error)


def _follow(branch_and_body: tuple[Branch, Callable[[Branch], Any]]) -> Returned | Raised | Unwind:
    branch, body = branch_and_body
    return branch.follow(partial(body, branch))
