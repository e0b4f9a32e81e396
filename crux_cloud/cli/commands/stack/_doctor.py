"""`crux doctor`: the stack's health, and the shapes that its events are indexed by."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, NoReturn

import click

from crux_cloud.cli._exits import Exit
from crux_cloud.cli.operating import connected, json_option
from crux_cloud.cli.output import heading, moment, print_json, say, table

if TYPE_CHECKING:
    from crux_cloud.operations import HealthReport, Operator, RetiredShape, ShardCount


_STATUSES = {True: "ok", False: "failed", None: "unsure"}
_EXITS = {True: Exit.OK, False: Exit.UNHEALTHY, None: Exit.UNAVAILABLE}


@click.command()
@click.option("--retire", nargs=2, metavar="NAME SHAPE", help="Stop indexing by a shape that no run waits on.")
@click.option("--shards", type=(str, str, int), metavar="NAME SHAPE N", help="Spread a shape, or `log`, over N shards.")
@json_option
@connected
def command(
    operator: Operator, retire: tuple[str, str] | None, shards: tuple[str, str, int] | None, as_json: bool
) -> None:
    """Check the stack's health, and list its shapes."""
    if retire and shards:
        raise click.UsageError("Give --retire or --shards, not both.")
    result: RetiredShape | ShardCount
    if retire:
        name, shape = retire
        result = operator.retire_shape(name=name, shape=shape)
        message = f"Shape {shape} of {name} is retired."
    elif shards:
        name, shape, count = shards
        result = operator.set_shards(name=name, shape=shape, shards=count)
        message = f"Shape {shape} of {name} has {count} shards."
    else:
        _examine(operator, as_json=as_json)
    if as_json:
        print_json(result)
    else:
        say(message)


def _examine(operator: Operator, *, as_json: bool) -> NoReturn:
    report = operator.doctor()
    if as_json:
        print_json(report)
    else:
        _show(report)
    sys.exit(_EXITS[report["ok"]])


def _show(report: HealthReport) -> None:
    checks = ([check["name"], _STATUSES[check["ok"]], check["detail"]] for check in report["checks"])
    table(["CHECK", "STATUS", "DETAIL"], checks)
    if report["shapes"]:
        heading(f"Shapes: the sets of fields that waits match on. A name can have {report['max_shapes']}.")
        shapes = (
            [shape["name"], shape["id"], shape["shards"], moment(shape["since"]), ", ".join(shape["fields"])]
            for shape in report["shapes"]
        )
        table(["NAME", "SHAPE", "SHARDS", "SINCE", "FIELDS"], shapes)
