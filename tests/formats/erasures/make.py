"""How the dumps were made, by release 0.2 (commit cde4704): `python -m tests.formats.erasures.make`.

Each has one erasure, stopped in the phase that names the file. That release took all three of a batch's children for
hers, because their template has a word of her note. One of her runs is live, and so is one that she shares.
"""

import sys
from datetime import UTC, datetime
from pathlib import Path

from crux_cloud import App, Batch
from crux_cloud.testing import LocalCloud
from tests.formats import dumps
from tests.support import relay, work

PHASES = ("runs", "erasing_runs", "erasing_instances", "done")
BEGAN = datetime(2030, 1, 1, tzinfo=UTC)
PEOPLE = {"c1": ("Lovelace", "thanks"), "c2": ("Hopper", "none"), "c3": ("Noether", "none")}
MATCH = {"customer": "c1"}


def dump_of(phase):
    return Path(__file__).with_name(f"{phase}.json")


def build(refunds):
    app = App("formats")

    @app.workflow("ship")
    def ship(step, order):
        step.run("charge", lambda: order["customer"], undo=refunds.append)
        step.sleep("pack", "2d")

    @app.workflow("batch", on="order", batch=Batch(3, "1m"))
    def batch(step, events):
        for event in events:
            order = {"customer": event.payload["customer"], "text": f"thanks for it, {event.payload['name']}"}
            step.run("go", lambda order=order: ship.trigger(order).id)

    later = app.workflow("later")(lambda step, text: step.sleep("nap", "2d") or step.emit("e", "done", text[::-1]).id)
    app.workflow("own", on="order")(
        lambda step, event: step.run("go", lambda: later.trigger(event.payload["name"][::-1]).id)
    )

    @app.workflow("watcher")
    def watcher(step, _):
        step.run("before", str, "kept")
        name = step.wait_for_event("w", "order", match=MATCH).payload["name"]
        step.sleep("nap", "2d")
        return len(name)

    return app, watcher


def main():
    for phase in PHASES:
        if dump_of(phase).exists():
            sys.exit(f"{dump_of(phase)} exists. Users have data like it, so it must never be made again.")
        app, watcher = build([])
        with LocalCloud(app, start=BEGAN) as cloud:
            watcher.trigger()
            cloud.drain()
            for customer, (name, note) in PEOPLE.items():
                app.emit("order", {"customer": customer, "name": name, "note": note})
            cloud.drain()
            job = app.erase("order", match=MATCH)
            run_until(app, cloud, job, phase)
            dumps.save(cloud, dump_of(phase), {"job": job.id})


class StopError(BaseException):
    pass


def run_until(app, cloud, job, phase):
    def stop_there(request, send):
        reply = send()
        state = request.params.get("Item", {}).get("result", {}).get("S", "")
        if f'"phase":"{phase}"' in state:
            raise StopError
        return reply

    try:
        with cloud.intercept(stop_there):
            while relay(cloud) | work(cloud):
                pass
    except StopError:
        return
    assert (phase, app.runs.get(job.id).status) == ("done", "completed")


if __name__ == "__main__":
    main()
