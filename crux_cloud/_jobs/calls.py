"""`app.events` and `app.runs`, with the calls that start jobs."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from crux_cloud._errors import ConfigError
from crux_cloud._events import EventLog, Span, stored_match
from crux_cloud._types import Run
from crux_cloud._util import Tags
from crux_cloud._workflows import Runs

from .jobs import Jobs


class StoredEvents(EventLog):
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
        """Give those events to one workflow or subscriber again, each once and under its limits.

        The run that it returns has the counts in its `progress` and `output`.
        """
        if since is None:
            raise ConfigError("A replay needs since=, the time of the earliest event to give again.")
        span, wanted = Span.of(since, until), stored_match(self._bus, name, match)
        return self._jobs.replay(name, to, self._jobs.listeners(), span, wanted, dry_run=dry_run)


class StoredRuns(Runs):
    """`app.runs`: finding, following and stopping runs."""

    def __init__(self, jobs: Jobs) -> None:
        super().__init__(jobs.workflows)
        self._jobs = jobs

    def erase(
        self, id: str | None = None, *, tags: Tags | None = None, cancel: bool = False, dry_run: bool = False
    ) -> Run:
        """Erase one run, or the runs that have all these `tags`, and all that came of them, as `app.erase` does."""
        if (id is None) == (tags is None):
            raise ConfigError("Give either the id of a run to erase, or tags=.")
        if id is None:
            return self._jobs.erase_tagged(tags, cancel=cancel, dry_run=dry_run)
        return self._jobs.erase_run(id, cancel=cancel, dry_run=dry_run)
