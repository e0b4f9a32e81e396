"""Every release must open format version 2. If this fails, mend the engine, and never the dump."""

import json
from datetime import datetime, timedelta

from tests.formats import dumps
from tests.formats.v2 import make

DUMP = json.loads(make.DUMP.read_text())


def test_exact_inputs_moments_and_machines_go_on(local_cloud):
    world = make.build()
    cloud = local_cloud(world.app, start=datetime.fromisoformat(DUMP["at"]) + timedelta(seconds=1))
    dumps.load(cloud, DUMP)
    cloud.advance("1d")

    assert [item["kind"]["S"] for item in DUMP["items"] if item["v"]["N"] == "2"] == ["input", "input"]
    for name, given in make.INPUTS.items():
        run = world.exact.trigger(given, idempotency_key=name)
        assert (run.id, repr(run.output)) == (DUMP["facts"]["runs"][name], repr([given, timedelta(microseconds=1)]))
    assert world.light.send("1", "FLIP").to_state == "off"
