"""The commands for a stack's health, shapes, API keys and limits."""

import re
from datetime import datetime

from crux_cloud import Batch


def test_a_dead_letter_makes_the_doctor_fail_until_it_is_redriven(app, cloud, crux):
    broken, heard = [True], []
    app.subscriber("audit", on="e")(lambda event: 1 / 0 if broken else heard.append(event.payload))
    app.emit("e", 1)
    cloud.advance("1h")
    assert "1 of subscribers" in crux("doctor", exits=5)
    (row,) = crux("dead-letters", "list").splitlines()[1:]
    assert row.endswith("audit failed on e: ZeroDivisionError: division by zero")

    broken.clear()
    cloud.skip(1)  # moto shows a message again only after its visibility time, not at it.
    crux("dead-letters", "redrive", "subscribers", exits=2)
    crux("dead-letters", "redrive", *row.split()[:2])
    cloud.drain()
    assert (heard, crux("doctor", "--json")["ok"]) == ([1], True)


def test_shapes_are_sharded_and_retired(app, cloud, collect, crux):
    run = collect.trigger(1)
    cloud.advance("2m")
    (shape,) = crux("doctor", "--json")["shapes"]
    assert "4 shards" in crux("doctor", "--shards", "invoice.paid", shape["id"], "4")
    assert shape["id"] in crux("doctor")
    assert run.id in crux("doctor", "--retire", "invoice.paid", shape["id"], exits=1)
    app.runs.cancel(run.id)
    cloud.drain()
    crux("doctor", "--retire", "invoice.paid", shape["id"])


def test_keys_are_listed_as_a_table_or_as_json(crux):
    crux("keys", "create", "--name", "[red]ci", "--allow", "a.*")
    (key,) = crux("keys", "list", "--json")["keys"]
    assert crux("keys", "list").split()[-5:] == [key["id"], key["created"], "emit", "a.*", "[red]ci"]


def test_limits_shows_who_holds_and_who_waits_and_pauses_a_workflow(app, cloud, crux):
    limit = app.limit("imports", concurrency=1).per(lambda tenant: tenant)
    workflow = app.workflow("import", limit=limit)(lambda step, _: step.sleep("nap", "1h"))
    app.workflow("digest", on="e", batch=Batch(10, "1h"))(lambda step, events: None)
    assert "Nothing holds a slot" in crux("limits")
    holder, held, _ = (workflow.trigger("acme\x1b[2J") for _ in range(3))
    app.emit("e")
    cloud.drain()

    shown = crux("limits")
    assert re.search(rf"imports +concurrency +acme\\x1b\[2J +1 +2 .* {holder.id}", shown), shown
    assert re.search(r"digest +batch .* 1 ", shown), shown
    assert crux("limits", "imports", "--key", "other", "--json")["lines"] == []
    assert "The run waits for its turn under limit imports" in crux("runs", "show", held.id)

    assert "no workflow named" in crux("limits", "pause", "typo", exits=3)
    crux("limits", "pause", "import")
    cloud.advance("1d")
    assert "import is paused" in crux("limits")
    assert "import to be resumed" in crux("runs", "show", held.id)
    crux("limits", "resume", "import")
    cloud.advance("2h")
    assert len(list(app.runs.list("import", "completed"))) == 3


def test_limits_are_overridden_listed_and_reset(app, cloud, crux):
    key, limit = "acme\x1b[2J", app.limit("imports", concurrency=1).per(str)
    workflow = app.workflow("import", limit=limit, priority="10m")(lambda step, _: step.sleep("nap", "1h"))
    cloud.invoke("sweeper", {})
    runs = [workflow.trigger(key) for _ in range(4)]
    cloud.advance("1m")
    assert "as if it had come 0:10:00 earlier" in crux("runs", "show", runs[3].id)
    oldest = crux("limits", "--json")["lines"][0]["oldest"]
    assert datetime.fromisoformat(oldest) == runs[1].created_at

    assert "no limit named" in crux("limits", "set", "typo", "--concurrency", "2", exits=3)
    assert "from 1 to 1,000" in crux("limits", "set", "imports", "--concurrency", "0", exits=1)
    assert crux("limits", "--json")["overrides"] == []
    assert "\x1b" not in crux("limits", "set", "imports", key, "--concurrency", "3")
    crux("limits", "set", "imports", "other", "--rate", "5/s", "--burst", "2")
    crux("limits", "set", "imports", "--concurrency", "2")
    cloud.drain()
    shown = crux("limits")
    assert re.search(r"\(whole limit\) +2 .*\n.*acme\\x1b\[2J +3 .*\n.*other .* 5/s +2 ", shown), shown
    assert re.search(r"imports +concurrency +acme\\x1b\[2J +3 +1 ", shown), shown
    assert [each["key"] for each in crux("limits", "--key", "other", "--json")["overrides"]] == ["", "other"]
    assert "imports has more overrides" in crux("limits", "--limit", "2")

    app.runs.erase(tags={"tenant": "other"})
    cloud.advance("1m")
    (erased,) = re.findall(r"\(erased, id (\w+)\)", crux("limits"))
    assert "as a whole is no longer overridden.\nThe overrides of its keys stay." in crux("limits", "reset", "imports")
    for arguments in (["--id", erased], [key]):
        assert "no longer overridden" in crux("limits", "reset", "imports", *arguments)
    assert crux("limits", "reset", "imports") == "Limit imports as a whole has no override.\n"
    assert "has no override" in crux("limits", "reset", "imports", "--id", "nonsense")
    assert crux("limits", "--json")["overrides"] == []
