"""Emitting many events in order, with an account that stays true wherever it is cut short."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from crux_cloud._codec import MAX_BYTES
from crux_cloud._errors import CruxError, SignalError
from crux_cloud._http import from_problem

from ._connection import UNREACHED, Call, Json
from ._payloads import WaitQueue

_BATCH = 100
_BATCH_BYTES = MAX_BYTES - 2 * _BATCH  # Less the commas and brackets.


@dataclass
class Account:
    stored: int = 0
    duplicates: int = 0
    refused: list[Json] = field(default_factory=list)
    uncertain: list[int] = field(default_factory=list)
    """Lines that were sent, and may or may not have been stored."""
    resume_from: int | None = None
    """The first line whose fate is open. None once all are settled."""


class Bulk:
    def __init__(self, call: Call, first: int, on_refusal: Callable[[str], None]) -> None:
        self.account = Account(resume_from=first)
        self._call = call
        self._on_refusal = on_refusal

    def send(self, lines: Iterable[WaitQueue]) -> None:
        for batch in _batches(lines):
            while batch:
                batch = self._send(batch)
        self.account.resume_from = None

    def _send(self, batch: list[WaitQueue]) -> list[WaitQueue]:
        """Gives the lines that are to be sent again."""
        account = self.account
        results = iter(self._request([line for line in batch if isinstance(line.event, dict)]))
        for at, line in enumerate(batch):
            if isinstance(line.event, SignalError):
                self._refuse(line, line.event.code, str(line.event))
            elif (result := next(results))["status"] >= 500:
                # The API tries none after this one. It also stops when its time is up, so a long batch may go on.
                account.uncertain, account.resume_from = [line.number], line.number
                if at and line.event["idempotency_key"]:
                    return batch[at:]
                raise from_problem(result | {"detail": f"The stack couldn't store line {line.number} just now."})
            elif result["status"] >= 400:
                self._refuse(line, result["code"], result["detail"])
            elif result["duplicate"]:
                account.duplicates += 1
            else:
                account.stored += 1
            account.resume_from = line.number + 1
        account.uncertain = []
        return []

    def _request(self, lines: list[WaitQueue]) -> list[Json]:
        if not lines:
            return []
        before, self.account.uncertain = self.account.uncertain, [line.number for line in lines]
        try:
            return list(self._call("emit_many", events=[line.event for line in lines])["results"])
        except CruxError as error:
            if error.code == "too_large" and len(lines) == 1:
                return [{"status": 413, "code": error.code, "detail": str(error)}]
            if error.code == UNREACHED:
                self.account.uncertain = before
            raise

    def _refuse(self, line: WaitQueue, code: str, detail: str) -> None:
        self.account.refused.append({"line": line.number, "code": code, "detail": detail})
        self._on_refusal(f"Line {line.number}: {detail}")


def _batches(lines: Iterable[WaitQueue]) -> Iterator[list[WaitQueue]]:
    batch: list[WaitQueue] = []
    size = 0
    for line in lines:
        if batch and size + line.size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(line)
        size += line.size
        if len(batch) == _BATCH:
            yield batch
            batch, size = [], 0
    yield batch
