"""Every release must open format version 3. If this fails, mend the engine, and never the dump."""

import json
from datetime import datetime, timedelta

from tests.formats import dumps
from tests.formats.v3 import make

DUMP = json.loads(make.DUMP.read_text())


def test_successors_undos_tasks_and_questions_go_on(local_cloud):
    world, runs = make.build(), DUMP["facts"]["runs"]
    cloud = local_cloud(world.app, start=datetime.fromisoformat(DUMP["at"]) + timedelta(seconds=1))
    dumps.load(cloud, DUMP)
    world.app.emit("e", 2)
    world.app.answer(DUMP["facts"]["token"], True)
    cloud.advance("1d")

    assert [item["kind"]["S"] for item in DUMP["items"] if item["v"]["N"] == "3"] == ["input", "input"]
    assert world.app.runs.wait(runs["chain"]) == [0, 1, 2]
    assert (world.app.runs.get(runs["saga"]).status, world.undone) == ("cancelled", ["1", "0"])
    assert world.app.runs.wait(runs["tasks"]) == [1, 2, "stolen", "nap", True]
