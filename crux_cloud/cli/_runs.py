"""`crux runs`: find a run, see why it is where it is, and cancel or retry it."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from crux_cloud._errors import RunError, StoreError, quote
from crux_cloud._store import shown_key
from crux_cloud._types import LIVE, STATUSES
from crux_cloud._util import RESERVED

from .operating import (
    Call,
    Json,
    cancel_runs,
    connected,
    gather,
    json_option,
    json_value,
    limit_option,
    print_json,
    remark,
    retry_runs,
    run_table,
    say,
    show_run,
    tag_option,
    what_a_cancel_does,
)

_SEARCHED_FOR_A_KEY = 200
_OTHERS_NAMED = 10


@click.group()
def command() -> None:
    """List, show, start, cancel and retry runs."""


@command.command("list")
@click.option("--workflow", metavar="NAME")
@click.option("--status", type=click.Choice(STATUSES))
@tag_option("Only runs with this tag.")
@click.option("--before", metavar="RUN", help="Only older runs than this one.")
@limit_option
@json_option
@connected
def list_runs(
    call: Call,
    workflow: str | None,
    status: str | None,
    tags: Json | None,
    before: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """List runs, newest first."""
    page = gather(call, "runs", limit, before, workflow=workflow, status=status, tags=tags)
    if not page["runs"] and workflow is not None:
        _require_workflow(call, workflow)
    if as_json:
        print_json(page)
        return
    run_table(page["runs"], "There are no such runs." if workflow or status or tags or before else "There are no runs.")
    if page["next"]:
        remark(f"For older ones, add --before {page['next']}")


@command.command()
@click.argument("run")
@json_option
@connected
def show(call: Call, run: str, as_json: bool) -> None:
    """Show a run's steps, and why it waits or failed.

    RUN is its id or the end of that, its key=, or the id of the event that started it.
    """
    found = [each["id"] for each in call("find", text=run)["runs"]]
    if not found:
        raise RunError(f"No run has the id, key or starting event {quote(run)}.", code="not_found")
    if len(found) > 1 and run not in found:
        raise RunError(f"{quote(run)} leads to several runs. Name one: {', '.join(found)}", code="ambiguous")
    document = call("run", id=run if run in found else found[0], large_values=as_json)
    (print_json if as_json else show_run)(document)
    if document["key"] == shown_key(run.strip()):
        remark(_others_with_its_key(call, document))


def _others_with_its_key(call: Call, run: Json) -> str:
    """Say which of a key's runs was shown. No index finds the others, so the newest runs are looked through."""
    workflow = run["workflow"]
    page = gather(call, "runs", _SEARCHED_FOR_A_KEY, workflow=workflow)
    others = [each for each in page["runs"] if each["key"] == run["key"] and each["id"] != run["id"]]
    told = [f"This is the last run to hold the key {quote(run['key'])}."]
    if others:
        named = ", ".join(f"{each['id']} ({each['status']})" for each in others[:_OTHERS_NAMED])
        more = f", and {len(others) - _OTHERS_NAMED:,} more" if len(others) > _OTHERS_NAMED else ""
        told.append(f"To see another with that key, give its id: {named}{more}.")
    if page["next"]:
        told.append(f"For older ones: crux runs list --workflow {workflow} --before {page['next']}")
    return " ".join(told)


@command.command()
@click.argument("workflow")
@click.argument("input", required=False, callback=json_value)
@click.option("--key", help="An idempotency key, which makes a repeat harmless.")
@tag_option("Give the run this tag.")
@json_option
@connected
def start(call: Call, workflow: str, input: Any, key: str | None, tags: Json | None, as_json: bool) -> None:
    """Start a run of WORKFLOW. INPUT is JSON."""
    sources = None
    with suppress(StoreError):  # Starting a run needs no permission to read the table.
        sources = call("overview")["starts"].get(workflow, {}).get("on")
    if sources:
        event = sources[0]["source"]
        remark(f"{workflow} expects an event, and gets INPUT in its place. To give it one: crux emit {event} PAYLOAD")
    run = call("trigger", workflow=workflow, input=input, idempotency_key=key, tags=tags)
    print_json(run) if as_json else say(f"Started {run['id']}")


@command.command()
@click.argument("runs", nargs=-1)
@click.option("--workflow", metavar="NAME", help="Cancel every live run of this workflow.")
@click.option(
    "--status",
    type=click.Choice([*LIVE, "failed"]),
    help="Cancel every run that has this status. Of the failed ones, those that a bug has left with undos or children.",
)
@tag_option("Cancel every live run with this tag.")
@click.option("--yes", "-y", is_flag=True, help="Don't ask before cancelling by a filter.")
@json_option
@connected
def cancel(
    call: Call,
    runs: Sequence[str],
    workflow: str | None,
    status: str | None,
    tags: Json | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Cancel runs, by id or by a filter."""
    if bool(runs) == bool(workflow or status or tags):
        raise click.UsageError("Give either the ids of runs, or --workflow, --status or --tag.")
    by_a_filter = not runs
    if by_a_filter:
        selection = _selected(call, "cancel", workflow, status, tags)
        runs = [run["id"] for run in selection["runs"]]
        if selection["collecting"]:
            remark(f"Still collecting events: {selection['collecting']:,}. New runs will take those events over.")
        if runs and status == "failed":
            undos = [f"{name} ({count:,})" for name, count in selection["on_cancel"]["undos"].items()]
            remark(what_a_cancel_does(undos, selection["on_cancel"]["children"]))
        if runs and not yes:
            click.confirm(f"Cancel {len(runs):,} runs?", abort=True, err=True)
    sys.exit(cancel_runs(call, runs, by_a_filter=by_a_filter, as_json=as_json))


@command.command()
@click.argument("runs", nargs=-1)
@click.option("--workflow", metavar="NAME", help="Retry every failed run of this workflow, oldest first.")
@tag_option("Retry every failed run with this tag, oldest first.")
@click.option("--all", "everything", is_flag=True, help="Retry every failed run, oldest first.")
@json_option
@connected
def retry(
    call: Call, runs: Sequence[str], workflow: str | None, tags: Json | None, everything: bool, as_json: bool
) -> None:
    """Retry failed runs, from the step that failed."""
    if sum(map(bool, (runs, workflow or tags, everything))) != 1:
        raise click.UsageError("Give either the ids of runs, or --workflow or --tag, or --all.")
    runs = runs or [run["id"] for run in _selected(call, "retry", workflow, "failed", tags)["runs"]]
    sys.exit(retry_runs(call, runs, as_json=as_json))


def _selected(call: Call, action: str, workflow: str | None, status: str | None, tags: Json | None) -> Json:
    """All are listed before any is acted on, so one that starts or fails meanwhile is left alone."""
    selection = call("select", action=action, workflow=workflow, status=status, tags=tags)
    if not selection["runs"]:
        if workflow:
            _require_workflow(call, workflow)
        tagged = " with those tags" if tags else ""
        remark(f"{workflow or 'The stack'} has no {status or 'live'} runs{tagged} to {action}.")
    return selection


def _require_workflow(call: Call, workflow: str) -> None:
    """So that a mistyped name doesn't pass for a workflow without failures."""
    known = call("overview")["workflows"]
    if workflow not in known and not workflow.startswith(RESERVED):
        listed = f" There are: {', '.join(known)}." if known else ""
        raise RunError(f"There is no workflow {quote(workflow)}.{listed}", code="not_found")
