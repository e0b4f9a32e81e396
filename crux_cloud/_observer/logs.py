"""The engine's log. It has ids, and no payloads, results or keys."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from crux_cloud._user_code import as_raised, loggable
from crux_cloud._util import well_formed

from .happenings import (
    AttemptFailed,
    CallbackFailed,
    DueCheckFailed,
    RunEnded,
    RunPinned,
    RunStalled,
    RunTakenAway,
    RunTakenBack,
    RunUnpinned,
    RunUnreadable,
    ScheduleFailed,
    ScheduleUnreadable,
    SubscriberFailed,
    WorkerFaulted,
)

logger = logging.getLogger("crux_cloud")


def _run_ended(ended: RunEnded) -> None:
    run = ended.run
    reason = ended.reason
    context = {"run_id": run.id, "workflow": run.workflow, "event_id": run.event}
    if reason:
        context |= {"code": reason.code, "step": reason.step, "error": reason.cause_type}
    if reason and run.status == "failed":
        # Python prints a warning's message, and nothing else, where no log is set up.
        logger.warning("Run failed: %s %s (%s)", run.workflow, run.id, well_formed(reason.code), extra=context)
    else:
        logger.info("Run %s", run.status, extra=context)


def _run_stalled(stalled: RunStalled) -> None:
    logger.warning(
        "Run stalled: %s", stalled.reason, extra={"run_id": stalled.run.id, "workflow": stalled.run.workflow}
    )


def _run_pinned(pinned: RunPinned) -> None:
    run = pinned.run
    context = {"run_id": run.id, "workflow": run.workflow, "build": run.pinned_to}
    logger.info("Run pinned to build %s: %s %s", run.pinned_to, run.workflow, run.id, extra=context)


def _run_unpinned(unpinned: RunUnpinned) -> None:
    logger.info("Run unpinned", extra={"run_id": unpinned.run.id, "workflow": unpinned.run.workflow})


def _run_taken_back(taken: RunTakenBack) -> None:
    logger.info(
        "Run taken back", extra={"run_id": taken.run.id, "workflow": taken.run.workflow, "step": taken.repair.step}
    )


def _run_taken_away(taken: RunTakenAway) -> None:
    logger.info("The run was cancelled or taken over", extra={"run_id": taken.run.id})


def _run_unreadable(unreadable: RunUnreadable) -> None:
    logger.warning("A run can't be read by this version of crux-cloud", extra={"run_id": unreadable.run_id})


def _worker_faulted(faulted: WorkerFaulted) -> None:
    logger.warning("The run will be tried again: %s", faulted.error, extra={"run_id": faulted.run_id})


def _attempt_failed(failed: AttemptFailed) -> None:
    step = failed.step
    failure = failed.failure
    context = {"run_id": step.run, "step": step.name, "attempt": failure.attempts, "error": failure.cause_type}
    logger.info("An attempt failed", extra=context)


def _callback_failed(failed: CallbackFailed) -> None:
    raised = as_raised(failed.error)
    context = {"event_id": failed.event.id, "event_name": failed.event.name}
    logger.error("A callback failed", exc_info=(type(raised), raised, raised.__traceback__), extra=context)


def _subscriber_failed(failed: SubscriberFailed) -> None:
    context = {"subscriber": failed.subscriber, "event_id": failed.event_id, "attempt": failed.attempt}
    logger.warning("A subscriber failed", extra=context | loggable(failed.error))


def _due_check_failed(failed: DueCheckFailed) -> None:
    logger.warning("A run could not be swept: %s", failed.error, extra={"run_id": failed.run.id})


def _schedule_failed(failed: ScheduleFailed) -> None:
    schedule = failed.schedule
    context = {"schedule_id": schedule.id, "workflow": schedule.workflow, "code": schedule.problem}
    logger.warning("Schedule failed: %s %s (%s)", schedule.workflow, schedule.id, schedule.problem, extra=context)


def _schedule_unreadable(unreadable: ScheduleUnreadable) -> None:
    context = {"schedule_id": unreadable.schedule_id}
    logger.warning("A schedule can't be read by this version of crux-cloud", extra=context)


LOGGED: dict[type, Callable[[Any], None]] = {
    RunEnded: _run_ended,
    RunStalled: _run_stalled,
    RunPinned: _run_pinned,
    RunUnpinned: _run_unpinned,
    RunTakenBack: _run_taken_back,
    RunTakenAway: _run_taken_away,
    RunUnreadable: _run_unreadable,
    WorkerFaulted: _worker_faulted,
    AttemptFailed: _attempt_failed,
    CallbackFailed: _callback_failed,
    SubscriberFailed: _subscriber_failed,
    DueCheckFailed: _due_check_failed,
    ScheduleFailed: _schedule_failed,
    ScheduleUnreadable: _schedule_unreadable,
}
