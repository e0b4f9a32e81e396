"""Time in epoch milliseconds: the process's clock, the ids that are ordered by it, and durations.

An id is 32 hex digits: 12 of time, 4 of sequence and 16 random. Ids compare as text, so a window in time
is a range of ids.
"""

from __future__ import annotations

import math
import random
import re
import threading
import time
from datetime import UTC, datetime, timedelta

from crux_cloud._errors import ConfigError, quote

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_ID = re.compile(r"[0-9a-f]{32}")
END_OF_TIME = (datetime(9999, 12, 31, tzinfo=UTC) - _EPOCH) // _MILLISECOND


class ProcessClock:
    def __init__(self, chance: random.Random | None = None) -> None:
        # The system's source by default: a seeded one would repeat itself in forked or restored processes.
        self.chance = chance or random.SystemRandom()
        self.calibrated = False
        self._correction = 0
        self._last_stamp = 0
        self._lock = threading.Lock()

    def local(self) -> int:
        return (time.time_ns() + 500) // 1_000_000

    def now(self) -> int:
        return self.local() + self._correction

    def pause(self, seconds: float) -> None:
        time.sleep(max(seconds, 0))

    def observe(self, id_: str) -> None:
        with self._lock:
            self._last_stamp = max(self._last_stamp, int(id_[:16].ljust(16, "0"), 16))

    def latest(self) -> str:
        return f"{self._last_stamp:016x}"

    def new_id(self, after: str) -> str:
        self.observe(after)
        with self._lock:
            self._last_stamp = stamp = max(self.now() << 16, self._last_stamp + 1)
        return f"{stamp:016x}{self.chance.getrandbits(64):016x}"

    def calibrate(self, server_time: int | None, sent: int) -> None:
        """Follow a server whose `Date` shows this host to be seconds off. `sent` is the local time."""
        self.calibrated = True
        if server_time is None:
            return
        # The header has whole seconds, and was written at some point during the request.
        least, most = server_time - self.local(), server_time + 1000 - sent
        if not least - 1000 <= self._correction <= most + 1000:
            self._correction = (least + most) // 2


_current = ProcessClock()


def current_clock() -> ProcessClock:
    return _current


def use_clock(clock: ProcessClock | None = None) -> None:
    """Forget past stamps and corrections, for tools that move time."""
    global _current
    _current = clock or ProcessClock()


def now_millis() -> int:
    return _current.now()


def new_id(after: str = "") -> str:
    """An id above all that this process has made, and above `after`."""
    return _current.new_id(after)


def latest_stamp() -> str:
    """For another process to `observe_id`, so that its ids come after all that this one has made."""
    return _current.latest()


def new_token() -> str:
    """A random name. Unlike an id, it may be made before the clock has been checked against DynamoDB's."""
    return f"{_current.chance.getrandbits(128):032x}"


def observe_id(id_: str | None) -> None:
    """What this process does from now on comes after `id_`, even if its clock is behind."""
    _current.observe(id_ or "0")


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def id_bound(millis: int) -> str:
    """Text that sorts below every id of this millisecond, and above all earlier ones."""
    return f"{max(millis, 0):012x}"


def time_of(id_or_bound: str) -> int:
    return int(id_or_bound[:12], 16)


def to_datetime(millis: int) -> datetime:
    return _EPOCH + min(millis, END_OF_TIME) * _MILLISECOND


def from_datetime(when: object, what: str) -> int:
    if not isinstance(when, datetime) or when.utcoffset() is None:
        raise ConfigError(
            f"{what} must be a datetime with a time zone, such as datetime(2030, 1, 1, tzinfo=UTC).",
            code="invalid_time",
        )
    return (when - _EPOCH) // _MILLISECOND


Duration = timedelta | float | str

_UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_PART = r"([0-9]{1,20}(?:\.[0-9]{1,20})?) ?(ms|s|m|h|d|w) ?"

SECOND, MINUTE, HOUR, DAY = (_UNITS[unit] for unit in "smhd")


def to_millis(duration: object) -> int:
    millis: float = math.nan
    if isinstance(duration, timedelta):
        millis = duration / timedelta(milliseconds=1)
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        millis = duration * 1000
    elif isinstance(duration, str) and re.fullmatch(f"(?:{_PART}){{1,6}}", duration):
        millis = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, duration))
    if not 0 <= millis < math.inf:
        raise ConfigError(
            f"{quote(duration)} is not a duration. Give a timedelta, seconds as a number, or text such as "
            '"500ms", "1h30m" or "7d". It can\'t be negative.',
            code="invalid_duration",
        )
    return round(min(millis, END_OF_TIME))
