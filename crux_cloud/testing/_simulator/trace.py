"""What happened, for a person to read after a failure."""

from collections import Counter, deque
from dataclasses import dataclass
from typing import Any

from crux_cloud._project import Json
from crux_cloud.testing._faults import Faults

from .scheduler import Scheduler

_KEPT = 20_000


@dataclass
class Line:
    at: int
    actor: str
    what: str
    params: Json | None = None
    outcome: str = ""

    def show(self, start: int) -> str:
        seconds = (self.at - start) / 1000
        return f"{seconds:12.3f} s  {self.actor:<14} {self.what} {_subject(self.params)} {self.outcome}".rstrip()


class Trace:
    def __init__(self, scheduler: Scheduler, faults: Faults) -> None:
        self.faults = faults
        self.injected: Counter[str] = Counter()
        self._scheduler = scheduler
        self._start = scheduler.clock.now
        self._lines: deque[Line] = deque(maxlen=_KEPT)

    def befalls(self, fault: str) -> bool:
        """Decide whether a fault happens now, and note it if so."""
        rate = getattr(self.faults, fault)
        if not rate or self._scheduler.chance.random() >= rate:
            return False
        self.injected[fault] += 1
        self.note(f"! {fault}")
        return True

    def note(self, what: str, params: Json | None = None) -> Line:
        self._lines.append(
            line := Line(self._scheduler.clock.now, self._scheduler.current.invocation.host.name, what, params)
        )
        return line

    def show(self, last: int | None = None) -> str:
        lines = list(self._lines)[-(last or _KEPT) :]
        return "\n".join(line.show(self._start) for line in lines)


def _subject(params: Json | None) -> str:
    """The items that a request is about. It shows keys, never data."""
    if not params:
        return ""
    if "TransactItems" in params:
        return ", ".join(
            f"{kind} {_subject(action)}" for entry in params["TransactItems"] for kind, action in entry.items()
        )
    if item := params.get("Key") or params.get("Item"):
        return " ".join(_short(item[name]) for name in ("pk", "sk") if name in item)
    values = params.get("ExpressionAttributeValues", {})
    return _short(values[":partition"]) if ":partition" in values else str(params.get("IndexName", ""))


def _short(attribute: dict[str, Any]) -> str:
    parts = ascii(next(iter(attribute.values()))).strip("'").split("#")
    return "#".join(part[-6:] if len(part) >= 32 else part for part in parts)
