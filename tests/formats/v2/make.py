"""How dump.json was made: `python -m tests.formats.v2.make`. It holds what version 2 adds to version 1."""

import sys
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

from crux_cloud import App
from crux_cloud.testing import LocalCloud
from tests.formats import dumps

DUMP = Path(__file__).with_name("dump.json")
INPUTS = {"small": {"price": Decimal("19.90"), 7: (b"\xff", frozenset("a"))}, "large": [Decimal("0.10")] * 5000}


def build():
    app = App("formats")

    @app.workflow("exact")
    def exact(step, given):
        gap = -(step.now("first") - step.now("second"))
        step.sleep("nap", "1d")
        return [given, gap]

    light = app.machine("light", initial="off", states={"off": {"on": {"FLIP": "on"}}, "on": {"on": {"FLIP": "off"}}})
    return SimpleNamespace(app=app, exact=exact, light=light)


def main():
    if DUMP.exists():
        sys.exit(f"{DUMP} exists. Users have data like it, so it must never be made again.")
    world = build()
    with LocalCloud(world.app, start=datetime(2030, 1, 1, tzinfo=UTC)) as cloud:
        runs = {name: world.exact.trigger(given, idempotency_key=name).id for name, given in INPUTS.items()}
        world.light.create("1")
        world.light.send("1", "FLIP")
        cloud.drain()
        dumps.save(cloud, DUMP, {"runs": runs})


if __name__ == "__main__":
    main()
