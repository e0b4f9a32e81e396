"""Every release must open format version 5. If this fails, mend the engine, and never the dump."""

import json
from datetime import datetime, timedelta

from crux_cloud._app import runtime_of
from tests.formats import dumps
from tests.formats.v5 import make
from tests.support import items

DUMP = json.loads(make.DUMP.read_text())


def test_a_priority_and_an_override_apply_to_the_tickets_that_were_stored(local_cloud):
    app, *_ = make.build()
    limit = runtime_of(app).workflows.definitions["limited"].limits[0]
    urgent = app.workflow("urgent", limit=limit, priority="1m")(lambda step, _: step.sleep("nap", "1h"))
    cloud = local_cloud(app, start=datetime.fromisoformat(DUMP["at"]) + timedelta(seconds=1))
    dumps.load(cloud, DUMP)
    urgent.trigger(None)
    cloud.advance("90m")
    limit.set(concurrency=3)
    cloud.advance("1d")

    runs = [run for run in app.runs.list() if run.workflow in ("limited", "urgent")]
    ends = sorted((f"{run.finished_at:%H:%M}", run.workflow) for run in runs)
    assert ends == [("01:00", "limited"), ("02:00", "urgent"), ("02:30", "limited"), ("02:30", "limited")]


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
