"""Reading a listing that comes in pages. A page can be empty and yet not be the last."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crux_cloud.operations import EventPage, EventSummary, Json, Operator, RunPage, RunRow

_PAGE = 100


def gather_runs(
    operator: Operator,
    limit: int,
    *,
    before: str | None = None,
    workflow: str | None = None,
    status: str | None = None,
    tags: Json | None = None,
) -> RunPage:
    """Return up to `limit` runs as one page."""
    runs: list[RunRow] = []
    while True:
        size = min(limit - len(runs), _PAGE)
        page = operator.runs(workflow=workflow, status=status, tags=tags, before=before, limit=size)
        runs += page["runs"]
        before = page["next"]
        if before is None or len(runs) == limit:
            return {"runs": runs, "next": before}


def gather_events(
    operator: Operator, limit: int, *, pattern: str, before: str | None, after: str | None, match: Json | None
) -> tuple[list[EventSummary], str | None]:
    """Return up to `limit` events of all the names that match, and the `before` for older ones if there are any."""

    def of_names_after(name: str) -> EventPage:
        events: list[EventSummary] = []
        cursor = before
        while True:
            size = min(limit - len(events), _PAGE)
            page = operator.events(
                pattern=pattern, before=cursor, after=after, limit=size, match=match, names_after=name
            )
            events += page["events"]
            cursor = page["next"]
            if cursor is None or len(events) == limit:
                return {**page, "events": events}

    pages = [of_names_after("")]
    while last_name := pages[-1]["more_names_after"]:
        pages.append(of_names_after(last_name))
    events = sorted((event for page in pages for event in page["events"]), key=lambda event: event["id"], reverse=True)
    has_more = len(events) > limit or any(page["next"] for page in pages)
    return events[:limit], events[limit - 1]["id"] if has_more else None
