"""Every release must open format version 6. If this fails, mend the engine, and never the dump."""

import json
from datetime import datetime, timedelta

from tests.formats import dumps
from tests.formats.v6 import make
from tests.support import traces_of

DUMP = json.loads(make.DUMP.read_text())


def test_what_is_gone_stays_gone_and_timers_and_jobs_go_on(local_cloud):
    (app, order, _), facts = make.build(), DUMP["facts"]
    cloud = local_cloud(app, start=datetime.fromisoformat(DUMP["at"]) + timedelta(seconds=1))
    dumps.load(cloud, DUMP)
    cloud.advance("4d")

    assert sorted(item["gone"]["S"] for item in DUMP["items"] if item["v"]["N"] == "6") == ["erased", "expired"]
    assert [event.payload for event in app.events.list("user")] == [{"who": "replayed"}, "erased", "erased"]
    assert app.emit("user", "other data", idempotency_key="erased-before").duplicate
    assert (app.runs.wait(facts["erasure"])["runs"], traces_of(cloud, "being-erased")) == (1, [])
    assert (app.runs.wait(facts["replay"])["replayed"], len(list(app.runs.list("echo")))) == (1, 4)
    assert (app.events.get(facts["expired"]), app.runs.get(facts["sleeper"]).error.code) == (None, "event_expired")
    assert (order.get("1").state, order.get("1").data) == ("expired", {"total": 1})
