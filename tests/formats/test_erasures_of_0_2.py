"""An erasure that release 0.2 had under way is finished, and what it left is found, without any of its guesses."""

import json
from datetime import datetime, timedelta

import pytest

from tests.formats import dumps
from tests.formats.erasures import make
from tests.support import items, job_items, traces_of


@pytest.mark.parametrize("cancel", [False, True])
@pytest.mark.parametrize("phase", make.PHASES)
def test_only_her_runs_are_cancelled_and_erased(local_cloud, phase, cancel):
    dump, refunds = json.loads(make.dump_of(phase).read_text()), []
    app, _ = make.build(refunds)
    cloud = local_cloud(app, start=datetime.fromisoformat(dump["at"]) + timedelta(seconds=1))
    dumps.load(cloud, dump)
    cloud.advance("1h")
    assert app.runs.wait(dump["facts"]["job"])["live"] == (5 if phase == "done" else 3)

    job = app.erase("order", match=make.MATCH, cancel=cancel)
    cloud.advance("1h")
    assert (app.runs.wait(job.id)["cancelled"], refunds) == ((2, ["c1"]) if cancel else (0, []))
    assert [item for item in items(cloud, "finding") if "words" in item] == []

    cloud.advance("3d")
    job = app.erase("order", match=make.MATCH)
    cloud.drain()
    assert (app.runs.wait(job.id)["live"], job_items(cloud)) == (0, [])
    assert (traces_of(cloud, "lovelace"), traces_of(cloud, "ecalevol")) == ([], [])
    assert [run.input["customer"] for run in app.runs.list("ship") if run.input != "erased"] == ["c3", "c2"]
    assert next(app.runs.list("watcher")).steps[0].result == "kept"
