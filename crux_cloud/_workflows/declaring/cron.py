"""A cron expression in a time zone, and the times of its ticks."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from crux_cloud._errors import ConfigError, quote
from crux_cloud._util import END_OF_TIME, MINUTE, from_datetime, to_datetime

_LONGEST = 1000


class Cron:
    """A cron expression in a time zone.

    Across daylight saving it follows Debian's cron: a fixed time that is skipped or repeated ticks once.
    """

    def __init__(self, expression: str, timezone: str) -> None:
        from cronsim import CronSim, CronSimError  # Only an app with a schedule pays for the import.

        self._simulate = CronSim
        self.expression = expression
        self.timezone = timezone
        self.identity = f"{expression} {timezone}"
        try:
            self._zone = ZoneInfo(timezone)
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            message = f"{quote(timezone)} is not a time zone. Use a name such as 'Europe/Berlin'."
            raise ConfigError(message, code="invalid_cron") from None
        try:
            if not isinstance(expression, str) or len(expression.split()) != 5:
                raise CronSimError("it must have five fields")
            if len(expression) > _LONGEST:
                raise CronSimError(f"it has more than {_LONGEST:,} characters")
            # It looks 50 years ahead, and the calendar repeats after 28.
            if next(CronSim(expression, to_datetime(0)), None) is None:
                raise CronSimError("no date fits it")
        except (CronSimError, ValueError) as error:
            message = f"cron={quote(expression)} is refused: {error}. An example is '30 9 * * MON-FRI'."
            raise ConfigError(message, code="invalid_cron") from None

    def next_tick(self, after: int) -> int:
        return next(self._ticks_after(after), END_OF_TIME)

    def latest_tick(self, after: int, until: int) -> int | None:
        """Return the last tick in that period. It looks back from the end, since the period may be years long."""
        start = until
        span = MINUTE
        while start > after:
            start = max(after, until - span)
            if ticks := list(takewhile(lambda tick: tick <= until, self._ticks_after(start))):
                return ticks[-1]
            span *= 8
        return None

    def _ticks_after(self, millis: int) -> Iterator[int]:
        ticks = self._simulate(self.expression, to_datetime(millis).astimezone(self._zone))
        times = (from_datetime(tick, "A tick") for tick in ticks)
        # From within a repeated hour, cronsim offers that hour's first occurrence again.
        return (at for at in times if at > millis)
