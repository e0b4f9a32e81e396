"""How maps.json was made: `python -m tests.formats.v7.make_maps`. It holds a live, a failed and a completed map."""

from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from crux_cloud import App
from crux_cloud.testing import LocalCloud
from tests.formats import dumps

DUMP = Path(__file__).with_name("maps.json")
ITEMS = {"under way": ["a", "waits", "é", "b"], "failed": ["a", "fails", "b"], "completed": ["fails", "a"]}


class Bill(BaseModel):
    customer: str


def build(calls, *, is_mended):
    app = App("maps")

    def charge(customer):
        calls.append(customer)
        if customer == "fails" and not is_mended:
            raise ValueError("Declined.")

    @app.workflow("bill", retries=0)
    def bill(step, item: Bill) -> Bill:
        if item.customer == "waits":
            step.sleep("nap", "1h")
        step.run("charge", charge, item.customer)
        return item

    @app.workflow("nightly")
    def nightly(step, name):
        items = [{"customer": each} for each in ITEMS[name]]
        bills = step.map("bill", bill, items, concurrency=1, return_exceptions=name == "completed")
        step.sleep("nap", "1h")
        return [each.customer if isinstance(each, Bill) else each.code for each in bills]

    return app, nightly


if __name__ == "__main__":
    app, nightly = build([], is_mended=False)
    with LocalCloud(app, start=datetime(2030, 1, 1, tzinfo=UTC)) as cloud:
        runs = {name: nightly.trigger(name).id for name in ITEMS}
        cloud.advance("1m")
        dumps.save(cloud, DUMP, runs)
