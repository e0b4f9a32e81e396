"""The routes for following a run. A link's token is its only credential, so it goes into no message and no log.

The gateway can't stream. So an answer waits for news, gives it and ends, and the follower asks again with its cursor.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from aws_lambda_powertools.event_handler import Response

from crux_cloud._http import READ, as_json
from crux_cloud._services import deadline
from crux_cloud._store import RunRecord
from crux_cloud._types import Update
from crux_cloud._util import SECOND, current_clock, now_millis
from crux_cloud._workflows import Follower, open_link, output_of, share_run, status_of
from crux_cloud.lambdas._setup import Json

from ._confinement import tags_to_check
from ._documents import document, problem_of, refusal
from ._request import Request
from ._runs import allowed_run
from ._waiting import LONGEST_WAIT, SHORTEST_STAY, seated, take_seat, time_to_wait

# A browser also keeps to the last of these while it is offline, so even the shortest isn't 0.
_RETRY_SOON = 50
_RETRY_LATER = 2 * SECOND
_TIME_TO_READ = 5 * SECOND
_LARGEST_OUTPUT = 4_000_000  # As it is escaped in Lambda's answer, which has 6 MB with the page's chunks.

_FOR_ANY_ORIGIN = {"Access-Control-Allow-Origin": "*", "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class _News(NamedTuple):
    updates: list[Update]
    retry: int
    """The follower should ask again after this many milliseconds."""


def share(request: Request, id: str) -> Response[str]:
    run = allowed_run(request, id, "runs")
    url = share_run(request.runtime.bus, run, request.query.get("expires", "1h"), tags_to_check(request, run))
    return document(request, 200, {"url": url}, {"Cache-Control": "no-store"})


def get_updates(request: Request, id: str) -> Response[str]:
    wanted = time_to_wait(request)
    run = allowed_run(request, id, READ)
    tags = tags_to_check(request, run)
    follower = _follower(request, run, request.query.get("after"), lambda each: each.has_tags(tags))
    news = _next_news(request, follower, wanted)
    updates = [vars(update) for update in news.updates]
    page = {"updates": updates, "cursor": follower.cursor, "ended": follower.is_over, "retry": news.retry}
    return Response(200, "application/json", json.dumps(page))


def follow_link(request: Request, token: str) -> Response[str]:
    try:
        response = _server_sent_events(request, token)
    except Exception as error:
        problem = problem_of(error)
        may_pass = problem["status"] >= 500  # After any status but 200, a browser would give up for good.
        response = _event_stream(f"retry: {_retry_later()}\n\n") if may_pass else refusal(problem)
    response.headers.update(_FOR_ANY_ORIGIN)
    return response


def allow_any_origin(_request: Request, _token: str) -> Response[str]:
    """Answer the preflight request that a browser may make before it sends `Last-Event-ID`."""
    allowed = {
        "Access-Control-Allow-Origin": "*",
        "Access-Control-Allow-Methods": "GET",
        "Access-Control-Allow-Headers": "Last-Event-ID, Cache-Control",
        "Access-Control-Max-Age": "7200",
    }
    return Response(204, None, "", allowed)


def _server_sent_events(request: Request, token: str) -> Response[str]:
    wanted = time_to_wait(request, default=LONGEST_WAIT)
    with deadline(_TIME_TO_READ):
        link = open_link(request.runtime.bus, token)
        after = request.headers.get("last-event-id") or request.query.get("after") or None
        follower = _follower(request, link.run, after, link.leads_to)
    news = _next_news(request, follower, min(wanted, link.expires - now_millis()))
    if follower.is_over and not news.updates:
        return Response(204, None, "")
    events = "".join(_as_event(update, link.run.id) for update in news.updates)
    has_moved_on = not news.updates or news.updates[-1].cursor != follower.cursor
    return _event_stream(f"retry: {news.retry}\n\n{events}" + (f"id: {follower.cursor}\n\n" if has_moved_on else ""))


def _as_event(update: Update, followed: str) -> str:
    data = {"step": update.step, "value": update.value}
    if update.run_id != followed:  # A successor's steps have the same names as those before.
        data["run_id"] = update.run_id
    return f"event: {update.kind}\nid: {update.cursor}\ndata: {json.dumps(data)}\n\n"


def _event_stream(text: str) -> Response[str]:
    return Response(200, "text/event-stream", text)


def _follower(request: Request, run: RunRecord, after: str | None, may_see: Callable[[RunRecord], bool]) -> Follower:
    return Follower(request.runtime.bus, run, after, partial(_outcome, request), may_see)


def _outcome(request: Request, run: RunRecord) -> Json:
    output = as_json(output_of(request.runtime.store, run, None))
    if len(json.dumps(json.dumps(output))) > _LARGEST_OUTPUT:
        return {"status": status_of(run), "output": None, "omitted": ["output"]}
    return {"status": status_of(run), "output": output}


def _next_news(request: Request, follower: Follower, wanted: int) -> _News:
    """Return the updates that there are, or else wait for some if a seat is free.

    A follower that is told to ask again soon needs a seat too, for a moment. So a crowd is slowed down before the
    gateway would refuse it.
    """
    with deadline(_TIME_TO_READ):
        updates = follower.read()
    if follower.is_over:
        return _News(updates, _RETRY_SOON)
    if updates or follower.has_more:
        has_seat = take_seat(request, "followers", SHORTEST_STAY["followers"])
        return _News(updates, _RETRY_SOON if has_seat else _retry_later())
    with seated(request, "followers", wanted) as seat:
        return _News(follower.wait(seat.millis), _RETRY_SOON) if seat else _News([], _retry_later())


def _retry_later() -> int:
    """Vary the pause, so that followers who were turned away together don't come back together."""
    return current_clock().chance.randint(_RETRY_LATER // 2, _RETRY_LATER * 3 // 2)
