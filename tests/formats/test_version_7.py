"""Every release must open format version 7. If this fails, mend the engine, and never the dump."""

import json
from datetime import datetime, timedelta

from tests.formats import dumps
from tests.formats.v7 import make

DUMP = json.loads(make.DUMP.read_text())


def test_repaired_runs_go_on_with_their_keys_and_their_undos(local_cloud):
    runs, keys, refunds = DUMP["facts"]["runs"], DUMP["facts"]["keys"], []
    app, _ = make.build(refunds)
    cloud = local_cloud(app, start=datetime.fromisoformat(DUMP["at"]) + timedelta(seconds=1))
    dumps.load(cloud, DUMP)
    app.runs.cancel(runs["to cancel"])
    for name in runs:
        app.emit("shipped", {"order": name})
    cloud.advance("1d")

    assert {item["kind"]["S"] for item in DUMP["items"] if item["v"]["N"] == "7"} == {"run", "step"}
    assert [app.runs.get(runs[name]).output for name in ("waiting", "repeating")] == [
        keys["waiting"],
        keys["repeating"],
    ]
    assert sorted(refunds) == sorted([keys["to cancel"][1], keys["pending"][1]])
    of_the_child, own = app.runs.get(runs["pending"]).output
    assert (of_the_child, own in refunds) == (keys["pending"][0], False)
