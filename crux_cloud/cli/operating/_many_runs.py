"""Cancelling or retrying many runs, with an account that stays true wherever it is cut short."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Self

from crux_cloud._errors import CruxError
from crux_cloud.cli._exits import Exit, exit_for
from crux_cloud.cli.output import print_json, remark, say

if TYPE_CHECKING:
    from crux_cloud.operations import Json, Operator


def cancel_runs(operator: Operator, run_ids: Sequence[str], *, by_a_filter: bool, as_json: bool) -> Exit:
    """Cancel the runs, and return the exit code.

    All are told to begin no step before any is cancelled, so that none starts with a slot that another gives up.
    """
    newest_first = sorted(set(run_ids), reverse=True)  # If this is cut short, those in front keep their slots.
    with _RunAccount("cancelled", len(newest_first), as_json=as_json) as account:
        try:
            for number, run_id in enumerate(newest_first, 1):
                runs_to_come = len(newest_first) - number
                account.act(run_id, partial(operator.begin_cancel, id=run_id, runs_to_come=runs_to_come))
        finally:
            account.done.reverse()
            for run_id in account.done:
                operator.cancel(id=run_id)
    return Exit.OK if by_a_filter else account.exit  # It is no mistake that a selected run has ended meanwhile.


def retry_runs(operator: Operator, run_ids: Sequence[str], *, as_json: bool) -> Exit:
    """Retry the runs, and return the exit code.

    The oldest go first, so that a parent's retry takes its failed child along, which then counts as retried.
    """
    retries = {run["id"]: run["retries"] for run in operator.select(action="retry", ids=list(run_ids))["runs"]}
    oldest_first = sorted(set(run_ids))
    return act_on_runs(
        "retried", oldest_first, lambda id: operator.retry(id=id, retries=retries.get(id)), as_json=as_json
    )


def act_on_runs(verb: str, run_ids: Sequence[str], action: Callable[..., object], *, as_json: bool) -> Exit:
    """Call `action` with each run's `id` in turn, and return the exit code."""
    with _RunAccount(verb, len(run_ids), as_json=as_json) as account:
        for run_id in run_ids:
            account.act(run_id, partial(action, id=run_id))
    return account.exit


class _RunAccount:
    """Notes what became of each run, and reports it on leaving.

    A refusal stops no other run. An outage stops all, and what was done until then is still reported.
    """

    def __init__(self, verb: str, total: int, *, as_json: bool) -> None:
        self.done: list[str] = []
        self._refused: list[Json] = []
        self._exits: list[Exit] = []
        self._verb = verb
        self._total = total
        self._as_json = as_json

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, _error: object, _traceback: TracebackType | None) -> None:
        if self._as_json:
            print_json({self._verb: self.done, "refused": self._refused})
        elif self._total > 1:
            remark(f"{len(self.done):,} of {self._total:,} {self._verb}, {len(self._refused):,} refused.")

    @property
    def exit(self) -> Exit:
        return min(self._exits, default=Exit.OK)

    def act(self, run_id: str, action: Callable[[], object]) -> None:
        try:
            action()
        except CruxError as error:
            if exit_for(error) is Exit.UNAVAILABLE:
                raise
            self._exits.append(exit_for(error))
            self._refused.append({"id": run_id, "code": error.code, "detail": str(error)})
            remark(str(error))
        else:
            self.done.append(run_id)
            if not self._as_json:
                say(f"{self._verb.title()} {run_id}")
