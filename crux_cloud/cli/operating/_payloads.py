"""Reading payloads: one, or a file of JSON Lines."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from crux_cloud._codec import MAX_BYTES, MISSING, checked_text, compact_json, normalize, parse_json, too_large, value_at
from crux_cloud._errors import SignalError, quote

if TYPE_CHECKING:
    from crux_cloud.operations import Json


# Lambda takes 6 MB, and counts the request's body as a JSON string.
_MAX_INVOCATION = 6_000_000


@dataclass(frozen=True)
class InputLine:
    number: int
    event: Json | SignalError
    """The event to emit, or why the line is refused."""
    size: int = 0
    """How many bytes the event adds to a request to Lambda."""


def text_of(file: bytes) -> str:
    """Decode a file. Windows PowerShell saves UTF-16, so a file may be in that too."""
    try:
        return file.decode(json.detect_encoding(file))
    except UnicodeError:
        raise SignalError("The payload is neither UTF-8 nor UTF-16. Save it as UTF-8.", code="malformed") from None


def read_payload(text: str, what: str) -> Any:
    """Parse a payload and check it.

    The API checks it too, but a payload that can't be written as JSON would spoil its whole batch before then.
    """
    payload = normalize(parse_json(text, what), what)
    checked_text(payload, what)
    return payload


def key_in(payload: Any, field: str) -> str:
    """Return a field's value as an idempotency key. `field` is a name, or else a dotted path."""
    is_own_key = isinstance(payload, dict) and field in payload
    value = payload[field] if is_own_key else value_at(payload, tuple(field.split(".")))
    if value is MISSING:
        raise SignalError(f"There is no field {quote(field)} to take the key from.", code="invalid_key")
    if type(value) not in (str, int) or value == "":
        raise SignalError(f"The field {quote(field)} must be a whole number or some text.", code="invalid_key")
    return str(value)


def read_lines(file: BinaryIO, name: str, key_field: str | None, first: int) -> Iterator[InputLine]:
    """Yield the lines from number `first` on, numbered as an editor would, without the blank ones."""
    is_start = True
    for number, text in enumerate(_texts(file), 1):
        if text is not None and not text.strip():
            continue
        # Some lines of an indented document are JSON by themselves, and would be emitted.
        if is_start and text and text.strip() in ("{", "[", "[{"):
            raise SignalError(
                "This is indented JSON, not JSON Lines. Use --file for one payload, or `jq -c '.[]'` for a list.",
                code="malformed",
            )
        is_start = False
        if number >= first:
            try:
                yield _line(number, text, name, key_field)
            except SignalError as error:
                # The parser counts the lines of what it is given, which is always one.
                yield InputLine(number, SignalError(str(error).replace(": line 1 column", ": column"), code=error.code))
    if is_start:
        raise SignalError("The input is empty.", code="malformed")


def _line(number: int, text: str | None, name: str, key_field: str | None) -> InputLine:
    if text is None:
        raise too_large("The line")
    payload = read_payload(text.rstrip("\n"), "The line")
    event = {"name": name, "payload": payload, "idempotency_key": key_in(payload, key_field) if key_field else None}
    size = len(compact_json(compact_json(event)).encode())
    if size > _MAX_INVOCATION:
        raise SignalError("The line is too large for a request to Lambda.", code="too_large")
    return InputLine(number, event, size)


def _texts(file: BinaryIO) -> Iterator[str | None]:
    """Yield the text of each line, or None for a line that is too long to hold."""
    buffered = io.BufferedReader(cast(io.RawIOBase, file))
    # A byte that isn't UTF-8 is kept, so that only its own line is refused.
    reader = io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)), errors="surrogateescape")
    try:
        while text := reader.readline(MAX_BYTES + 1):
            if len(text) <= MAX_BYTES:
                yield text
                continue
            yield None
            while text and not text.endswith("\n"):  # Pass over the rest of the line.
                text = reader.readline(MAX_BYTES)
    except UnicodeError:
        raise SignalError(f"The input starts as {reader.encoding}, but is damaged.", code="malformed") from None
