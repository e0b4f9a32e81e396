"""`crux events`: what was emitted, and what came of it."""

from __future__ import annotations

import json
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import click

from crux_cloud._errors import ConfigError
from crux_cloud._util import is_id, to_millis
from crux_cloud.cli.operating import (
    COUNT,
    carry_out,
    connected,
    follow_events,
    gather_events,
    job_options,
    json_option,
    limit_option,
    match_option,
    resume_job,
    span_options,
    stamp_of,
)
from crux_cloud.cli.output import (
    brief,
    cause_in_words,
    facts,
    heading,
    moment,
    print_json,
    remark,
    run_table,
    say,
    table,
)

if TYPE_CHECKING:
    from crux_cloud.operations import Json, Operator, RunRow


@click.group()
def command() -> None:
    """List, show, follow and replay events."""


@command.command("list")
@click.argument("pattern", default="**")
@click.option("--before", metavar="EVENT", help="Only older events than this one.")
@span_options
@match_option
@limit_option
@json_option
@connected
def list_events(
    operator: Operator,
    pattern: str,
    before: str | None,
    since: str | None,
    until: str | None,
    match: Json | None,
    limit: int,
    as_json: bool,
) -> None:
    """List events, newest first. PATTERN is a name, or such as 'order.*'."""
    if before is not None and not is_id(before):
        raise click.BadParameter("give an event's id.", param_hint="--before")
    if until_stamp := stamp_of(operator, until, "--until"):
        before = min(before, until_stamp) if before else until_stamp
    after = stamp_of(operator, since, "--since")
    events, next_before = gather_events(operator, limit, pattern=pattern, before=before, after=after, match=match)
    if as_json:
        print_json({"events": events, "next": next_before})
        return
    rows = ([each["id"], moment(each["emitted_at"]), each["name"], each["preview"]] for each in events)
    table(["EVENT", "EMITTED", "NAME", "PAYLOAD"], rows, f"No event matches {pattern}.")
    if next_before:
        remark(f"For older ones, add --before {next_before}")


@command.command()
@click.argument("event_id", metavar="EVENT")
@json_option
@connected
def show(operator: Operator, event_id: str, as_json: bool) -> None:
    """Show an event, its cause, and the runs that it started and woke."""
    event = operator.event(id=event_id)
    if as_json:
        print_json(event)
        return
    say(f"Event {event['id']}: {event['name']}", bold=True)
    facts({"Emitted": moment(event["emitted_at"]), "Cause": cause_in_words(event["cause"])})
    heading("Payload")
    for line in json.dumps(event["payload"], indent=2, ensure_ascii=False).split("\n"):
        say(line)
    for failure in event["failed_subscribers"]:
        heading(failure["error"]["message"])
    for bundle in event["joined"]:
        fate = ", where a newer event took its place" if bundle["superseded"] else ""
        heading(f"Collected for {bundle['workflow']}{fate}")
        run_table([bundle["run"]] if bundle["run"] else [])
    if event["started"] or not event["joined"]:
        _show_runs("started", event["started"])
    _show_runs("woke", event["woke"])
    if event["deferred"]:
        say(f"Up to {event['deferred']:,} more were woken just after it was stored.")


def _show_runs(verb: str, runs: list[RunRow]) -> None:
    heading(verb.title() if runs else f"It {verb} no run.")
    run_table(runs)


@command.command()
@click.argument("pattern", default="**")
@click.option("--since", metavar="DURATION", help="Begin this long ago, such as 10m.")
@click.option("--limit", type=COUNT, metavar="N", help="Stop after this many.")
@json_option
@connected
def tail(operator: Operator, pattern: str, since: str | None, limit: int | None, as_json: bool) -> None:
    """Print each new event once, as it is stored."""
    try:
        millis = 0 if since is None else to_millis(since)
    except ConfigError as error:
        raise click.BadParameter(str(error), param_hint="--since") from None
    for event in islice(follow_events(operator, pattern, millis), limit):
        if as_json:
            print_json(event)
        else:
            say(f"{event['id']}  {moment(event['emitted_at'])}  {event['name']}  {brief(event['payload'])}")


@command.command()
@click.argument("name", required=False)
@click.option("--to", metavar="CONSUMER", help="The workflow or subscriber that gets them.")
@span_options
@match_option
@job_options
@connected
def replay(
    operator: Operator,
    name: str | None,
    to: str | None,
    since: str | None,
    until: str | None,
    match: Json | None,
    resume: str | None,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Give the stored events of NAME to one workflow or subscriber again."""
    if resume:
        counts = resume_job(operator, resume, "crux.replay", _described, as_json=as_json)
    elif name and to and since:
        after = stamp_of(operator, since, "--since")
        # It always has an end, so that it replays no more than it has shown. "g" sorts after every id of a millisecond.
        before = stamp_of(operator, until, "--until") or f"{stamp_of(operator, '0s', '--until')}g"
        start = partial(operator.replay, name=name, to=to, match=match, after=after or "", before=before)
        counts = carry_out(operator, start, _described, yes=yes, dry_run=dry_run, as_json=as_json)
    else:
        raise click.UsageError("Give NAME, --to and --since.")
    if counts.get("failed"):
        raise click.ClickException(f"The subscriber failed on some. See, and retry: {' '.join(counts['failed_runs'])}")


def _described(counts: Json) -> str:
    return f"events: {counts['replayed']:,}" + (f", failed: {counts['failed']:,}" if counts["failed"] else "")
