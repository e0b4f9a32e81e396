"""How dump.json was made: `python -m tests.formats.v5.make`. It holds what version 5 adds: lines and bundles."""

import sys
from datetime import UTC, datetime
from pathlib import Path

from crux_cloud import App, Batch, Debounce
from crux_cloud.testing import LocalCloud
from tests.formats import dumps

DUMP = Path(__file__).with_name("dump.json")


def build():
    app = App("formats")
    slots, rate = app.limit("slots", concurrency=1), app.limit("rate", rate="1/h")

    def napping(step, given):
        step.sleep("nap", "1h")
        return given

    def payloads(step, given):
        return napping(step, [event.payload for event in given] if isinstance(given, list) else given.payload)

    workflows = [
        app.workflow("limited", limit=slots.per("é"))(napping),
        app.workflow("queue", key=lambda _: "k", on_conflict="queue")(napping),
        app.workflow("paced")(lambda step, given: step.run("call", int, given, limit=rate)),
    ]
    app.workflow("batch", on="e", batch=Batch(2, "1h"))(payloads)
    app.workflow("debounce", on="e", debounce=Debounce("1m"))(payloads)
    return app, workflows, app.workflow("skip", key=lambda _: "k")(napping)


def main():
    if DUMP.exists():
        sys.exit(f"{DUMP} exists. Users have data like it, so it must never be made again.")
    app, workflows, skip = build()
    with LocalCloud(app, start=datetime(2030, 1, 1, tzinfo=UTC)) as cloud:
        for number in range(3):
            for workflow in workflows:
                workflow.trigger(number)
            app.emit("e", number)
        cloud.drain()
        skip.trigger(0)
        skip.trigger(1)
        dumps.save(cloud, DUMP, {})


if __name__ == "__main__":
    main()
