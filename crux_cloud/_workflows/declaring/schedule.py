"""`cron=`: the times of a workflow's ticks."""

from __future__ import annotations

from collections.abc import Iterator
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from crux_cloud._errors import ConfigError, quote
from crux_cloud._util import from_datetime, to_datetime


class Schedule:
    """A cron expression in a time zone.

    Across daylight saving it follows Debian's cron: a fixed time that is skipped or repeated ticks once.
    """

    def __init__(self, expression: str, timezone: str) -> None:
        from cronsim import CronSim, CronSimError  # Only an app with a schedule pays for the import.

        self._simulate = CronSim
        self.expression = expression
        self.identity = f"{expression} {timezone}"
        try:
            self._zone = ZoneInfo(timezone)
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            message = f"{quote(timezone)} is not a time zone. Use a name such as 'Europe/Berlin'."
            raise ConfigError(message, code="invalid_cron") from None
        try:
            if not isinstance(expression, str) or len(expression.split()) != 5:
                raise CronSimError("it must have five fields")
            CronSim(expression, to_datetime(0))
        except CronSimError as error:
            message = f"cron={quote(expression)} is refused: {error}. An example is '30 9 * * MON-FRI'."
            raise ConfigError(message, code="invalid_cron") from None

    def ticks_after(self, millis: int) -> Iterator[int]:
        ticks = self._simulate(self.expression, to_datetime(millis).astimezone(self._zone))
        times = (from_datetime(tick, "A tick") for tick in ticks)
        # From within a repeated hour, cronsim offers that hour's first occurrence again.
        return (at for at in times if at > millis)
