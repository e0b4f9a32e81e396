"""A few CloudWatch metrics. Their one dimension is the stack, so their price doesn't grow with the data."""

from __future__ import annotations

from crux_cloud._observer import DueRunsChecked, RunEnded, RunStalled, ScheduleFailed, listen
from crux_cloud._util import VERIFY


def publish_metrics() -> None:
    listen(RunEnded, _run_ended)
    listen(RunStalled, _run_stalled)
    listen(DueRunsChecked, _due_runs_checked)
    listen(ScheduleFailed, _schedule_failed)


def _run_ended(ended: RunEnded) -> None:
    if ended.run.status == "failed" and not ended.run.workflow.startswith(VERIFY):
        _count("RunsFailed", 1)


def _run_stalled(_: RunStalled) -> None:
    _count("RunsStalled", 1)


def _due_runs_checked(checked: DueRunsChecked) -> None:
    _count("RunsOverdue", checked.overdue)


def _schedule_failed(_: ScheduleFailed) -> None:
    _count("SchedulesFailed", 1)


def _count(metric: str, value: int) -> None:
    """Publish a count unless it is zero, so that a healthy stack pays neither for the metric nor for the import."""
    if value:
        from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

        metrics = EphemeralMetrics(namespace="crux-cloud")
        metrics.add_metric(metric, MetricUnit.Count, value)
        metrics.flush_metrics()
