"""The routes for runs. Values go out as they are stored, without the app's types."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from aws_lambda_powertools.event_handler import Response

from crux_cloud._app import Runs
from crux_cloud._codec import normalize, parse_input
from crux_cloud._errors import ConfigError, RunError, SignalError, quote
from crux_cloud._http import EXACT, READ
from crux_cloud._store import RunRecord, Store
from crux_cloud._types import OmittedField, Run
from crux_cloud._util import RESERVED
from crux_cloud._workflows import (
    Definition,
    RunFilter,
    check_repair_options,
    misfit_finder,
    page_of_runs,
    plan_repair,
    report_run,
    report_without_steps,
    require_run,
    retry_or_repair,
    start_run,
    status_of,
)

from ._confinement import check_may_cancel, check_may_retry, tags_given, without_other_tenants
from ._documents import document
from ._request import Request
from ._waiting import await_run, time_to_wait

PAGE = 50


def trigger(request: Request, name: str) -> Response[str]:
    request.caller.require("trigger", name)
    workflow = request.runtime.workflows.definitions.get(name)
    if workflow is None or name.startswith(RESERVED):
        raise RunError(f"There is no workflow {quote(name)}.", code="not_found")
    if wait := time_to_wait(request):
        request.caller.require(READ, name)
    given = _exact_input(request, workflow) if request.media_type == EXACT else request.json()
    run, is_new = start_run(
        request.runtime.bus,
        workflow,
        given,
        request.idempotency_key,
        request.query.get("delay"),
        tags_given(request),
        typed=False,
    )
    if not (is_new or request.caller.may(READ, name)):  # Guessing a key must not reveal what a run has done.
        run = _without_its_work(run)
    elif not run.finished_at:
        run = await_run(request, run.id, wait, partial(report_run, request.runtime.store, definition=None)) or run
    return document(request, 202 if is_new else 200, run, {"Location": f"/runs/{run.id}"})


def _without_its_work(run: Run) -> Run:
    hidden: dict[OmittedField, Any] = {"steps": [], "waiting_on": [], "output": None, "error": None, "progress": None}
    if run.tags:
        hidden["tags"] = {}
    return replace(run, omitted=tuple(hidden), **hidden)


def _exact_input(request: Request, workflow: Definition) -> Any:
    """Return the input with its Python types if the workflow takes those, and otherwise as plain JSON.

    A client doesn't know the workflow's schema, which may want the JSON form: text, say, for a UUID.
    """
    given = parse_input(request.body)
    return given if workflow.fits(given) else normalize(given)


def list_runs(request: Request) -> Response[str]:
    workflow = request.query.get("workflow")
    request.caller.require(READ, workflow)
    wanted = RunFilter.of(workflow, request.query.get("status"), tags_given(request))
    wanted = wanted._replace(confinement=request.caller.confinement)
    page, following = page_of_runs(request.runtime.workflows, wanted, request.query.get("before"), PAGE)
    runs = [
        {"id": run.id, "workflow": run.workflow, "status": status_of(run)}
        for run in page
        if request.caller.may(READ, run.workflow)
    ]
    return document(request, 200, {"runs": runs, "next": following})


def get_run(request: Request, id: str) -> Response[str]:
    kind_of_report = report_run if _flag(request, "steps", default=True) else report_without_steps
    report = partial(_report, request, kind_of_report)
    wait = time_to_wait(request)
    run = allowed_run(request, id, READ)
    awaited = None if run.ended else await_run(request, run.id, wait, report)
    return document(request, 200, awaited or report(run))


def cancel(request: Request, id: str) -> Response[str]:
    run = allowed_run(request, id, "runs")
    check_may_cancel(request, run)
    count = Runs(request.runtime.jobs).cancel(run.id)
    return _answer(request, require_run(request.runtime.bus, id), {"Crux-Cancelled": str(count)})


def retry(request: Request, id: str) -> Response[str]:
    run = allowed_run(request, id, "runs")
    check_may_retry(request, run)
    body = request.json()
    options = {} if body is None else body
    if not (isinstance(options, dict) and options.keys() <= {"from_step", "undo"}):
        raise SignalError('A retry takes no body, or {"from_step": NAME}, which may have "undo".', code="malformed")
    try:
        check_repair_options(options.get("from_step"), options.get("undo", False))
    except ConfigError as error:
        raise SignalError(str(error), code="malformed") from None
    store, find_misfit = request.runtime.store, misfit_finder(request.runtime.workflows)
    if not _flag(request, "dry_run", default=False):
        retry_or_repair(store, run, find_misfit, **options)
    elif options.get("from_step"):
        plan_repair(store, run, find_misfit, options["from_step"], undo=options.get("undo", False))
    else:
        raise SignalError("The query parameter 'dry_run' goes with a from_step.", code="malformed")
    return _answer(request, require_run(request.runtime.bus, id))


def _flag(request: Request, name: str, *, default: bool) -> bool:
    given = request.query.get(name)
    if given not in (None, "true", "false"):
        raise SignalError(f"The query parameter {name!r} must be true or false.", code="malformed")
    return default if given is None else given == "true"


def allowed_run(request: Request, run_id: str, grant: str) -> RunRecord:
    """Return the run, if it has the caller's tags and the caller has the grant for its workflow."""
    request.caller.require(grant)
    run = require_run(request.runtime.bus, run_id, request.caller.tags)
    request.caller.require(grant, run.workflow)
    return run


def _report(request: Request, kind_of_report: Callable[[Store, RunRecord, None], Run], run: RunRecord) -> Run:
    return without_other_tenants(request, run, kind_of_report(request.runtime.store, run, None))


def _answer(request: Request, run: RunRecord, headers: dict[str, str] | None = None) -> Response[str]:
    return document(request, 200, _report(request, report_run, run), headers)
