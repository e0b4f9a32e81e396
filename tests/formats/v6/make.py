"""How dump.json was made: `python -m tests.formats.v6.make`.

It holds what version 6 adds: erased and expired events, machines' data and timers, and jobs that are under way.
"""

import sys
from datetime import UTC, datetime
from pathlib import Path

from crux_cloud import App
from crux_cloud.testing import LocalCloud
from tests.formats import dumps

DUMP = Path(__file__).with_name("dump.json")
BEGAN = datetime(2030, 1, 1, tzinfo=UTC)


def build():
    app = App("formats")
    states = {"new": {"on": {"EXPIRE": "expired"}, "after": {"5d": "EXPIRE"}}, "expired": {}}
    app.workflow("echo", on="user")(lambda step, event: event.payload)
    sleeper = app.workflow("sleeper")(lambda step, _: step.sleep("nap", "5d") or step.wait_for_event("w", "old"))
    return app, app.machine("order", initial="new", states=states, data=dict), sleeper


def main():
    if DUMP.exists():
        sys.exit(f"{DUMP} exists. Users have data like it, so it must never be made again.")
    app, order, sleeper = build()
    with LocalCloud(app, start=BEGAN, parameters={"RetentionDays": "1"}) as cloud:
        order.create("1", data={"total": 1})
        facts = {"sleeper": sleeper.trigger().id, "expired": app.emit("old", "payload").id}
        for wait in ("2d", "1h"):
            cloud.advance(wait)
            cloud.invoke("sweeper", {})
        for who in ("erased-before", "being-erased", "replayed"):
            app.emit("user", {"who": who}, idempotency_key=who)
        cloud.drain()
        app.erase("user", match={"who": "erased-before"})
        cloud.drain()
        facts["erasure"] = app.erase("user", match={"who": "being-erased"}).id
        facts["replay"] = app.events.replay("user", to="echo", since=BEGAN, match={"who": "replayed"}).id
        dumps.save(cloud, DUMP, facts)


if __name__ == "__main__":
    main()
