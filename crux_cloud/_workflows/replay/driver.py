"""The driver: it carries out a plan's commands, on the thread that asks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from crux_cloud._errors import CruxError
from crux_cloud._store import INLINE_BYTES, RefusedError, StepRecord, Write
from crux_cloud._util import side_by_side
from crux_cloud._workflows.journal import save_step
from crux_cloud._workflows.lease import commit_record, defer

from .attempts import make_attempt
from .branch import Branch
from .commands import Begin, Call, Command, Defer, Follow, Pause, Plan, Raised, Save, StoreValue, StoreWork
from .unknown_result import ResultIsUnknown, UnknownResult

T = TypeVar("T")

# Past this much, results go to S3 even if small, so that no journal outgrows a worker's memory.
_INLINE_PER_RUN = 16 * 1024 * 1024
_ALWAYS_INLINE = 1024


def drive(branch: Branch, plan: Plan[T | Raised]) -> T:
    """Carry out a whole plan, and return or raise its result."""
    with branch:
        _, result = run_commands(branch, plan)
    return cast(T, unwrap(result))


def run_commands(
    branch: Branch, plan: Plan[Any], command: Command | None = None, until: Callable[[Command], bool] | None = None
) -> tuple[Command | None, Any]:
    """Carry out a plan's commands, from `command` or else from its start.

    It returns None and the plan's result. If it meets a command for which `until` is true, it returns that and None.
    """
    try:
        if command is None:
            command = next(plan)
        while not (until and until(command)):
            try:
                answer = _run(branch, command)
            except (CruxError, RefusedError) as error:
                command = plan.throw(error)
            else:
                command = plan.send(answer)
    except StopIteration as end:
        return None, end.value
    except ResultIsUnknown:
        return None, UnknownResult()
    return command, None


def unwrap(result: Any) -> Any:
    """Return a plan's result, or raise the user's exception in it.

    Call this outside the branch's `with`, so that the exception can't pass for a fault of the engine's.
    """
    if isinstance(result, Raised):
        raise result.error
    return result


def _run(branch: Branch, command: Command) -> Any:
    match command:
        case StoreWork():
            return command.work()
        case Begin():
            return branch.begin(has_effects=command.has_effects, may_take=command.may_take)
        case Save():
            return save_now(branch, branch.in_order(command.record), command.along)
        case Defer():
            return defer(branch.lease, command.record, command.along)
        case StoreValue():
            is_full = branch.lease.journal.inline_bytes > _INLINE_PER_RUN
            most_inline = _ALWAYS_INLINE if is_full else INLINE_BYTES
            return branch.store.values.keep(command.text, branch.lease.run.id, most_inline)
        case Call():
            return make_attempt(branch, command)
        case Follow():
            at_once = 1 if branch.lease.runs_branches_one_by_one else command.limit
            return side_by_side(lambda follow: follow(), command.branches, at_once)
        case Pause():
            branch.suspend(command.record, until_woken=command.until_woken)


def save_now(branch: Branch, record: StepRecord, along: Sequence[Write] = ()) -> StepRecord:
    """Store a record, and return the one that counts: this one, or another worker's that was stored first."""
    store = branch.store
    write = save_step(store, record)
    try:
        commit_record(branch.lease, record, write, *along)
    except RefusedError as refusal:
        found = refusal.found(write, StepRecord)
        is_result_unused = found.result != record.result if found else record.streamed is not None
        if is_result_unused:  # First, since the lease may be lost, and an erasure may have come and gone meanwhile.
            store.values.discard(record.result)
        return branch.adopt(record, found)
    return branch.adopt(record, record)
