"""How overrides.json was made: `python -m tests.formats.v7.make_overrides`. It holds overrides and priorities."""

import sys
from datetime import UTC, datetime
from pathlib import Path

from crux_cloud import App
from crux_cloud.testing import LocalCloud
from tests.formats import dumps

DUMP = Path(__file__).with_name("overrides.json")


def build():
    app = App("formats")
    limit = app.limit("slots", concurrency=3)
    declare = app.workflow("w", limit=limit.per(lambda job: job[0]), priority=lambda job: job[1])
    return app, limit, declare(lambda step, _: step.sleep("nap", "1h"))


def main():
    if DUMP.exists():
        sys.exit(f"{DUMP} exists. Users have data like it, so it must never be made again.")
    app, limit, workflow = build()
    with LocalCloud(app, start=datetime(2030, 1, 1, tzinfo=UTC)) as cloud:
        limit.set(concurrency=1)
        limit.set("é", concurrency=2, rate="1/10m")
        cloud.advance("1m")
        for job in (["a", 0], ["a", 1], ["a", 60], ["é", 0], ["é", 1]):
            workflow.trigger(job)
            cloud.drain()
        dumps.save(cloud, DUMP, {})


if __name__ == "__main__":
    main()
