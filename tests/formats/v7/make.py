"""How dump.json was made: `python -m tests.formats.v7.make`.

It holds what version 7 adds: repaired runs with their editions, a child that repeats another, and a pending repair.
"""

import sys
from datetime import UTC, datetime
from pathlib import Path

from crux_cloud import App, current_attempt
from crux_cloud.testing import LocalCloud
from tests.formats import dumps

DUMP = Path(__file__).with_name("dump.json")
BEGAN = datetime(2030, 1, 1, tzinfo=UTC)


def build(refunds):
    app = App("formats")

    def pay(step):
        return step.run("charge", lambda: current_attempt().key, undo=refunds.append)

    @app.workflow("child")
    def child(step, _):
        step.sleep("nap", "1h")
        return pay(step)

    @app.workflow("order")
    def order(step, name):
        step.run("price", int)
        step.run("tax", int)
        keys = [step.invoke("child", child), pay(step)]
        step.wait_for_event("shipped", "shipped", match={"order": name})
        return keys

    return app, order


def main():
    if DUMP.exists():
        sys.exit(f"{DUMP} exists. Users have data like it, so it must never be made again.")
    app, order = build([])
    with LocalCloud(app, start=BEGAN) as cloud:
        runs = {name: order.trigger(name).id for name in ("waiting", "repeating", "to cancel", "pending")}
        cloud.advance("2h")
        keys = {name: [step.result for step in app.runs.get(id).steps[2:4]] for name, id in runs.items()}
        for name, pause in [("waiting", "2h"), ("repeating", 0), ("to cancel", 0)]:
            app.runs.retry(runs[name], from_step="tax")
            cloud.advance(pause)
        app.runs.retry(runs["pending"], from_step="charge", undo=True)
        dumps.save(cloud, DUMP, {"runs": runs, "keys": keys})


if __name__ == "__main__":
    main()
