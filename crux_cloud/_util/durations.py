"""Durations as users give them: a timedelta, a number of seconds, or text such as "1h30m"."""

from __future__ import annotations

import math
import re
from datetime import timedelta

from crux_cloud._errors import ConfigError, quote

from .clock import DAY, END_OF_TIME, HOUR, MINUTE, SECOND

Duration = timedelta | float | str

_UNITS = {"ms": 1, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_AMOUNT_AND_UNIT = r"([0-9]{1,20}(?:\.[0-9]{1,20})?) ?(ms|s|m|h|d|w) ?"
_WHOLE_TEXT = f"(?:{_AMOUNT_AND_UNIT}){{1,6}}"


def to_millis(duration: object) -> int:
    millis = _unchecked_millis(duration)
    if millis is None or not 0 <= millis < math.inf:
        raise ConfigError(
            f"{quote(duration)} is not a duration. Give a timedelta, seconds as a number, or text such as "
            '"500ms", "1h30m" or "7d". It can\'t be negative.',
            code="invalid_duration",
        )
    return round(min(millis, END_OF_TIME))


def _unchecked_millis(duration: object) -> float | None:
    if isinstance(duration, timedelta):
        return duration / timedelta(milliseconds=1)
    if isinstance(duration, int | float) and not isinstance(duration, bool):
        return duration * SECOND
    if isinstance(duration, str) and re.fullmatch(_WHOLE_TEXT, duration):
        return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_AMOUNT_AND_UNIT, duration))
    return None
