"""`crux limits`: who holds each limit's slots, what is held back, overriding a limit, and pausing a workflow."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

import click

from crux_cloud.cli.operating import connected, json_option, limit_option
from crux_cloud.cli.output import heading, moment, print_json, remark, say, table

if TYPE_CHECKING:
    from crux_cloud.operations import LimitOverride, Operator, WaitQueueSummary


_KINDS = {"slots": "concurrency", "key": "queue"}
_HOLDERS_NAMED = 3


class _ListsByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        names_a_command = bool(args) and args[0] in (*self.commands, "--help")
        return super().parse_args(ctx, args if names_a_command else ["list", *args])


@click.group(cls=_ListsByDefault)
def command() -> None:
    """Show limits, queues and open batches, override a limit, or pause a workflow. Without a command, it lists."""


@command.command("list")
@click.argument("name", required=False)
@click.option("--key", help="Only this key.")
@limit_option
@json_option
@connected
def list_limits(operator: Operator, name: str | None, key: str | None, limit: int, as_json: bool) -> None:
    """Show the overrides, the holders and the backlog of each key, of every limit and workflow or of NAME."""
    found = operator.limits(name=name, key=key, limit=limit)
    if as_json:
        print_json(found)
        return
    declared = (
        [each, it["concurrency"], it["rate"], it["burst"] if it["rate"] else None]
        for each, it in found["limits"].items()
    )
    table(["LIMIT", "CONCURRENCY", "RATE", "BURST"], declared)
    if found["limits"]:
        say()
    if found["overrides"]:
        table(["OVERRIDE OF", "KEY", "CONCURRENCY", "RATE", "BURST", "SET"], map(_override_row, found["overrides"]))
        say()
    rows = (_row(queue, found["counted_up_to"]) for queue in found["lines"])
    headers = ["NAME", "KIND", "KEY", "HOLDING", "WAITING", "OLDEST", "RUNS", "NEXT"]
    table(headers, rows, "Nothing holds a slot or is held back.")
    for each in found["has_more_keys"]:
        shown = "only some of them were compared" if each in found["not_all_compared"] else "these are the busiest"
        remark(f"{each} has more keys than are shown, and {shown}. Raise --limit, or give --key.")
    for each in found["has_more_overrides"]:
        remark(f"{each} has more overrides than are shown. Raise --limit, or give --key.")
    for workflow in found["paused"]:
        heading(f"{workflow} is paused. To go on: crux limits resume {workflow}")


def _override_row(it: LimitOverride) -> list[object]:
    key = f"(erased, id {it['id']})" if it["key"] is None else it["key"] or "(whole limit)"
    return [it["name"], key, it["concurrency"], it["rate"], it["burst"], moment(it["set_at"])]


def _row(queue: WaitQueueSummary, counted_up_to: int) -> list[object]:
    kind = _KINDS.get(queue["kind"], queue["kind"])
    waiting = f"{queue['waiting']:,}"
    if queue["waiting"] == counted_up_to:
        waiting += "+"
    oldest = moment(queue["oldest"])
    next_run = queue["held_back"][0] if queue["held_back"] else None
    return [queue["name"], kind, queue["key"], queue["held"] or None, waiting, oldest, _runs_of(queue), next_run]


def _runs_of(queue: WaitQueueSummary) -> str:
    """Name the run that is collecting events, or the first runs that hold a slot."""
    ids = [id_ for id_ in (queue["run"], *queue["holders"][:_HOLDERS_NAMED]) if id_]
    text = " ".join(dict.fromkeys(ids))
    return f"{text} …" if queue["held"] > _HOLDERS_NAMED else text


@command.command("set")
@click.argument("name")
@click.argument("key", required=False)
@click.option("--concurrency", type=int, help="How many may be under way at once.")
@click.option("--rate", help="How many may start in a span, such as 10/s.")
@click.option("--burst", type=int, help="How many may start together after a quiet time.")
@connected
def set_limit(
    operator: Operator, name: str, key: str | None, concurrency: int | None, rate: str | None, burst: int | None
) -> None:
    """Override the limit NAME for KEY, or without one as a whole. This replaces any earlier override of it."""
    operator.set_limit(name=name, key=key, concurrency=concurrency, rate=rate, burst=burst)
    settings = {"concurrency": concurrency, "rate": rate, "burst": burst}
    given = ", ".join(f"{setting} {value}" for setting, value in settings.items() if value)
    say(f"{_subject(name, key)} now has {given}, until it is reset.")


@command.command("reset")
@click.argument("name")
@click.argument("key", required=False)
@click.option("--id", "id_", help="In place of KEY, the id of an override whose key has been erased.")
@connected
def reset_limit(operator: Operator, name: str, key: str | None, id_: str | None) -> None:
    """End the override of the limit NAME for KEY, or without one that of the whole limit."""
    was_overridden = operator.reset_limit(name=name, key=key, id=id_)["was_overridden"]
    subject = _subject(name, key or id_)
    say(f"{subject} is no longer overridden." if was_overridden else f"{subject} has no override.")
    if key is None and id_ is None and operator.limits(name=name, limit=1)["overrides"]:
        say(f"The overrides of its keys stay. To list them: crux limits {shlex.quote(name)}")


def _subject(name: str, key: str | None) -> str:
    return f"Key {key} of limit {name}" if key else f"Limit {name} as a whole"


@command.command()
@click.argument("workflow")
@connected
def pause(operator: Operator, workflow: str) -> None:
    """Hold back the new runs of WORKFLOW. Those that have started go on."""
    operator.pause(workflow=workflow)
    say(f"{workflow} is paused. Within five seconds, its new runs are held back.")


@command.command()
@click.argument("workflow")
@connected
def resume(operator: Operator, workflow: str) -> None:
    """Start the runs of WORKFLOW that were held back, in turn."""
    operator.resume(workflow=workflow)
    say(f"{workflow} goes on.")
