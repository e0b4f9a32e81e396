"""The outcomes of a map's children as one text. Outputs are put together as they were stored, without their types."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .exact import TypeSource, decode_result, is_typed
from .json_text import compact_json


class ItemError(NamedTuple):
    """Why one item has no output."""

    item: int
    run_id: str
    code: str
    is_bug: bool
    message: str


class Outcomes(NamedTuple):
    outputs: list[Any] | None
    """An item with an error has None here. The whole list is None if the outputs weren't kept."""
    errors: list[ItemError]


def write_outcomes(first: int, outputs: Sequence[str] | None, errors: Sequence[ItemError]) -> str:
    """Write the outcomes of the items from the index `first` on. `outputs` are as `encode_result` wrote them."""
    if outputs is None:
        return _text(None, [], errors)
    typed = [index for index, text in enumerate(outputs, first) if is_typed(text)]
    return _text([compact_json(text) if is_typed(text) else text for text in outputs], typed, errors)


def join_outcomes(texts: Iterable[str]) -> str:
    """Join the outcomes of consecutive shares of the items."""
    outputs: list[str] | None = []
    typed: list[int] = []
    errors: list[ItemError] = []
    for share in map(json.loads, texts):
        if outputs is None or share["outputs"] is None:
            outputs = None
        else:
            outputs.append(compact_json(share["outputs"])[1:-1])
        typed += share["typed"]
        errors += share["errors"]
    return _text(outputs, [] if outputs is None else typed, errors)


def read_outcomes(text: str, declared: TypeSource | None = None) -> Outcomes:
    """Read the outcomes of a whole map. `declared` is as for `decode_result`."""
    whole = decode_result(text)
    outputs = whole["outputs"]
    for index in whole["typed"]:
        outputs[index] = decode_result(outputs[index], f"The output of item {index}", declared)
    return Outcomes(outputs, [ItemError(*fields[: len(ItemError._fields)]) for fields in whole["errors"]])


def _text(outputs: Sequence[str] | None, typed: Sequence[int], errors: Sequence[ItemError]) -> str:
    listed = "null" if outputs is None else f"[{','.join(outputs)}]"
    return f'{{"outputs":{listed},"typed":{compact_json(typed)},"errors":{compact_json(errors)}}}'
