"""Checking a stack's health, by reading only."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from crux_cloud._errors import CruxError, StoreError
from crux_cloud._events import MAX_SHAPES
from crux_cloud._release import STACK_VERSION, WORKER_ALIAS
from crux_cloud._services import version_of_alias
from crux_cloud._store import WATCHDOG, RunRecord, Store
from crux_cloud._util import DAY, HOUR, MINUTE, now_millis
from crux_cloud.operations._results import HealthReport
from crux_cloud.operations._target import Target
from crux_cloud.operations._views import is_overdue_for_a_worker

from .checks import Check, check_functions_version, check_template_version
from .concurrency import TO_CHECK_CONCURRENCY, check_concurrency
from .dead_letters import count_dead_letters
from .schedules import check_schedules
from .shapes import list_shapes

_RUNS_EXAMINED = 10_000
_TO_READ = "dynamodb:GetItem, BatchGetItem and Query on the table and its indexes"
_LONGEST_PIN = DAY
_TO_CHECK_THE_BUILD = "lambda:GetFunctionConfiguration on the worker and its versions"
_TO_COUNT_DEAD_LETTERS = "sqs:GetQueueAttributes on the dead-letter queues, and s3:ListBucket on the failure bucket"


class _CheckGroup(NamedTuple):
    """Checks that are made from the same requests, so that an error costs only these."""

    names: tuple[str, ...]
    make: Callable[[], list[Check]]
    permissions: str = _TO_READ
    """What the requests need. Every operator must be allowed to read the table, and the rest is optional."""


def examine_stack(target: Target, store: Store) -> HealthReport:
    """Make every check that can be made. One that can't has an `ok` of None.

    The report's `ok` is then None too, unless only a permission is lacking that an operator needn't have.
    """
    checks = [check_template_version(target)]
    is_complete = True
    for group in _check_groups(target, store):
        try:
            checks += group.make()
        except CruxError as error:
            checks += [_not_checked(name, error, group.permissions) for name in group.names]
            lacks_an_optional_permission = _is_refusal(error) and group.permissions != _TO_READ
            if not lacks_an_optional_permission:
                is_complete = False
    try:
        shapes = list_shapes(store)
    except CruxError as error:
        shapes = []
        checks.append(_not_checked("shapes", error, _TO_READ))
        is_complete = False
    return {
        "ok": _verdict(checks, is_complete=is_complete),
        "checks": [{"name": check.name, "ok": check.ok, "detail": check.detail} for check in checks],
        "shapes": shapes,
        "max_shapes": MAX_SHAPES,
    }


def _check_groups(target: Target, store: Store) -> Iterator[_CheckGroup]:
    yield _CheckGroup(("functions",), lambda: [check_functions_version(target)])
    of_runs = ("format", "sweeper", "overdue", "stalled", "pinned")
    yield _CheckGroup(of_runs, lambda: [*_check_runs(store), *check_schedules(target, store)])
    if target.outputs.get("StackVersion") == STACK_VERSION:  # Another template may lack the outputs for these.
        if target.skip is None:  # A local stack has no quota, and its build is always the latest.
            yield _CheckGroup(("concurrency",), lambda: [check_concurrency(target)], TO_CHECK_CONCURRENCY)
            yield _CheckGroup(("build",), lambda: [_check_build(target)], _TO_CHECK_THE_BUILD)
        yield _CheckGroup(("dead letters",), lambda: [_check_dead_letters(target)], _TO_COUNT_DEAD_LETTERS)


def _verdict(checks: list[Check], *, is_complete: bool) -> bool | None:
    if any(check.ok is False for check in checks):
        return False
    return True if is_complete else None


def _is_refusal(error: CruxError) -> bool:
    return error.code == StoreError.code and not error.transient


def _not_checked(name: str, error: CruxError, permissions: str) -> Check:
    remedy = f" It needs {permissions}." if _is_refusal(error) else ""
    return Check(name, None, f"Not checked.{remedy} {error}")


def _check_runs(store: Store) -> list[Check]:
    now = now_millis()
    readable, unreadable_ids = store.runs.get_readable(islice(store.indexes.due_runs(), _RUNS_EXAMINED))
    runs = [run for run in readable if run.due_at is not None and run.due_at <= now + 6 * HOUR]
    stalled = [run for run in runs if run.stalls]
    stall_reason = stalled[0].stall_reason if stalled else ""
    return [
        _expect_no_runs(
            "format",
            unreadable_ids,
            if_none="Every due run can be read.",
            if_some="are of a newer format, or damaged, and stand still. Deploy the newer crux-cloud again",
        ),
        _expect_no_runs(
            "sweeper",
            [run.id for run in runs if _should_have_been_swept(run, now)],
            if_none="The sweeper is up to date.",
            if_some="should have been swept. See its log",
        ),
        _expect_no_runs(
            "overdue",
            [run.id for run in runs if is_overdue_for_a_worker(run, now)],
            if_none="No run is overdue.",
            if_some="should have moved by now. See the relay's and the worker's logs",
        ),
        _expect_no_runs(
            "stalled",
            [run.id for run in stalled],
            if_none="No run is stalled.",
            if_some=f"keep being tried without progress ({stall_reason})",
        ),
        _check_pinned([run for run in readable if run.live and run.pinned_to], now),
    ]


def _check_pinned(pinned: list[RunRecord], now: int) -> Check:
    for_long = [run for run in pinned if (run.pinned_at or now) <= now - _LONGEST_PIN]
    for_now = f"Pinned runs: {len(pinned):,}, none for a day yet." if pinned else "No run is pinned."
    remedy = "have been pinned to earlier builds for over a day, so fixes don't reach them. See `crux builds`"
    return _expect_no_runs("pinned", [run.id for run in for_long], if_none=for_now, if_some=remedy)


def _check_build(target: Target) -> Check:
    """A deploy that changes only a secret parameter, with no `crux build` before it, publishes no version."""
    function = target.output("WorkerFunctionName")
    deployed = version_of_alias(function, WORKER_ALIAS)
    latest = version_of_alias(function, "$LATEST")
    if stale := ", ".join(name for name, value in latest.settings.items() if value != deployed.settings[name]):
        detail = f"Runs go to build {deployed.number}, which lacks a change of {stale}. Run `crux build`, and deploy."
        return Check("build", False, detail)
    return Check("build", True, f"Runs go to build {deployed.number}.")


def _should_have_been_swept(run: RunRecord, now: int) -> bool:
    # A timer's entry stays for as long as its message waits for a worker, until the sweeper comes by again.
    allowed_delay = 2 * WATCHDOG if run.is_due_for_its_timer else 5 * MINUTE
    return (run.due_at or now) < now - allowed_delay


def _expect_no_runs(name: str, run_ids: list[str], *, if_none: str, if_some: str) -> Check:
    if run_ids:
        return Check(name, False, f"{len(run_ids):,} runs, such as {run_ids[0]}, {if_some}.")
    return Check(name, True, if_none)


def _check_dead_letters(target: Target) -> Check:
    counts = [f"{count} of {kind}" for kind, count in count_dead_letters(target).items() if count]
    if counts:
        return Check("dead letters", False, f"There are {', '.join(counts)}. See `crux dead-letters list`.")
    return Check("dead letters", True, "There are none.")
