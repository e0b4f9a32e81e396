"""`app.events`."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from crux_cloud._builtins import Jobs
from crux_cloud._errors import ConfigError
from crux_cloud._events import EventLog, Span, stored_match
from crux_cloud._types import Run
from crux_cloud._workflows import check_flag


class Events(EventLog):
    """`app.events`: reading stored events, and giving them to a consumer again."""

    def __init__(self, jobs: Jobs) -> None:
        super().__init__(jobs.workflows.bus)
        self._jobs = jobs

    def replay(
        self,
        name: str,
        *,
        to: str,
        since: datetime,
        until: datetime | None = None,
        match: Mapping[str, Any] | None = None,
        dry_run: bool = False,
    ) -> Run:
        """Give the stored events that match to one workflow or subscriber again, each once and under its limits.

        The run that it returns has the counts in its `progress` and `output`.
        """
        if since is None:
            raise ConfigError("A replay needs since=, the time of the earliest event to give again.")
        check_flag(dry_run, "dry_run=")
        span = Span.of(since, until)
        wanted = stored_match(self._bus, name, match)
        return self._jobs.replay(name, to, self._jobs.listeners(), span, wanted, dry_run=dry_run)
