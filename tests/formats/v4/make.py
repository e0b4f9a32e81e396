"""How dump.json was made: `python -m tests.formats.v4.make`. It holds what version 4 adds: compressed payloads."""

import sys
from datetime import UTC, datetime
from pathlib import Path

from crux_cloud import App
from crux_cloud.testing import LocalCloud
from tests.formats import dumps

DUMP = Path(__file__).with_name("dump.json")
PAYLOAD = {"order": "é", "lines": [{"line": number, "text": "naïve 🧾"} for number in range(200)]}


def build():
    app = App("formats")

    @app.workflow("packed", on="placed")
    def packed(step, event):
        step.sleep("nap", "1d")
        return [event.payload, step.wait_for_event("paid", "paid", match={"order": "é"}).payload]

    return app


def main():
    if DUMP.exists():
        sys.exit(f"{DUMP} exists. Users have data like it, so it must never be made again.")
    app = build()
    with LocalCloud(app, start=datetime(2030, 1, 1, tzinfo=UTC)) as cloud:
        (run,) = app.emit("placed", PAYLOAD, idempotency_key="k").run_ids
        app.emit("paid", PAYLOAD)
        cloud.drain()
        dumps.save(cloud, DUMP, {"run": run})


if __name__ == "__main__":
    main()
