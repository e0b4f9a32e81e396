"""Every release must open format version 5. If this fails, mend the engine, and never the dump."""

import json
from datetime import datetime, timedelta

from tests.formats import dumps
from tests.formats.v5 import make
from tests.support import items

DUMP = json.loads(make.DUMP.read_text())


def test_what_was_held_back_or_being_collected_runs_in_its_turn(local_cloud):
    app, *_ = make.build()
    cloud = local_cloud(app, start=datetime.fromisoformat(DUMP["at"]) + timedelta(seconds=1))
    dumps.load(cloud, DUMP)
    cloud.advance("1d")

    def ended(workflow):
        runs = sorted(app.runs.list(workflow, "completed"), key=lambda run: run.finished_at)
        return [(run.output, run.finished_at.hour) for run in runs]

    assert {item["kind"]["S"] for item in DUMP["items"]} > {"line", "ticket", "entry", "arrival"}
    assert [ended("limited"), ended("queue")] == [[(0, 1), (1, 2), (2, 3)]] * 2
    assert (ended("paced"), ended("skip")) == ([(0, 0), (1, 1), (2, 2)], [(0, 1)])
    assert (ended("batch"), ended("debounce")) == ([([0, 1], 1), ([2], 2)], [(2, 1)])
    assert items(cloud, "ticket") + items(cloud, "entry") + items(cloud, "arrival") == []
