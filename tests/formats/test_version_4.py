"""Every release must open format version 4. If this fails, mend the engine, and never the dump."""

import json
from datetime import datetime, timedelta

from crux_cloud.testing import replay
from tests.formats import dumps
from tests.formats.v4 import make
from tests.support import items

DUMP = json.loads(make.DUMP.read_text())


def test_compressed_payloads_are_matched_received_and_exported(local_cloud):
    app = make.build()
    cloud = local_cloud(app, start=datetime.fromisoformat(DUMP["at"]) + timedelta(seconds=1))
    dumps.load(cloud, DUMP)
    cloud.advance("1d")

    assert [item["kind"]["S"] for item in DUMP["items"] if item["v"]["N"] == "4"] == ["event", "event"]
    assert app.runs.wait(DUMP["facts"]["run"]) == [make.PAYLOAD] * 2
    assert app.emit("placed", make.PAYLOAD, idempotency_key="k").duplicate
    replay(app, json.loads(json.dumps(app.runs.export(DUMP["facts"]["run"]))))


def test_only_a_payload_that_it_saves_a_write_unit_on_has_this_version(app, cloud):
    heard = []
    app.subscriber("s", on=app.signal("e").when(order="é"))(lambda event: heard.append(event.payload))
    payloads = [{"order": "é", "text": "x" * 1900}, make.PAYLOAD]
    for payload in payloads:
        app.emit("e", payload)
    cloud.drain()
    assert sorted(item["v"]["N"] for item in items(cloud, "event")) == ["1", "4"]
    assert sorted(heard, key=lambda payload: "lines" in payload) == payloads
