"""Every release must open format version 7. If this fails, mend the engine, and never the dump."""

import json
from datetime import datetime, timedelta

from tests.formats import dumps
from tests.formats.v7 import make, make_maps, make_overrides, make_schedules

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


def test_overrides_and_priorities_stay_in_force(local_cloud):
    dump, (app, *_) = json.loads(make_overrides.DUMP.read_text()), make_overrides.build()
    cloud = local_cloud(app, start=datetime.fromisoformat(dump["at"]) + timedelta(seconds=1))
    dumps.load(cloud, dump)
    cloud.advance("1d")

    ends = {tuple(run.input): f"{run.finished_at:%H:%M}" for run in app.runs.list("w")}
    assert [ends["a", priority] for priority in (0, 60, 1)] == ["01:01", "02:01", "03:01"]
    assert ends["é", 0] == "01:01" and "01:11" <= ends["é", 1] < "01:30"


def test_maps_go_on_without_repeating_a_finished_child(local_cloud):
    dump, calls = json.loads(make_maps.DUMP.read_text()), []
    app, _ = make_maps.build(calls, is_mended=True)
    cloud = local_cloud(app, start=datetime.fromisoformat(dump["at"]) + timedelta(seconds=1))
    dumps.load(cloud, dump)
    app.runs.retry(dump["facts"]["failed"])
    cloud.advance("1d")

    outputs = {name: app.runs.get(run_id).output for name, run_id in dump["facts"].items()}
    assert outputs == make_maps.ITEMS | {"completed": ["run_failed", "a"]}
    assert calls == ["fails", "waits", "é", "b"]


def test_schedules_go_on(local_cloud):
    dump, app = json.loads(make_schedules.DUMP.read_text()), make_schedules.build()
    cloud = local_cloud(app, start=datetime.fromisoformat(dump["at"]))
    dumps.load(cloud, dump)
    assert [each.id for each in app.schedules.list(tags={"n": 2})] == ["early", "withdrawn"]
    app.schedules.delete("withdrawn")
    cloud.advance("90m")
    assert [run.output for run in app.runs.list("report")] == [make_schedules.LARGE, "early"]
    assert [run.output for run in app.runs.list("hourly")] == [2, 1]
    assert [each.id for each in app.schedules.list()] == ["crux.cron.hourly", "early", "large"]
