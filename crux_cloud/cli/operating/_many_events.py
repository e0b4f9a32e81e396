"""Emitting many events in order, with an account that stays true wherever it is cut short."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from crux_cloud._codec import MAX_BYTES
from crux_cloud._errors import CruxError, SignalError
from crux_cloud._http import from_problem

from ._connection import UNREACHED
from ._payloads import InputLine

if TYPE_CHECKING:
    from crux_cloud.operations import Json, Operator

_BATCH = 100
_BATCH_BYTES = MAX_BYTES - 2 * _BATCH  # Less the commas and brackets.


@dataclass
class EmitAccount:
    """What has become of the lines so far."""

    stored: int = 0
    duplicates: int = 0
    refused: list[Json] = field(default_factory=list)
    uncertain: list[int] = field(default_factory=list)
    """Lines that were sent, and may or may not have been stored."""
    resume_from: int | None = None
    """The first line that isn't known to be stored or refused. It is None once there is no such line."""


class BulkEmitter:
    def __init__(self, operator: Operator, first: int, on_refusal: Callable[[str], None]) -> None:
        self.account = EmitAccount(resume_from=first)
        self._operator = operator
        self._on_refusal = on_refusal

    def send(self, lines: Iterable[InputLine]) -> None:
        for batch in _batches(lines):
            while batch:
                batch = self._send(batch)
        self.account.resume_from = None

    def _send(self, batch: list[InputLine]) -> list[InputLine]:
        """Send a batch, account for each of its lines, and return the lines that are to be sent again."""
        account = self.account
        results = iter(self._request([line for line in batch if isinstance(line.event, dict)]))
        for index, line in enumerate(batch):
            if isinstance(line.event, SignalError):
                self._refuse(line, line.event.code, str(line.event))
            else:
                result = next(results)
                if result["status"] >= 500:
                    # The API tries none after this one. It also stops when its time is up, so a long batch may go on.
                    account.uncertain = [line.number]
                    account.resume_from = line.number
                    has_made_progress = index > 0
                    if has_made_progress and line.event["idempotency_key"]:
                        return batch[index:]
                    raise from_problem({**result, "detail": f"The stack couldn't store line {line.number} just now."})
                self._count(line, result)
            account.resume_from = line.number + 1
        account.uncertain = []
        return []

    def _count(self, line: InputLine, result: Mapping[str, Any]) -> None:
        if result["status"] >= 400:
            self._refuse(line, result["code"], result["detail"])
        elif result["duplicate"]:
            self.account.duplicates += 1
        else:
            self.account.stored += 1

    def _request(self, lines: list[InputLine]) -> Sequence[Mapping[str, Any]]:
        """Emit the lines' events, and return a receipt or a problem for each."""
        if not lines:
            return []
        uncertain_before = self.account.uncertain
        self.account.uncertain = [line.number for line in lines]
        try:
            return self._operator.emit_many(events=[line.event for line in lines])["results"]
        except CruxError as error:
            if error.code == "too_large" and len(lines) == 1:
                return [{"status": 413, "code": error.code, "detail": str(error)}]
            if error.code == UNREACHED:
                self.account.uncertain = uncertain_before
            raise

    def _refuse(self, line: InputLine, code: str, detail: str) -> None:
        self.account.refused.append({"line": line.number, "code": code, "detail": detail})
        self._on_refusal(f"Line {line.number}: {detail}")


def _batches(lines: Iterable[InputLine]) -> Iterator[list[InputLine]]:
    batch: list[InputLine] = []
    size = 0
    for line in lines:
        if batch and size + line.size > _BATCH_BYTES:
            yield batch
            batch = []
            size = 0
        batch.append(line)
        size += line.size
        if len(batch) == _BATCH:
            yield batch
            batch = []
            size = 0
    yield batch
