"""The command that erases data."""

import re


def test_an_erasure_is_shown_asked_for_interrupted_and_resumed(app, cloud, crux, sleeps):
    app.workflow("w", on="e")(lambda step, event: step.sleep("nap", event.payload["nap"]))
    receipts = [app.emit("e", {"who": "ada", "nap": nap}) for nap in (0, "1d")]
    cloud.drain()
    command = ["erase", "e", "--match", '{"who": "ada"}']
    assert "It would touch events: 1, runs: 1, live runs: 1." in crux(*command, "--dry-run")
    assert "--match" in crux("erase", "e", exits=2)

    sleeps.append(KeyboardInterrupt)
    job = re.search(r"--resume (\w+)", crux(*command, "--yes", exits=130))[1]
    cloud.advance("1h")
    assert app.events.get(receipts[0].id).payload != "erased"
    assert receipts[1].run_ids[0] in crux("erase", "--resume", job, exits=1)
    assert crux(*command, "--cancel", "--yes", "--json")["counts"]["live"] == 0
    assert [event["preview"] for event in crux("events", "list", "--json")["events"]] == ['"erased"'] * 2


def test_an_erasure_names_the_runs_that_its_pattern_does_not_cover(app, cloud, crux, sleeps):
    run = app.workflow("w")(lambda step, _: None).trigger({"customer": "c7"})
    cloud.drain()
    told = crux("erase", "user.*", "--match", '{"customer": "c7"}', "--yes")
    assert f"Left with their data: {run.id}. Their input or tags match" in told
