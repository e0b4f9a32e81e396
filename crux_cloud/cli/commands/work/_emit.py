"""`crux emit`: one event, or one for each line of a file."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, BinaryIO

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from crux_cloud._codec import MAX_BYTES, too_large
from crux_cloud._errors import SignalError
from crux_cloud._util import check_name
from crux_cloud.cli._exits import Exit
from crux_cloud.cli._printable import printable
from crux_cloud.cli.operating import (
    BulkEmitter,
    EmitAccount,
    InputLine,
    connected,
    json_option,
    key_in,
    read_lines,
    read_payload,
    text_of,
)
from crux_cloud.cli.output import print_json, remark, say

if TYPE_CHECKING:
    from crux_cloud.operations import EmitResult, Operator


# Indentation and UTF-16 make a file larger than its payload.
_MAX_FILE = 8 * MAX_BYTES


@click.command()
@click.argument("name")
@click.argument("payload", required=False)
@click.option("--file", type=click.File("rb"), help="A file with one payload.")
@click.option("--lines", type=click.File("rb"), help="JSON Lines, with a payload on each. - is standard input.")
@click.option("--key", help="The idempotency key of a single event.")
@click.option("--key-field", metavar="FIELD", help="Take each event's key from this field, such as order.id.")
@click.option("--from-line", type=click.IntRange(1), metavar="N", help="Leave out the lines before this one.")
@json_option
@connected
def command(
    operator: Operator,
    name: str,
    payload: str | None,
    file: BinaryIO | None,
    lines: BinaryIO | None,
    key: str | None,
    key_field: str | None,
    from_line: int | None,
    as_json: bool,
) -> None:
    """Emit an event, or many.

    PAYLOAD is JSON, such as '{"id": 7}' or null. Without it, --file or --lines, it is read from standard input.
    """
    if sum(source is not None for source in (payload, file, lines)) > 1:
        raise click.UsageError("Give only one of PAYLOAD, --file and --lines.")
    if key is not None and (lines or key_field):
        raise click.UsageError("--key is for one event. With --lines, use --key-field alone.")
    if key_field == "":
        raise click.UsageError("--key-field is empty.")
    if from_line and not lines:
        raise click.UsageError("--from-line needs --lines.")
    check_name(name, "Event name", SignalError)
    if lines:
        _emit_lines(operator, name, lines, key_field, from_line or 1, as_json)
        return

    value = read_payload(_payload_text(payload, file), "The payload")
    if key_field:
        key = key_in(value, key_field)
    receipt = operator.emit(name=name, payload=value, idempotency_key=key)
    if as_json:
        print_json(receipt)
    else:
        _show_receipt(name, receipt)


def _show_receipt(name: str, receipt: EmitResult) -> None:
    if receipt["duplicate"]:
        say(f"Already stored under that key: {name} {receipt['id']}")
    else:
        say(f"Stored {name} {receipt['id']}. Waits matched: {receipt['woken']}. Runs started: {receipt['triggered']}.")
        for run_id in receipt["run_ids"]:
            say(f"  run {run_id}")
        for workflow in receipt["joined"] or ():
            say(f"  collected for {workflow}")


def _payload_text(payload: str | None, file: BinaryIO | None) -> str:
    """Return the text of a single payload, from the argument, the file or standard input."""
    if payload is not None and payload != "-":
        return payload
    has_input = file or payload == "-" or not sys.stdin.isatty()
    text = (file or sys.stdin.buffer).read(_MAX_FILE + 1) if has_input else b""
    if not text.strip():  # Not null: the command that should have filled the pipe may have failed.
        raise click.UsageError("There is no payload. For an event without one, give null.")
    if len(text) > _MAX_FILE:
        raise too_large("The payload")
    return text_of(text)


def _emit_lines(
    operator: Operator, name: str, file: BinaryIO, key_field: str | None, first: int, as_json: bool
) -> None:
    console = Console(stderr=True)
    columns = TextColumn("Line {task.fields[line]:,}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    progress = Progress(*columns, console=console, transient=True)
    size = None
    with suppress(OSError):  # A pipe has no size, so its bar only pulses.
        size = os.fstat(file.fileno()).st_size if file.seekable() else None
    task = progress.add_task("", total=size, line=0)

    def lines_with_progress() -> Iterator[InputLine]:
        for line in read_lines(file, name, key_field, first):
            progress.update(task, completed=file.tell() if size else 0, line=line.number)
            yield line

    def show_refusal(text: str) -> None:
        console.out(printable(text), highlight=False)  # Through the console, which keeps the bar below it.

    emitter = BulkEmitter(operator, first, show_refusal)
    try:
        with progress if console.is_terminal else nullcontext():
            emitter.send(lines_with_progress())
    finally:
        _report(emitter.account, as_json, keyed=key_field is not None)
    if emitter.account.refused:
        sys.exit(Exit.REFUSED)


def _report(account: EmitAccount, as_json: bool, *, keyed: bool) -> None:
    if as_json:
        print_json(asdict(account))
    else:
        say(f"{account.stored:,} stored, {account.duplicates:,} already stored, {len(account.refused):,} refused.")
    if account.uncertain:
        first = account.uncertain[0]
        last = account.uncertain[-1]
        which = f"Line {first}" if first == last else f"Lines {first} to {last}"
        remark(f"{which} may or may not have been stored. No line after {last} was.")
        if keyed:
            remark(f"It is safe to run this again, whole or with --from-line {account.resume_from}.")
        else:
            remark("Without --key-field a repeat may store them twice. See `crux events list`, then use --from-line.")
    elif account.resume_from == 1:
        remark("Nothing was stored.")
    elif account.resume_from:
        remark(f"Nothing from line {account.resume_from} on was stored. Go on with --from-line {account.resume_from}.")
